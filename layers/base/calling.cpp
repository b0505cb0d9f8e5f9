// Calling a built layer: on tensors, under a Tracing, or for its shapes alone.

#include "spool/autograd/ops/create.hpp"
#include "spool/layers/base/layer_state.hpp"

namespace spool {
namespace {

using detail::Role;
using State = LayerBase::State;

/// A call of a layer that is under way on this thread.
class ActiveCall {
 public:
  static inline thread_local const ActiveCall* innermost = nullptr;

  ActiveCall(const LayerBase& called, std::optional<bool> mode) : layer(called), training(mode) {
    innermost = this;
  }
  ~ActiveCall() { innermost = outer; }
  ActiveCall(const ActiveCall&) = delete;
  ActiveCall& operator=(const ActiveCall&) = delete;

  const LayerBase& layer;
  const std::optional<bool> training;
  const ActiveCall* const outer = innermost;
};

bool has_weights(const LayerBase& layer) {
  return !layer.state().weights.empty() ||
         std::ranges::any_of(layer.state().parts,
                             [](const State::Part& part) { return has_weights(part.layer.base()); });
}

bool holds(const LayerBase& holder, const LayerBase& layer) {
  return &holder == &layer || std::ranges::any_of(holder.state().parts, [&](const State::Part& part) {
    return holds(part.layer.base(), layer);
  });
}

Tensor cast_for(const LayerBase& layer, const Tensor& x) {
  const DType dtype = layer.state().role == Role::operation ? x.dtype() : layer.dtype();
  if (!x.is_symbolic() || std::any_cast<detail::OpaqueCall>(&node_of(x).op.parameters) == nullptr)
    return ops::cast(x, dtype);
  // Only a run shows which dtype such a layer gives.
  return defer(
      {"cast", [dtype](Inputs in) { return ops::cast(in[0], dtype); }, {{"dtype", to_config(dtype)}}}, {x},
      {x.shape(), dtype});
}

std::vector<Tensor> cast_and_call(const LayerBase& layer, Inputs inputs, std::optional<bool> training,
                                  std::vector<Shape> shapes) {
  std::vector<Tensor> cast;
  cast.reserve(inputs.size());
  for (const Tensor& x : inputs) cast.push_back(cast_for(layer, x));
  if (Tracing::current() == nullptr || layer.is_traceable()) return detail::call(layer, cast, training);

  std::vector<TensorSpec> specs;
  if (shapes.empty()) specs = detail::output_specs(layer, specs_of(cast));
  for (const Shape& shape : shapes) specs.push_back({shape, layer.dtype()});
  const auto run = [&layer, training](Inputs in) { return detail::call(layer, in, training); };
  return defer_all({"layer", run, {}, !layer.is_samplewise(), detail::OpaqueCall{&layer, training}},
                   std::move(cast), std::move(specs));
}

}  // namespace

std::vector<Tensor> detail::call(const LayerBase& layer, std::span<const Tensor> inputs,
                                 std::optional<bool> training) {
  if (!training.has_value() && has_weights(layer)) training = false;
  const ActiveCall active(layer, training);
  return layer.call_all(inputs, training.value_or(layer.state().augments));
}

std::optional<bool> detail::inherited_mode() {
  return ActiveCall::innermost != nullptr ? ActiveCall::innermost->training : std::nullopt;
}

void detail::expect_held(const LayerBase& layer) {
  if (ActiveCall::innermost == nullptr || !has_weights(layer)) return;
  for (const ActiveCall* call = ActiveCall::innermost; call != nullptr; call = call->outer) {
    if (holds(call->layer, layer)) return;
  }
  if (first_call(layer)) return;  // it is a layer of some model in its own right, and is tied to this one
  fail(
      "calls {}, whose weights would be neither trained nor saved. Keep it as a member, and pass it to "
      "add_layer in build()",
      layer.title());
}

std::vector<Tensor> detail::apply(const LayerBase& layer, Inputs inputs, std::optional<bool> training,
                                  std::vector<Shape> shapes) {
  if (layer.state().role == Role::model) return call(layer, inputs, training);
  Tracing* tracing = Tracing::current();
  if (tracing == nullptr) return cast_and_call(layer, inputs, training, {});
  Origin outer = std::exchange(tracing->origin, {layer.name(), layer.title()});
  std::vector<Tensor> outputs = cast_and_call(layer, inputs, training, std::move(shapes));
  tracing->origin = std::move(outer);
  return outputs;
}

std::vector<TensorSpec> detail::output_specs(const LayerBase& layer, const std::vector<TensorSpec>& inputs) {
  const bool is_model = layer.state().role == Role::model;
  if (layer.is_traceable() && !is_model) {
    const Tracing tracing;
    return specs_of(apply(layer, defer_all({"input", {}}, {}, inputs), false));
  }
  std::vector<TensorSpec> outputs;
  std::vector<Shape> shapes;
  for (const TensorSpec& input : inputs) shapes.push_back(input.shape);
  const Tracing::Pause pause;
  for (const Shape& shape : layer.output_shapes(shapes))
    outputs.push_back({shape, is_model ? layer.state().output_dtypes.at(outputs.size()) : layer.dtype()});
  return outputs;
}

}  // namespace spool
