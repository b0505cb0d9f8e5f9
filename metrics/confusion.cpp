// The metrics that count true and false positives at thresholds.

#include <cmath>

#include "spool/autograd/ops.hpp"
#include "spool/kernels/layout.hpp"
#include "spool/kernels/reduce.hpp"
#include "spool/losses/targets.hpp"
#include "spool/metrics/built_in.hpp"
#include "spool/tensor/names.hpp"

namespace spool::metrics {
namespace {

constexpr Index max_thresholds = 1'000'000;

/// Whether each target is positive, in the shape of the predictions.
Tensor positives_of(std::string_view name, const Tensor& y_true, const Tensor& y_pred) {
  losses::check_same_shape(name, y_true, y_pred.shape());
  return ops::not_equal(y_true.view(y_pred.shape()), 0);
}

/// One of the four cells of the confusion matrix.
struct Cell {
  bool is_positive;
  bool predicts_positive;
};
constexpr Cell true_positive{true, true};
constexpr Cell false_positive{false, true};
constexpr Cell true_negative{false, false};
constexpr Cell false_negative{true, false};

/// The count of one cell. With a second cell, it is the first one's share of both.
class Count : public Formula {
 public:
  Count(std::string_view who, std::vector<Cell> cells, double threshold, std::optional<Index> class_id = {})
      : cells_(std::move(cells)), threshold_(threshold), class_id_(class_id) {
    if (!(threshold >= 0 && threshold <= 1))
      fail("{}: thresholds must lie between 0 and 1; received {}", who, threshold);
  }

  std::optional<bool> higher_is_better() const override {
    return cells_[0].is_positive == cells_[0].predicts_positive;
  }
  bool takes_probabilities(const Shape& /*predicted*/) const override { return is_probability(threshold_); }
  std::size_t total_count() const override { return cells_.size(); }
  double result(std::span<const double> totals) const override {
    return totals.size() == 1 ? totals[0] : share(totals[0], totals[1]);
  }

  void add(std::span<double> totals, std::string_view name, const Tensor& y_true, const Tensor& y_pred,
           const Tensor& sample_weight) const override {
    const Index classes = y_pred.rank() > 1 ? y_pred.shape()[-1] : 1;
    if (class_id_ && (*class_id_ < 0 || *class_id_ >= classes)) {
      fail("{}: class_id must lie between 0 and {}; received {}", name, classes - 1, *class_id_);
    }
    const Tensor is_positive = positives_of(name, y_true, y_pred);
    const Tensor predicts_positive = y_pred > threshold_;
    Tensor weights = weights_of(name, y_pred, sample_weight);
    if (class_id_) weights = ops::where(ops::equal(ops::arange(classes), *class_id_), weights, 0);
    Tensor so_far;
    for (std::size_t i = 0; i < cells_.size(); ++i) {
      const Tensor is_in = ops::logical_and(
          cells_[i].is_positive ? is_positive : ops::logical_not(is_positive),
          cells_[i].predicts_positive ? predicts_positive : ops::logical_not(predicts_positive));
      so_far = i == 0 ? is_in : ops::logical_or(so_far, is_in);
      add_sum(totals[i], ops::where(so_far, weights, 0));
    }
  }

 private:
  std::vector<Cell> cells_;
  double threshold_;
  std::optional<Index> class_id_;
};

Metric count_of(std::string_view class_name, Cell cell, const CountOptions& options) {
  return built_in(class_name, options,
                  std::make_shared<Count>(class_name, std::vector{cell}, options.thresholds));
}

Metric true_share(std::string_view class_name, Cell mistake, const ThresholdOptions& options) {
  return built_in(class_name, options,
                  std::make_shared<Count>(class_name, std::vector{true_positive, mistake}, options.thresholds,
                                          options.class_id));
}

/// The totals are a histogram: the negatives and the positives between each pair of neighbouring thresholds.
class Area : public Formula {
 public:
  explicit Area(const AUCOptions& options)
      : options_(options), roc_(find_name("AUC: curve", options.curve, {"ROC", "PR"}) == 0) {
    if (options.num_thresholds < 2 || options.num_thresholds > max_thresholds) {
      fail("AUC: num_thresholds must lie between 2 and {}; received {}", max_thresholds,
           options.num_thresholds);
    }
  }

