#pragma once

// What the ops' rules for symbolic tensors share.

#include "spool/autograd/ops/create.hpp"
#include "spool/autograd/symbolic.hpp"

namespace spool::ops {

/// Whether an op on `inputs` makes a node between a model's layers, and not one inside a layer's call().
inline bool is_between_layers(Inputs inputs) {
  return any_is_symbolic(inputs) && Tracing::current() == nullptr;
}

/// The dtype that operands share between a model's layers: the highest of `least` and theirs, in the order
/// uint8, int32, float32, float64. A constant never raises it to float64.
inline DType common_dtype(Inputs operands, DType least) {
  const auto raises = [](DType from, DType to) {
    return is_float(to) ? from != DType::float64 : from == DType::uint8;
  };
  for (const Tensor& x : operands) {
    const DType own = is_float(x.dtype()) && !x.is_symbolic() ? DType::float32 : x.dtype();
    if (raises(least, own)) least = own;
  }
  return least;
}

/// Between a model's layers, the operands in their common dtype. Elsewhere they stay as they are.
inline std::vector<Tensor> promoted(std::vector<Tensor> operands, DType least = DType::float32) {
  if (!is_between_layers(operands)) return operands;
  const DType dtype = common_dtype(operands, least);
  for (Tensor& x : operands) {
    if (!x.is_trainable()) x = cast(x, dtype);  // a cast would hide a variable from defer, which refuses it
  }
  return operands;
}
inline Tensor promoted(const Tensor& x) { return promoted(std::vector{x}).front(); }

/// Between a model's layers, an op that is made of others is one node, as in Keras. Tracing it gives its
/// shape.
inline Tensor defer_whole(Op op, std::vector<Tensor> inputs) {
  std::vector<Tensor> outputs;
  {
    const Tracing tracing;
    op.run(defer_all({"input", {}}, {}, specs_of(inputs)), outputs);
    op.mixes_samples =
        std::ranges::any_of(tracing.nodes, [](const auto& node) { return node->op.mixes_samples; });
  }
  return defer(std::move(op), std::move(inputs), {outputs[0].shape(), outputs[0].dtype()});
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

/// One number, a list of several, or null for none.
inline Config number_or_list(const Ints& values) {
  return values.rank() == 1 ? Config(values[0]) : to_config(values);
}

/// A window's sizes as Keras takes them: one number, or one for each spatial axis of `x`.
inline Config spatial_config(const Ints& sizes, const Tensor& x) {
  return number_or_list(sizes.rank() == x.rank() ? Ints(sizes.slice(1, -1)) : sizes);
}

/// `size * factor`, or None.
inline Index scaled_size(Index size, Index factor) { return Shape{size, factor}.size_if_known(); }

}  // namespace spool::ops
