#pragma once

// Batch normalization over the last axis, fused with a residual sum and an activation. A back end meets only
// the forms that its patterns list.
//
// A convolution in bfloat16 may hand its own back end's norm an `x` or a `dy` that is *folded*: each float32
// holds two channels as bfloat16, so the last axis has half its size. Such a tensor never leaves a fused op.

#include <span>
#include <vector>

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

/// The same of moving statistics. It is cached until one of the weights changes.
std::shared_ptr<const Normalizer> moving_normalizer(const Moments& moving, const Tensor& gamma,
                                                    const Tensor& beta, double epsilon);

/// norm(x + bias), rewritten as x * scale + bias for inference.
struct Folded {
  Tensor scale{};
  Tensor bias{};
};

/// The first three may be undefined. The result is cached until one of the weights changes.
Folded fold(const Tensor& bias, const Tensor& gamma, const Tensor& beta, const Moments& moving,
            double epsilon);

/// moving = moving * momentum + batch * (1 - momentum)
void update_moving_average(Tensor& moving, const Tensor& batch, double momentum);

/// Describes activation(norm(x)) without computing it, so that a convolution can do that as it reads.
struct Normalized {
  Tensor x{};
  Normalizer norm{};
  Pointwise activation{};         ///< with a residual: the identity, or a ReLU without a leak
  bool batch_statistics = false;  ///< whether `norm` was made from the moments of `x`
  std::vector<Tensor> joined{};   ///< more of the input, which follows `x` along the last axis

  Shape shape() const { return x.shape().with(-1, norm.mean.size()); }
};

/// activation(norm(x) + residual). `residual` may be undefined.
Tensor normalize(const Normalized& value, const Tensor& residual = {});

/// The backward pass has two halves. The first sums over the batch, which gives this. The second, the
/// gradient of `x`, is computed from it by input_gradient, or by conv_backward as it reads.
struct BatchNormGradient {
  Tensor gamma{};
  Tensor beta{};
  /// The gradient of the output of `value`. It may have passed back through the activation already, and
  /// `value` then has none. If a residual was added it has, so it is also the residual's gradient.
  Tensor dy{};
  Normalized value{};
};

/// `y` is normalize's result if a residual was added, and else undefined.
BatchNormGradient normalize_backward(const Normalized& value, const Tensor& y, const Tensor& dy);

/// The gradient of `x`, and of each tensor joined to it. To each is added the one of `addends` in its place,
/// if there is one and it is defined.
std::vector<Tensor> input_gradient(const BatchNormGradient& gradient, std::span<const Tensor> addends = {});

}  // namespace spool::kernels
