// The metrics that keep a few totals for each class or output: IoU, the F scores and R2Score.

#include <cmath>
#include <numeric>

#include "spool/autograd/ops.hpp"
#include "spool/kernels/layout.hpp"
#include "spool/losses/targets.hpp"
#include "spool/metrics/built_in.hpp"
#include "spool/tensor/names.hpp"

namespace spool::metrics {
namespace {

using Name = std::string_view;
using Sums = std::span<const double>;

constexpr Index max_classes = 1'000'000;

double sum_of(Sums values) { return std::accumulate(values.begin(), values.end(), 0.0); }

/// Its totals are `rows` lists, each with an entry for each class.
class PerClass : public Formula {
 public:
  std::size_t total_count() const override { return rows_ * static_cast<std::size_t>(classes_); }
  std::optional<bool> higher_is_better() const override { return true; }

 protected:
  PerClass(std::size_t rows, Index classes) : classes_(classes), rows_(rows) {}

  template <class T>
  std::span<T> row(std::span<T> totals, std::size_t number) const {
    return totals.subspan(number * (totals.size() / rows_), totals.size() / rows_);
  }
  /// Adds the sum over all axes but the last.
  void add_columns(std::span<double> totals, std::size_t number, const Tensor& values) const {
    add_each(row(totals, number), ops::sum(ops::reshape(values, {-1, classes_}), 0));
  }
  void check_classes(Name name, const Shape& predicted) const {
    if (classes_ == 0) fail("{}: the model's output needs a last axis of known size", name);
    if (predicted[-1] != classes_)
      fail("{}: has counted {} classes so far; received predictions of shape {}", name, classes_, predicted);
  }

  Index classes_;

 private:
  std::size_t rows_;
};

/// A formula that learns the number of classes from the first predictions.
template <class Derived>
class SizedLater : public PerClass {
 public:
  explicit SizedLater(std::size_t rows) : PerClass(rows, 0) {}
  FormulaPointer for_classes(Index count) const override {
    if (classes_ > 0) return nullptr;
    if (count > max_classes)
      fail("a metric can count for {} classes; the predictions have {}", max_classes, count);
    auto sized = std::make_shared<Derived>(static_cast<const Derived&>(*this));
    sized->classes_ = count;
    return sized;
  }
};

// The rows of IoU and of the F scores: the cells of each class in both, in the targets, and in the
// predictions.
enum Counted : std::uint8_t { in_both, in_targets, in_predictions, counted_rows };

class Overlap : public PerClass {
 public:
  Overlap(Name who, Index classes, std::vector<Index> chosen, IoUOptions options,
          std::optional<double> threshold = {})
      : PerClass(counted_rows, classes),
        chosen_(std::move(chosen)),
        options_(std::move(options)),
        threshold_(threshold) {
    if (chosen_.empty() || std::ranges::any_of(chosen_, [&](Index id) { return id < 0 || id >= classes; }))
      fail("{}: target_class_ids must be classes from 0 to {}; received {}", who, classes - 1,
           to_config(chosen_));
  }

  bool takes_labels() const override { return options_.sparse_y_true; }
  bool takes_probabilities(const Shape& /*predicted*/) const override {
    return is_probability(threshold_.value_or(0));
  }

  void add(std::span<double> totals, Name name, const Tensor& y_true, const Tensor& y_pred,
           const Tensor& sample_weight) const override {
    const Tensor predicted = predicted_classes(name, y_true, y_pred);
    const Shape scores = predicted.shape() + Shape{classes_};
    if (!options_.sparse_y_true) losses::check_same_shape(name, y_true, scores);
    if (options_.sparse_y_true && !losses::are_labels(y_true, scores) && y_true.shape() == scores)
      fail("{}: the targets of shape {} are no class numbers; set sparse_y_true to false", name, scores);
    const auto [given, kept] = losses::without_class(
        options_.sparse_y_true ? y_true : ops::argmax(y_true.view(scores), -1), options_.ignore_class);
    const Tensor actual = losses::labels_for(name, given, scores);
    Tensor weights = weights_of(name, actual, sample_weight);
    if (kept.defined()) weights = ops::where(kept.view(actual.shape()), weights, 0);
    weights = ops::broadcast_to(weights, actual.shape()).view({actual.size()});

    const auto count = [&](const Tensor& bins, Index size) {
      return kernels::scatter(weights, bins.view({bins.size()}), 0, size);
    };
    // One pass counts the hits of each class, and behind them its misses.
    const Tensor misses_last = ops::where(ops::equal(actual, predicted), actual, actual + classes_);
    const std::vector<Tensor> halves = ops::split(count(misses_last, 2 * classes_), 2);
    add_each(totals, ops::concatenate({halves[0], halves[0] + halves[1], count(predicted, classes_)}));
  }

  std::vector<double> class_results(Sums totals) const override {
    std::vector<double> each;
    for (const Index id : chosen_) {
      const auto of = [&](Counted kind) { return row(totals, kind)[static_cast<std::size_t>(id)]; };
      const double either = of(in_targets) + of(in_predictions) - of(in_both);
      each.push_back(either > 0 ? of(in_both) / either : NAN);
    }
    return each;
  }

