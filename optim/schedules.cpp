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

/// From 1 down to 0, as `progress` goes from 0 to 1.
double half_cosine(double progress) { return (1 + std::cos(std::numbers::pi * progress)) / 2; }

template <class Schedule>
LearningRate load_schedule(const Config& config, Schedule schedule) {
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
  return peak * std::lerp(options_.alpha, 1.0, half_cosine(progress));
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
         spool::to_config(boundaries_), spool::to_config(values_));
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

PolynomialDecay::PolynomialDecay(double initial_learning_rate, double decay_steps,
                                 const PolynomialDecayOptions& options)
    : initial_(initial_learning_rate),
      steps_(positive(class_name, "decay_steps", decay_steps)),
      options_(options) {}

double PolynomialDecay::operator()(Index step) const {
  const double periods = static_cast<double>(step) / steps_;
  const double progress = periods <= 1 ? periods : options_.cycle ? periods / std::ceil(periods) : 1;
  return std::lerp(options_.end_learning_rate, initial_, std::pow(1 - progress, options_.power));
}

void PolynomialDecay::fields(Fields& field) {
  field.required("initial_learning_rate", initial_);
  field.required("decay_steps", steps_);
  field("end_learning_rate", options_.end_learning_rate);
  field("power", options_.power);
  field("cycle", options_.cycle);
  *this = {initial_, steps_, options_};
}

InverseTimeDecay::InverseTimeDecay(double initial_learning_rate, double decay_steps, double decay_rate,
                                   const InverseTimeDecayOptions& options)
    : initial_(initial_learning_rate),
      steps_(positive(class_name, "decay_steps", decay_steps)),
      rate_(decay_rate),
      options_(options) {}

double InverseTimeDecay::operator()(Index step) const {
  const double periods = static_cast<double>(step) / steps_;
  return initial_ / (1 + rate_ * (options_.staircase ? std::floor(periods) : periods));
}

void InverseTimeDecay::fields(Fields& field) {
  field.required("initial_learning_rate", initial_);
  field.required("decay_steps", steps_);
  field.required("decay_rate", rate_);
  field("staircase", options_.staircase);
  *this = {initial_, steps_, rate_, options_};
}

CosineDecayRestarts::CosineDecayRestarts(double initial_learning_rate, double first_decay_steps,
                                         const CosineDecayRestartsOptions& options)
    : initial_(initial_learning_rate),
      steps_(positive(class_name, "first_decay_steps", first_decay_steps)),
      options_(options) {
  positive(class_name, "t_mul", options.t_mul);
}

double CosineDecayRestarts::operator()(Index step) const {
  const double growth = options_.t_mul;
  const double time = static_cast<double>(step) / steps_;  // in first periods
  // The periods are a geometric series. The margin keeps a restart from being rounded into the period before.
  const double restarts =
      std::floor((growth == 1 ? time : std::log1p(time * (growth - 1)) / std::log(growth)) + 1e-12);
  const double length = std::pow(growth, restarts);
  const double start = growth == 1 ? restarts : (length - 1) / (growth - 1);
  const double height = std::pow(options_.m_mul, restarts) * half_cosine((time - start) / length);
  return initial_ * std::lerp(options_.alpha, 1.0, height);
}

void CosineDecayRestarts::fields(Fields& field) {
  field.required("initial_learning_rate", initial_);
  field.required("first_decay_steps", steps_);
  field("t_mul", options_.t_mul);
  field("m_mul", options_.m_mul);
  field("alpha", options_.alpha);
  *this = {initial_, steps_, options_};
}

void from_config(const Config& config, LearningRate& rate) {
  if (config.is_number()) {
    rate = config.number();
    return;
  }
  // Each of `placeholders` is a schedule for the file's options to overwrite.
  const auto load_one_of = [&]<class... Schedules>(const Schedules&... placeholders) {
    const std::size_t wanted = find_name("schedule", keras_name(config), {Schedules::class_name...});
    std::size_t position = 0;
    ((position++ == wanted ? void(rate = load_schedule(config.at("config"), placeholders)) : void()), ...);
  };
  load_one_of(ExponentialDecay(1, 1, 1), CosineDecay(1, 1), PiecewiseConstantDecay({}, {1}),
              PolynomialDecay(1, 1), InverseTimeDecay(1, 1, 1), CosineDecayRestarts(1, 1));
}

}  // namespace spool::optim
