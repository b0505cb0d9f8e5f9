#pragma once

#include <concepts>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "spool/config/config.hpp"

namespace spool::optim {

/// Learning rates that change with the optimizer's step, which counts batches from 0.
inline namespace schedules {

struct ExponentialDecayOptions {
  bool staircase = false;
};

/// `initial_learning_rate * decay_rate ^ (step / decay_steps)`. A staircase rounds the exponent down.
class ExponentialDecay {
 public:
  static constexpr std::string_view class_name = "ExponentialDecay";
  ExponentialDecay(double initial_learning_rate, double decay_steps, double decay_rate,
                   const ExponentialDecayOptions& options = {});
  double operator()(Index step) const;
  void fields(Fields& field);

 private:
  double initial_;
  double steps_;
  double rate_;
  ExponentialDecayOptions options_;
};

struct CosineDecayOptions {
  double alpha = 0;  ///< The final rate, as a share of the highest
  std::optional<double> warmup_target{};
  Index warmup_steps = 0;
};

/// An optional straight rise to `warmup_target`, then half a cosine wave down over `decay_steps` more.
class CosineDecay {
 public:
  static constexpr std::string_view class_name = "CosineDecay";
  CosineDecay(double initial_learning_rate, double decay_steps, const CosineDecayOptions& options = {});
  double operator()(Index step) const;
  void fields(Fields& field);

 private:
  double initial_;
  double steps_;
  CosineDecayOptions options_;
};

/// `values[i]` up to and including step `boundaries[i]`, and the last value from then on.
class PiecewiseConstantDecay {
 public:
  static constexpr std::string_view class_name = "PiecewiseConstantDecay";
  PiecewiseConstantDecay(std::vector<Index> boundaries, std::vector<double> values);
  double operator()(Index step) const;
  void fields(Fields& field);

 private:
  std::vector<Index> boundaries_;
  std::vector<double> values_;
};

}  // namespace schedules

/// A number, one of the schedules, or your own function of the step. A file cannot hold a function, so a
/// model that was saved with one loads only with `.compile = false`.
class LearningRate {
 public:
  LearningRate(double rate) : config_(rate) {}

  template <class Schedule, std::enable_if_t<!std::same_as<Schedule, LearningRate> &&
                                                 std::is_invocable_r_v<double, Schedule, Index>,
                                             int> = 0>
  LearningRate(Schedule schedule) : schedule_(schedule), config_(keras_function("custom_schedule")) {
    if constexpr (requires { Schedule::class_name; }) {
      config_ = keras_object("keras.optimizers.schedules", Schedule::class_name,
                             Fields::write([&](Fields& field) { schedule.fields(field); }));
    }
  }

  bool is_constant() const { return !schedule_; }
  double operator()(Index step) const { return schedule_ ? schedule_(step) : config_.number(); }

  friend Config to_config(const LearningRate& rate) { return rate.config_; }

 private:
  std::function<double(Index)> schedule_;
  Config config_;
};

void from_config(const Config& config, LearningRate& rate);

}  // namespace spool::optim
