#pragma once

// What the ops' rules for symbolic tensors share.

#include "spool/autograd/ops/create.hpp"
#include "spool/autograd/symbolic.hpp"

namespace spool::ops {

/// Between a model's layers, integers turn to float32 where an op needs floats, as they do in a layer.
inline Tensor promoted(const Tensor& x) {
  return is_float(x.dtype()) || Tracing::current() != nullptr ? x : cast(x, DType::float32);
}

/// Whether `axes`, of which none means all, name the first axis of `x`.
inline bool names_first_axis(const Tensor& x, const Ints& axes) {
  return axes.empty() ||
         std::ranges::any_of(axes, [&](Index axis) { return axis == 0 || axis == -x.rank(); });
}

/// Whether broadcasting `x` to `rank` axes lines up its samples with another axis, or its rows with samples.
inline bool broadcast_mixes(const Tensor& x, int rank) {
  return x.rank() > 0 && (x.rank() < rank ? x.shape()[0] == None : x.shape()[0] > 1);
}

/// A window's sizes as Keras takes them: one number, or one for each spatial axis of `x`.
inline Config spatial_config(const Ints& sizes, const Tensor& x) {
  if (sizes.rank() == 1) return sizes[0];
  return to_config(sizes.rank() == x.rank() ? Ints(sizes.slice(1, -1)) : sizes);
}

/// `size * factor`, or None.
inline Index scaled_size(Index size, Index factor) { return Shape{size, factor}.size_if_known(); }

}  // namespace spool::ops
