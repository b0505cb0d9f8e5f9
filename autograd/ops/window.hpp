#pragma once

// Convolution and pooling in one, two or three dimensions, on (batch, spatial..., channels) tensors.
//
// Each op also takes TensorFlow's spelling, in which a size has entries for the batch and channel axes
// too, both 1: `max_pool(x, {1, 3, 3, 1}, {1, 2, 2, 1}, "SAME")`.

#include <string_view>

#include "spool/config/config.hpp"
#include "spool/kernels/window.hpp"
#include "spool/tensor/tensor.hpp"

namespace spool {

inline Config to_config(Padding padding) { return to_string(padding); }
inline void from_config(const Config& config, Padding& padding) { padding = config.text(); }

}  // namespace spool

namespace spool::ops {

struct ConvOptions {
  Ints strides = 1;
  Padding padding = Padding::valid;
  Ints dilation_rate = 1;
};

struct ConvTransposeOptions {
  Ints strides = 1;
  Padding padding = Padding::valid;
  Ints output_padding{};  ///< extra cells at the end of each axis, fewer than the stride
  Ints dilation_rate = 1;
};

struct PoolOptions {
  Ints strides{};  ///< the pool size, if not given
  Padding padding = Padding::valid;
};

/// `kernel` is (spatial..., input channels / groups, filters); its shape sets the number of groups.
Tensor conv(const Tensor& inputs, const Tensor& kernel, const ConvOptions& options = {});
Tensor conv(const Tensor& inputs, const Tensor& kernel, const Ints& strides, Padding padding);

/// `kernel` is (spatial..., channels, depth multiplier).
Tensor depthwise_conv(const Tensor& inputs, const Tensor& kernel, const ConvOptions& options = {});

/// A depthwise convolution, then a pointwise one.
Tensor separable_conv(const Tensor& inputs, const Tensor& depthwise_kernel, const Tensor& pointwise_kernel,
                      const ConvOptions& options = {});

/// The adjoint of conv. `kernel` is (spatial..., filters, input channels).
Tensor conv_transpose(const Tensor& inputs, const Tensor& kernel, const ConvTransposeOptions& options = {});

/// Padding never wins, NaN always does, and of equal cells the first takes the whole gradient.
Tensor max_pool(const Tensor& inputs, const Ints& pool_size, const PoolOptions& options = {});
Tensor max_pool(const Tensor& inputs, const Ints& pool_size, const Ints& strides, Padding padding);

/// The mean of each window's real cells: padding is not counted.
Tensor average_pool(const Tensor& inputs, const Ints& pool_size, const PoolOptions& options = {});
Tensor average_pool(const Tensor& inputs, const Ints& pool_size, const Ints& strides, Padding padding);
Tensor avg_pool(const Tensor& inputs, const Ints& pool_size, const PoolOptions& options = {});
Tensor avg_pool(const Tensor& inputs, const Ints& pool_size, const Ints& strides, Padding padding);

/// From length n to length m, window i runs from floor(i n / m) up to ceil((i + 1) n / m).
Tensor adaptive_max_pool(const Tensor& inputs, const Ints& output_size);
Tensor adaptive_average_pool(const Tensor& inputs, const Ints& output_size);

// The shapes of the results, for inputs whose sizes may be None. They throw what the ops would, without
// the op's name in front.

Shape conv_shape(const Shape& inputs, const Shape& kernel, const ConvOptions& options);
Shape conv_transpose_shape(const Shape& inputs, const Shape& kernel, const ConvTransposeOptions& options);

}  // namespace spool::ops