  std::optional<bool> higher_is_better() const override { return true; }
  bool takes_probabilities(const Shape& /*predicted*/) const override { return !options_.from_logits; }
  std::size_t total_count() const override {
    return 2 * static_cast<std::size_t>(options_.num_thresholds - 1);
  }

  void add(std::span<double> totals, std::string_view name, const Tensor& y_true, const Tensor& y_pred,
           const Tensor& sample_weight) const override {
    const auto buckets = static_cast<double>(options_.num_thresholds - 1);
    const Tensor places = (options_.from_logits ? ops::sigmoid(y_pred) : y_pred) * buckets;
    // Rounding may leave a probability outside [0, 1], but by less than a bucket.
    const kernels::Range range{std::nextafter(-1.0, 0), std::nextafter(buckets + 1, 0)};
    when_read(kernels::first_outside(places, range), [=](std::span<const double> bad) {
      if (bad[0] < 0) return;
      fail("{}: the predictions must be probabilities; received {:.4g}. For logits, set from_logits", name,
           places.to_vector()[static_cast<std::size_t>(bad[0])] / buckets);
    });
    const Tensor bucket = ops::cast(ops::clip(ops::ceil(places), 1, buckets) - 1, DType::int32);
    const Tensor bins = bucket * 2 + ops::cast(positives_of(name, y_true, y_pred), DType::int32);
    const Tensor weights = ops::broadcast_to(weights_of(name, y_pred, sample_weight), y_pred.shape());
    add_each(totals,
             kernels::scatter(weights.view({bins.size()}), bins.view({bins.size()}), 0, std::ssize(totals)));
  }

  double result(std::span<const double> totals) const override {
    double area = 0;
    double negatives = 0;  // Above the threshold, as it falls
    double positives = 0;
    for (std::size_t end = totals.size(); end > 0; end -= 2) {
      const double new_negatives = totals[end - 2];
      const double new_positives = totals[end - 1];
      if (roc_) {
        area += new_negatives * (positives + new_positives / 2);
      } else if (new_positives > 0) {
        // Within a bucket the true positives grow linearly with all predicted, so precision is a hyperbola.
        const double predicted = negatives + positives;
        const double slope = new_positives / (new_negatives + new_positives);
        area += slope * (new_positives + (positives - slope * predicted) *
                                             std::log1p(share(new_negatives + new_positives, predicted)));
      }
      negatives += new_negatives;
      positives += new_positives;
    }
    return share(area, roc_ ? negatives * positives : positives);
  }

 private:
  AUCOptions options_;
  bool roc_;
};

}  // namespace

Precision::Precision(const ThresholdOptions& options)
    : Metric(true_share("Precision", false_positive, options)) {}
Recall::Recall(const ThresholdOptions& options) : Metric(true_share("Recall", false_negative, options)) {}

TruePositives::TruePositives(const CountOptions& options)
    : Metric(count_of("TruePositives", true_positive, options)) {}

FalsePositives::FalsePositives(const CountOptions& options)
    : Metric(count_of("FalsePositives", false_positive, options)) {}

TrueNegatives::TrueNegatives(const CountOptions& options)
    : Metric(count_of("TrueNegatives", true_negative, options)) {}

FalseNegatives::FalseNegatives(const CountOptions& options)
    : Metric(count_of("FalseNegatives", false_negative, options)) {}

AUC::AUC(const AUCOptions& options) : Metric(built_in("AUC", options, std::make_shared<Area>(options))) {}

}  // namespace spool::metrics
