#pragma once

#include "spool/tensor/shape.hpp"

namespace spool::ops {

/// `axes` counted from the front, or all of them if it is empty. One that does not exist, or that is
/// given twice, is an error in the name of `op`.
inline Shape normalize_axes(std::string_view op, const Ints& axes, int rank) {
  Shape result;
  for (const Index given : axes) {
    const int axis = normalize_axis(op, given, rank);
    if (std::ranges::count(result, axis) > 0) fail("{}: axis {} is given twice in {}", op, axis, axes);
    result.push_back(axis);
  }
  for (int axis = 0; axes.empty() && axis < rank; ++axis) result.push_back(axis);
  return result;
}

/// `shape` without `axes`, which count from the front.
inline Shape without_axes(const Shape& shape, const Shape& axes) {
  Shape result;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) result.push_back(shape[axis]);
  }
  return result;
}

}  // namespace spool::ops
