#include "spool/optim/settings.hpp"

#include <cmath>

#include "spool/tensor/names.hpp"

namespace spool::optim {
namespace {

using Settings = Optimizer::Settings;
using Kind = Settings::Kind;

/// In the order of Kind.
constexpr std::array<std::string_view, 6> class_names{"SGD",     "Adam",    "AdamW",
                                                      "RMSprop", "Adagrad", "Adadelta"};

/// Adds the options that all optimizers have to one's `own`.
template <class Options>
Settings complete(Settings own, const Options& options) {
  own.learning_rate = options.learning_rate;
  own.weight_decay = options.weight_decay;
  own.clipnorm = options.clipnorm;
  own.clipvalue = options.clipvalue;
  own.global_clipnorm = options.global_clipnorm;
  return own;
}

Settings settings_of(const SGDOptions& o) {
  return complete({.kind = Kind::sgd, .momentum = o.momentum, .nesterov = o.nesterov}, o);
}

template <class Options>
Settings settings_of(const Options& o, Kind adam) {
  return complete(
      {.kind = adam, .momentum = o.beta_1, .rho = o.beta_2, .epsilon = o.epsilon, .amsgrad = o.amsgrad}, o);
}

Settings settings_of(const RMSpropOptions& o) {
  return complete({.kind = Kind::rmsprop,
                   .momentum = o.momentum,
                   .rho = o.rho,
                   .epsilon = o.epsilon,
                   .centered = o.centered},
                  o);
}

Settings settings_of(const AdagradOptions& o) {
  return complete(
      {.kind = Kind::adagrad, .epsilon = o.epsilon, .initial_accumulator_value = o.initial_accumulator_value},
      o);
}

Settings settings_of(const AdadeltaOptions& o) {
  return complete({.kind = Kind::adadelta, .rho = o.rho, .epsilon = o.epsilon}, o);
}

}  // namespace

SGD::SGD(const SGDOptions& options) : Optimizer(settings_of(options)) {}
Adam::Adam(const AdamOptions& options) : Optimizer(settings_of(options, Kind::adam)) {}
AdamW::AdamW(const AdamWOptions& options) : Optimizer(settings_of(options, Kind::adamw)) {}
RMSprop::RMSprop(const RMSpropOptions& options) : Optimizer(settings_of(options)) {}
Adagrad::Adagrad(const AdagradOptions& options) : Optimizer(settings_of(options)) {}
Adadelta::Adadelta(const AdadeltaOptions& options) : Optimizer(settings_of(options)) {}

Settings Settings::named(std::string_view name) {
  switch (static_cast<Kind>(find_name("optimizer", name, {class_names.begin(), class_names.end()}))) {
    case Kind::sgd: return settings_of(SGDOptions{});
    case Kind::adam: return settings_of(AdamOptions{}, Kind::adam);
    case Kind::adamw: return settings_of(AdamWOptions{}, Kind::adamw);
    case Kind::rmsprop: return settings_of(RMSpropOptions{});
    case Kind::adagrad: return settings_of(AdagradOptions{});
    default: return settings_of(AdadeltaOptions{});
  }
}

std::string_view Settings::class_name() const { return class_names.at(static_cast<std::size_t>(kind)); }

void Settings::fields(Fields& field) {
  field("learning_rate", learning_rate);
  if (is_adam()) {
    field("beta_1", momentum);
    field("beta_2", rho);
    field("amsgrad", amsgrad);
  }
  if (kind == Kind::sgd || kind == Kind::rmsprop) field("momentum", momentum);
  if (kind == Kind::rmsprop || kind == Kind::adadelta) field("rho", rho);
  if (kind != Kind::sgd) field("epsilon", epsilon);
  if (kind == Kind::sgd) field("nesterov", nesterov);
  if (kind == Kind::rmsprop) field("centered", centered);
  if (kind == Kind::adagrad) field("initial_accumulator_value", initial_accumulator_value);
  field("weight_decay", weight_decay);
  field("clipnorm", clipnorm);
  field("clipvalue", clipvalue);
  field("global_clipnorm", global_clipnorm);
  field.only("use_ema", false);
  for (const char* idle : {"name", "ema_momentum", "ema_overwrite_frequency"}) field.ignore(idle);
}

void Settings::validate() const {
  const auto within = [&](std::string_view name, std::optional<double> value, double below = INFINITY) {
    if (!value || (*value >= 0 && *value < below)) return;
    fail("{}: {} must be at least 0 and below {}; received {}", class_name(), name, below, *value);
  };
  within(is_adam() ? "beta_1" : "momentum", momentum, 1);
  within(is_adam() ? "beta_2" : "rho", rho, 1);
  within("initial_accumulator_value", initial_accumulator_value);
  within("weight_decay", weight_decay);

  const auto positive = [&](std::string_view name, std::optional<double> value) {
    if (value && !(*value > 0)) fail("{}: {} must be positive; received {}", class_name(), name, *value);
  };
  if (kind != Kind::sgd) positive("epsilon", epsilon);  // Else a zero gradient gives 0 / 0
  positive("clipnorm", clipnorm);
  positive("clipvalue", clipvalue);
  positive("global_clipnorm", global_clipnorm);
  if (int{clipnorm.has_value()} + int{clipvalue.has_value()} + int{global_clipnorm.has_value()} > 1) {
    fail("{}: set only one of clipnorm, clipvalue and global_clipnorm", class_name());
  }
}

double Settings::checked_rate(double rate) const {
  if (!(rate >= 0 && rate <= std::numeric_limits<float>::max())) {
    fail("{}: the learning rate must be finite and not negative; received {}", class_name(), rate);
  }
  return rate;
}

}  // namespace spool::optim
