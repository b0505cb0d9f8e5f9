// An optimizer's state, and one step. The classes and their options are in settings.cpp.

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <unordered_map>

#include "spool/autograd/ops.hpp"
#include "spool/autograd/rollback.hpp"
#include "spool/autograd/tape.hpp"
#include "spool/optim/recipe.hpp"

namespace spool::optim {

using kernels::UpdateRule;
using kernels::UpdateTarget;

// The slots that any optimizer may have, behind those of its rule.
constexpr std::size_t average_slot = kernels::max_slots;
constexpr std::size_t accumulator_slot = kernels::max_slots + 1;

/// What is kept for one weight.
struct WeightRecord {
  Variable weight;  // Held, so that no later variable can have the same identity()
  std::array<Variable, accumulator_slot + 1> slots{};
  bool decays = true;
  Index last_call = 0;

  WeightRecord& follow_weight() {
    for (const Variable& slot : slots) {
      if (slot.defined()) slot.move_to(weight.device());
    }
    return *this;
  }
};

namespace {

/// A weight that has a gradient in this step.
struct Entry {
  WeightRecord* record;
  std::size_t position;  // in the caller's lists
  Tensor gradient;
  double scale = 1;
};

/// Changes that are made together, once all the memory that they need has been taken.
class Plan {
 public:
  std::vector<UpdateTarget>& add_pass(const kernels::Update& rule) {
    return passes_.emplace_back(rule, std::vector<UpdateTarget>()).second;
  }
  /// Plain gradient descent at a rate of -1: `weight = (1 - shrink) * weight + gradient_scale * gradient`.
  std::vector<UpdateTarget>& add_blend() { return add_pass({.rate = -1}); }
  void replace(const Variable& variable, Tensor value) {
    replacements_.emplace_back(&variable.overwrite(), std::move(value));
  }

  void carry_out() {
    for (const auto& [rule, targets] : passes_) kernels::update(rule, targets);
    for (auto& [place, value] : replacements_) *place = std::move(value);
  }

 private:
  std::vector<std::pair<kernels::Update, std::vector<UpdateTarget>>> passes_;
  std::vector<std::pair<Tensor*, Tensor>> replacements_;
};

bool is_constrained(const Entry& entry) { return entry.record->weight.constraint() != nullptr; }

/// The weights and their slots.
std::vector<Variable> variables_of(std::span<const Entry> entries) {
  std::vector<Variable> variables;
  for (const Entry& entry : entries) {
    variables.push_back(entry.record->weight);
    std::ranges::copy_if(entry.record->slots, std::back_inserter(variables), &Variable::defined);
  }
  return variables;
}

Variable host_number(std::string name, double value, DType dtype = DType::float32) {
  return Variable(Tensor::full({}, value, dtype), {.trainable = false, .name = std::move(name)});
}

}  // namespace

struct Optimizer::State : Recipe {
  Variable counter = host_number("iteration", 0, DType::int32);
  Variable rate{};              // Undefined under a schedule
  Variable momentum_product{};  // Nadam's
  std::unordered_map<const void*, WeightRecord> records{};
  Index calls = 0;
  Config initial_config{};

  Index steps() const { return counter.value().item<Index>(); }
  Index iterations() const { return steps() / accumulation_steps; }
  bool accumulates() const { return accumulation_steps > 1; }
  bool is_update_due() const { return (steps() + 1) % accumulation_steps == 0; }

  SlotGroup common_slots() const {
    SlotGroup slots;
    if (ema) slots.push_back(average_slot);
    if (accumulates()) slots.push_back(accumulator_slot);
    return slots;
  }

