#include "spool/optim/optimizers.hpp"

#include <cmath>
#include <map>
#include <numeric>
#include <unordered_map>

#include "spool/config/keras_object.hpp"
#include "spool/kernels/optimizer.hpp"
#include "spool/tensor/names.hpp"

namespace spool::optim {

using kernels::UpdateRule;

/// Some of a rule's slots. Keras lists each group for all weights before the next.
using SlotGroup = std::vector<std::size_t>;

/// All that tells one optimizer from another.
struct Optimizer::Recipe {
  std::string_view class_name;
  kernels::Update update;
  std::vector<SlotGroup> groups;
  double initial_slot_value = 0;

  // From the options that all have.

  LearningRate learning_rate = 0;
  std::optional<double> weight_decay{};
  std::optional<double> clipnorm{};
  std::optional<double> global_clipnorm{};
  Config config{};
};

namespace {

using Recipe = Optimizer::Recipe;

template <class Options>
void list_options(Fields& field, Options& options) {
  field("learning_rate", options.learning_rate);
  if constexpr (requires { options.beta_1; }) {
    field("beta_1", options.beta_1);
    field("beta_2", options.beta_2);
    field("amsgrad", options.amsgrad);
  }
  if constexpr (requires { options.momentum; }) field("momentum", options.momentum);
  if constexpr (requires { options.rho; }) field("rho", options.rho);
  if constexpr (requires { options.epsilon; }) field("epsilon", options.epsilon);
  if constexpr (requires { options.nesterov; }) field("nesterov", options.nesterov);
  if constexpr (requires { options.centered; }) field("centered", options.centered);
  if constexpr (requires { options.initial_accumulator_value; })
    field("initial_accumulator_value", options.initial_accumulator_value);
  field("weight_decay", options.weight_decay);
  field("clipnorm", options.clipnorm);
  field("clipvalue", options.clipvalue);
  field("global_clipnorm", options.global_clipnorm);
  field.only("use_ema", false);
  field.only("loss_scale_factor", 1);
  for (const char* idle : {"name", "ema_momentum", "ema_overwrite_frequency"}) field.ignore(idle);
}

void check_options(std::string_view who, const Config& options) {
  const auto require = [&](std::initializer_list<const char*> names, const char* rule,
                           bool (*holds)(double)) {
    for (const char* name : names) {
      if (options[name].is_number() && !holds(options[name].number()))
        fail("{}: {} must be {}; received {}", who, name, rule, options[name].number());
    }
  };
  require({"momentum", "rho", "beta_1", "beta_2"}, "at least 0 and below 1",
          [](double value) { return value >= 0 && value < 1; });
  require({"weight_decay", "initial_accumulator_value"}, "finite and not negative",
          [](double value) { return value >= 0 && std::isfinite(value); });
  require({"epsilon", "clipnorm", "clipvalue", "global_clipnorm"}, "positive",
          [](double value) { return value > 0; });
  const auto is_set = [&](const char* name) { return !options[name].is_null(); };
  if (std::ranges::count_if(std::array{"clipnorm", "clipvalue", "global_clipnorm"}, is_set) > 1)
    fail("{}: set only one of clipnorm, clipvalue and global_clipnorm", who);
}

template <class Options>
Recipe complete(Recipe recipe, Options options) {
  recipe.config = Fields::write([&](Fields& field) { list_options(field, options); });
  check_options(recipe.class_name, recipe.config);
  recipe.update.clip = options.clipvalue.value_or(INFINITY);
  recipe.learning_rate = options.learning_rate;
  recipe.weight_decay = options.weight_decay;
  recipe.clipnorm = options.clipnorm;
  recipe.global_clipnorm = options.global_clipnorm;
  return recipe;
}

SlotGroup slot_if(bool needed, std::size_t slot) { return needed ? SlotGroup{slot} : SlotGroup{}; }

template <class Options>
Recipe adam(std::string_view class_name, const Options& options) {
  return complete({class_name,
                   {UpdateRule::adam, 0, options.beta_1, options.beta_2, options.epsilon},
                   {{0, 1}, slot_if(options.amsgrad, 2)}},
                  options);
}

template <class Class, class Options>
Optimizer load(const Config& config) {
  Options options;
  Fields::read(config, [&](Fields& field) { list_options(field, options); });
  for (std::optional<double>* limit : {&options.clipnorm, &options.clipvalue, &options.global_clipnorm}) {
    if (*limit == INFINITY) limit->reset();  // the same, and JSON can hold it
  }
  return Class(options);
}

Optimizer load(std::string_view class_name, const Config& config) {
  return parse_name<Optimizer (*)(const Config&)>("optimizer", class_name,
                                                  {{"SGD", load<SGD, SGDOptions>},
                                                   {"Adam", load<Adam, AdamOptions>},
                                                   {"AdamW", load<AdamW, AdamWOptions>},
                                                   {"RMSprop", load<RMSprop, RMSpropOptions>},
                                                   {"Adagrad", load<Adagrad, AdagradOptions>},
                                                   {"Adadelta", load<Adadelta, AdadeltaOptions>}})(config);
}

}  // namespace

SGD::SGD(const SGDOptions& options)
    : Optimizer(complete(
          {"SGD",
           {.rule = options.nesterov && options.momentum > 0 ? UpdateRule::nesterov : UpdateRule::sgd,
            .momentum = options.momentum},
           {slot_if(options.momentum > 0, 0)}},
          options)) {}

Adam::Adam(const AdamOptions& options) : Optimizer(adam("Adam", options)) {}
AdamW::AdamW(const AdamWOptions& options) : Optimizer(adam("AdamW", options)) {}

RMSprop::RMSprop(const RMSpropOptions& options)
    : Optimizer(complete({"RMSprop",
                          {UpdateRule::rmsprop, 0, options.momentum, options.rho, options.epsilon},
                          {SlotGroup{0}, slot_if(options.momentum > 0, 1), slot_if(options.centered, 2)}},
                         options)) {}

Adagrad::Adagrad(const AdagradOptions& options)
    : Optimizer(complete({"Adagrad",
                          {.rule = UpdateRule::adagrad, .epsilon = options.epsilon},
                          {SlotGroup{0}},
                          options.initial_accumulator_value},
                         options)) {}

Adadelta::Adadelta(const AdadeltaOptions& options)
    : Optimizer(complete({"Adadelta",
                          {.rule = UpdateRule::adadelta, .rho = options.rho, .epsilon = options.epsilon},
                          {SlotGroup{0, 1}}},
                         options)) {}

struct Optimizer::State : Recipe {
  /// What is kept for one weight.
  struct Record {
    Variable weight;  // Held, so that no later variable can have the same identity()
    std::array<Variable, kernels::max_slots> slots{};
    bool decays = true;
    Index last_call = 0;

