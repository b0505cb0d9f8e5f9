// The handle: building, calling and cloning a layer, and reaching its weights.

#include "spool/layers/layer.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "spool/autograd/ops/create.hpp"
#include "spool/layers/base/layer_state.hpp"

namespace spool {
namespace {

using detail::in_layer;
using detail::Role;
using State = LayerBase::State;

struct Cloning {
  std::optional<DType> dtype;
  std::unordered_map<const LayerBase*, Layer> clones;
};
thread_local Cloning* cloning = nullptr;

template <class Value>
std::vector<Shape> shapes_of(const std::vector<Value>& values) {
  std::vector<Shape> shapes;
  shapes.reserve(values.size());
  for (const Value& value : values) shapes.push_back(value.shape());
  return shapes;
}

void undo_build(State& state) {
  state.weights.clear();
  state.generators.clear();
  if (state.role != Role::model) state.parts.clear();
}

/// Builds the layer if need be, then gives what `first_use` gives. If either fails, the layer stays unbuilt.
template <class Use>
auto build_for(LayerBase& layer, const std::vector<Shape>& shapes, DType dtype, const Use& first_use) {
  State& state = layer.state();
  if (shapes.empty()) fail("{}: needs at least one input", layer.title());
  const std::scoped_lock lock(state.mutex);
  if (state.built) return in_layer(layer, first_use);
  undo_build(state);  // in a forked child, that of a thread which is gone

  const std::optional<DType> chosen_dtype = state.dtype;
  state.dtype = chosen_dtype.value_or(is_float(dtype) ? dtype : DType::float32);
  state.input_shapes = shapes;
  try {
    state.building = true;
    in_layer(layer, [&] {
      const Tracing::Pause pause;
      layer.build_all(shapes);
    });
    state.building = false;
    // Parts make their weights when they first see an input, which only a call can bring about.
    if (std::ranges::any_of(state.parts, [](const State::Part& part) { return !part.layer.built(); })) {
      in_layer(layer, [&] { detail::shapes_by_calling(layer, shapes); });
    }
    auto result = in_layer(layer, first_use);
    state.built = true;
    return result;
  } catch (...) {
    state.building = false;
    if (state.built) throw;  // a model is, once it has connected its layers
    state.dtype = chosen_dtype;
    undo_build(state);
    throw;
  }
}

bool no_use() { return true; }

template <class Value>
Value only_output(const LayerBase& layer, std::vector<Value> outputs) {
  if (outputs.size() == 1) return std::move(outputs.front());
  fail("{}: has {} outputs; use call() to get them all", layer.title(), outputs.size());
}

/// Adds a use of the layer to a model's graph.
std::vector<Tensor> connect(const Layer& layer, const std::vector<Tensor>& inputs,
                            const detail::Arguments& arguments) {
  LayerBase& base = layer.base();
  const std::vector<Tensor>& tensors = arguments.tensors;
  if (!std::ranges::all_of(tensors, &Tensor::is_symbolic))
    fail("{}: its inputs must all be symbolic, or none. Combine a constant by an op, as in x + constant",
         base.title());
  if (std::ranges::any_of(tensors, &Tensor::has_mask))
    fail("{}: between a model's layers, pass a mask as {{.mask = mask}}", base.title());
  if (base.state().role == Role::operation)
    return in_layer(base, [&] { return base.call_all(inputs, false); });
  std::vector<TensorSpec> specs = build_for(base, shapes_of(inputs), inputs[0].dtype(), [&] {
    return detail::output_specs(base, specs_of(tensors), arguments.keywords);
  });
  return detail::add_call(layer, tensors, std::move(specs), arguments.keywords);
}

/// An op may point at the layer that made it, and a traceable call() may have made that layer for the moment
/// alone. So the traced ops from number `first` on keep it alive.
void keep_alive(const Layer& layer, const Tracing& tracing, std::size_t first) {
  for (const std::shared_ptr<const Node>& node : std::span(tracing.nodes).subspan(first)) {
    Op::Run& run = const_cast<Node&>(*node).op.run;
    if (run)
      run.function::operator=([layer, inner = run](Inputs in, std::vector<Tensor>& out) { inner(in, out); });
  }
}

std::shared_ptr<Node> expect_call(const LayerBase& layer) {
  std::shared_ptr<Node> call = detail::first_call(layer);
  if (!call) fail("{}: has no symbolic input or output until it is in a model with an Input", layer.title());
  return call;
}

template <class Keep>
std::vector<Variable> weights_where(LayerBase& root, const Keep& keep) {
  std::vector<Variable> variables;
  for (const LayerBase* layer : detail::all_layers(root)) {
    for (const State::Weight& weight : layer->state().weights) {
      if (keep(weight.variable)) variables.push_back(weight.variable);
    }
  }
  return variables;
}

void collect(LayerBase& layer, std::unordered_set<const LayerBase*>& seen, std::vector<LayerBase*>& layers) {
  if (!seen.insert(&layer).second) return;
  layers.push_back(&layer);
  for (const State::Part& part : layer.state().parts) collect(part.layer.base(), seen, layers);
}

}  // namespace

std::vector<LayerBase*> detail::all_layers(LayerBase& root) {
  std::unordered_set<const LayerBase*> seen;
  std::vector<LayerBase*> layers;
  collect(root, seen, layers);
  return layers;
}

std::vector<Variable> detail::weights_of(const LayerBase& root) {
  return weights_where(const_cast<LayerBase&>(root), [](const Variable&) { return true; });
}

std::optional<Device> detail::device_of(const LayerBase& root) {
  if (!root.state().weights.empty()) return root.state().weights[0].variable.device();
  for (const State::Part& part : root.state().parts) {
    if (const std::optional<Device> device = device_of(part.layer.base())) return device;
  }
  return {};
}

void detail::move_weights(const LayerBase& root, Device device) {
  for (const Variable& weight : weights_of(root)) weight.move_to(device);
}

void detail::build(const Layer& layer, const std::vector<Shape>& inputs) {
  build_for(layer.base(), inputs, layer.dtype(), no_use);
}

Layer::Layer(std::shared_ptr<LayerBase> base, const detail::LayerClass& its_class) : base_(std::move(base)) {
  State& state = base_->state();
  state.own_class = &its_class;
  if (state.name.empty()) {
    state.name = detail::automatic_name(base_->class_name());
    state.name_is_automatic = true;
  }
  detail::start_policy(*base_);
  detail::validate(*base_);
}

const detail::LayerClass& Layer::own_class() const { return *base_->state().own_class; }

Tensor Layer::operator()(const Tensor& input, const CallOptions& options) const {
  return only_output(*base_, call({input}, options));
}

Tensor Layer::operator()(const std::vector<Tensor>& inputs, const CallOptions& options) const {
  return only_output(*base_, call(inputs, options));
}

std::vector<Tensor> Layer::call(const std::vector<Tensor>& inputs, const CallOptions& options) const {
  if (inputs.empty() || !std::ranges::all_of(inputs, &Tensor::defined)) {
    fail("{}: an input is missing, or is an undefined tensor", base_->title());
  }
  detail::Arguments arguments = in_layer(*base_, [&] { return detail::pack(*base_, inputs, options); });
  if (any_is_symbolic(arguments.tensors) && Tracing::current() == nullptr)
    return connect(*this, inputs, arguments);
  if (!options.training.has_value()) arguments.keywords.training = detail::inherited_mode();
  const Tracing* const tracing = Tracing::current();
  const std::size_t earlier_nodes = tracing != nullptr ? tracing->nodes.size() : 0;
  const auto run = [&] { return detail::apply(*base_, arguments); };
  const auto first_run = [&] {
    if (!inputs[0].device().is_cpu()) detail::move_weights(*base_, inputs[0].device());
    return run();
  };
  std::vector<Tensor> outputs =
      built() ? in_layer(*base_, run) : build_for(*base_, shapes_of(inputs), inputs[0].dtype(), first_run);
  detail::expect_held(*base_);
  if (tracing != nullptr && weights().empty()) keep_alive(*this, *tracing, earlier_nodes);
  return outputs;
}

SymbolicTensor Layer::input() const {
  const std::shared_ptr<Node> use = expect_call(*base_);
  if (use->inputs.size() > 1) fail("{}: has {} inputs, not one", base_->title(), use->inputs.size());
  return use->inputs.empty() ? output() : use->inputs.front();
}

SymbolicTensor Layer::output() const {
  std::shared_ptr<Node> use = expect_call(*base_);
  if (use->outputs.size() != 1) fail("{}: has {} outputs, not one", base_->title(), use->outputs.size());
  return Node::output(std::move(use), 0);
}

void Layer::build(const Shape& input_shape, DType dtype) const {
  build_for(*base_, {input_shape}, dtype, no_use);
}

bool Layer::built() const { return base_->state().built; }

Shape Layer::compute_output_shape(const Shape& input_shape) const {
  const auto specs = [&] { return detail::output_specs(*base_, {{input_shape, dtype()}}); };
  return only_output(*base_, build_for(*base_, {input_shape}, dtype(), specs)).shape;
}

const std::string& Layer::name() const { return base_->name(); }
std::string Layer::class_name() const { return base_->class_name(); }
DType Layer::dtype() const { return base_->dtype(); }
bool Layer::trainable() const { return base_->trainable(); }

Config Layer::get_config() const {
  return in_layer(*base_,
                  [&] { return Fields::write([&](Fields& field) { detail::all_fields(*base_, field); }); });
}

void Layer::set_trainable(bool trainable) const {
  for (const LayerBase* layer : detail::all_layers(*base_)) {
    layer->state().trainable = trainable;
    for (const State::Weight& weight : layer->state().weights) {
      weight.variable.set_trainable(trainable && weight.learns);
    }
  }
}

std::vector<Variable> Layer::weights() const { return detail::weights_of(*base_); }

std::vector<Variable> Layer::trainable_weights() const {
  return weights_where(*base_, [](const Variable& weight) { return weight.trainable(); });
}

std::vector<Variable> Layer::non_trainable_weights() const {
  return weights_where(*base_, [](const Variable& weight) { return !weight.trainable(); });
}

std::vector<Tensor> Layer::get_weights() const {
  std::vector<Tensor> values;
  for (const Variable& weight : weights()) values.push_back(weight.value());
  return values;
}

void Layer::set_weights(const std::vector<Tensor>& values) const {
  const std::vector<Variable> variables = weights();
  if (values.size() != variables.size()) {
    fail("{}: has {} weights{}; set_weights received {}", base_->title(), variables.size(),
         built() ? "" : " until it has an Input or has seen data", values.size());
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i].defined() && values[i].shape() == variables[i].shape()) continue;
    fail(R"({}: weight {}, "{}", has the shape {}; set_weights received {})", base_->title(), i,
         variables[i].name(), variables[i].shape(), values[i].shape());
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    variables[i].assign(ops::cast(values[i].detached(), variables[i].dtype()));
  }
}