  double result(Sums totals) const override {
    std::vector<double> each = class_results(totals);
    std::erase_if(each, [](double value) { return std::isnan(value); });
    return share(sum_of(each), static_cast<double>(each.size()));
  }

 private:
  Tensor predicted_classes(Name name, const Tensor& y_true, const Tensor& y_pred) const {
    if (threshold_) return without_last_one(ops::cast(y_pred >= *threshold_, DType::int32));
    if (!options_.sparse_y_pred) {
      if (y_pred.rank() < 2 || y_pred.shape()[-1] > classes_ || (y_pred.shape()[-1] == 1 && classes_ > 1)) {
        fail(
            "{}: needs a score for each of {} classes; the predictions have shape {}. For one sigmoid, use "
            "BinaryIoU",
            name, classes_, y_pred.shape());
      }
      return ops::argmax(y_pred, -1);
    }
    if (y_pred.size() * (options_.sparse_y_true ? 1 : classes_) > y_true.size())
      fail("{}: the predictions of shape {} are no class numbers; set sparse_y_pred to false", name,
           y_pred.shape());
    return losses::class_numbers(
        fmt::format("{}, in the predictions (for probabilities, use BinaryIoU)", name), y_pred, classes_);
  }

  static Tensor without_last_one(const Tensor& x) {
    return x.rank() > 1 && x.shape()[-1] == 1 ? x.view(x.shape().slice(0, -1)) : x;
  }

  std::vector<Index> chosen_;
  IoUOptions options_;
  std::optional<double> threshold_;
};

/// Without `chosen`, it is over all classes.
template <class Options>
Metric iou(Name class_name, Index classes, std::optional<std::vector<Index>> chosen, const Options& options) {
  if (classes < 1 || classes > max_classes)
    fail("{}: num_classes must lie between 1 and {}; received {}", class_name, max_classes, classes);
  std::vector<Index> all(chosen ? 0 : static_cast<std::size_t>(classes));
  std::iota(all.begin(), all.end(), 0);
  IoUOptions reading{"", options.ignore_class, false, options.sparse_y_pred};
  if constexpr (requires { options.sparse_y_true; }) reading.sparse_y_true = options.sparse_y_true;
  const auto formula = std::make_shared<Overlap>(class_name, classes, chosen.value_or(all), reading);
  const OverAllClasses<Options> listed{options, classes};
  if (!chosen) return built_in(class_name, listed, formula);
  return built_in(class_name, OverSomeClasses<Options>{listed, *chosen}, formula);
}

class FScore : public SizedLater<FScore> {
 public:
  FScore(Name who, const FBetaOptions& options)
      : SizedLater(counted_rows),
        average_(static_cast<Average>(find_name(fmt::format("{}: average", who), options.average,
                                                {"none", "macro", "micro", "weighted"}))),
        beta_(options.beta),
        threshold_(options.threshold) {
    if (!(beta_ > 0 && std::isfinite(beta_))) fail("{}: beta must be positive; received {}", who, beta_);
    if (threshold_ && !(*threshold_ > 0 && *threshold_ <= 1))
      fail("{}: threshold must be above 0 and at most 1; received {}", who, *threshold_);
  }

  bool takes_labels() const override { return true; }
  bool takes_probabilities(const Shape& /*predicted*/) const override { return true; }

  void add(std::span<double> totals, Name name, const Tensor& y_true, const Tensor& y_pred,
           const Tensor& sample_weight) const override {
    const bool are_labels = classes_ > 1 && losses::are_labels(y_true, y_pred.shape());
    const Tensor given =
        are_labels ? ops::equal(ops::expand_dims(losses::labels_for(name, y_true, y_pred.shape()), -1),
                                ops::arange(classes_))
                   : y_true;
    if (!are_labels) losses::check_binary(name, given, y_pred.shape());
    const auto [target, output] = losses::align(given, y_pred);
    check_classes(name, output.shape());
    if (!threshold_ && classes_ == 1)
      fail("{}: one output is always the largest, so give a threshold, such as 0.5", name);
    const Tensor predicts_positive =
        threshold_ ? output > *threshold_
                   : ops::logical_and(output >= ops::max(output, -1, true), ops::abs(output) > 1e-9);
    const Tensor weights = weights_of(name, output, sample_weight);
    const Tensor positives = ops::cast(target, DType::float64) * weights;
    add_columns(totals, in_both, ops::where(predicts_positive, positives, 0));
    add_columns(totals, in_targets, positives);
    add_columns(totals, in_predictions, ops::where(predicts_positive, weights, 0));
  }

  std::vector<double> class_results(Sums totals) const override {
    std::vector<double> each(static_cast<std::size_t>(classes_));
    for (std::size_t i = 0; i < each.size(); ++i)
      each[i] = score([&](Counted kind) { return row(totals, kind)[i]; });
    return each;
  }