    Record& follow_weight() {
      for (const Variable& slot : slots) {
        if (slot.defined()) slot.move_to(weight.device());
      }
      return *this;
    }
  };

  Variable iterations{Tensor::full({}, 0, DType::int32), {.trainable = false, .name = "iteration"}};
  Variable rate{};  // Undefined under a schedule
  std::unordered_map<const void*, Record> records{};
  Index calls = 0;
  Config initial_config{};

  Record& record_of(const Variable& weight) {
    if (const auto found = records.find(weight.identity()); found != records.end())
      return found->second.follow_weight();
    if (!weight.defined() || !is_float(weight.dtype()))
      fail("{}: a weight must be a float32 or float64 variable", class_name);
    Record record{weight};
    for (const SlotGroup& group : groups) {
      for (const std::size_t slot : group) {
        record.slots[slot] =
            Variable(Tensor::full(weight.shape(), initial_slot_value, weight.dtype(), weight.device()),
                     {.trainable = false, .name = fmt::format("{}_slot_{}", weight.name(), slot)});
      }
    }
    return records.emplace(weight.identity(), std::move(record)).first->second;
  }

  /// Refuses a gradient that would spoil its weight, from the sum of its squares.
  void require_finite(double squared_norm, const Variable& weight) const {
    if (std::isnan(squared_norm) || (std::isinf(squared_norm) && std::isinf(update.clip))) {
      fail(R"({}: the gradient of "{}" holds {}, so no weight was changed. Lower the learning rate, or look )"
           "for a root or logarithm of 0",
           class_name, weight.name(), std::isnan(squared_norm) ? "NaN" : "an infinity");
    }
  }

