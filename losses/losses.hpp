#pragma once

#include <concepts>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "spool/autograd/activations.hpp"
#include "spool/config/config.hpp"

namespace spool::losses {

/// Gives a value for each sample, or for each position of each sample: `(y_true, y_pred)`.
using SampleFunction = std::function<Tensor(const Tensor&, const Tensor&)>;

struct LossOptions {
  /// "sum_over_batch_size" (or "mean"), "sum", "mean_with_sample_weight", or "none" to keep every value.
  std::string reduction = "sum_over_batch_size";
  std::string name{};  ///< Keras's, if not given
};

/// How far predictions are from targets. Shapes never broadcast, and classes lie along the last axis.
class Loss {
 public:
  /// "sparse_categorical_crossentropy", "categorical_crossentropy", "binary_crossentropy",
  /// "mean_squared_error" or "mse", "mean_absolute_error" or "mae", or "huber", with its defaults.
  Loss(std::string_view name);
  Loss(const char* name) : Loss(std::string_view(name)) {}
  Loss(const std::string& name) : Loss(std::string_view(name)) {}

  /// Your own SampleFunction, written in ops. `y_true` arrives in the dtype of `y_pred`. A file cannot hold
  /// a function, so a model that was saved with one loads only with `.compile = false`.
  template <class Function, std::enable_if_t<!std::derived_from<Function, Loss> &&
                                                 std::is_invocable_r_v<Tensor, Function, Tensor, Tensor>,
                                             int> = 0>
  Loss(Function function, const LossOptions& options = {}) : Loss(Kind::custom, {}, options) {
    function_ = std::move(function);
  }

  /// The values of call(), weighted and reduced.
  Tensor operator()(const Tensor& y_true, const Tensor& y_pred, const Tensor& sample_weight = {}) const;
  /// A value for each vector along the last axis.
  Tensor call(const Tensor& y_true, const Tensor& y_pred) const;

  /// The loss of `activation(logits)`. A cross-entropy after its own softmax or sigmoid works on the logits,
  /// so it keeps learning where the probabilities round to 0 or 1.
  Tensor after(const ActivationFunction& activation, const Tensor& y_true, const Tensor& logits,
               const Tensor& sample_weight = {}) const;

  /// What the loss of a part of a batch counts for in that of the whole, from the part's shares of the
  /// samples and of their weights.
  double weight_of_part(double of_samples, double of_weight) const;

  /// Refuses targets that call() would refuse for predictions of this shape, in which None matches any size.
  void check_targets(const Tensor& y_true, const Shape& predicted) const;

  /// Whether the predictions are logits.
  bool from_logits() const { return parameters_.from_logits; }
  /// The probabilities that such logits stand for, by a sigmoid or a softmax.
  Tensor probabilities(const Tensor& logits) const;
  /// Whether the predictions must be probabilities.
  bool takes_probabilities() const { return kind_ <= Kind::binary && !from_logits(); }

  const std::string& name() const { return name_; }
  /// Whether a name stands for a loss.
  static bool is_name(std::string_view name);

  friend Config to_config(const Loss& loss);
  /// Also reads a Keras metric of the same class name, and a function by its name.
  friend Loss loss_from_config(const Config& config);

 protected:
  enum class Kind { sparse, categorical, binary, squared, absolute, huber, custom };
  struct Parameters {
    bool from_logits;
    double label_smoothing;
    double delta;
  };
  Loss(Kind kind, const Parameters& parameters, const LossOptions& options);

 private:
  enum class Reduction { sum_over_batch_size, mean, sum, mean_with_sample_weight, none };

  Tensor values(const Tensor& y_true, const Tensor& y_pred, bool from_logits) const;
  Tensor reduce(const Tensor& values, const Tensor& sample_weight) const;
  void fields(Fields& field);

  Kind kind_;
  Parameters parameters_;
  Reduction reduction_;
  std::string name_;
  SampleFunction function_;
};

Loss loss_from_config(const Config& config);

struct SparseCrossentropyOptions {
  bool from_logits = false;
  std::string reduction = "sum_over_batch_size";
  std::string name{};
};

/// Cross-entropy with class numbers as targets.
class SparseCategoricalCrossentropy : public Loss {
 public:
  explicit SparseCategoricalCrossentropy(const SparseCrossentropyOptions& options = {})
      : Loss(Kind::sparse, {options.from_logits, 0, 1}, {options.reduction, options.name}) {}
};

struct CrossentropyOptions {
  bool from_logits = false;
  double label_smoothing = 0;  ///< The share of each target that is spread evenly over the classes
  std::string reduction = "sum_over_batch_size";
  std::string name{};
};

/// Cross-entropy with one-hot vectors or other distributions as targets.
class CategoricalCrossentropy : public Loss {
 public:
  explicit CategoricalCrossentropy(const CrossentropyOptions& options = {})
      : Loss(Kind::categorical, {options.from_logits, options.label_smoothing, 1},
             {options.reduction, options.name}) {}
};

/// Cross-entropy of each output as a yes or no of its own, with targets from 0 to 1.
class BinaryCrossentropy : public Loss {
 public:
  explicit BinaryCrossentropy(const CrossentropyOptions& options = {})
      : Loss(Kind::binary, {options.from_logits, options.label_smoothing, 1},
             {options.reduction, options.name}) {}
};

class MeanSquaredError : public Loss {
 public:
  explicit MeanSquaredError(const LossOptions& options = {}) : Loss(Kind::squared, {}, options) {}
};

class MeanAbsoluteError : public Loss {
 public:
  explicit MeanAbsoluteError(const LossOptions& options = {}) : Loss(Kind::absolute, {}, options) {}
};

struct HuberOptions {
  double delta = 1;
  std::string reduction = "sum_over_batch_size";
  std::string name{};
};

/// Half the squared error up to `delta`, and a straight line beyond.
class Huber : public Loss {
 public:
  explicit Huber(const HuberOptions& options = {})
      : Loss(Kind::huber, {false, 0, options.delta}, {options.reduction, options.name}) {}
};

}  // namespace spool::losses
