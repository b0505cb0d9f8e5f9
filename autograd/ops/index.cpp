#include "spool/autograd/ops/index.hpp"

#include "spool/autograd/ops/create.hpp"
#include "spool/autograd/ops/deferred.hpp"
#include "spool/autograd/ops/shape.hpp"
#include "spool/autograd/record.hpp"
#include "spool/kernels/layout.hpp"

namespace spool::ops {
namespace {

Tensor as_indices(std::string_view op, const Tensor& indices) {
  if (is_float(indices.dtype())) {
    fail("{}: indices must be int32 or uint8; received {}. Convert them with ops::cast", op, indices.dtype());
  }
  return cast(indices, DType::int32);
}

// Each of these two is the other's gradient.

Tensor scatter(const Tensor& values, const Tensor& indices, int axis, Index size);

Tensor gather(std::string_view op, const Tensor& x, const Tensor& indices, int axis) {
  return record(kernels::gather(op, x, indices, axis), {x},
                [indices, axis, size = x.shape()[axis]](const Tensor& dy, Needs) {
                  return Gradients{scatter(dy, indices, axis, size)};
                });
}

Tensor scatter(const Tensor& values, const Tensor& indices, int axis, Index size) {
  return record(
      kernels::scatter(values, indices, axis, size), {values},
      [indices, axis](const Tensor& dy, Needs) { return Gradients{gather("take", dy, indices, axis)}; });
}

}  // namespace

Tensor take(const Tensor& x, const Tensor& indices, std::optional<int> axis) {
  if (!axis) return take(reshape(x, {-1}), indices, 0);
  const int along = normalize_axis("take", *axis, x.rank());
  const Shape shape = x.shape().slice(0, along) + indices.shape() + x.shape().slice(along + 1);
  const Tensor positions = as_indices("take", indices);
  if (x.is_symbolic() || indices.is_symbolic()) {
    const bool mixes = along == 0 ? x.shape()[0] == None : indices.is_symbolic();
    return defer({"take", [along](Inputs in) { return take(in[0], in[1], along); }, {{"axis", *axis}}, mixes},
                 {x, positions}, {shape, x.dtype()});
  }
  return reshape(gather("take", x, positions.view({indices.size()}), along), shape);
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, int axis) {
  constexpr std::string_view op = "take_along_axis";
  if (indices.rank() != x.rank()) {
    fail("{}: the indices must have the input's rank; received shapes {} and {}", op, indices.shape(),
         x.shape());
  }
  const int along = normalize_axis(op, axis, x.rank());
  const Shape others = broadcast_shapes(op, x.shape().with(along, 1), indices.shape().with(along, 1));
  if (x.is_symbolic() || indices.is_symbolic()) {
    const bool mixes = along == 0 || broadcast_mixes(x, x.rank()) || broadcast_mixes(indices, x.rank());
    return defer(
        {op, [along](Inputs in) { return take_along_axis(in[0], in[1], along); }, {{"axis", axis}}, mixes},
        {x, as_indices(op, indices)}, {others.with(along, indices.shape()[along]), x.dtype()});
  }
  return gather(op, broadcast_to(x, others.with(along, x.shape()[along])),
                broadcast_to(as_indices(op, indices), others.with(along, indices.shape()[along])), along);
}

Tensor one_hot(const Tensor& x, Index num_classes, const OneHotOptions& options) {
  if (num_classes < 1) fail("one_hot: num_classes must be positive; received {}", num_classes);
  const int axis = normalize_axis("one_hot", options.axis, x.rank() + 1);
  if (x.is_symbolic()) {
    return defer({"one_hot",
                  [=](Inputs in) { return one_hot(in[0], num_classes, options); },
                  {{"num_classes", num_classes}, {"axis", options.axis}, {"dtype", to_config(options.dtype)}},
                  axis == 0},
                 {as_indices("one_hot", x)},
                 {x.shape().slice(0, axis) + Shape{num_classes} + x.shape().slice(axis), options.dtype});
  }
  const Tensor classes = expand_dims(as_indices("one_hot", x), axis);
  const std::int32_t* values = classes.data<std::int32_t>();
  for (Index i = 0; i < classes.size(); ++i) {
    if (values[i] < 0 || values[i] >= num_classes) {
      fail("one_hot: classes run from 0 to {}; element {} is {}", num_classes - 1, i, values[i]);
    }
  }
  return cast(kernels::scatter(ones(classes.shape()), classes, axis, num_classes), options.dtype);
}

}  // namespace spool::ops
