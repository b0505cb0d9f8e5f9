// Calling a built layer: on tensors, under a Tracing, or for its shapes alone.

#include "spool/autograd/ops/arithmetic.hpp"
#include "spool/autograd/ops/create.hpp"
#include "spool/kernels/precision.hpp"
#include "spool/layers/base/layer_state.hpp"

namespace spool {
namespace {

using detail::Role;
using State = LayerBase::State;

/// A call of a layer that is under way on this thread.
class ActiveCall {
 public:
  static inline thread_local const ActiveCall* innermost = nullptr;

  ActiveCall(const LayerBase& called, std::optional<bool> mode, const CallOptions& given)
      : layer(called), training(mode), options(given) {
    innermost = this;
  }
  ~ActiveCall() { innermost = outer; }
  ActiveCall(const ActiveCall&) = delete;
  ActiveCall& operator=(const ActiveCall&) = delete;

  const LayerBase& layer;
  const std::optional<bool> training;
  const CallOptions& options;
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

bool makes_masks(const LayerBase& layer) {
  return layer.state().makes_masks || std::ranges::any_of(layer.state().parts, [](const State::Part& part) {
           return makes_masks(part.layer.base());
         });
}

Tensor cast_for(const LayerBase& layer, const Tensor& x) {
  if (!layer.state().autocasts || layer.state().role == Role::model) return x;
  const DType dtype = layer.state().role == Role::operation ? x.dtype() : layer.dtype();
  if (!x.is_symbolic() || std::any_cast<detail::OpaqueCall>(&node_of(x).op.parameters) == nullptr)
    return ops::cast(x, dtype);
  // Only a run shows which dtype such a layer gives.
  return defer(
      {"cast", [dtype](Inputs in) { return ops::cast(in[0], dtype); }, {{"dtype", to_config(dtype)}}}, {x},
      {x.shape(), dtype});
}

/// The regularizer's penalty for each sample, on average.
Tensor activity_penalty(const Regularizer& regularizer, const Tensor& y) {
  if (!y.is_symbolic()) return regularizer(y) / std::max<Index>(y.rank() > 0 ? y.shape()[0] : 1, 1);
  return defer(
      {"activity_penalty", [regularizer](Inputs in) { return activity_penalty(regularizer, in[0]); }}, {y},
      {{}, y.dtype()});
}

/// That of the layer's own ops. A model has none, and leaves the choice to each of its layers.
kernels::Precision precision_of(const LayerBase& layer) {
  const State& state = layer.state();
  // Only these are sure to outlive the trace.
  if (Tracing* tracing = Tracing::current(); tracing != nullptr && has_weights(layer))
    tracing->assumptions.emplace_back(&state.takes_bfloat16, state.takes_bfloat16);
  return state.takes_bfloat16 && state.role != Role::model ? kernels::Precision::bfloat16
                                                           : kernels::Precision::full;
}

std::vector<Tensor> call_with(const LayerBase& layer, Inputs inputs, const CallOptions& options) {
  const detail::ForwardPass pass(layer);
  const kernels::PrecisionScope scope(precision_of(layer));
  const bool defaults_to_inference = !options.training.has_value() && has_weights(layer);
  const ActiveCall active(layer, defaults_to_inference ? false : options.training, options);
  std::vector<Tensor> outputs = layer.call_all(inputs, active.training.value_or(layer.state().augments));
  if (const Regularizer& regularizer = layer.state().activity_regularizer) {
    for (const Tensor& y : outputs) detail::add_loss(layer, activity_penalty(regularizer, y));
  }
  if (!inputs.empty() && inputs[0].has_mask() && layer.supports_masking() && !outputs.empty() &&
      !outputs[0].has_mask())
    outputs[0] = outputs[0].with_mask(inputs[0].mask());
  return outputs;
}

/// One node for a layer that runs eagerly. A program's values have no masks, so another node attaches that of
/// each input, and those of the outputs leave as further outputs.
std::vector<Tensor> defer_call(const LayerBase& layer, std::vector<Tensor> inputs,
                               std::optional<bool> training, const std::vector<Shape>& shapes) {
  std::vector<TensorSpec> specs;
  if (shapes.empty()) specs = detail::output_specs(layer, specs_of(inputs));
  for (const Shape& shape : shapes) specs.push_back({shape, layer.dtype()});
  const std::size_t count = specs.size();

  std::vector<std::size_t> masked;  // only a call shows which outputs are
  if (std::ranges::any_of(inputs, &Tensor::has_mask) || layer.supports_masking() || makes_masks(layer)) {
    const std::vector<Tensor> trial = detail::call_on_zeros_like(layer, inputs);
    for (std::size_t i = 0; i < std::min(count, trial.size()); ++i) {
      if (!trial[i].has_mask()) continue;
      masked.push_back(i);
      specs.push_back({specs[i].shape.slice(0, trial[i].mask().rank()), DType::uint8});
    }
  }
  for (Tensor& x : inputs) {
    if (!x.has_mask()) continue;
    x = defer({"with_mask", [](Inputs in) { return in[0].with_mask(in[1]); }}, {x, x.mask()},
              {x.shape(), x.dtype()});
  }
  const auto run = [&layer, training, masked](Inputs in) {
    std::vector<Tensor> outputs = detail::call(layer, in, training);
    for (const std::size_t i : masked) {
      if (!outputs.at(i).has_mask()) fail("output {} must have a mask in every call, or in none", i);
      outputs.push_back(outputs[i].mask());
    }
    for (Tensor& y : outputs) y = y.with_mask({});
    return outputs;
  };
  std::vector<Tensor> outputs =
      defer_all({"layer", run, {}, !layer.is_samplewise(), detail::OpaqueCall{&layer, training}},
                std::move(inputs), std::move(specs));
  for (std::size_t next = count; const std::size_t i : masked)
    outputs[i] = outputs[i].with_mask(outputs[next++]);
  outputs.resize(count);
  return outputs;
}

std::vector<Tensor> cast_and_call(const LayerBase& layer, const detail::Arguments& arguments,
                                  const std::vector<Shape>& shapes) {
  auto [inputs, options] = detail::unpack(arguments);
  if (options.mask.defined()) inputs[0] = inputs[0].with_mask(ops::not_equal(options.mask, 0));
  for (Tensor& x : inputs) x = x.has_mask() ? cast_for(layer, x).with_mask(x.mask()) : cast_for(layer, x);
  if (Tracing::current() == nullptr || layer.is_traceable()) return call_with(layer, inputs, options);
  return defer_call(layer, std::move(inputs), options.training, shapes);
}

}  // namespace

std::vector<Tensor> detail::call(const LayerBase& layer, std::span<const Tensor> inputs,
                                 std::optional<bool> training) {
  return call_with(layer, inputs, {training});
}

std::optional<bool> detail::inherited_mode() {
  return ActiveCall::innermost != nullptr ? ActiveCall::innermost->training : std::nullopt;
}

const CallOptions& detail::call_options() { return ActiveCall::innermost->options; }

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

std::vector<Tensor> detail::apply(const LayerBase& layer, const Arguments& arguments,
                                  const std::vector<Shape>& shapes) {
  Tracing* tracing = Tracing::current();
  if (tracing == nullptr || layer.state().role == Role::model) return cast_and_call(layer, arguments, {});
  Origin outer = std::exchange(tracing->origin, {layer.name(), layer.title()});
  std::vector<Tensor> outputs = cast_and_call(layer, arguments, shapes);
  tracing->origin = std::move(outer);
  return outputs;
}

std::vector<TensorSpec> detail::output_specs(const LayerBase& layer, const std::vector<TensorSpec>& inputs,
                                             const Keywords& keywords) {
  const bool is_model = layer.state().role == Role::model;
  if (layer.is_traceable() && !is_model) {
    const Tracing tracing;
    const LossCollector dropped;
    Arguments arguments{defer_all({"input", {}}, {}, inputs), keywords};
    arguments.keywords.training = false;
    return specs_of(apply(layer, arguments));
  }
  std::vector<TensorSpec> outputs;
  std::vector<Shape> shapes;
  for (const TensorSpec& input : inputs) shapes.push_back(input.shape);
  shapes.resize(inputs.size() - keywords.tensors.size());
  const Tracing::Pause pause;
  for (const Shape& shape : layer.output_shapes(shapes))
    outputs.push_back({shape, is_model ? layer.state().output_dtypes.at(outputs.size()) : layer.dtype()});
  return outputs;
}

}  // namespace spool
