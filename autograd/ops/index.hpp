#pragma once

// Ops that look elements up by position. Indices are int32 or uint8; one out of range is an error.

#include <optional>

#include "spool/tensor/tensor.hpp"

namespace spool::ops {

/// The entries of `axis`, or of the flattened tensor, at `indices`, whose shape replaces that axis. A
/// negative index counts from the end.
Tensor take(const Tensor& x, const Tensor& indices, std::optional<int> axis = {});

/// Picks along `axis` separately for each position of the other axes, over which `indices` broadcasts.
Tensor take_along_axis(const Tensor& x, const Tensor& indices, int axis);

struct OneHotOptions {
  int axis = -1;
  DType dtype = DType::float32;
};

Tensor one_hot(const Tensor& x, Index num_classes, const OneHotOptions& options = {});

}  // namespace spool::ops