  double checked(double value) const {
    if (!(value >= 0 && value <= std::numeric_limits<float>::max()))
      fail("{}: the learning rate must be finite and not negative; received {}", class_name, value);
    return value;
  }
};

Optimizer::Optimizer(std::string_view name) : Optimizer(load(name, Config::dict())) {}

Optimizer::Optimizer(Recipe recipe) : state_(std::make_shared<State>(State{std::move(recipe)})) {
  if (state_->learning_rate.is_constant()) {
    state_->rate = Variable(Tensor::full({}, 0), {.trainable = false, .name = "learning_rate"});
    set_learning_rate(state_->learning_rate(0));
  }
  state_->initial_config = to_config(*this);
}

void Optimizer::apply(const std::vector<Tensor>& gradients, const std::vector<Variable>& weights,
                      std::vector<double> squared_norms) const {
  const std::string_view who = state_->class_name;
  if (gradients.size() != weights.size())
    fail("{}: needs one gradient for each of the {} weights; received {}", who, weights.size(),
         gradients.size());

  std::vector<kernels::UpdateTarget> targets;
  std::vector<State::Record*> records;
  targets.reserve(weights.size());
  records.reserve(weights.size());
  const Index call = ++state_->calls;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const Tensor& gradient = gradients[i];
    const Variable& weight = weights[i];
    if (!gradient.defined()) continue;
    State::Record& record = state_->record_of(weight);
    if (gradient.shape() != weight.shape() || gradient.dtype() != weight.dtype()) {
      fail(R"({}: the gradient of "{}" must be {} of shape {}; received {} of shape {})", who, weight.name(),
           weight.dtype(), weight.shape(), gradient.dtype(), gradient.shape());
    }
    if (gradient.device() != weight.device())
      fail(R"({}: "{}" is on {}, but its gradient is on {})", who, weight.name(), weight.device(),
           gradient.device());
    if (std::exchange(record.last_call, call) == call)
      fail(R"({}: the weight "{}" is listed twice)", who, weight.name());
    targets.push_back({.gradient = &gradient});
    records.push_back(&record);
  }

  if (squared_norms.size() != gradients.size()) squared_norms = kernels::squared_norms(gradients).to_vector();
  const double total = std::accumulate(squared_norms.begin(), squared_norms.end(), 0.0);
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const double own = squared_norms.data()[targets[i].gradient - gradients.data()];
    state_->require_finite(own, records[i]->weight);
    if (state_->clipnorm) targets[i].gradient_scale = std::min(1.0, *state_->clipnorm / std::sqrt(own));
    if (state_->global_clipnorm)
      targets[i].gradient_scale = std::min(1.0, *state_->global_clipnorm / std::sqrt(total));
  }

  const Index step = iterations();
  if (step < 0 || step == std::numeric_limits<std::int32_t>::max())
    fail("{}: the step count {} is outside the range of int32", who, step);
  kernels::Update update = state_->update;
  update.rate = learning_rate();
  const double shrink = update.rate * state_->weight_decay.value_or(0);
  if (update.rule == UpdateRule::adam) {
    const auto count = static_cast<double>(step + 1);
    update.rate *= std::sqrt(1 - std::pow(update.rho, count)) / (1 - std::pow(update.momentum, count));
  }

  // All that may need memory comes before the first change.
  for (std::size_t i = 0; i < targets.size(); ++i) {
    targets[i].shrink = records[i]->decays ? shrink : 0;
    targets[i].weight = &records[i]->weight.overwrite();
    for (std::size_t slot = 0; slot < kernels::max_slots; ++slot) {
      if (records[i]->slots[slot].defined()) targets[i].slots[slot] = &records[i]->slots[slot].overwrite();
    }
  }
  std::int32_t& counter = *state_->iterations.overwrite().mutable_data<std::int32_t>();
  kernels::update(update, targets);
  ++counter;
}

