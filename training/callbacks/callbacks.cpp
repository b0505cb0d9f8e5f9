// The callbacks that steer training.

#include "spool/training/callbacks/callbacks.hpp"

#include "spool/tensor/names.hpp"
#include "spool/training/compiled.hpp"
#include "spool/training/training_run.hpp"

namespace spool::callbacks {
namespace {

constexpr std::string_view validation_prefix = "val_";

void require_count(std::string_view who, std::string_view option, int value) {
  if (value < 0) fail("{}: {} must not be negative; received {}", who, option, value);
}

}  // namespace

Monitor::Monitor(std::string_view who, std::string monitor, std::string_view mode, double min_delta)
    : who_(who),
      monitor_(std::move(monitor)),
      higher_is_better_(parse_name<std::optional<bool>>(
          who_ + ": mode", mode, {{"auto", std::nullopt}, {"min", false}, {"max", true}})),
      min_delta_(std::abs(min_delta)) {}

void Monitor::on_train_begin() {
  const bool of_validation = monitor_.starts_with(validation_prefix);
  const std::string figure = monitor_.substr(of_validation ? validation_prefix.size() : 0);
  const Compiled& compiled = *model().compiled();
  if (of_validation && !run().validates() && compiled.logs().contains(figure)) {
    fail(R"({}: "{}" needs validation; give fit validation_split or validation_data, or monitor "{}")", who_,
         monitor_, figure);
  }
  rises_ = higher_is_better_ ? higher_is_better_ : compiled.higher_is_better(figure);
  if (rises_) return;
  in_context([&] { return who_ + R"( (set mode to "min" or "max" for a figure of your own))"; },
             [&] { return compiled.logs()[figure]; });
  fail(R"({}: set mode to "min" or "max", to say which way "{}" improves)", who_, monitor_);
}

std::optional<double> Monitor::value_in(const Logs& logs) const {
  const bool skipped = run().validates() && run().step == 0 && !run().validates_after(run().epoch - 1);
  if (skipped && !logs.contains(monitor_) && monitor_.starts_with(validation_prefix)) return {};
  return in_context([&] { return who_; }, [&] { return logs[monitor_]; });
}

bool Monitor::beats(double value, double reference) const {
  if (std::isnan(reference)) return !std::isnan(value);
  return rises_ == true ? value - min_delta_ > reference : value + min_delta_ < reference;
}

bool Monitor::improves(double value) {
  if (!beats(value, best_)) return false;
  best_ = value;
  return true;
}

EarlyStopping::EarlyStopping(const EarlyStoppingOptions& options)
    : Monitor("EarlyStopping", options.monitor, options.mode, options.min_delta), options_(options) {
  require_count("EarlyStopping", "patience", options.patience);
}

void EarlyStopping::on_train_begin() {
  Monitor::on_train_begin();
  set_best(NAN);
  wait_ = stopped_epoch_ = best_epoch_ = 0;
  best_weights_.clear();
}

void EarlyStopping::on_epoch_end(int epoch, Logs& logs) {
  const std::optional<double> value = value_in(logs);
  if (!value || epoch < options_.start_from_epoch) return;
  ++wait_;
  if (improves(*value)) {
    best_epoch_ = epoch;
    if (options_.restore_best_weights) best_weights_ = model().get_weights();
    if (beats(*value, options_.baseline.value_or(NAN))) wait_ = 0;
  } else if (wait_ >= options_.patience && epoch > 0) {
    stopped_epoch_ = epoch;
    stop_training();
  }
}

void EarlyStopping::on_train_end(const Logs& /*logs*/) {
  if (stopped_epoch_ > 0) run().say(options_.verbose, "Epoch {}: early stopping", stopped_epoch_ + 1);
  if (best_weights_.empty()) return;
  run().say(options_.verbose, "Restoring the weights of the best epoch, {}", best_epoch_ + 1);
  model().set_weights(std::exchange(best_weights_, {}));
}

void EarlyStopping::list_state(SavedState& state) {
  Monitor::list_state(state);
  state("wait", wait_);
  state("stopped_epoch", stopped_epoch_);
  state("best_epoch", best_epoch_);
  state("best_weights", best_weights_);
}

ReduceLROnPlateau::ReduceLROnPlateau(const ReduceLROnPlateauOptions& options)
    : Monitor("ReduceLROnPlateau", options.monitor, options.mode, options.min_delta), options_(options) {
  if (!(options.factor >= 0 && options.factor < 1)) {
    fail("ReduceLROnPlateau: factor must be at least 0 and below 1; received {}", options.factor);
  }
  require_count("ReduceLROnPlateau", "patience", options.patience);
  require_count("ReduceLROnPlateau", "cooldown", options.cooldown);
}

void ReduceLROnPlateau::on_train_begin() {
  Monitor::on_train_begin();
  set_best(NAN);
  wait_ = cooldown_ = 0;
  // Under a schedule this fails, which is better now than after hours.
  in_context([] { return "ReduceLROnPlateau"; },
             [optimizer = model().optimizer()] { optimizer.set_learning_rate(optimizer.learning_rate()); });
}

void ReduceLROnPlateau::on_epoch_end(int epoch, Logs& logs) {
  const double rate = model().optimizer().learning_rate();
  logs.set("learning_rate", rate);
  const std::optional<double> value = value_in(logs);
  if (!value) return;
  if (cooldown_ > 0) --cooldown_;
  if (improves(*value) || cooldown_ > 0) {
    wait_ = 0;
  } else if (++wait_ >= options_.patience && rate > static_cast<float>(options_.min_lr)) {
    const double lower = std::max(rate * options_.factor, options_.min_lr);
    model().optimizer().set_learning_rate(lower);
    run().say(options_.verbose, "Epoch {}: reducing the learning rate to {:.4g}", epoch + 1, lower);
    cooldown_ = options_.cooldown;
    wait_ = 0;
  }
}

void ReduceLROnPlateau::list_state(SavedState& state) {
  Monitor::list_state(state);
  state("wait", wait_);
  state("cooldown", cooldown_);
}

void LearningRateScheduler::on_epoch_begin(int epoch) {
  const optim::Optimizer optimizer = model().optimizer();
  const double rate = schedule_(epoch, optimizer.learning_rate());
  in_context([] { return "LearningRateScheduler"; }, [&] { optimizer.set_learning_rate(rate); });
  run().say(options_.verbose, "Epoch {}: setting the learning rate to {:.4g}", epoch + 1, rate);
}

void LearningRateScheduler::on_epoch_end(int /*epoch*/, Logs& logs) {
  logs.set("learning_rate", model().optimizer().learning_rate());
}

}  // namespace spool::callbacks
