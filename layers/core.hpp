#pragma once

#include <initializer_list>
#include <optional>
#include <string>

#include "spool/layers/layer.hpp"

namespace spool::layers {

struct DenseOptions {
  ActivationFunction activation{};
  bool use_bias = true;
  Initializer kernel_initializer = "glorot_uniform";
  Initializer bias_initializer = "zeros";
  Regularizer kernel_regularizer{};
  Regularizer bias_regularizer{};
  Regularizer activity_regularizer{};
  Constraint kernel_constraint{};
  Constraint bias_constraint{};
  std::string name{};
  bool trainable = true;
};

/// `activation(x @ kernel + bias)` on the last axis. The kernel is (inputs, units).
struct Dense : Layer {
  explicit Dense(Index units, const DenseOptions& options = {});
};

struct Identity : Layer {
  explicit Identity(const LayerOptions& options = {});
};

/// An option that is a number, or an array that broadcasts: `0.5` or `{0.485, 0.456, 0.406}`.
struct Numbers : Tensor {
  Numbers() = default;
  Numbers(double value) : Tensor(full({}, value, DType::float64)) {}
  Numbers(std::initializer_list<double> values) : Tensor({std::ssize(values)}, std::vector(values)) {}
  Numbers(const Tensor& values) : Tensor(values.owned()) {}
};

struct RescalingOptions {
  Numbers offset = 0.0;
  std::string name{};
};

/// `x * scale + offset`.
struct Rescaling : Layer {
  explicit Rescaling(const Numbers& scale, const RescalingOptions& options = {});
  explicit Rescaling(OneInBraces<double> scale) : Rescaling(Numbers{scale[0]}) {}
};

struct DropoutOptions {
  Shape noise_shape{};  ///< the mask's, which broadcasts to the input's; None takes the input's size
  std::optional<Index> seed{};
  std::string name{};
};

/// In training, zeroes each element with probability `rate` and divides the others by `1 - rate`.
struct Dropout : Layer {
  explicit Dropout(double rate, const DropoutOptions& options = {});
};

struct SpatialDropoutOptions {
  std::optional<Index> seed{};
  std::string name{};
};

/// Dropout of whole channels.
template <int Rank>
struct SpatialDropout : Layer {
  explicit SpatialDropout(double rate, const SpatialDropoutOptions& options = {});
};
using SpatialDropout1D = SpatialDropout<1>;
using SpatialDropout2D = SpatialDropout<2>;
using SpatialDropout3D = SpatialDropout<3>;

}  // namespace spool::layers
