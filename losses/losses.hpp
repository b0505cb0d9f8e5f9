#pragma once

#include "spool/losses/loss.hpp"

namespace spool::losses {

// Classes.

struct SparseCrossentropyOptions {
  bool from_logits = false;
  std::optional<Index> ignore_class{};  ///< A label that counts for nothing, such as 255 or -1
  std::string reduction = "sum_over_batch_size";
  std::string name{};
};

/// Cross-entropy with class numbers as targets.
struct SparseCategoricalCrossentropy : Loss {
  explicit SparseCategoricalCrossentropy(const SparseCrossentropyOptions& options = {})
      : Loss("SparseCategoricalCrossentropy",
             {.from_logits = options.from_logits, .ignore_class = options.ignore_class},
             {options.reduction, options.name}) {}
};

struct CrossentropyOptions {
  bool from_logits = false;
  double label_smoothing = 0;  ///< The share of each target that is spread evenly over the classes
  std::string reduction = "sum_over_batch_size";
  std::string name{};
};

/// Cross-entropy with one-hot vectors or other distributions as targets.
struct CategoricalCrossentropy : Loss {
  explicit CategoricalCrossentropy(const CrossentropyOptions& options = {})
      : Loss("CategoricalCrossentropy",
             {.from_logits = options.from_logits, .label_smoothing = options.label_smoothing},
             {options.reduction, options.name}) {}
};

/// Cross-entropy of each output as a yes or no of its own, with targets from 0 to 1.
struct BinaryCrossentropy : Loss {
  explicit BinaryCrossentropy(const CrossentropyOptions& options = {})
      : Loss("BinaryCrossentropy",
             {.from_logits = options.from_logits, .label_smoothing = options.label_smoothing},
             {options.reduction, options.name}) {}
};

/// `sum(y_true * log(y_true / y_pred))`, for two distributions.
struct KLDivergence : Loss {
  explicit KLDivergence(const LossOptions& options = {}) : Loss("KLDivergence", {}, options) {}
};

/// `max(1 - y_true * y_pred, 0)`, for targets of -1 and 1. A target of 0 stands for -1.
struct Hinge : Loss {
  explicit Hinge(const LossOptions& options = {}) : Loss("Hinge", {}, options) {}
};

struct SquaredHinge : Loss {
  explicit SquaredHinge(const LossOptions& options = {}) : Loss("SquaredHinge", {}, options) {}
};

/// How far the true class is from leading all others by 1, with one-hot targets.
struct CategoricalHinge : Loss {
  explicit CategoricalHinge(const LossOptions& options = {}) : Loss("CategoricalHinge", {}, options) {}
};

// Rare classes, and segmentation. A focal loss multiplies the cross-entropy by `(1 - p) ^ gamma`, where p is
// the probability of the right answer, so that easy cases count for little.

/// One number for all classes, or a list with one for each.
struct PerClass : std::vector<double> {
  PerClass(double all) : vector{all} {}
  PerClass(std::initializer_list<double> each) : vector(each) {}
  PerClass(std::vector<double> each) : vector(std::move(each)) {}
};

struct BinaryFocalOptions {
  bool apply_class_balancing = false;  ///< Whether class 1 weighs `alpha`, and class 0 `1 - alpha`
  double alpha = 0.25;
  double gamma = 2;
  bool from_logits = false;
  double label_smoothing = 0;
  std::string reduction = "sum_over_batch_size";
  std::string name{};
};

/// For targets from 0 to 1.
struct BinaryFocalCrossentropy : Loss {
  explicit BinaryFocalCrossentropy(const BinaryFocalOptions& options = {})
      : Loss("BinaryFocalCrossentropy",
             {.from_logits = options.from_logits,
              .label_smoothing = options.label_smoothing,
              .apply_class_balancing = options.apply_class_balancing,
              .alpha = {options.alpha},
              .gamma = options.gamma},
             {options.reduction, options.name}) {}
};

struct CategoricalFocalOptions {
  PerClass alpha = 0.25;
  double gamma = 2;
  bool from_logits = false;
  double label_smoothing = 0;
  std::string reduction = "sum_over_batch_size";
  std::string name{};
};

/// For one-hot targets.
struct CategoricalFocalCrossentropy : Loss {
  explicit CategoricalFocalCrossentropy(const CategoricalFocalOptions& options = {})
      : Loss("CategoricalFocalCrossentropy",
             {.from_logits = options.from_logits,
              .label_smoothing = options.label_smoothing,
              .alpha = options.alpha,
              .gamma = options.gamma},
             {options.reduction, options.name}) {}
};

struct SparseFocalOptions {
  PerClass alpha = 0.25;
  double gamma = 2;
  bool from_logits = false;
  std::optional<Index> ignore_class{};
  std::string reduction = "sum_over_batch_size";
  std::string name{};
};

/// For class numbers.
struct SparseCategoricalFocalCrossentropy : Loss {
  explicit SparseCategoricalFocalCrossentropy(const SparseFocalOptions& options = {})
      : Loss("SparseCategoricalFocalCrossentropy",
             {.from_logits = options.from_logits,
              .ignore_class = options.ignore_class,
              .alpha = options.alpha,
              .gamma = options.gamma},
             {options.reduction, options.name}) {}
};

struct DiceOptions {
  std::string reduction = "sum_over_batch_size";
  std::string name{};
  Ints axis{};  ///< What each overlap is summed over. By default the whole batch; `{1, 2, 3}` is each image
};

/// `1 - 2 * sum(y_true * y_pred) / (sum(y_true) + sum(y_pred))`, for masks and probabilities.
struct Dice : Loss {
  explicit Dice(const DiceOptions& options = {})
      : Loss("Dice", {.axis = options.axis}, {options.reduction, options.name}) {}
};

struct TverskyOptions {
  double alpha = 0.5;  ///< What a false positive costs
  double beta = 0.5;   ///< What a false negative costs
  std::string reduction = "sum_over_batch_size";
  std::string name{};
  Ints axis{};
};

/// Dice, with a cost for each kind of mistake.
struct Tversky : Loss {
  explicit Tversky(const TverskyOptions& options = {})
      : Loss("Tversky", {.alpha = {options.alpha}, .beta = options.beta, .axis = options.axis},
             {options.reduction, options.name}) {}
};

// Numbers.

struct MeanSquaredError : Loss {
  explicit MeanSquaredError(const LossOptions& options = {}) : Loss("MeanSquaredError", {}, options) {}
};

struct MeanAbsoluteError : Loss {
  explicit MeanAbsoluteError(const LossOptions& options = {}) : Loss("MeanAbsoluteError", {}, options) {}
};

/// `100 * abs(y_pred / y_true - 1)`.
struct MeanAbsolutePercentageError : Loss {
  explicit MeanAbsolutePercentageError(const LossOptions& options = {})
      : Loss("MeanAbsolutePercentageError", {}, options) {}
};

/// The squared error of `log(1 + y)`. A value below 0 counts as 0.
struct MeanSquaredLogarithmicError : Loss {
  explicit MeanSquaredLogarithmicError(const LossOptions& options = {})
      : Loss("MeanSquaredLogarithmicError", {}, options) {}
};

struct HuberOptions {
  double delta = 1;
  std::string reduction = "sum_over_batch_size";
  std::string name{};
};

/// Half the squared error up to `delta`, and a straight line beyond.
struct Huber : Loss {
  explicit Huber(const HuberOptions& options = {})
      : Loss("Huber", {.delta = options.delta}, {options.reduction, options.name}) {}
};

/// `log(cosh(y_pred - y_true))`, a smooth Huber.
struct LogCosh : Loss {
  explicit LogCosh(const LossOptions& options = {}) : Loss("LogCosh", {}, options) {}
};

/// `y_pred - y_true * log(y_pred)`, for counts and their predicted means.
struct Poisson : Loss {
  explicit Poisson(const LossOptions& options = {}) : Loss("Poisson", {}, options) {}
};

struct CosineOptions {
  int axis = -1;
  std::string reduction = "sum_over_batch_size";
  std::string name{};
};

/// Minus the cosine of the angle between the vectors: -1 is best. A vector of zeros gives 0.
struct CosineSimilarity : Loss {
  explicit CosineSimilarity(const CosineOptions& options = {})
      : Loss("CosineSimilarity", {.axis = options.axis}, {options.reduction, options.name}) {}
};

}  // namespace spool::losses