  WeightRecord& record_of(const Variable& weight) {
    if (const auto found = records.find(weight.identity()); found != records.end())
      return found->second.follow_weight();
    if (!weight.defined() || !is_float(weight.dtype()))
      fail("{}: a weight must be a float32 or float64 variable", class_name);
    WeightRecord record{weight};
    const auto add = [&](std::size_t slot, const Tensor& value) {
      record.slots[slot] =
          Variable(value, {.trainable = false, .name = fmt::format("{}_slot_{}", weight.name(), slot)});
    };
    for (const SlotGroup& group : groups) {
      for (const std::size_t slot : group)
        add(slot, Tensor::full(weight.shape(), initial_slot_value, weight.dtype(), weight.device()));
    }
    if (ema) add(average_slot, weight.value());
    if (accumulates()) add(accumulator_slot, ops::zeros_like(weight.value()));
    return records.emplace(weight.identity(), std::move(record)).first->second;
  }

  std::vector<Variable> variables(const std::vector<Variable>& weights, bool in_older_order) {
    std::vector<Variable> result{counter};
    if (rate.defined()) result.push_back(rate);
    const auto list = [&](const SlotGroup& group) {
      for (const Variable& weight : weights) {
        for (const std::size_t slot : group) result.push_back(record_of(weight).slots[slot]);
      }
    };
    if (in_older_order) {
      list(common_slots());
    } else {
      for (const std::size_t slot : common_slots()) list({slot});
    }
    if (is_nadam() && in_older_order) result.push_back(momentum_product);
    std::ranges::for_each(groups, list);
    if (is_nadam() && !in_older_order) result.push_back(momentum_product);
    return result;
  }

  /// Checks the lists. If an update is due, each gradient is summed with those that have accumulated.
  std::vector<Entry> entries_for(const std::vector<Tensor>& gradients, const std::vector<Variable>& weights) {
    if (gradients.size() != weights.size()) {
      fail("{}: needs one gradient for each of the {} weights; received {}", class_name, weights.size(),
           gradients.size());
    }
    std::vector<Entry> entries;
    entries.reserve(weights.size());
    const bool sums = accumulates() && is_update_due();
    const Index call = ++calls;
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const Tensor& gradient = gradients[i];
      const Variable& weight = weights[i];
      if (!gradient.defined()) continue;
      WeightRecord& record = record_of(weight);
      if (gradient.shape() != weight.shape() || gradient.dtype() != weight.dtype()) {
        fail(R"({}: the gradient of "{}" must be {} of shape {}; received {} of shape {})", class_name,
             weight.name(), weight.dtype(), weight.shape(), gradient.dtype(), gradient.shape());
      }
      if (gradient.device() != weight.device()) {
        fail(R"({}: "{}" is on {}, but its gradient is on {})", class_name, weight.name(), weight.device(),
             gradient.device());
      }
      if (std::exchange(record.last_call, call) == call)
        fail(R"({}: the weight "{}" is listed twice)", class_name, weight.name());
      entries.push_back({&record, i, sums ? gradient + record.slots[accumulator_slot] : gradient});
    }
    return entries;
  }

  static Tensor squared_norms(const std::vector<Entry>& entries, std::size_t count) {
    std::vector<Tensor> gradients(count);
    for (const Entry& entry : entries) gradients[entry.position] = entry.gradient;
    return kernels::squared_norms(gradients);
  }

  /// Refuses a gradient that would spoil its weight. Gives the others the scale that averages and clips them.
  void set_scales(std::vector<Entry>& entries, const std::vector<double>& norms) const {
    const double total = std::accumulate(norms.begin(), norms.end(), 0.0);
    for (Entry& entry : entries) {
      const double own = norms[entry.position];
      if (std::isnan(own) || (std::isinf(own) && std::isinf(update.clip))) {
        fail(
            R"({}: the gradient of "{}" holds {}, so no weight was changed. Lower the learning rate, or look )"
            "for a root or logarithm of 0",
            class_name, entry.record->weight.name(), std::isnan(own) ? "NaN" : "an infinity");
      }
      entry.scale = 1 / static_cast<double>(accumulation_steps);
      if (clipnorm) entry.scale = std::min(entry.scale, *clipnorm / std::sqrt(own));
      if (global_clipnorm) entry.scale = std::min(entry.scale, *global_clipnorm / std::sqrt(total));
    }
  }

