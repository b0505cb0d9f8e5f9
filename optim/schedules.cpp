#include "spool/optim/schedules.hpp"

#include <cmath>
#include <numbers>

#include "spool/config/keras_object.hpp"
#include "spool/tensor/names.hpp"

namespace spool::optim {
namespace {

double positive(std::string_view schedule, std::string_view name, double value) {
  if (!(value > 0)) fail("{}: {} must be positive; received {}", schedule, name, value);
  return value;
}

template <class Schedule>
LearningRate load(const Config& config, Schedule schedule) {
  Fields::read(config, [&](Fields& field) {
    field.ignore("name");
    schedule.fields(field);
  });
  return schedule;
}

}  // namespace

// Each fields() ends by constructing the schedule anew, which checks what was read.

ExponentialDecay::ExponentialDecay(double initial_learning_rate, double decay_steps, double decay_rate,
                                   const ExponentialDecayOptions& options)
    : initial_(initial_learning_rate),
      steps_(positive(class_name, "decay_steps", decay_steps)),
      rate_(positive(class_name, "decay_rate", decay_rate)),
      options_(options) {}

double ExponentialDecay::operator()(Index step) const {
  const double periods = static_cast<double>(step) / steps_;
  return initial_ * std::pow(rate_, options_.staircase ? std::floor(periods) : periods);
}

void ExponentialDecay::fields(Fields& field) {
  field.required("initial_learning_rate", initial_);
  field.required("decay_steps", steps_);
  field.required("decay_rate", rate_);
  field("staircase", options_.staircase);
  *this = {initial_, steps_, rate_, options_};
}

CosineDecay::CosineDecay(double initial_learning_rate, double decay_steps, const CosineDecayOptions& options)
    : initial_(initial_learning_rate),
      steps_(positive(class_name, "decay_steps", decay_steps)),
      options_(options) {
  if (options.warmup_steps < 0 || (options.warmup_steps > 0 && !options.warmup_target)) {
    fail("CosineDecay: warmup_steps must be 0, or positive with a warmup_target; received {}",
         options.warmup_steps);
  }
}

double CosineDecay::operator()(Index step) const {
  const double peak = options_.warmup_target.value_or(initial_);
  if (step < options_.warmup_steps) {
    return std::lerp(initial_, peak, static_cast<double>(step) / static_cast<double>(options_.warmup_steps));
  }
  const double progress = std::min(static_cast<double>(step - options_.warmup_steps) / steps_, 1.0);
  return peak * std::lerp(options_.alpha, 1.0, (1 + std::cos(std::numbers::pi * progress)) / 2);
}

void CosineDecay::fields(Fields& field) {
  field.required("initial_learning_rate", initial_);
  field.required("decay_steps", steps_);
  field("alpha", options_.alpha);
  field("warmup_target", options_.warmup_target);
  field("warmup_steps", options_.warmup_steps);
  if (!options_.warmup_target) options_.warmup_steps = 0;  // Keras writes them, and never uses them
  *this = {initial_, steps_, options_};
}

PiecewiseConstantDecay::PiecewiseConstantDecay(std::vector<Index> boundaries, std::vector<double> values)
    : boundaries_(std::move(boundaries)), values_(std::move(values)) {
  if (values_.size() != boundaries_.size() + 1 || !std::ranges::is_sorted(boundaries_)) {
    fail("{}: needs rising boundaries and one value more; received boundaries {} and values {}", class_name,
         to_config(boundaries_), to_config(values_));
  }
}

double PiecewiseConstantDecay::operator()(Index step) const {
  return values_[static_cast<std::size_t>(std::ranges::lower_bound(boundaries_, step) - boundaries_.begin())];
}

void PiecewiseConstantDecay::fields(Fields& field) {
  field.required("boundaries", boundaries_);
  field.required("values", values_);
  *this = {boundaries_, values_};
}

void from_config(const Config& config, LearningRate& rate) {
  if (config.is_number()) {
    rate = config.number();
    return;
  }
  const Config& options = config.at("config");
  switch (find_name(
      "schedule", keras_name(config),
      {ExponentialDecay::class_name, CosineDecay::class_name, PiecewiseConstantDecay::class_name})) {
    case 0: rate = load(options, ExponentialDecay(1, 1, 1)); break;
    case 1: rate = load(options, CosineDecay(1, 1)); break;
    default: rate = load(options, PiecewiseConstantDecay({}, {1}));
  }
}

}  // namespace spool::optim