Index Layer::count_params() const {
  if (!built()) fail("{}: has no weights to count until it has an Input or has seen data", base_->title());
  Index count = 0;
  for (const Variable& weight : weights()) count += weight.shape().size();
  return count;
}

std::vector<Tensor> Layer::losses() const {
  std::vector<Tensor> penalties;
  for (const LayerBase* layer : detail::all_layers(*base_)) {
    for (const State::Weight& weight : layer->state().weights) {
      if (weight.regularizer && weight.variable.trainable())
        penalties.push_back(weight.regularizer(weight.variable));
    }
  }
  for (const Tensor& loss : detail::added_losses(*base_)) penalties.push_back(loss);
  return penalties;
}

std::vector<random::SeedGenerator> Layer::seed_generators() const {
  std::vector<random::SeedGenerator> generators;
  for (const LayerBase* layer : detail::all_layers(*base_)) {
    generators.insert(generators.end(), layer->state().generators.begin(), layer->state().generators.end());
  }
  return generators;
}

Layer Layer::clone(std::optional<DType> dtype) const {
  if (dtype && !is_float(*dtype))
    fail("{}: a clone is float32 or float64; received {}", base_->title(), *dtype);
  Cloning own{dtype, {}};
  const auto restore = [outer = cloning](Cloning*) { cloning = outer; };
  const std::unique_ptr<Cloning, decltype(restore)> scope(cloning != nullptr ? cloning : &own, restore);
  cloning = scope.get();
  if (const auto found = cloning->clones.find(base_.get()); found != cloning->clones.end())
    return found->second;

  const State& original = base_->state();
  std::shared_ptr<LayerBase> copy = own_class().copy(*base_);
  if (!copy) fail("{}: cannot be cloned, as its class has no copy constructor", base_->title());
  Layer result(std::move(copy), own_class());
  State& state = result.base_->state();
  state.is_clone = true;
  if (cloning->dtype && state.role != Role::model) state.dtype = cloning->dtype;
  if (original.built && !state.built) {
    const detail::PlaceholderWeights zeros(max_elements);
    state.original = &original;
    detail::build(result, original.input_shapes);
    state.original = nullptr;
    for (std::size_t i = 0; i < state.weights.size(); ++i) {
      const Variable& from = original.weights.at(i).variable;
      const Variable& to = state.weights[i].variable;
      to.move_to(from.device());
      to.assign(ops::cast(from.value(), to.dtype()));
      to.set_trainable(from.trainable());
    }
    for (std::size_t i = 0; i < state.generators.size(); ++i) {
      state.generators[i].set_state(original.generators.at(i).state());
    }
  }
  cloning->clones.emplace(base_.get(), result);
  return result;
}

std::optional<DType> detail::clone_dtype() { return cloning != nullptr ? cloning->dtype : std::nullopt; }

std::string to_string(const Layer& layer) { return describe(layer.class_name(), layer.get_config()); }

}  // namespace spool