  double result(Sums totals) const override {
    if (average_ == Average::micro) return score([&](Counted kind) { return sum_of(row(totals, kind)); });
    const std::vector<double> each = class_results(totals);
    if (average_ != Average::weighted) return share(sum_of(each), static_cast<double>(classes_));
    const Sums samples = row(totals, in_targets);
    return share(std::inner_product(each.begin(), each.end(), samples.begin(), 0.0), sum_of(samples));
  }

 private:
  enum class Average { none, macro, micro, weighted };

  double score(const auto& count) const {
    return share((1 + beta_ * beta_) * count(in_both),
                 beta_ * beta_ * count(in_targets) + count(in_predictions));
  }

  Average average_;
  double beta_;
  std::optional<double> threshold_;
};

class ExplainedVariance : public SizedLater<ExplainedVariance> {
 public:
  explicit ExplainedVariance(const R2Options& options)
      : SizedLater(rows),
        by_variance_(find_name("R2Score: class_aggregation", options.class_aggregation,
                               {"variance_weighted_average", "uniform_average", "none"}) == 0),
        regressors_(static_cast<double>(options.num_regressors)) {
    if (regressors_ < 0) fail("R2Score: num_regressors must not be negative; received {}", regressors_);
  }

  void add(std::span<double> totals, Name name, const Tensor& y_true, const Tensor& y_pred,
           const Tensor& sample_weight) const override {
    losses::check_same_shape(name, y_true, y_pred.shape());
    const auto [target, output] = losses::align(y_true, ops::cast(y_pred, DType::float64));
    check_classes(name, output.shape());
    const Tensor weights = ops::broadcast_to(weights_of(name, output, sample_weight), output.shape());
    add_columns(totals, samples, ops::cast(ops::not_equal(weights, 0), DType::float64));
    add_columns(totals, weight, weights);
    add_columns(totals, sum, weights * target);
    add_columns(totals, squares, weights * ops::square(target));
    add_columns(totals, errors, weights * ops::square(output - target));
  }

  std::vector<double> class_results(Sums totals) const override {
    std::vector<double> each = variations(totals);
    for (std::size_t i = 0; i < each.size(); ++i) {
      const double error = row(totals, errors)[i];
      each[i] = error == 0 ? 1 : each[i] == 0 ? 0 : 1 - error / each[i];
    }
    return each;
  }

  double result(Sums totals) const override {
    const double count = classes_ == 0 ? 0 : std::ranges::max(row(totals, samples));
    if (count == 0) return 0;
    const std::vector<double> each = class_results(totals);
    std::vector<double> weights = variations(totals);
    if (!by_variance_ || sum_of(weights) == 0) weights.assign(each.size(), 1);
    const double score = std::inner_product(each.begin(), each.end(), weights.begin(), 0.0) / sum_of(weights);
    if (regressors_ == 0 || regressors_ >= count - 1) return score;
    return 1 - (1 - score) * (count - 1) / (count - regressors_ - 1);
  }

 private:
  enum Row : std::uint8_t { samples, weight, sum, squares, errors, rows };

  /// The sum of each output's squared distances from its mean. What is within rounding of 0 is 0.
  std::vector<double> variations(Sums totals) const {
    std::vector<double> each(static_cast<std::size_t>(classes_));
    for (std::size_t i = 0; i < each.size(); ++i) {
      const auto of = [&](Row kind) { return row(totals, kind)[i]; };
      const double variation = of(squares) - of(sum) * share(of(sum), of(weight));
      each[i] = variation <= 1e-14 * of(squares) ? 0 : variation;
    }
    return each;
  }

  bool by_variance_;
  double regressors_;
};

}  // namespace

IoU::IoU(Index num_classes, std::vector<Index> target_class_ids, const IoUOptions& options)
    : Metric(iou("IoU", num_classes, std::move(target_class_ids), options)) {}

MeanIoU::MeanIoU(Index num_classes, const IoUOptions& options)
    : Metric(iou("MeanIoU", num_classes, {}, options)) {}

OneHotIoU::OneHotIoU(Index num_classes, std::vector<Index> target_class_ids, const OneHotIoUOptions& options)
    : Metric(iou("OneHotIoU", num_classes, std::move(target_class_ids), options)) {}

OneHotMeanIoU::OneHotMeanIoU(Index num_classes, const OneHotIoUOptions& options)
    : Metric(iou("OneHotMeanIoU", num_classes, {}, options)) {}

BinaryIoU::BinaryIoU(const BinaryIoUOptions& options)
    : Metric(built_in("BinaryIoU", options,
                      std::make_shared<Overlap>("BinaryIoU", 2, options.target_class_ids, IoUOptions(),
                                                options.threshold))) {}

F1Score::F1Score(const F1Options& options)
    : Metric(built_in(
          "F1Score", options,
          std::make_shared<FScore>("F1Score", FBetaOptions{options.average, 1, options.threshold}))) {}

FBetaScore::FBetaScore(const FBetaOptions& options)
    : Metric(built_in("FBetaScore", options, std::make_shared<FScore>("FBetaScore", options))) {}

R2Score::R2Score(const R2Options& options)
    : Metric(built_in("R2Score", options, std::make_shared<ExplainedVariance>(options))) {}

}  // namespace spool::metrics
