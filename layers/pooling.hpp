#pragma once

// Pooling of (batch, spatial..., channels) inputs. No pooling layer has weights. A Rank of 0, as in MaxPool,
// AvgPool and GlobalAveragePool, is taken from the input.

#include <string>

#include "spool/kernels/window.hpp"
#include "spool/layers/layer.hpp"

namespace spool::layers {

struct PoolingOptions {
  Ints strides{};  ///< the pool size, if not given
  Padding padding = Padding::valid;
  std::string name{};
};

/// The first largest cell of a window takes its whole gradient. Padding never wins, and NaN always does.
template <int Rank>
struct MaxPooling : Layer {
  explicit MaxPooling(const Ints& pool_size = 2, const PoolingOptions& options = {});
};
using MaxPooling1D = MaxPooling<1>;
using MaxPooling2D = MaxPooling<2>;
using MaxPooling3D = MaxPooling<3>;
using MaxPool1D = MaxPooling<1>;
using MaxPool2D = MaxPooling<2>;
using MaxPool3D = MaxPooling<3>;
using MaxPool = MaxPooling<0>;

/// The real cells of a window share its gradient evenly. Padding is not counted.
template <int Rank>
struct AveragePooling : Layer {
  explicit AveragePooling(const Ints& pool_size = 2, const PoolingOptions& options = {});
};
using AveragePooling1D = AveragePooling<1>;
using AveragePooling2D = AveragePooling<2>;
using AveragePooling3D = AveragePooling<3>;
using AvgPool1D = AveragePooling<1>;
using AvgPool2D = AveragePooling<2>;
using AvgPool3D = AveragePooling<3>;
using AvgPool = AveragePooling<0>;

struct GlobalPoolingOptions {
  bool keepdims = false;  ///< leave the spatial axes in place, with size 1
  std::string name{};
};

/// Each channel's largest value. Equal winners share the gradient evenly.
template <int Rank>
struct GlobalMaxPooling : Layer {
  explicit GlobalMaxPooling(const GlobalPoolingOptions& options = {});
};
using GlobalMaxPooling1D = GlobalMaxPooling<1>;
using GlobalMaxPooling2D = GlobalMaxPooling<2>;
using GlobalMaxPooling3D = GlobalMaxPooling<3>;
using GlobalMaxPool1D = GlobalMaxPooling<1>;
using GlobalMaxPool2D = GlobalMaxPooling<2>;
using GlobalMaxPool3D = GlobalMaxPooling<3>;
using GlobalMaxPool = GlobalMaxPooling<0>;

/// Each channel's mean.
template <int Rank>
struct GlobalAveragePooling : Layer {
  explicit GlobalAveragePooling(const GlobalPoolingOptions& options = {});
};
using GlobalAveragePooling1D = GlobalAveragePooling<1>;
using GlobalAveragePooling2D = GlobalAveragePooling<2>;
using GlobalAveragePooling3D = GlobalAveragePooling<3>;
using GlobalAvgPool1D = GlobalAveragePooling<1>;
using GlobalAvgPool2D = GlobalAveragePooling<2>;
using GlobalAvgPool3D = GlobalAveragePooling<3>;
using GlobalAveragePool = GlobalAveragePooling<0>;

/// Pools an input of any size to `output_size`: from n to m, window i is floor(i n / m) up to ceil((i + 1) n
/// / m).
template <int Rank>
struct AdaptiveMaxPooling : Layer {
  explicit AdaptiveMaxPooling(const Ints& output_size, const LayerOptions& options = {});
};
using AdaptiveMaxPooling1D = AdaptiveMaxPooling<1>;
using AdaptiveMaxPooling2D = AdaptiveMaxPooling<2>;
using AdaptiveMaxPooling3D = AdaptiveMaxPooling<3>;

/// The means of the same windows.
template <int Rank>
struct AdaptiveAveragePooling : Layer {
  explicit AdaptiveAveragePooling(const Ints& output_size, const LayerOptions& options = {});
};
using AdaptiveAveragePooling1D = AdaptiveAveragePooling<1>;
using AdaptiveAveragePooling2D = AdaptiveAveragePooling<2>;
using AdaptiveAveragePooling3D = AdaptiveAveragePooling<3>;

}  // namespace spool::layers