Index Optimizer::iterations() const { return state_->iterations.value().item<Index>(); }

double Optimizer::learning_rate() const {
  return state_->checked(state_->rate.defined() ? state_->rate.value().item()
                                                : state_->learning_rate(iterations()));
}

void Optimizer::set_learning_rate(double rate) const {
  if (!state_->rate.defined()) {
    fail("{}: the learning rate follows a schedule, so it cannot be set; give the optimizer a number instead",
         state_->class_name);
  }
  state_->rate.assign(Tensor::full({}, state_->checked(rate)));
}

void Optimizer::exclude_from_weight_decay(const std::vector<Variable>& weights) const {
  for (const Variable& weight : weights) state_->record_of(weight).decays = false;
}

void Optimizer::follow_weights() const {
  for (auto& [identity, record] : state_->records) record.follow_weight();
}

std::vector<Variable> Optimizer::variables(const std::vector<Variable>& weights) const {
  std::vector<Variable> result{state_->iterations};
  if (state_->rate.defined()) result.push_back(state_->rate);
  for (const SlotGroup& group : state_->groups) {
    for (const Variable& weight : weights) {
      for (const std::size_t slot : group) result.push_back(state_->record_of(weight).slots[slot]);
    }
  }
  return result;
}

bool Optimizer::could_have_made(const std::vector<Tensor>& state) const {
  const std::size_t scalars = variables({}).size();
  std::size_t slots = 0;
  for (const SlotGroup& group : state_->groups) slots += group.size();
  if (slots == 0) return true;

  std::map<std::size_t, double> lowest;  // by slot
  std::size_t next = scalars;
  for (const SlotGroup& group : state_->groups) {
    for (std::size_t weight = 0; weight < (state.size() - scalars) / slots; ++weight) {
      for (const std::size_t slot : group) {
        double& low = lowest.try_emplace(slot, INFINITY).first->second;
        for (const double value : state[next++].to_vector()) low = std::min(low, value);
      }
    }
  }
  return std::ranges::all_of(lowest, [&](const auto& entry) {
    const auto [slot, low] = entry;
    switch (state_->update.rule) {
      case UpdateRule::adagrad: return low >= static_cast<float>(state_->initial_slot_value);
      case UpdateRule::adadelta: return low >= 0;
      case UpdateRule::rmsprop:  // whose squares differ from Adagrad's only in where they start
        return slot > 0 ? low < 0 : low >= 0 && low < AdagradOptions().initial_accumulator_value;
      default: return (slot == 0) == (low < 0);
    }
  });
}

const LearningRate& Optimizer::initial_rate() const { return state_->learning_rate; }
const Config& Optimizer::initial_config() const { return state_->initial_config; }

Config to_config(const Optimizer& optimizer) {
  Config config = optimizer.state_->config;
  if (optimizer.state_->rate.defined()) config.set("learning_rate", optimizer.learning_rate());
  return keras_object("keras.optimizers", optimizer.state_->class_name, config);
}

void from_config(const Config& config, Optimizer& optimizer) {
  optimizer = config.is_text() ? config.text() : load(keras_name(config), config.at("config"));
}

}  // namespace spool::optim
