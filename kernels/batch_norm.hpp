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

/// A bias and then a batch norm, as a scale and then a bias.
struct Folded {
  Tensor scale{};
  Tensor bias{};
};

/// The first three may be undefined. The result is kept for as long as none of the weights changes.
Folded fold(const Tensor& bias, const Tensor& gamma, const Tensor& beta, const Moments& moving,
            double epsilon);

/// moving = moving * momentum + batch * (1 - momentum)
void update_moving_average(Tensor& moving, const Tensor& batch, double momentum);

/// Whether the kernels below can apply this activation: none, or a ReLU without a leak.
bool is_clamp(const Pointwise& activation);

/// activation(norm(x)), not yet computed.
struct Normalized {
  Tensor x{};
  Normalizer norm{};
  Pointwise activation{};
  bool batch_statistics = false;  ///< whether `norm` was made from the moments of `x`
};

/// Computes it, with `residual`, which may be undefined, added before the activation.
Tensor normalize(const Normalized& value, const Tensor& residual = {});

/// The gradients of a Normalized value, but for that of its `x`, of which this holds the makings.
struct BatchNormGradient {
  Tensor gamma{};
  Tensor beta{};
  Tensor dy{};         ///< with a residual, that one's gradient
  Normalized value{};  ///< its activation is what `dy` has yet to pass
};

/// `y` is the result if a residual was added, and else undefined.
BatchNormGradient normalize_backward(const Normalized& value, const Tensor& y, const Tensor& dy);

Tensor input_gradient(const BatchNormGradient& gradient);

}  // namespace spool::kernels
