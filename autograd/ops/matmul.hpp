#pragma once

#include "spool/tensor/tensor.hpp"

namespace spool::ops {

/// As in NumPy: the products of the matrices in the last two axes, with the axes before them broadcast. A
/// vector counts as a row on the left and as a column on the right.
Tensor matmul(const Tensor& x1, const Tensor& x2);

}  // namespace spool::ops
