#pragma once

// In a model whose loss is `from_logits`, a threshold between 0 and 1 applies to the probabilities that the
// logits stand for. Any other, such as 0, applies to the logits.

#include "spool/metrics/metric.hpp"

namespace spool::metrics {

/// How often the largest prediction is that of the target's class number.
class SparseCategoricalAccuracy : public Metric {
 public:
  explicit SparseCategoricalAccuracy(const MetricOptions& options = {});
};

/// The same for one-hot targets.
class CategoricalAccuracy : public Metric {
 public:
  explicit CategoricalAccuracy(const MetricOptions& options = {});
};

struct BinaryAccuracyOptions {
  std::string name{};
  double threshold = 0.5;
};

/// How often `prediction > threshold` equals the target.
class BinaryAccuracy : public Metric {
 public:
  explicit BinaryAccuracy(const BinaryAccuracyOptions& options = {});
};

struct TopKOptions {
  Index k = 5;
  std::string name{};
};

/// How often the target's class number is among the `k` largest predictions. Of equals, the first is larger.
class SparseTopKCategoricalAccuracy : public Metric {
 public:
  explicit SparseTopKCategoricalAccuracy(const TopKOptions& options = {});
};

/// The same for one-hot targets.
class TopKCategoricalAccuracy : public Metric {
 public:
  explicit TopKCategoricalAccuracy(const TopKOptions& options = {});
};

/// The mean of the loss of that class.
template <class Loss>
class MeanOf : public Metric {
 public:
  explicit MeanOf(const MetricOptions& options = {}) : Metric(Loss({.name = options.name})) {}
};
using MeanAbsoluteError = MeanOf<losses::MeanAbsoluteError>;
using MeanSquaredError = MeanOf<losses::MeanSquaredError>;
using MeanAbsolutePercentageError = MeanOf<losses::MeanAbsolutePercentageError>;
using MeanSquaredLogarithmicError = MeanOf<losses::MeanSquaredLogarithmicError>;
using LogCoshError = MeanOf<losses::LogCosh>;
using KLDivergence = MeanOf<losses::KLDivergence>;
using Poisson = MeanOf<losses::Poisson>;
using Hinge = MeanOf<losses::Hinge>;
using SquaredHinge = MeanOf<losses::SquaredHinge>;
using CategoricalHinge = MeanOf<losses::CategoricalHinge>;

struct CosineOptions {
  std::string name{};
  int axis = -1;
};

/// The cosine of the angle between the vectors: 1 is best. The loss of this name is its negative.
class CosineSimilarity : public Metric {
 public:
  explicit CosineSimilarity(const CosineOptions& options = {});
};

struct R2Options {
  /// Or "variance_weighted_average". "none" gives the plain mean too, as the logs hold single numbers.
  std::string class_aggregation = "uniform_average";
  Index num_regressors = 0;  ///< If positive, the score is adjusted for that many inputs
  std::string name{};
};

/// The share of each output's variance that the predictions explain: 1 is best, and their mean gives 0.
class R2Score : public Metric {
 public:
  explicit R2Score(const R2Options& options = {});
};

class RootMeanSquaredError : public Metric {
 public:
  explicit RootMeanSquaredError(const MetricOptions& options = {});
};

// From here to AUC, each prediction is a binary decision of its own. A target that is not 0 is positive.

struct ThresholdOptions {
  double thresholds = 0.5;          ///< A prediction above this is positive. One number, under Keras's name
  std::optional<Index> class_id{};  ///< Counts only this entry of the last axis
  std::string name{};
};

/// The share of the positive predictions that are right.
class Precision : public Metric {
 public:
  explicit Precision(const ThresholdOptions& options = {});
};

/// The share of the positive targets that were predicted as positive.
class Recall : public Metric {
 public:
  explicit Recall(const ThresholdOptions& options = {});
};

struct CountOptions {
  double thresholds = 0.5;
  std::string name{};
};

/// The number of positive targets that were predicted as positive.
class TruePositives : public Metric {
 public:
  explicit TruePositives(const CountOptions& options = {});
};

/// The number of negative targets that were predicted as positive.
class FalsePositives : public Metric {
 public:
  explicit FalsePositives(const CountOptions& options = {});
};

/// The number of negative targets that were predicted as negative.
class TrueNegatives : public Metric {
 public:
  explicit TrueNegatives(const CountOptions& options = {});
};

/// The number of positive targets that were predicted as negative.
class FalseNegatives : public Metric {
 public:
  explicit FalseNegatives(const CountOptions& options = {});
};

struct AUCOptions {
  Index num_thresholds = 200;
  std::string curve = "ROC";  ///< or "PR", for precision over recall
  std::string name{};
  bool from_logits = false;
};

/// The area under a curve, interpolated between evenly spaced thresholds.
class AUC : public Metric {
 public:
  explicit AUC(const AUCOptions& options = {});
};

// The metrics that count for each class.

struct F1Options {
  /// "macro" is the mean over the classes, "weighted" weighs each by its samples, and "micro" pools the
  /// counts. "none" gives the plain mean too, as the logs hold single numbers.
  std::string average = "none";
  /// A prediction above this is positive. If not given, only the largest along the last axis is.
  std::optional<double> threshold{};
  std::string name{};
};

/// The harmonic mean of precision and recall. The targets have the predictions' shape, or are class numbers.
class F1Score : public Metric {
 public:
  explicit F1Score(const F1Options& options = {});
};

struct FBetaOptions {
  std::string average = "none";
  double beta = 1;  ///< Recall counts this many times as much as precision
  std::optional<double> threshold{};
  std::string name{};
};

class FBetaScore : public Metric {
 public:
  explicit FBetaScore(const FBetaOptions& options = {});
};

struct IoUOptions {
  std::string name{};
  std::optional<Index> ignore_class{};  ///< A target that counts for nothing, such as 255
  bool sparse_y_true = true;            ///< Whether the targets are class numbers, and not one-hot
  bool sparse_y_pred = true;            ///< Set this to false for a model that gives a score for each class
};

/// Intersection over union: the cells that both give a class, over those that either does. The result is the
/// mean over `target_class_ids`, without any class that neither has. Its class_results() entry is NaN.
class IoU : public Metric {
 public:
  IoU(Index num_classes, std::vector<Index> target_class_ids, const IoUOptions& options = {});
};

/// IoU over all classes.
class MeanIoU : public Metric {
 public:
  explicit MeanIoU(Index num_classes, const IoUOptions& options = {});
};

struct OneHotIoUOptions {
  std::string name{};
  std::optional<Index> ignore_class{};
  bool sparse_y_pred = false;
};

/// The same two for one-hot targets.
class OneHotIoU : public Metric {
 public:
  OneHotIoU(Index num_classes, std::vector<Index> target_class_ids, const OneHotIoUOptions& options = {});
};

class OneHotMeanIoU : public Metric {
 public:
  explicit OneHotMeanIoU(Index num_classes, const OneHotIoUOptions& options = {});
};

struct BinaryIoUOptions {
  std::vector<Index> target_class_ids{0, 1};
  double threshold = 0.5;  ///< A prediction of at least this is class 1
  std::string name{};
};

/// IoU for targets of 0 and 1, and one score for each.
class BinaryIoU : public Metric {
 public:
  explicit BinaryIoU(const BinaryIoUOptions& options = {});
};

}  // namespace spool::metrics
