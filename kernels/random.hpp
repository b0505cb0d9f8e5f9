#pragma once

// Element i of each result depends on the key and on i alone, on every device.

#include "spool/tensor/tensor.hpp"

namespace spool::kernels {

/// Floats in [low, high).
Tensor random_uniform(std::uint64_t key, const Shape& shape, DType dtype, double low, double high,
                      Device device = {});

/// 0 with probability `rate`, to the nearest 2^-16, and else `1 / (1 - rate)`.
Tensor dropout_mask(std::uint64_t key, const Shape& shape, DType dtype, double rate, Device device = {});

}  // namespace spool::kernels
