// What a layer does unless its class says otherwise, and the tools that its class may use.

#include <algorithm>
#include <map>

#include "spool/autograd/ops/create.hpp"
#include "spool/autograd/ops/reduce.hpp"
#include "spool/autograd/tape.hpp"
#include "spool/layers/base/layer_state.hpp"
#include "spool/layers/base/registry.hpp"
#include "spool/tensor/names.hpp"

namespace spool {
namespace {

/// How many more elements the PlaceholderWeights on this thread allows.
thread_local std::optional<Index> placeholder_budget;

bool is_upper(char letter) { return letter >= 'A' && letter <= 'Z'; }
bool is_lower(char letter) { return letter >= 'a' && letter <= 'z'; }

void expect_building(const LayerBase::State& state, std::string_view function) {
  if (!state.building) fail("{} belongs in a layer's build(), not in its constructor or call()", function);
}

std::vector<Tensor> call_on_zeros(const LayerBase& layer, std::span<const Shape> shapes, Index batch,
                                  Index size, Inputs masked = {}) {
  std::vector<Tensor> inputs;
  for (Shape shape : shapes) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] == None) shape[axis] = axis == 0 ? batch : size;
    }
    // A file must not fill the memory by naming a vast input.
    if (placeholder_budget && shape.size() > Index{1} << 28) {
      fail("its class must override output_shape() for an input as large as {}", shape);
    }
    inputs.push_back(ops::zeros(shape, layer.dtype()).to(detail::device_of(layer).value_or(Device())));
    if (const std::size_t i = inputs.size() - 1; i < masked.size() && masked[i].has_mask()) {
      const Shape steps = shape.slice(0, masked[i].mask().rank());
      inputs[i] = inputs[i].with_mask(Tensor::full(steps, 1, DType::uint8, inputs[i].device()));
    }
  }
  const detail::LossCollector dropped;
  const PauseRecording unseen;
  const Tracing::Pause untraced;
  return detail::call(layer, inputs, false);
}

}  // namespace

std::string detail::snake_case(std::string_view class_name) {
  std::string name;
  for (std::size_t i = 0; i < class_name.size(); ++i) {
    const bool starts_word = i + 1 < class_name.size() && is_lower(class_name[i + 1]);
    if (i > 0 && is_upper(class_name[i]) && (starts_word || is_lower(class_name[i - 1]))) name += '_';
    name += class_name[i];
  }
  return lower_case(name);
}

std::string detail::numbered(const std::string& stem, Index number) {
  return number == 0 ? stem : fmt::format("{}_{}", stem, number);
}

std::string detail::automatic_name(std::string_view class_name) {
  const std::string stem = snake_case(class_name);
  const std::scoped_lock lock(table_mutex);
  static std::map<std::string, Index> counts;
  return numbered(stem, counts[stem]++);
}

void detail::all_fields(LayerBase& layer, Fields& field) {
  LayerBase::State& state = layer.state();
  field("name", state.name);
  if (state.role != Role::input && state.role != Role::operation) field("trainable", state.trainable);
  if (state.role == Role::layer || state.role == Role::merge) {
    Config policy = field.reading() ? Config() : Config(policy_of(layer));
    field("dtype", policy);
    if (field.reading() && !policy.is_null()) read_policy(layer, policy);
    field.only("autocast", true);
    if (field.reading() || state.activity_regularizer)
      field("activity_regularizer", state.activity_regularizer);
  }
  layer.fields(field);
}

void detail::validate(LayerBase& layer) {
  in_layer(layer, [&] {
    if (layer.name().find('/') != std::string::npos) fail("a name cannot hold '/'");
    layer.validate();
  });
}

std::vector<Tensor> detail::call_on_zeros_like(const LayerBase& layer, Inputs inputs) {
  std::vector<Shape> shapes;
  for (const Tensor& x : inputs) shapes.push_back(x.shape());
  return call_on_zeros(layer, shapes, 1, 32, inputs);
}

std::vector<Shape> detail::shapes_by_calling(const LayerBase& layer, std::span<const Shape> inputs) {
  const std::vector<Tensor> small = call_on_zeros(layer, inputs, 1, 32);
  const std::vector<Tensor> large = call_on_zeros(layer, inputs, 2, 64);
  std::vector<Shape> shapes;
  for (std::size_t i = 0; i < small.size(); ++i) {
    if (!small[i].defined()) fail("call() returned an undefined tensor");
    Shape& shape = shapes.emplace_back(small[i].shape());
    if (shape.rank() != large.at(i).rank()) fail("the output's rank depends on the input's sizes");
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] != large[i].shape()[axis]) shape[axis] = None;
    }
  }
  return shapes;
}

detail::PlaceholderWeights::PlaceholderWeights(Index limit)
    : outer_(std::exchange(placeholder_budget, limit)) {}
detail::PlaceholderWeights::~PlaceholderWeights() { placeholder_budget = outer_; }

LayerBase::LayerBase(const LayerOptions& options) : state_(std::make_unique<State>()) {
  state_->name = options.name;
  state_->trainable = options.trainable;
}

