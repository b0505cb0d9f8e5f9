#pragma once

// Kernels that move elements. The ops have checked their arguments, and axes count from the front.

#include <span>

#include "spool/tensor/tensor.hpp"

namespace spool::kernels {

Tensor transpose(const Tensor& x, const Shape& axes);
Tensor flip(const Tensor& x, const Shape& axes);
Tensor broadcast_to(const Tensor& x, const Shape& shape);
Tensor slice(const Tensor& x, const Shape& start, const Shape& shape);
/// A tensor of `shape` that holds `x` at `start`, and `value` around it.
Tensor pad(const Tensor& x, const Shape& start, const Shape& shape, double value);
/// `shape` is the result's.
Tensor concatenate(std::span<const Tensor> parts, int axis, const Shape& shape);

/// Picks along `axis`, into a result of the same rank. The int32 `indices` are one list for all positions
/// of the other axes, or have the result's shape. Negative ones count from the end. One out of range is
/// an error in the name of `op`; indices on another device are copied to the host to check that.
Tensor gather(std::string_view op, const Tensor& x, const Tensor& indices, int axis);
/// The adjoint of gather: adds each of `values` to its place in zeros whose `axis` has `size` entries.
Tensor scatter(const Tensor& values, const Tensor& indices, int axis, Index size);

}  // namespace spool::kernels
