#pragma once

#include <optional>
#include <variant>

#include "spool/kernels/batch_norm.hpp"
#include "spool/kernels/pointwise.hpp"
#include "spool/kernels/pool.hpp"
#include "spool/kernels/precision.hpp"
#include "spool/kernels/window.hpp"

namespace spool::kernels {

/// How closely a convolution must match plain sums. Winograd's algorithm rounds differently at each place in
/// a tile. That hardly shows in the values, but it can open a ReLU or break a max pool's tie, which changes
/// the gradient.
enum class Exactness {
  rounded,  ///< for inference
  ties,     ///< windows of zeros give zero, and equal neighbours give equal outputs
  direct,   ///< plain sums in all three passes
};

/// The geometry of a convolution. With no spatial axes it is a dense layer.
struct Geometry {
  Window window{};
  Index batch = 0;
  Index channels = 0;
  Index filters = 0;
  Index groups = 1;
  Exactness exactness = Exactness::rounded;
  Precision precision = Precision::full;
};

/// A geometry, with the shapes of its tensors.
struct Conv : Geometry {
  Shape input{};
  Shape kernel{};
  Shape output{};
};

/// Describes `x` times a gate, which has a value for each sample and channel.
struct Gated {
  Tensor x{};
  Tensor gate{};
};

/// What a convolution reads: a tensor or, where a pattern says so, a value that it computes as it reads.
using ConvInput = std::variant<Tensor, Normalized, Gated>;

/// The tensor that `x` is, or is computed from.
inline const Tensor& stored(const ConvInput& x) {
  if (const auto* normalized = std::get_if<Normalized>(&x)) return normalized->x;
  return std::holds_alternative<Gated>(x) ? std::get<Gated>(x).x : std::get<Tensor>(x);
}

/// What follows a convolution while its result is still in the cache, in this order. Each may be absent.
struct ConvEpilogue {
  Tensor scale{};  ///< for each filter
  Tensor bias{};
  Tensor residual{};
  Pointwise activation{};
  bool moments = false;  ///< measure each filter's mean and variance
  std::optional<Pool> pool{};
  bool for_backward = false;  ///< keep what an ActivationGradient needs
};

/// What the backward pass of an epilogue's pool and activation needs. The activation's slope must follow from
/// its output.
struct ActivationGradient {
  Pointwise activation{};
  Tensor activated{};  ///< the activation's output; after a max pool, only the winners'
  std::optional<Pool> pool{};
  Tensor winners{};
};

struct ConvResult {
  Tensor y{};  ///< in bfloat16 and with `moments`, it may be folded, to be the `x` of a Normalized
  Moments moments{};
  ActivationGradient backward{};  ///< filled if the epilogue asks for it
};

ConvResult conv(const Conv& conv, const ConvInput& x, const Tensor& kernel,
                const ConvEpilogue& epilogue = {});

/// The backward pass of what followed the convolution. conv_backward applies it to `dy` as it reads.
using ConvPrologue = std::variant<ActivationGradient, BatchNormGradient>;

template <class T>
struct ConvParts {
  T x{};
  T kernel{};
  T bias{};
};

struct ConvGradients : ConvParts<Tensor> {
  BatchNormGradient norm{};  ///< of a Normalized input, with `x` as its `dy`. In bfloat16 it may be folded
  Tensor gate{};             ///< of a Gated input; `x` is then the gradient of the tensor behind the gate
};

/// The gradients that are `wanted`. `x` is read only for the kernel's, and `kernel` only for that of `x`.
/// `addend`, if it is defined, is added to the gradient of `x`, which is then not Normalized.
ConvGradients conv_backward(const Conv& conv, const ConvInput& x, const Tensor& kernel, const Tensor& dy,
                            ConvParts<bool> wanted, const ConvPrologue& prologue = {},
                            const Tensor& addend = {});

/// The gradient of `x` alone, for use as a forward pass: an outlier in `dy` affects only its own windows.
Tensor conv_transpose(const Conv& conv, const Tensor& dy, const Tensor& kernel);

}  // namespace spool::kernels
