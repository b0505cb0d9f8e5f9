#pragma once

#include "spool/tensor/tensor.hpp"

namespace spool::kernels {

enum class Reduction { sum, prod, max, min };

/// Combines floats along the axes where `shape`, the result's, has size 1. Sums are taken in blocks that
/// depend on the shape alone, so their error grows only with the logarithm of the length.
Tensor reduce(Reduction reduction, const Tensor& x, const Shape& shape);

/// The int32 position of the first maximum or minimum, or of the first NaN. `axis` is left with size 1.
Tensor arg_reduce(Reduction reduction, const Tensor& x, int axis);

/// The softmax of the last axis, or its logarithm.
Tensor softmax(const Tensor& x, bool logarithm);
/// The gradient of that function's input, from its output `y`.
Tensor softmax_gradient(const Tensor& y, const Tensor& dy, bool logarithm);

}  // namespace spool::kernels
