#include "spool/models/network.hpp"

#include <algorithm>

#include "spool/autograd/ops/create.hpp"
#include "spool/autograd/ops/sequence/embedding.hpp"
#include "spool/autograd/ops/shape.hpp"
#include "spool/graph/passes.hpp"
#include "spool/layers/base/layer_state.hpp"
#include "spool/models/model_config.hpp"

namespace spool {
namespace {

using detail::Role;
using detail::role_of;

/// Whether the sizes after the batch's agree, where both shapes know them.
bool fits(const Shape& shape, const Shape& declared) {
  return shape.rank() == declared.rank() &&
         std::equal(shape.begin() + 1, shape.end(), declared.begin() + 1,
                    [](Index a, Index b) { return a == b || a == None || b == None; });
}

/// As in Keras, a single channel may be left out. An image that has it lacks its batch axis instead.
bool lacks_channel(const Shape& shape, const Shape& declared) {
  return !shape.empty() && declared[-1] == 1 && shape.rank() + 1 == declared.rank() &&
         (shape.rank() == 1 || shape[-1] != 1) && fits(shape + Shape{1}, declared);
}

std::string_view advice_for(const Shape& shape, const Shape& declared) {
  if (shape.rank() < max_rank &&
      (fits(Shape{1} + shape, declared) || lacks_channel(Shape{1} + shape, declared))) {
    return "Add a batch axis with ops::expand_dims(x, 0)";
  }
  if (shape.rank() > 2 && fits(shape.slice(0, 1) + shape.slice(2) + shape.slice(1, 2), declared)) {
    return "The channels go last: use ops::transpose";
  }
  if (declared.rank() > 1 && shape.rank() + 1 == declared.rank() && fits(shape, declared.slice(1))) {
    return "Leave the batch axis out of the Input's shape";
  }
  return "Reshape or resize the data, or change the Input";
}

/// The model that `layer` is or, like a TimeDistributed, wraps. Null if there is none.
const Network* model_in(const Layer& layer) {
  const auto& parts = layer.base().state().parts;
  const bool wraps = parts.size() == 1 && role_of(layer) != Role::model && !detail::is_custom(layer.base());
  return wraps ? model_in(parts[0].layer) : layer.as<Network>();
}

}  // namespace

Network::Network(bool sequential, const LayerOptions& options) : LayerBase(options), sequential_(sequential) {
  state().role = Role::model;
}

Network::Network(const Network& other)
    : LayerBase(other),
      input_layout(other.input_layout),
      output_layout(other.output_layout),
      sequential_(other.sequential_),
      fuse_(other.fuse_),
      moved_to_(other.moved_to_) {
  std::vector<SymbolicTensor> inputs;
  for (const SymbolicTensor& x : other.inputs_) {
    const DType dtype = is_float(x.dtype()) ? detail::clone_dtype().value_or(x.dtype()) : x.dtype();
    const std::string& name = other.graph().nodes[inputs.size()].layer.name();
    inputs.push_back(layers::Input(x.shape().slice(1), {x.shape()[0], dtype, name}));
  }
  for (const Layer& layer : other.chain_) {
    append_one(role_of(layer) == Role::input ? detail::layer_of(inputs[0]) : layer.clone());
  }
  if (sequential_ || inputs.empty()) return;
  connect(inputs, other.graph().evaluate(inputs, [](const Graph::Node& node, const auto& arguments) {
    const auto [tensors, options] = detail::unpack({arguments, node.keywords});
    return node.layer.clone().call(tensors, options);
  }));
}

void Network::connect(const std::vector<SymbolicTensor>& inputs, const std::vector<SymbolicTensor>& outputs) {
  if (inputs.empty() || outputs.empty()) fail("needs at least one input and one output");
  set_ends(inputs, outputs);
  for (const Graph::Node& node : graph().nodes) admit(node.layer);
  for (const Layer& layer : graph().layers) {
    if (role_of(layer) != Role::operation) add_part(layer);
  }
}

void Network::append(const std::vector<Layer>& layers) {
  if (detail::first_call(*this)) fail("{}: is part of another model, so it cannot take more layers", title());
  for (const Layer& layer : layers) {
    if (std::ranges::count(detail::all_layers(layer.base()), this) > 0)
      fail("{}: cannot hold itself", title());
    if (const Network* model = layer.as<Network>(); chain_.empty() && model != nullptr && layer.built()) {
      if (model->inputs_.size() != 1) fail("{}: takes one input; {} has more", title(), model->title());
      const SymbolicTensor& x = model->inputs_[0];
      append_one(layers::Input(x.shape().slice(1), {x.shape()[0], x.dtype()}));
    }
    append_one(layer);
  }
}

void Network::append_one(const Layer& layer) {
  const bool starts = role_of(layer) == Role::input;
  if (starts && !chain_.empty()) {
    fail("{}: an Input must come first; received one after {} layers", title(), chain_.size());
  }
  std::optional<SymbolicTensor> end;
  if (starts || state().built) end = starts ? detail::input_tensor(layer) : layer(outputs_[0]);
  detail::in_layer(*this, [&] { admit(layer); });
  chain_.push_back(layer);
  if (!starts) add_part(layer);
  if (moved_to_) detail::move_weights(layer.base(), *moved_to_);
  if (end) set_ends({starts ? *end : inputs_[0]}, {*end});
  compiled = nullptr;
}

void Network::build_all(std::span<const Shape> inputs) {
  if (chain_.empty()) fail("has no layers; add some");
  const layers::Input input(detail::only_input(inputs).slice(1), {.dtype = dtype()});
  SymbolicTensor end = input;
  for (const Layer& layer : chain_) end = layer(end);
  if (moved_to_) move_to(*moved_to_);
  admit(input);
  chain_.insert(chain_.begin(), input);
  set_ends({input}, {end});
}

/// Counts a use of `layer` against the limits.
void Network::admit(const Layer& layer) {
  const Network* nested = model_in(layer);
  const Index calls = layer_calls_ + (nested != nullptr ? nested->layer_calls_ : 1);
  const int nesting = std::max(nesting_, nested != nullptr ? nested->nesting_ + 1 : 1);
  if (calls > max_layer_calls) fail("a model may use layers at most {} times", max_layer_calls);
  if (nesting > max_model_nesting) fail("models may nest at most {} deep", max_model_nesting);
  claim_name(layer.base());
  layer_calls_ = calls;
  nesting_ = nesting;
}

/// A loaded layer may have the name that a new one was given automatically. The new one gives way.
void Network::claim_name(LayerBase& layer) {
  LayerBase*& holder = names_.try_emplace(layer.name(), &layer).first->second;
  if (holder == &layer) return;
  LayerBase& other = layer.state().name_is_automatic ? layer : *holder;
  if (!other.state().name_is_automatic)
    fail(R"(each layer needs its own name; "{}" is used twice)", layer.name());
  if (&other == holder) holder = &layer;
  do {
    other.state().name = detail::automatic_name(other.class_name());
  } while (!names_.try_emplace(other.name(), &other).second);
}

/// Keras names a layer's group in a weights file by its class and a counter.
void Network::add_part(const Layer& layer) {
  const std::string stem = "layers/" + detail::snake_case(layer.class_name());
  state().parts.push_back({detail::numbered(stem, class_counts_[stem]++), layer});
}

void Network::set_ends(std::vector<SymbolicTensor> inputs, std::vector<SymbolicTensor> outputs) {
  inputs_ = std::move(inputs);
  outputs_ = std::move(outputs);
  graph_.forget();
  final_activations_.forget();
  is_samplewise_.forget();
  state().output_dtypes.clear();
  for (const SymbolicTensor& output : outputs_) state().output_dtypes.push_back(output.dtype());
  set_fusion(fuse_);
  state().dtype = is_float(outputs_[0].dtype()) ? outputs_[0].dtype() : DType::float32;
  state().built = true;
}

void Network::set_fusion(bool enabled) {
  fuse_ = enabled;
  for (const auto& program : programs_) program.forget();
}

// The weights decide, because another model that shares them may have moved them.
Device Network::device() const {
  return detail::device_of(*this).value_or(moved_to_.value_or(default_device_));
}

void Network::move_to(Device device) {
  moved_to_ = device;
  detail::move_weights(*this, device);
}

void Network::fields(Fields& field) {
  const Config graph = graph_config(*this);
  for (const std::string& key : graph.keys()) {
    Config value = graph[key];
    field(key, value);
  }
}

bool Network::is_samplewise() const {
  return state().built && is_samplewise_.get([&] { return program(false, false).graph().is_samplewise(); });
}

const Graph& Network::graph() const {
  expect_built();
  return graph_.get([&] { return trace_graph(inputs_, outputs_); });
}

const std::vector<SymbolicTensor>& Network::inputs() const {
  expect_built();
  return inputs_;
}

const std::vector<SymbolicTensor>& Network::outputs() const {
  expect_built();
  return outputs_;
}

OpGraph Network::trace_ops(std::optional<bool> training) const {
  std::vector<TensorSpec> specs;
  for (const SymbolicTensor& x : inputs()) specs.push_back({x.shape().with(0, None), x.dtype()});
  return trace(specs, [&](Inputs symbols) {
    const detail::LossCollector added;
    std::vector<Tensor> results = detail::call(*this, symbols, training);
    if (added.losses.empty() && std::ranges::none_of(results, &Tensor::has_mask)) return results;
    for (std::size_t i = 0; i < outputs_.size(); ++i) results.push_back(results[i].mask());
    results.insert(results.end(), added.losses.begin(), added.losses.end());
    return results;
  });
}

const std::vector<ActivationFunction>& Network::final_activations() const {
  return final_activations_.get([&] {
    const std::vector<std::string_view> names = passes::final_activations(trace_ops(true));
    return std::vector<ActivationFunction>(names.begin(), names.begin() + std::ssize(outputs_));
  });
}

const Program& Network::program(std::optional<bool> training, bool logits) const {
  const auto make = [&] {
    OpGraph ops = trace_ops(training);
    if (logits) {
      std::vector<std::string_view> left_off;
      for (const ActivationFunction& activation : final_activations()) left_off.push_back(activation.name());
      left_off.resize(ops.outputs.size(), "linear");
      ops = passes::stop_at_logits(std::move(ops), left_off);
    }
    ops = passes::place(passes::remove_dead_nodes(std::move(ops)), device());
    if (!fuse_) return Program(std::move(ops));
    ops = passes::shrink_early(passes::fold_padding(std::move(ops)));
    return Program(passes::fuse(passes::join_into_norms(std::move(ops))));
  };
  const auto is_current = [&](const Program& made) {
    return made.is_current() && made.graph().device == device();
  };
  return programs_[(training.has_value() ? 1U + *training : 0U) * 2 + logits].get(make, is_current);
}

std::vector<Shape> Network::output_shapes(std::span<const Shape> inputs) const {
  expect_input_count(inputs.size());
  // What the model knows of a size still holds where the caller leaves it open.
  std::vector<TensorSpec> specs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    check_input(inputs[i], i);
    Shape& shape = specs.emplace_back(TensorSpec{inputs[i], inputs_[i].dtype()}).shape;
    for (int axis = 1; axis < shape.rank(); ++axis)
      shape[axis] = std::max(shape[axis], inputs_[i].shape()[axis]);
  }
  const auto through_layer = [](const Graph::Node& node, const std::vector<TensorSpec>& arguments) {
    return detail::in_layer(
        node.layer.base(), [&] { return detail::output_specs(node.layer.base(), arguments, node.keywords); });
  };
  std::vector<Shape> shapes;
  for (const TensorSpec& output : graph().evaluate(specs, through_layer)) shapes.push_back(output.shape);
  return shapes;
}

