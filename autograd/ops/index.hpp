#pragma once

// Ops that look elements up by position. Indices are int32 or uint8; one out of range is an error.

#include <optional>
#include <variant>
#include <vector>

#include "spool/tensor/tensor.hpp"

namespace spool::ops {

/// The entries of `axis`, or of the flattened tensor, at `indices`, whose shape replaces that axis. A
/// negative index counts from the end.
Tensor take(const Tensor& x, const Tensor& indices, std::optional<int> axis = {});

/// Picks along `axis` separately for each position of the other axes, over which `indices` broadcasts.
Tensor take_along_axis(const Tensor& x, const Tensor& indices, int axis);

/// Python's `start:stop:step`. A negative bound counts from the end, and one past an end stops there. `{}`
/// leaves a bound out: `Slice{{}, -1}` is `:-1`, and `Slice{.step = -1}` is `::-1`.
struct Slice {
  std::optional<Index> start{};
  std::optional<Index> stop{};
  Index step = 1;
};
/// Python's `None` in a subscript, which adds an axis of size 1.
inline constexpr struct NewAxis {
} newaxis;
/// Python's `...`, which stands for all axes that the other subscripts leave.
inline constexpr struct Ellipsis {
} ellipsis;
/// A number picks one entry of its axis, and removes the axis.
using Subscript = std::variant<Index, Slice, NewAxis, Ellipsis>;

/// Python's `x[key]`: `get_item(x, {Slice{}, Slice{1, -1}, ellipsis, 0})` is `x[:, 1:-1, ..., 0]`.
Tensor get_item(const Tensor& x, const std::vector<Subscript>& key);

struct OneHotOptions {
  int axis = -1;
  DType dtype = DType::float32;
};

Tensor one_hot(const Tensor& x, Index num_classes, const OneHotOptions& options = {});

}  // namespace spool::ops