// Not other.trainable(), which would leave a trace with a pointer into `other`, often a temporary.
LayerBase::LayerBase(const LayerBase& other) : LayerBase({other.name(), other.state_->trainable}) {
  state_->role = other.state_->role;
  state_->augments = other.state_->augments;
  state_->autocasts = other.state_->autocasts;
  state_->keywords = other.state_->keywords;
  state_->activity_regularizer = other.state_->activity_regularizer;
  state_->name_is_automatic = other.state_->name_is_automatic;
  state_->dtype = other.state_->dtype;
  state_->policy = other.state_->policy;
}

LayerBase::~LayerBase() = default;

void LayerBase::build(const Shape& /*input*/) {}

Tensor LayerBase::call(const Tensor& /*x*/, bool /*training*/) const {
  fail("its class must override call(), or call_all() for several inputs");
}

Shape LayerBase::output_shape(const Shape& input) const {
  const std::vector<Shape> shapes = detail::shapes_by_calling(*this, {&input, 1});
  if (shapes.size() != 1) fail("a layer of one input and several outputs must override output_shapes()");
  return shapes.front();
}

void LayerBase::build_all(std::span<const Shape> inputs) {
  if (inputs.size() == 1) build(inputs.front());
}

std::vector<Tensor> LayerBase::call_all(std::span<const Tensor> inputs, bool training) const {
  std::vector<Tensor> outputs;
  outputs.push_back(call(detail::only_input(inputs), training));
  return outputs;
}

std::vector<Shape> LayerBase::output_shapes(std::span<const Shape> inputs) const {
  if (inputs.size() == 1) return {output_shape(inputs.front())};
  return detail::shapes_by_calling(*this, inputs);
}

void LayerBase::fields(Fields& /*field*/) {}
void LayerBase::validate() {}

std::string LayerBase::class_name() const {
  if (state_->own_class == nullptr) return "Layer";
  const std::string registered = detail::registered_name(*this);
  return registered.empty() ? detail::unqualified_name(state_->own_class->id().name())
                            : registered.substr(registered.rfind('>') + 1);
}

std::string LayerBase::keras_module() const { return {}; }
bool LayerBase::is_samplewise() const { return false; }
bool LayerBase::is_traceable() const { return false; }
bool LayerBase::supports_masking() const { return false; }

const std::string& LayerBase::name() const { return state_->name; }
std::string LayerBase::title() const { return fmt::format(R"({} "{}")", class_name(), name()); }
DType LayerBase::dtype() const { return state_->dtype.value_or(DType::float32); }

bool LayerBase::trainable() const {
  if (Tracing* tracing = Tracing::current())
    tracing->assumptions.emplace_back(&state_->trainable, state_->trainable);
  return state_->trainable;
}

Variable LayerBase::add_weight(std::string name, const Shape& shape, const WeightOptions& options) {
  expect_building(*state_, "add_weight");
  if (std::ranges::count(shape, None) > 0) {
    fail(R"(the weight "{}" would have the shape {}; the input's sizes on those axes must be known)", name,
         shape);
  }
  if (placeholder_budget && (*placeholder_budget -= shape.size()) < 0) {
    fail(R"(the weight "{}" of shape {} is more than the file holds)", name, shape);
  }
  const DType type = options.dtype.value_or(dtype());
  const Variable variable(placeholder_budget ? ops::zeros(shape, type) : options.initializer(shape, type),
                          {.trainable = options.trainable && trainable(),
                           .name = this->name() + "/" + name,
                           .constraint = options.constraint.function()});
  variable.move_to(default_device());
  std::vector<State::Weight>& weights = state_->weights;
  const auto end =
      options.trainable ? std::ranges::find(weights, false, &State::Weight::learns) : weights.end();
  weights.insert(end, {variable, options.trainable, options.regularizer});
  return variable;
}

void LayerBase::add_layer(std::string name, Layer& member) {
  expect_building(*state_, "add_layer");
  if (std::ranges::count(state_->parts, name, &State::Part::path) > 0) {
    fail(R"(add_layer needs a name for each layer; received "{}" twice)", name);
  }
  if (state_->original != nullptr) {
    member = state_->original->parts.at(state_->parts.size()).layer.clone();
  } else {
    if (state_->is_clone) member = member.clone(dtype());
    if (!trainable()) member.set_trainable(false);
  }
  state_->parts.push_back({std::move(name), member});
}

void LayerBase::add_loss(const Tensor& loss) const {
  if (!loss.defined() || !is_float(loss.dtype())) fail("add_loss takes a float32 or float64 tensor");
  detail::add_loss(*this, loss.rank() == 0 ? loss : ops::sum(loss));
}

random::SeedGenerator LayerBase::add_seed_generator(std::optional<Index> seed) {
  expect_building(*state_, "add_seed_generator");
  if (state_->original != nullptr) seed = 0;  // a clone takes its state from the original, and draws nothing
  return state_->generators.emplace_back(seed ? static_cast<std::uint64_t>(*seed) : random::new_seed());
}

}  // namespace spool
