#include "spool/optim/optimizers.hpp"

#include <cmath>
#include <numeric>
#include <unordered_map>

#include "spool/kernels/optimizer.hpp"
#include "spool/optim/settings.hpp"

namespace spool::optim {
namespace {

using kernels::UpdateRule;
using Settings = Optimizer::Settings;
using Kind = Settings::Kind;

/// Which of its rule's slots an optimizer uses. Keras lists each group for all weights before the next.
using SlotGroups = std::vector<std::vector<std::size_t>>;

std::pair<UpdateRule, SlotGroups> rule_of(const Settings& settings) {
  SlotGroups groups;
  const auto use = [&](std::vector<std::size_t> slots, bool needed = true) {
    if (needed) groups.push_back(std::move(slots));
  };
  switch (settings.kind) {
    case Kind::sgd:
      use({0}, settings.momentum > 0);
      return {settings.nesterov && settings.momentum > 0 ? UpdateRule::nesterov : UpdateRule::sgd, groups};
    case Kind::rmsprop:
      use({0});
      use({1}, settings.momentum > 0);
      use({2}, settings.centered);
      return {UpdateRule::rmsprop, groups};
    case Kind::adagrad: use({0}); return {UpdateRule::adagrad, groups};
    case Kind::adadelta: use({0, 1}); return {UpdateRule::adadelta, groups};
    default:
      use({0, 1});
      use({2}, settings.amsgrad);
      return {UpdateRule::adam, groups};
  }
}

/// What brings a gradient of this squared norm within `limit`.
double clip_scale(double squared_norm, double limit) {
  return std::min(1.0, limit / std::sqrt(squared_norm));
}

}  // namespace

struct Optimizer::State {
  /// What is kept for one weight.
  struct Record {
    Variable weight;  // Holding it keeps its identity from passing to another
    std::array<Variable, kernels::max_slots> slots{};
    bool decays = true;
    Index last_call = 0;
  };

  Settings settings;
  UpdateRule rule{};
  SlotGroups groups{};
  Variable iterations{Tensor::full({}, 0, DType::int32), {.trainable = false, .name = "iteration"}};
  Variable rate{};  // Undefined under a schedule
  std::unordered_map<const void*, Record> records{};
  Index calls = 0;

  Record& record_of(const Variable& weight) {
    if (const auto found = records.find(weight.identity()); found != records.end()) return found->second;
    if (!weight.defined() || !is_float(weight.dtype())) {
      fail("{}: a weight must be a float32 or float64 variable", settings.class_name());
    }
    Record record{weight};
    for (const auto& group : groups) {
      for (const std::size_t slot : group) {
        record.slots[slot] =
            Variable(Tensor::full(weight.shape(), settings.initial_accumulator_value, weight.dtype()),
                     {.trainable = false, .name = fmt::format("{}_slot_{}", weight.name(), slot)});
      }
    }
    return records.emplace(weight.identity(), std::move(record)).first->second;
  }