std::vector<Tensor> Network::call_all(std::span<const Tensor> inputs, bool /*training*/) const {
  const std::optional<bool> training = detail::inherited_mode();  // which can also be none
  const bool is_traced = Tracing::current() != nullptr;
  // The programs are made for inputs without masks.
  if (!is_traced && std::ranges::none_of(inputs, &Tensor::has_mask)) return run(inputs, training, false);

  expect_input_count(inputs.size());
  for (std::size_t i = 0; i < inputs.size() && !is_traced; ++i) check_input(inputs[i].shape(), i);
  std::vector<Tensor> cast;
  for (const Tensor& x : inputs)
    cast.push_back(ops::cast(x, inputs_[cast.size()].dtype()).with_mask(x.mask()));
  return graph().evaluate(cast, [&](const Graph::Node& node, const std::vector<Tensor>& arguments) {
    // The graph has the shapes of the outputs, unless an outer model knows more of the inputs.
    const auto is_as_listed = [&](const Tensor& x, std::size_t id) {
      return x.shape().slice(1) == graph().values[id].shape.slice(1);
    };
    std::vector<Shape> shapes;
    if (std::ranges::equal(arguments, node.inputs, is_as_listed)) {
      for (const std::size_t id : node.outputs) shapes.push_back(graph().values[id].shape);
    }
    const LayerBase& layer = node.layer.base();
    detail::Arguments given{arguments, node.keywords};
    if (!given.keywords.training.has_value()) given.keywords.training = training;
    return detail::in_layer(layer, [&] { return detail::apply(layer, given, shapes); });
  });
}

