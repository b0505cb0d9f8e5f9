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

class MeanAbsoluteError : public Metric {
 public:
  explicit MeanAbsoluteError(const MetricOptions& options = {})
      : Metric(losses::MeanAbsoluteError({.name = options.name})) {}
};

class MeanSquaredError : public Metric {
 public:
  explicit MeanSquaredError(const MetricOptions& options = {})
      : Metric(losses::MeanSquaredError({.name = options.name})) {}
};

class RootMeanSquaredError : public Metric {
 public:
  explicit RootMeanSquaredError(const MetricOptions& options = {});
};

// The next three take each prediction as a yes or no of its own. A target that is not 0 is a yes.

struct ThresholdOptions {
  double thresholds = 0.5;          ///< A prediction above this is a yes. One number, under Keras's name
  std::optional<Index> class_id{};  ///< Counts only this entry of the last axis
  std::string name{};
};

/// The share of the predicted yeses that are right.
class Precision : public Metric {
 public:
  explicit Precision(const ThresholdOptions& options = {});
};

/// The share of the true yeses that were predicted.
class Recall : public Metric {
 public:
  explicit Recall(const ThresholdOptions& options = {});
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

}  // namespace spool::metrics
