#include "spool/models/network.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "spool/autograd/ops/create.hpp"
#include "spool/autograd/ops/shape.hpp"
#include "spool/layers/layer_state.hpp"
#include "spool/models/model_config.hpp"

namespace spool {
namespace {

using detail::Role;
using detail::role_of;

/// A loaded layer may have the name that a new one was given automatically. The new one gives way.
void make_names_unique(const std::vector<Layer>& layers) {
  std::set<std::string> taken;
  for (const bool automatic : {false, true}) {
    for (const Layer& layer : layers) {
      LayerBase::State& state = layer.base().state();
      if (state.name_is_automatic != automatic) continue;
      while (!taken.insert(state.name).second) {
        if (!automatic) fail(R"(each layer needs its own name; "{}" is used twice)", state.name);
        state.name = detail::automatic_name(layer.class_name());
      }
    }
  }
}

/// Keras names a layer's group in a weights file by its class and a counter.
std::vector<LayerBase::State::Part> parts_of(const std::vector<Layer>& layers) {
  std::vector<LayerBase::State::Part> parts;
  std::map<std::string, Index> counts;
  for (const Layer& layer : layers) {
    const std::string stem = "layers/" + detail::snake_case(layer.class_name());
    const Index count = counts[stem]++;
    parts.push_back({count == 0 ? stem : fmt::format("{}_{}", stem, count), layer});
  }
  return parts;
}

SymbolicTensor clone_input(const Graph& graph, std::size_t index) {
  const Graph::Value& value = graph.values[index];
  const DType dtype = is_float(value.dtype) ? detail::clone_dtype().value_or(value.dtype) : value.dtype;
  return layers::Input(value.shape.slice(1), {value.shape[0], dtype, graph.nodes[index].layer.name()});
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
      fuse_(other.fuse_) {
  std::vector<SymbolicTensor> inputs;
  for (std::size_t i = 0; i < other.graph_.input_count; ++i) inputs.push_back(clone_input(other.graph_, i));
  if (sequential_) {
    std::vector<Layer> clones;
    for (const Layer& layer : other.chain_)
      clones.push_back(role_of(layer) == Role::input ? inputs[0].call().layer : layer.clone());
    append(clones);
  } else if (!inputs.empty()) {
    connect(inputs,
            other.graph_.evaluate(inputs, [](const Graph::Node& node, const std::vector<SymbolicTensor>& xs) {
              return node.layer.clone().call(xs);
            }));
  }
}

void Network::connect(const std::vector<SymbolicTensor>& inputs, const std::vector<SymbolicTensor>& outputs) {
  Graph graph = trace_graph(inputs, outputs);
  Index calls = 0;
  for (const Graph::Node& node : graph.nodes) {
    const Network* nested = node.layer.as<Network>();
    calls += nested != nullptr ? nested->layer_calls_ : 1;
  }
  if (calls > max_layer_calls)
    fail("a model may use layers {} times; this one would {} times", max_layer_calls, calls);
  make_names_unique(graph.layers);

  graph_ = std::move(graph);
  inputs_ = inputs;
  outputs_ = outputs;
  layer_calls_ = calls;
  samplewise_ =
      std::ranges::all_of(graph_.layers, [](const Layer& layer) { return layer.base().is_samplewise(); });
  planned_ = false;
  state().parts = parts_of(layers());
  state().dtype = is_float(outputs[0].dtype()) ? outputs[0].dtype() : DType::float32;
  state().built = true;
}

void Network::append(const std::vector<Layer>& layers) {
  if (detail::first_call(*this)) fail("{}: is part of another model, so it cannot take more layers", title());
  std::vector<Layer> chain = chain_;
  std::optional<SymbolicTensor> end;
  if (state().built) end = outputs_[0];
  for (const Layer& layer : layers) {
    if (&layer.base() == this) fail("{}: cannot hold itself", title());
    if (role_of(layer) == Role::input) {
      if (!chain.empty())
        fail("{}: an Input must come first; received one after {} layers", title(), chain.size());
      end = detail::input_tensor(layer);
    } else if (const Network* model = layer.as<Network>();
               chain.empty() && model != nullptr && layer.built()) {
      const SymbolicTensor& start = model->inputs()[0];
      end = layers::Input(start.shape().slice(1), {start.shape()[0], start.dtype()});
      chain.push_back(end->call().layer);
    }
    if (end && role_of(layer) != Role::input) end = layer(*end);
    chain.push_back(layer);
  }

  chain_.swap(chain);
  try {
    if (end) connect({detail::input_tensor(chain_[0])}, {*end});
  } catch (...) {
    chain_.swap(chain);
    throw;
  }
  state().parts = parts_of(this->layers());
  compiled = nullptr;
}

void Network::build_all(std::span<const Shape> inputs) {
  if (chain_.empty()) fail("has no layers");
  if (inputs.size() != 1) fail("takes one input; received {}", inputs.size());
  const layers::Input input(inputs[0].slice(1), {.dtype = dtype()});
  SymbolicTensor end = input;
  for (const Layer& layer : chain_) end = layer(end);
  connect({input}, {end});
  chain_.insert(chain_.begin(), input);
}

std::vector<Tensor> Network::call_all(std::span<const Tensor> inputs, bool training) const {
  return run(inputs, training, false);
}

std::vector<Shape> Network::output_shapes(std::span<const Shape> inputs) const {
  expect_input_count(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!fits(inputs[i], i)) refuse_input(inputs[i], i);
  }
  // What the model knows of a size still holds where the caller leaves it open.
  std::vector<Shape> shapes(inputs.begin(), inputs.end());
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    for (int axis = 1; axis < shapes[i].rank(); ++axis)
      shapes[i][axis] = std::max(shapes[i][axis], graph_.values[i].shape[axis]);
  }
  return graph_.evaluate(shapes, [](const Graph::Node& node, const std::vector<Shape>& arguments) {
    return detail::in_layer(node.layer.base(), [&] { return node.layer.base().output_shapes(arguments); });
  });
}

void Network::fields(Fields& field) {
  const Config graph = graph_config(*this);
  for (const std::string& key : graph.keys()) {
    Config value = graph[key];
    field(key, value);
  }
}

std::vector<Layer> Network::layers() const {
  std::vector<Layer> listed = sequential_ ? chain_ : graph_.layers;
  std::erase_if(listed, [&](const Layer& layer) {
    return role_of(layer) == (sequential_ ? Role::input : Role::operation);
  });
  return listed;
}

const Graph& Network::graph() const {
  expect_built();
  return graph_;
}

const std::vector<SymbolicTensor>& Network::inputs() const {
  expect_built();
  return inputs_;
}

const std::vector<SymbolicTensor>& Network::outputs() const {
  expect_built();
  return outputs_;
}

const Plan& Network::plan(bool logits) const {
  if (!planned_) {
    const std::scoped_lock lock(planning_);
    if (!planned_) {
      plan_ = make_plan(graph(), {.fuse = fuse_});
      logits_plan_ = make_plan(graph(), {.fuse = fuse_, .logits = true});
      planned_ = true;
    }
  }
  return logits ? logits_plan_ : plan_;
}

std::vector<Tensor> Network::run(std::span<const Tensor> inputs, bool training, bool logits,
                                 const Plan::Observer& observer) const {
  const Plan& steps = plan(logits);
  expect_input_count(inputs.size());
  std::vector<Tensor> values;
  values.reserve(steps.slot_count);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Tensor& x = values.emplace_back(inputs[i]);
    const Graph::Value& declared = graph_.values[i];
    // As in Keras, a single channel may be left out. An image that has it lacks its batch axis instead.
    const bool lacks_channel =
        x.rank() > 0 && x.rank() == declared.shape.rank() - 1 && declared.shape[-1] == 1;
    if (lacks_channel && (x.rank() == 1 || x.shape()[-1] != 1)) x = ops::expand_dims(x, -1);
    if (!fits(x.shape(), i)) refuse_input(inputs[i].shape(), i);
    if (x.dtype() != declared.dtype) x = ops::cast(x, declared.dtype);
  }
  try {
    return steps.run(std::move(values), training, observer);
  } catch (const Error&) {
    // A fused step cannot tell which of its layers a size does not fit, but the layers can.
    std::vector<Shape> shapes;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      shapes.push_back((inputs[i].shape() + Shape{1}).slice(0, graph_.values[i].shape.rank()));
    }
    output_shapes(shapes);
    throw;
  }
}