  /// The rule's numbers for this update, with the corrections for moments that started at zero.
  kernels::Update corrected(Plan& plan, double base_rate) const {
    kernels::Update rule = update;
    rule.rate = base_rate;
    if (rule.rule != UpdateRule::adam && rule.rule != UpdateRule::adamax) return rule;
    const auto count = static_cast<double>(iterations() + 1);
    const double root = rule.rule == UpdateRule::adam ? std::sqrt(1 - std::pow(rule.rho, count)) : 1;
    if (is_nadam() || is_lamb()) rule.epsilon *= root;  // They add it after the correction
    if (!is_nadam()) {
      rule.rate *= root / (1 - std::pow(rule.momentum, count));
      return rule;
    }
    const auto momentum_at = [&](double t) { return rule.momentum * (1 - std::pow(0.96, t) / 2); };
    const double product = momentum_product.value().item() * momentum_at(count);
    plan.replace(momentum_product, Tensor::full({}, product));
    rule.rate *= root * momentum_at(count + 1) / (1 - product * momentum_at(count + 1));
    rule.gradient_rate = base_rate * root * (1 - momentum_at(count)) / (1 - product);
    return rule;
  }

  /// Adam's step at a rate of 1, scaled to the norm that the weight has after its decay.
  static Tensor lamb_step(Plan& plan, const kernels::Update& rule, const Entry& entry, double shrink) {
    const WeightRecord& record = *entry.record;
    const Tensor weight = record.weight.value();
    Tensor step = ops::zeros_like(weight);
    Tensor mean = record.slots[0].value().copy_to(weight.device());
    Tensor square = record.slots[1].value().copy_to(weight.device());
    kernels::update(rule, std::array{UpdateTarget{&entry.gradient, entry.scale, 0, &step, {&mean, &square}}});
    const std::vector<Tensor> norms =
        ops::split(ops::sqrt(kernels::squared_norms(std::array{weight, step})), 2);
    const Tensor ratio = ops::divide_no_nan(norms[0] * std::abs(1 - shrink), norms[1]);
    plan.replace(record.slots[0], mean);
    plan.replace(record.slots[1], square);
    return step * ops::cast(ops::reshape(ops::where(ratio > 0, ratio, 1), {}), step.dtype());
  }

  void plan_update(Plan& plan, std::span<Entry> entries, const kernels::Update& rule,
                   double base_rate) const {
    std::vector<UpdateTarget>& targets = is_lamb() ? plan.add_blend() : plan.add_pass(rule);
    targets.reserve(entries.size());
    for (Entry& entry : entries) {
      const WeightRecord& record = *entry.record;
      UpdateTarget target{&entry.gradient, entry.scale,
                          record.decays ? base_rate * weight_decay.value_or(0) : 0};
      if (is_lamb()) {
        entry.gradient = lamb_step(plan, rule, entry, target.shrink);
        target.gradient_scale = base_rate;
      } else {
        for (std::size_t slot = 0; slot < kernels::max_slots; ++slot) {
          if (record.slots[slot].defined()) target.slots[slot] = &record.slots[slot].overwrite();
        }
      }
      target.weight = &record.weight.overwrite();
      targets.push_back(target);
      if (accumulates()) plan.replace(record.slots[accumulator_slot], ops::zeros_like(entry.gradient));
    }
  }

  static void plan_accumulation(Plan& plan, std::span<const Entry> entries) {
    std::vector<UpdateTarget>& targets = plan.add_blend();
    for (const Entry& entry : entries)
      targets.push_back({&entry.gradient, 1, 0, &entry.record->slots[accumulator_slot].overwrite()});
  }

  void plan_averaging(Plan& plan, std::span<const Entry> entries) const {
    const auto blend = [&](bool into_average, double share) {
      std::vector<UpdateTarget>& targets = plan.add_blend();
      for (const Entry& entry : entries) {
        Tensor* weight = &entry.record->weight.overwrite();
        Tensor* average = &entry.record->slots[average_slot].overwrite();
        targets.push_back({into_average ? weight : average, share, share, into_average ? average : weight});
      }
    };
    blend(true, iterations() == 0 ? 1 : 1 - ema->momentum);
    if (ema->overwrite_frequency && (iterations() + 1) % *ema->overwrite_frequency == 0) blend(false, 1);
  }

