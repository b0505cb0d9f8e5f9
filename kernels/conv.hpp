#pragma once

#include <optional>
#include <variant>

#include "spool/kernels/batch_norm.hpp"
#include "spool/kernels/pointwise.hpp"
#include "spool/kernels/pool.hpp"
#include "spool/kernels/window.hpp"

namespace spool::kernels {

/// The geometry of a convolution. With no spatial axes it is a dense layer.
struct Geometry {
  Window window{};
  Index batch = 0;
  Index channels = 0;
  Index filters = 0;
  Index groups = 1;
};

/// How far a convolution's outputs may stray from plain sums. Winograd's algorithm rounds each by its place
/// in a tile, which hardly shows in the values. But a gradient jumps where a zero or a tie is lost.
enum class Exactness {
  rounded,  ///< for inference
  ties,     ///< windows of zeros give zero, and equal neighbours give equal outputs
  direct,   ///< plain sums in all three passes
};

/// A geometry, with the shapes of its tensors.
struct Conv : Geometry {
  Shape input{};
  Shape kernel{};
  Shape output{};
  Exactness exactness = Exactness::rounded;
};

/// What a convolution reads: a tensor, or a batch norm's result that is worked out as it is needed.
using ConvInput = std::variant<Tensor, Normalized>;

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

/// The way back through an epilogue's pool and activation, whose slope must follow from its output.
struct ActivationGradient {
  Pointwise activation{};
  Tensor activated{};  ///< the activation's output; after a max pool, only the winners'
  std::optional<Pool> pool{};
  Tensor winners{};
};

struct ConvResult {
  Tensor y{};
  Moments moments{};
  ActivationGradient way_back{};
};

ConvResult conv(const Conv& conv, const ConvInput& x, const Tensor& kernel,
                const ConvEpilogue& epilogue = {});

/// What turns an incoming gradient into that of the convolution's own output, a few samples at a time.
using ConvPrologue = std::variant<ActivationGradient, BatchNormGradient>;

template <class T>
struct ConvParts {
  T x{};
  T kernel{};
  T bias{};
};

struct ConvGradients : ConvParts<Tensor> {
  BatchNormGradient norm{};  ///< of a Normalized input, with `x` as its `dy`
};

/// The gradients that are `wanted`. `x` is read only for the kernel's, and `kernel` only for that of `x`.
ConvGradients conv_backward(const Conv& conv, const ConvInput& x, const Tensor& kernel, const Tensor& dy,
                            ConvParts<bool> wanted, const ConvPrologue& prologue = {});

/// The gradient of `x` alone, for use as a forward pass: an outlier in `dy` spoils only its own windows.
Tensor conv_transpose(const Conv& conv, const Tensor& dy, const Tensor& kernel);

}  // namespace spool::kernels
