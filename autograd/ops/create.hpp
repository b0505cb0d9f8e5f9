#pragma once

// Ops that make a tensor from nothing, or from one of another dtype.

#include <string_view>

#include "spool/tensor/tensor.hpp"

namespace spool::ops {

Tensor zeros(const Shape& shape, DType dtype = DType::float32);
Tensor ones(const Shape& shape, DType dtype = DType::float32);
Tensor full(const Shape& shape, double fill_value, DType dtype = DType::float32);
Tensor zeros_like(const Tensor& x);
Tensor ones_like(const Tensor& x);

/// 0, 1, ... below `stop`, as int32.
Tensor arange(Index stop);
/// `start`, `start + step`, ... short of `stop`.
Tensor arange(double start, double stop, double step = 1, DType dtype = DType::float32);

/// `x` itself, if it has that dtype. A value goes to an integer by rounding toward zero, and stops at the
/// ends of the integer's range; NaN becomes 0. The gradient flows between float32 and float64.
Tensor cast(const Tensor& x, DType dtype);
Tensor cast(const Tensor& x, std::string_view dtype);

}  // namespace spool::ops