  double checked(double value) const {
    if (!(value >= 0 && value <= std::numeric_limits<float>::max()))
      fail("{}: the learning rate must be finite and not negative; received {}", class_name, value);
    return value;
  }
};

Optimizer::Optimizer(Recipe recipe) : state_(std::make_shared<State>(State{std::move(recipe)})) {
  if (state_->learning_rate.is_constant())
    state_->rate = host_number("learning_rate", state_->checked(state_->learning_rate(0)));
  if (state_->is_nadam()) state_->momentum_product = host_number("momentum_product", 1);
  state_->initial_config = to_config(*this);
}

void Optimizer::apply(const std::vector<Tensor>& gradients, const std::vector<Variable>& weights,
                      std::vector<double> norms) const {
  const PauseRecording unseen;
  std::vector<Entry> entries = state_->entries_for(gradients, weights);
  if (norms.size() != weights.size()) norms = State::squared_norms(entries, weights.size()).to_vector();
  state_->set_scales(entries, norms);
  if (steps() < 0 || steps() == std::numeric_limits<std::int32_t>::max())
    fail("{}: the step count {} is outside the range of int32", state_->class_name, steps());

  Plan plan;
  const bool is_due = state_->is_update_due();
  const double rate = is_due ? learning_rate() : 0;
  const kernels::Update rule =
      is_due ? state_->corrected(plan, state_->is_lamb() ? 1 : rate) : kernels::Update();
  const auto plan_step = [&](Plan& into, std::span<Entry> some) {
    is_due ? state_->plan_update(into, some, rule, rate) : State::plan_accumulation(into, some);
    if (state_->ema) state_->plan_averaging(into, some);
  };

  // A constraint can fail, and needs the updated weight. So those weights go first, and can be put back.
  const auto first_free = std::partition(entries.begin(), entries.end(), is_constrained);
  const std::span constrained(entries.begin(), first_free);
  Rollback rollback(variables_of(constrained));
  if (!constrained.empty()) {
    Plan early;
    plan_step(early, constrained);
    early.carry_out();
  }
  for (const Entry& entry : constrained) {
    const Variable& weight = entry.record->weight;
    weight.assign(weight.constraint()(weight.value()));
  }

  plan_step(plan, {first_free, entries.end()});
  std::int32_t& counter = *state_->counter.overwrite().mutable_data<std::int32_t>();
  plan.carry_out();
  ++counter;
  rollback.keep();
}

Tensor Optimizer::squared_norms(const std::vector<Tensor>& gradients,
                                const std::vector<Variable>& weights) const {
  if (!state_->accumulates()) return kernels::squared_norms(gradients);
  return State::squared_norms(state_->entries_for(gradients, weights), weights.size());
}

void Optimizer::finalize_variable_values(const std::vector<Variable>& weights) const {
  if (!state_->ema || steps() == 0) return;
  for (const Variable& weight : weights) weight.assign(state_->record_of(weight).slots[average_slot]);
}

Index Optimizer::steps() const { return state_->steps(); }
Index Optimizer::iterations() const { return state_->iterations(); }

double Optimizer::learning_rate() const {
  return state_->checked(state_->rate.defined() ? state_->rate.value().item()
                                                : state_->learning_rate(steps()));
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
  return state_->variables(weights, false);
}

std::vector<Variable> Optimizer::variables_in_older_order(const std::vector<Variable>& weights) const {
  return state_->variables(weights, true);
}

bool Optimizer::could_have_made(const std::vector<Tensor>& state) const {
  if (!state_->common_slots().empty()) return false;  // Averages and accumulators look like momenta
  if (state_->is_nadam()) return true;                // No other has its shapes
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

}  // namespace spool::optim