// An Embedding checks each batch too, but only all samples together give the row that the user knows.
void Network::check_inputs(std::span<const Tensor> inputs) const {
  check_shapes(inputs);
  for (const Graph::Node& node : graph().nodes) {
    const LayerBase& layer = node.layer.base();
    if (node.inputs.empty() || node.inputs[0] >= inputs.size() || detail::is_custom(layer) ||
        layer.class_name() != "Embedding")
      continue;
    detail::in_layer(layer,
                     [&] { ops::check_tokens(inputs[node.inputs[0]], node.layer.weights()[0].shape()[0]); });
  }
}

void Network::check_shapes(std::span<const Tensor> inputs) const {
  expect_input_count(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!lacks_channel(inputs[i].shape(), inputs_[i].shape())) check_input(inputs[i].shape(), i);
  }
}

std::vector<Tensor> Network::run(std::span<const Tensor> inputs, std::optional<bool> training, bool logits,
                                 const Program::Observer& observer) const {
  const Program& steps = program(training, logits);
  check_shapes(inputs);
  std::vector<Tensor> values;
  values.reserve(steps.slot_count());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Tensor& x = values.emplace_back(inputs[i]);
    if (x.rank() < inputs_[i].rank()) x = ops::expand_dims(x, -1);
    if (x.dtype() != inputs_[i].dtype()) x = ops::cast(x, inputs_[i].dtype());
    if (x.has_mask()) x = x.with_mask({});
  }
  try {
    const detail::ForwardPass pass(*this);
    std::vector<Tensor> results = steps.run(std::move(values), observer);
    const std::size_t count = outputs_.size();
    for (std::size_t i = count; i < results.size(); ++i) {
      if (i < 2 * count) results[i - count] = results[i - count].with_mask(results[i]);
      if (i >= 2 * count) add_loss(results[i]);
    }
    results.resize(count);
    return results;
  } catch (const Error&) {
    // A fused step cannot tell which of its layers a size does not fit, but the layers can.
    std::vector<Shape> shapes;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      shapes.push_back(inputs[i].shape() + Shape::filled(inputs_[i].rank() - inputs[i].rank(), 1));
    }
    output_shapes(shapes);
    throw;
  }
}

void Network::expect_built() const {
  if (!state().built) fail("{}: is not built yet; start it with an Input, or call it on data", title());
}

void Network::expect_input_count(std::size_t count) const {
  if (count != inputs_.size()) fail("takes {} input(s); received {}", inputs_.size(), count);
}

void Network::check_input(const Shape& shape, std::size_t input) const {
  const Shape& declared = inputs_[input].shape();
  if (fits(shape, declared)) return;
  fail(R"(the input "{}" must have the shape {}; received {}. {})", graph().nodes[input].layer.name(),
       declared, shape, advice_for(shape, declared));
}

}  // namespace spool
