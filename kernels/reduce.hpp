#pragma once

#include "spool/tensor/tensor.hpp"

namespace spool::kernels {

enum class Reduction { sum, prod, max, min };

/// Combines floats along the axes where `shape`, the result's, has size 1. Sums are taken in blocks that
/// depend on the shape alone, so their error grows only with the logarithm of the length.
Tensor reduce(Reduction reduction, const Tensor& x, const Shape& shape);

/// The int32 position of the first maximum or minimum, or of the first NaN. `axis` is left with size 1.
Tensor arg_reduce(Reduction reduction, const Tensor& x, int axis);

/// The numbers from `lowest` to `highest`, both included.
struct Range {
  double lowest;
  double highest;
  bool whole_numbers = false;  ///< Whether only those count
};
/// The row-major position of the first element that is NaN or not in `range`, or else -1, as a float64
/// scalar.
Tensor first_outside(const Tensor& x, const Range& range);

/// The softmax of the last axis, or its logarithm.
Tensor softmax(const Tensor& x, bool logarithm);
/// The gradient of that function's input, from its output `y`.
Tensor softmax_gradient(const Tensor& y, const Tensor& dy, bool logarithm);

}  // namespace spool::kernels
