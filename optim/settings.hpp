#pragma once

#include "spool/optim/optimizers.hpp"

namespace spool::optim {

/// The options of all the optimizers; `kind` says which of them count.
struct Optimizer::Settings {
  enum class Kind { sgd, adam, adamw, rmsprop, adagrad, adadelta };

  Kind kind = Kind::sgd;
  LearningRate learning_rate = 0;
  double momentum = 0;  ///< Adam's beta_1
  double rho = 0;       ///< Adam's beta_2
  double epsilon = 0;
  double initial_accumulator_value = 0;
  bool nesterov = false;
  bool amsgrad = false;
  bool centered = false;
  std::optional<double> weight_decay{};
  std::optional<double> clipnorm{};
  std::optional<double> clipvalue{};
  std::optional<double> global_clipnorm{};

  /// The defaults of the optimizer that has this name.
  static Settings named(std::string_view name);

  bool is_adam() const { return kind == Kind::adam || kind == Kind::adamw; }
  std::string_view class_name() const;
  void fields(Fields& field);
  void validate() const;
  /// `rate`, if it can be a learning rate.
  double checked_rate(double rate) const;
};

}  // namespace spool::optim
