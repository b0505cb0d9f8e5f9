#include "spool/layers/base/rebuilding.hpp"

#include <algorithm>

#include "spool/autograd/ops.hpp"
#include "spool/autograd/seed_scope.hpp"
#include "spool/graph/op_graph.hpp"
#include "spool/layers/base/layer_state.hpp"
#include "spool/layers/base/registry.hpp"

namespace spool::detail {
namespace {

using Outputs = std::optional<std::vector<Tensor>>;

/// An unbuilt layer with the options that a file would hold.
std::optional<Layer> from_options(const Layer& layer) {
  const LayerBase& base = layer.base();
  if (!registered_name(base).empty()) return deserialize_layer(serialize_layer(layer));
  std::optional<Layer> made;
  try {
    made = base.state().own_class->make();
  } catch (const std::exception&) {  // those arguments are not valid, so a loader must give it others
  }
  if (!made) return {};
  Fields::read(layer.get_config(), [&](Fields& field) { all_fields(made->base(), field); });
  validate(made->base());
  return made;
}

/// Gives `copy` the weights, random states and frozen parts of `original`.
void copy_state(const Layer& original, const Layer& copy) {
  move_weights(copy.base(), device_of(original.base()).value_or(Device()));
  copy.set_weights(original.get_weights());
  const std::vector<LayerBase*> from = all_layers(original.base());
  const std::vector<LayerBase*> to = all_layers(copy.base());
  if (from.size() != to.size()) fail("it would hold {} layers, not {}", to.size() - 1, from.size() - 1);
  for (std::size_t i = 0; i < from.size(); ++i) {
    const LayerBase::State& source = from[i]->state();
    LayerBase::State& target = to[i]->state();
    target.trainable = source.trainable;
    for (std::size_t j = 0; j < std::min(source.weights.size(), target.weights.size()); ++j)
      target.weights[j].variable.set_trainable(source.weights[j].variable.trainable());
    for (std::size_t j = 0; j < std::min(source.generators.size(), target.generators.size()); ++j)
      target.generators[j].set_state(source.generators[j].state());
  }
}

struct Probe {
  double low;
  double high;
  Index length = 32;  ///< along an axis of unknown size
};

/// Enough values for an option such as a threshold to show, in the shapes that the layer was built for.
std::vector<Tensor> random_inputs(const Layer& layer, const Probe& probe) {
  std::vector<Tensor> inputs;
  Index batch = 0;
  for (Shape shape : layer.base().state().input_shapes) {
    const Index length = std::ranges::count(shape.slice(1), None) == 1 ? probe.length : 32;
    for (int axis = 1; axis < shape.rank(); ++axis) shape[axis] = shape[axis] == None ? length : shape[axis];
    if (batch == 0)
      batch = std::max<Index>(2, 512 / std::max<Index>(shape.slice(std::min(1, shape.rank())).size(), 1));
    if (!shape.empty() && shape[0] == None) shape[0] = batch;
    inputs.push_back(
        random::uniform(shape, {.minval = probe.low, .maxval = probe.high, .dtype = layer.dtype()})
            .to(device_of(layer.base()).value_or(Device())));
  }
  return inputs;
}

/// The outputs, penalties and weights of `copy` after a call in the state of `original`, or nothing if it
/// refuses the inputs.
Outputs outputs_of(const Layer& original, const Layer& copy, const std::vector<Tensor>& inputs,
                   bool training) try {
  if (!copy.is(original)) copy_state(original, copy);
  const random::SeedScope same_draws(0);
  std::vector<Tensor> results = copy.call(inputs, {.training = training});
  for (const auto& more : {copy.losses(), copy.get_weights()})
    results.insert(results.end(), more.begin(), more.end());
  return results;
} catch (const std::exception&) {
  return {};
}

bool have_same_bits(const Outputs& a, const Outputs& b) {
  return a && b && std::ranges::equal(*a, *b, [](const Tensor& x, const Tensor& y) {
           return x.shape() == y.shape() && std::ranges::equal(x.to("cpu").bytes(), y.to("cpu").bytes());
         });
}

/// Whether ops alone see the layer's values. Code of its own may index by them, and trust their range.
bool takes_any_values(const Layer& layer, bool training) try {
  const std::vector<TensorSpec> specs = specs_of(random_inputs(layer, {0, 1}));
  const Layer copy = layer.clone();
  const OpGraph graph = trace(specs, [&](Inputs x) { return call(copy.base(), x, training); });
  return std::ranges::none_of(
      graph.nodes, [](const OpGraph::Node& node) { return node.parameters<OpaqueCall>() != nullptr; });
} catch (const std::exception&) {
  return false;
}

void compare(const Layer& layer, const Layer& rebuilt) {
  // A call in training mode may change weights, so it needs a clone.
  Layer reference = layer;
  try {
    reference = layer.clone();
  } catch (const Error&) {
  }
  for (const bool training : {false, true}) {
    if (training && reference.is(layer)) return;
    std::vector<Probe> probes{{0, 1}};
    if (takes_any_values(layer, training))
      probes.insert(probes.end(), {{-3, 3, 512}, {-1e3, 1e3}, {-1e6, 1e6}, {0, 0.02}});
    for (const Probe& probe : probes) {
      const std::vector<Tensor> inputs = random_inputs(layer, probe);
      const auto outputs = [&](const Layer& copy) { return outputs_of(layer, copy, inputs, training); };
      const Outputs expected = outputs(reference);
      const Outputs actual = outputs(rebuilt);
      if (!expected || have_same_bits(expected, actual)) continue;
      // A layer with randomness or a counter of its own differs from itself too.
      if (!have_same_bits(expected, outputs(reference)) ||
          (actual && !have_same_bits(actual, outputs(rebuilt))))
        return;
      fail("it would give other results {}", training ? "in training" : "at inference");
    }
  }
}

}  // namespace

void check_rebuilds(const Layer& layer) try {
  const PauseRecording unseen;
  const random::SeedScope leaves_streams_alone(0);
  const std::optional<Layer> rebuilt = layer.built() ? from_options(layer) : std::nullopt;
  if (!rebuilt) return;
  build(*rebuilt, layer.base().state().input_shapes);
  copy_state(layer, *rebuilt);
  compare(layer, *rebuilt);
} catch (const Error& error) {
  fail(
      "{} would not load as it is: {}. List each of its options in fields(), and make each weight with "
      "add_weight. save_weights needs neither",
      layer.base().title(), error.what());
}

}  // namespace spool::detail