  /// Refuses gradients that would spoil the weights, and scales the others to the limit on their norm.
  void screen(std::span<kernels::UpdateTarget> targets, std::span<Record* const> owners) const {
    const std::vector<double> norms = kernels::squared_norms(targets);
    const double total = std::accumulate(norms.begin(), norms.end(), 0.0);
    for (std::size_t i = 0; i < targets.size(); ++i) {
      if (std::isnan(norms[i]) || (std::isinf(norms[i]) && !settings.clipvalue)) {
        fail(
            R"({}: the gradient of "{}" holds {}, so no weight was changed. Lower the learning rate, or look )"
            "for a root or logarithm of 0",
            settings.class_name(), owners[i]->weight.name(), std::isnan(norms[i]) ? "NaN" : "an infinity");
      }
      if (settings.clipnorm) targets[i].gradient_scale = clip_scale(norms[i], *settings.clipnorm);
      if (settings.global_clipnorm) targets[i].gradient_scale = clip_scale(total, *settings.global_clipnorm);
    }
  }
};

Optimizer::Optimizer(std::string_view name) : Optimizer(Settings::named(name)) {}

Optimizer::Optimizer(const Settings& settings) : state_(std::make_shared<State>(State{settings})) {
  settings.validate();
  std::tie(state_->rule, state_->groups) = rule_of(settings);
  if (settings.learning_rate.is_constant()) {
    state_->rate = Variable(Tensor::full({}, 0), {.trainable = false, .name = "learning_rate"});
    set_learning_rate(settings.learning_rate(0));
  }
}

void Optimizer::apply(const std::vector<Tensor>& gradients, const std::vector<Variable>& weights) const {
  const Settings& settings = state_->settings;
  if (gradients.size() != weights.size()) {
    fail("{}: needs one gradient for each of the {} weights; received {}", settings.class_name(),
         weights.size(), gradients.size());
  }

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
      fail(R"({}: the gradient of "{}" must be {} of shape {}; received {} of shape {})",
           settings.class_name(), weight.name(), weight.dtype(), weight.shape(), gradient.dtype(),
           gradient.shape());
    }
    if (std::exchange(record.last_call, call) == call) {
      fail(R"({}: the weight "{}" is listed twice)", settings.class_name(), weight.name());
    }
    targets.push_back({.gradient = &gradient});
    records.push_back(&record);
  }
  state_->screen(targets, records);

  const Index step = iterations();
  if (step < 0 || step == std::numeric_limits<std::int32_t>::max()) {
    fail("{}: the step count {} is outside the range of int32", settings.class_name(), step);
  }
  kernels::Update update{state_->rule, learning_rate(), settings.momentum, settings.rho, settings.epsilon};
  if (settings.clipvalue) update.clip = *settings.clipvalue;
  const double shrink = update.rate * settings.weight_decay.value_or(0);
  if (settings.is_adam()) {
    const auto count = static_cast<double>(step + 1);
    update.rate *= std::sqrt(1 - std::pow(settings.rho, count)) / (1 - std::pow(settings.momentum, count));
  }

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
  const Settings& settings = state_->settings;
  return settings.checked_rate(state_->rate.defined() ? state_->rate.value().item()
                                                      : settings.learning_rate(iterations()));
}

void Optimizer::set_learning_rate(double rate) const {
  if (!state_->rate.defined()) {
    fail("{}: the learning rate follows a schedule, so it cannot be set; give the optimizer a number instead",
         state_->settings.class_name());
  }
  state_->rate.assign(Tensor::full({}, state_->settings.checked_rate(rate)));
}

void Optimizer::exclude_from_weight_decay(const std::vector<Variable>& weights) const {
  for (const Variable& weight : weights) state_->record_of(weight).decays = false;
}

std::vector<Variable> Optimizer::variables(const std::vector<Variable>& weights) const {
  std::vector<Variable> result{state_->iterations};
  if (state_->rate.defined()) result.push_back(state_->rate);
  for (const auto& group : state_->groups) {
    for (const Variable& weight : weights) {
      for (const std::size_t slot : group) result.push_back(state_->record_of(weight).slots[slot]);
    }
  }
  return result;
}

Config to_config(const Optimizer& optimizer) {
  Settings settings = optimizer.state_->settings;
  if (settings.learning_rate.is_constant()) settings.learning_rate = optimizer.learning_rate();
  return keras_object("keras.optimizers", settings.class_name(),
                      Fields::write([&](Fields& field) { settings.fields(field); }));
}

void from_config(const Config& config, Optimizer& optimizer) {
  Settings settings = Settings::named((config.is_text() ? config : config.at("class_name")).text());
  if (!config.is_text()) Fields::read(config.at("config"), [&](Fields& field) { settings.fields(field); });
  optimizer = Optimizer(settings);
}

}  // namespace spool::optim