void Network::set_fusion(bool enabled) {
  fuse_ = enabled;
  planned_ = false;
}

void Network::expect_built() const {
  if (!state().built) fail("{}: is not built yet; start it with an Input, or call it on data", title());
}

void Network::expect_input_count(std::size_t count) const {
  if (count != graph_.input_count) fail("takes {} input(s); received {}", graph_.input_count, count);
}

bool Network::fits(const Shape& shape, std::size_t input) const {
  const Shape& declared = graph_.values[input].shape;
  return shape.rank() == declared.rank() &&
         std::equal(shape.begin() + 1, shape.end(), declared.begin() + 1,
                    [](Index a, Index b) { return a == b || a == None || b == None; });
}

void Network::refuse_input(const Shape& shape, std::size_t input) const {
  const Shape& declared = graph_.values[input].shape;
  std::string_view hint;
  if (shape.rank() < max_rank && fits(Shape{1} + shape, input)) {
    hint = ". Add a batch axis with ops::expand_dims(x, 0)";
  } else if (shape.rank() > 2 && fits(shape.slice(0, 1) + shape.slice(2) + shape.slice(1, 2), input)) {
    hint = ". The channels go last: use ops::transpose";
  }
  fail(R"(the input "{}" must have the shape {}; received {}{})", graph_.nodes[input].layer.name(), declared,
       shape, hint);
}

}  // namespace spool
