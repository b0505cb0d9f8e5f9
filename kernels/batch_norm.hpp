#pragma once

// Batch normalization over the last axis, fused with a residual sum and a ReLU.

#include "spool/kernels/pointwise.hpp"
#include "spool/tensor/tensor.hpp"

namespace spool::kernels {

/// For each channel. The variance divides by n.
struct Moments {
  Tensor mean{};
  Tensor variance{};
};

Moments moments(const Tensor& x);

/// y = (x - mean) * scale + beta, with scale = gamma * inverse_deviation, for each channel.
struct Normalizer {
  Tensor mean{};
  Tensor inverse_deviation{};
  Tensor scale{};
  Tensor beta{};
};

/// `gamma` and `beta` may be undefined.
Normalizer normalizer(const Moments& moments, const Tensor& gamma, const Tensor& beta, double epsilon);

/// The bias that gives the same result after multiplying by `norm.scale`: `bias` may be undefined.
Tensor folded_bias(const Normalizer& norm, const Tensor& bias);

/// moving = moving * momentum + batch * (1 - momentum)
void update_moving_average(Tensor& moving, const Tensor& batch, double momentum);

/// Whether the kernels below can apply this activation: none, or a ReLU without a leak.
bool is_clamp(const Pointwise& activation);

/// activation(normalized x + residual); `residual` may be undefined.
Tensor normalize(const Tensor& x, const Normalizer& norm, const Tensor& residual,
                 const Pointwise& activation);

/// The gradients of `normalize`, but for that of `x`, of which it holds the makings.
struct BatchNormGradient {
  Tensor gamma{};
  Tensor beta{};
  Tensor dy{};  ///< with a residual, that one's gradient; it then has passed the activation

  Tensor x{};
  Normalizer norm{};
  Pointwise activation{};  ///< what `dy` has yet to pass
  bool batch_statistics = false;
};

/// `y` is the result if a residual was added, and else undefined. `batch_statistics` says that `norm` was
/// made from the moments of `x`.
BatchNormGradient normalize_backward(const Tensor& x, const Normalizer& norm, const Pointwise& activation,
                                     const Tensor& y, const Tensor& dy, bool batch_statistics);

Tensor input_gradient(const BatchNormGradient& gradient);

}  // namespace spool::kernels
