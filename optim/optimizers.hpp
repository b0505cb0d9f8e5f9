#pragma once

// Every optimizer has these options:
//
// - `weight_decay` shrinks each weight by `weight_decay * learning_rate` before the update, as AdamW does.
// - `clipnorm` limits the norm of each gradient, `global_clipnorm` that of all together, and `clipvalue`
//   each element. At most one of the three may be set.

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "spool/autograd/variable.hpp"
#include "spool/optim/schedules.hpp"

namespace spool::optim {

/// A handle to an optimizer: copies share its state.
class Optimizer {
 public:
  /// "sgd", "adam", "adamw", "rmsprop", "adagrad" or "adadelta", with its defaults.
  Optimizer(std::string_view name);
  Optimizer(const char* name) : Optimizer(std::string_view(name)) {}
  Optimizer(const std::string& name) : Optimizer(std::string_view(name)) {}
  /// Moving copies too, so no handle is ever empty.
  Optimizer(const Optimizer&) = default;
  Optimizer& operator=(const Optimizer&) = default;

  /// Takes one step. A weight whose gradient is undefined stays as it is. A gradient that holds NaN or,
  /// unless `clipvalue` is set, an infinity is an error, and then nothing changes.
  ///
  /// Weights change in place, unless a tape or a Tensor still holds their value: then they are copied first.
  ///
  /// The check needs the sum of the squares of each gradient. A caller that has fetched those from a device
  /// together with other values passes them as `squared_norms`, and then this reads nothing from it.
  void apply(const std::vector<Tensor>& gradients, const std::vector<Variable>& weights,
             std::vector<double> squared_norms = {}) const;

  /// The steps taken so far.
  Index iterations() const;
  /// The rate of the next step.
  double learning_rate() const;
  /// An error if the rate is a schedule.
  void set_learning_rate(double rate) const;
  void exclude_from_weight_decay(const std::vector<Variable>& weights) const;

  /// The state that goes with `weights`, in Keras's order: the step count, the learning rate unless it is a
  /// schedule, then the moments. Those of a weight that has had no step yet are made now.
  /// The count and the rate are on the host, and the moments on the device of their weight.
  std::vector<Variable> variables(const std::vector<Variable>& weights) const;
  /// Moves the moments of weights that have moved to another device now, rather than at their next use.
  void follow_weights() const;
  /// Whether `state`, which has the shapes of variables(), could be this kind of optimizer's, judged by its
  /// signs: a mean of gradients has negative entries, and a mean of their squares has none.
  bool could_have_made(const std::vector<Tensor>& state) const;

  /// The rate or schedule, and all the settings, as they were before any set_learning_rate.
  const LearningRate& initial_rate() const;
  const Config& initial_config() const;

  friend Config to_config(const Optimizer& optimizer);
  friend void from_config(const Config& config, Optimizer& optimizer);

  struct Recipe;

 protected:
  explicit Optimizer(Recipe recipe);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

struct SGDOptions {
  LearningRate learning_rate = 0.01;
  double momentum = 0;
  bool nesterov = false;
  std::optional<double> weight_decay{};
  std::optional<double> clipnorm{};
  std::optional<double> clipvalue{};
  std::optional<double> global_clipnorm{};
};

/// Gradient descent, with optional momentum.
class SGD : public Optimizer {
 public:
  explicit SGD(const SGDOptions& options = {});
  explicit SGD(double learning_rate) : SGD(SGDOptions{learning_rate}) {}
};

struct AdamOptions {
  LearningRate learning_rate = 0.001;
  double beta_1 = 0.9;
  double beta_2 = 0.999;
  double epsilon = 1e-7;
  bool amsgrad = false;
  std::optional<double> weight_decay{};
  std::optional<double> clipnorm{};
  std::optional<double> clipvalue{};
  std::optional<double> global_clipnorm{};
};

/// Kingma and Ba's Adam. `epsilon` is added to the root before the bias correction, as in Keras.
class Adam : public Optimizer {
 public:
  explicit Adam(const AdamOptions& options = {});
  explicit Adam(double learning_rate) : Adam(AdamOptions{learning_rate}) {}
};

struct AdamWOptions {
  LearningRate learning_rate = 0.001;
  double weight_decay = 0.004;
  double beta_1 = 0.9;
  double beta_2 = 0.999;
  double epsilon = 1e-7;
  bool amsgrad = false;
  std::optional<double> clipnorm{};
  std::optional<double> clipvalue{};
  std::optional<double> global_clipnorm{};
};

/// Adam with weight decay by default.
class AdamW : public Optimizer {
 public:
  explicit AdamW(const AdamWOptions& options = {});
  explicit AdamW(double learning_rate) : AdamW(AdamWOptions{learning_rate}) {}
};

struct RMSpropOptions {
  LearningRate learning_rate = 0.001;
  double rho = 0.9;
  double momentum = 0;
  double epsilon = 1e-7;
  bool centered = false;
  std::optional<double> weight_decay{};
  std::optional<double> clipnorm{};
  std::optional<double> clipvalue{};
  std::optional<double> global_clipnorm{};
};

/// Divides by the root of the gradient's running mean square or, if `centered`, of its variance.
class RMSprop : public Optimizer {
 public:
  explicit RMSprop(const RMSpropOptions& options = {});
  explicit RMSprop(double learning_rate) : RMSprop(RMSpropOptions{learning_rate}) {}
};

struct AdagradOptions {
  LearningRate learning_rate = 0.001;
  double initial_accumulator_value = 0.1;
  double epsilon = 1e-7;
  std::optional<double> weight_decay{};
  std::optional<double> clipnorm{};
  std::optional<double> clipvalue{};
  std::optional<double> global_clipnorm{};
};

/// Divides by the root of the sum of all squared gradients so far.
class Adagrad : public Optimizer {
 public:
  explicit Adagrad(const AdagradOptions& options = {});
  explicit Adagrad(double learning_rate) : Adagrad(AdagradOptions{learning_rate}) {}
};

struct AdadeltaOptions {
  LearningRate learning_rate = 0.001;
  double rho = 0.95;
  double epsilon = 1e-7;
  std::optional<double> weight_decay{};
  std::optional<double> clipnorm{};
  std::optional<double> clipvalue{};
  std::optional<double> global_clipnorm{};
};

/// Zeiler's Adadelta. The paper's rule is a learning rate of 1.
class Adadelta : public Optimizer {
 public:
  explicit Adadelta(const AdadeltaOptions& options = {});
  explicit Adadelta(double learning_rate) : Adadelta(AdadeltaOptions{learning_rate}) {}
};

}  // namespace spool::optim
