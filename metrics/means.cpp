// The metrics that are a mean of values: accuracies, errors and losses.

#include <cmath>

#include "spool/autograd/ops.hpp"
#include "spool/config/edit.hpp"
#include "spool/config/keras_object.hpp"
#include "spool/losses/kinds.hpp"
#include "spool/losses/targets.hpp"
#include "spool/metrics/built_in.hpp"

namespace spool::metrics {
namespace {

using Name = std::string_view;
using Values = std::function<Tensor(Name, const Tensor& y_true, const Tensor& y_pred)>;

/// How targets give a class.
enum class Targets { numbers, one_hot };

/// Each sample counts once, however many values it has.
class Mean : public Formula {
 public:
  Mean(Values values, std::optional<bool> higher_is_better, bool takes_probabilities = false)
      : values_(std::move(values)),
        higher_is_better_(higher_is_better),
        takes_probabilities_(takes_probabilities) {}

  std::size_t total_count() const override { return 2; }
  double result(std::span<const double> totals) const override { return share(totals[0], totals[1]); }
  std::optional<bool> higher_is_better() const override { return higher_is_better_; }
  bool takes_probabilities(const Shape& /*predicted*/) const override { return takes_probabilities_; }

  void add(std::span<double> totals, Name name, const Tensor& y_true, const Tensor& y_pred,
           const Tensor& sample_weight) const override {
    Tensor values = values_(name, y_true, y_pred);
    const auto samples = static_cast<double>(y_pred.shape()[0]);
    if (sample_weight.defined()) {
      values = ops::cast(values, y_pred.dtype());
      const Tensor weights = losses::weights_for(name, sample_weight, values);
      values = ops::multiply_no_nan(values, weights);
      add_sum(totals[1], weights, share(samples, static_cast<double>(weights.size())));
    } else {
      totals[1] += samples;
    }
    // A sum of integers would read the host, to see whether it overflowed.
    if (!is_float(values.dtype())) values = ops::cast(values, DType::float64);
    add_sum(totals[0], values, share(samples, static_cast<double>(values.size())));
  }

 private:
  Values values_;
  std::optional<bool> higher_is_better_;
  bool takes_probabilities_;
};

class RootMean : public Mean {
 public:
  using Mean::Mean;
  double result(std::span<const double> totals) const override { return std::sqrt(Mean::result(totals)); }
};

/// For a function of class numbers. The label `ignore_class` counts for nothing.
class MeanOverLabels : public Mean {
 public:
  MeanOverLabels(Mean mean, std::optional<Index> ignore_class = {})
      : Mean(std::move(mean)), ignore_class_(ignore_class) {}

  bool takes_labels() const override { return true; }
  void add(std::span<double> totals, Name name, const Tensor& y_true, const Tensor& y_pred,
           const Tensor& sample_weight) const override {
    const Tensor kept = losses::without_class(y_true, ignore_class_).kept;
    Mean::add(totals, name, y_true, y_pred, losses::masked_weights(name, sample_weight, kept));
  }

 private:
  std::optional<Index> ignore_class_;
};

/// The mean of `matches(name, y_true, y_pred, options...)`.
template <class Matches, class... Options>
FormulaPointer accuracy(Matches matches, Options... options) {
  const auto values = [=](Name name, const Tensor& y_true, const Tensor& y_pred) {
    return matches(name, y_true, y_pred, options...);
  };
  return std::make_shared<MeanOverLabels>(Mean(values, true));
}

Values values_of(const losses::Loss& loss) {
  return [loss](Name, const Tensor& y_true, const Tensor& y_pred) { return loss.call(y_true, y_pred); };
}

Tensor binary_matches(Name name, const Tensor& y_true, const Tensor& y_pred, double threshold) {
  losses::check_binary(name, y_true, y_pred.shape());
  const auto [target, output] = losses::align(y_true, y_pred);
  return ops::equal(ops::cast(output > threshold, output.dtype()), target);
}

Tensor true_classes(Name name, const Tensor& y_true, const Tensor& y_pred, Targets targets) {
  if (targets == Targets::numbers) return losses::labels_for(name, y_true, y_pred.shape());
  losses::check_same_shape(name, y_true, y_pred.shape());
  return ops::argmax(y_true.view(y_pred.shape()), {.axis = -1});
}

Tensor class_matches(Name name, const Tensor& y_true, const Tensor& y_pred, Targets targets) {
  return ops::equal(true_classes(name, y_true, y_pred, targets), ops::argmax(y_pred, {.axis = -1}));
}

FormulaPointer binary_accuracy(double threshold) {
  const auto matches = [=](Name name, const Tensor& y_true, const Tensor& y_pred) {
    return binary_matches(name, y_true, y_pred, threshold);
  };
  return std::make_shared<Mean>(matches, true, is_probability(threshold));
}

bool is_one_output(const Shape& predicted) { return predicted.rank() <= 1 || predicted[-1] == 1; }

Tensor any_matches(Name name, const Tensor& y_true, const Tensor& y_pred) {
  if (is_one_output(y_pred.shape()))
    return binary_matches(name, y_true, y_pred, BinaryAccuracyOptions().threshold);
  const bool numbers = losses::are_labels(y_true, y_pred.shape());
  return class_matches(name, y_true, y_pred, numbers ? Targets::numbers : Targets::one_hot);
}

struct AnyAccuracy : MeanOverLabels {
  AnyAccuracy() : MeanOverLabels(Mean(any_matches, true)) {}
  bool takes_probabilities(const Shape& predicted) const override { return is_one_output(predicted); }
};

Tensor top_k_matches(Name name, const Tensor& y_true, const Tensor& y_pred, Targets targets, Index k) {
  const Tensor classes = true_classes(name, y_true, y_pred, targets);
  const Tensor own = ops::expand_dims(losses::pick(y_pred, classes), -1);
  // As in argmax, the first of equals wins.
  const Tensor loses_ties = ops::arange(y_pred.shape()[-1]) >= ops::expand_dims(classes, -1);
  // Counting the target and the classes behind it, rather than those ahead, makes a NaN lose.
  const Tensor is_beaten = ops::where(loses_ties, y_pred <= own, y_pred < own);
  return ops::sum(ops::cast(is_beaten, DType::float64), {.axis = -1}) >
         std::max<Index>(0, y_pred.shape()[-1] - k);
}

Metric top_k(Name class_name, const TopKOptions& options, Targets targets) {
  if (options.k < 1) fail("{}: k must be positive; received {}", class_name, options.k);
  return built_in(class_name, options, accuracy(top_k_matches, targets, options.k));
}

FormulaPointer cosine(int axis) {
  const auto values = [loss = losses::CosineSimilarity({.axis = axis})](Name, const Tensor& y_true,
                                                                        const Tensor& y_pred) {
    return -loss.call(y_true, y_pred);
  };
  return std::make_shared<Mean>(values, true);
}

}  // namespace

Metric any_accuracy(std::string_view name) {
  return {std::make_shared<AnyAccuracy>(), std::string(name), name};
}

Metric mean_of(const losses::Loss& loss) {
  const losses::Kind& kind = loss.kind();
  const bool is_own = kind.class_name.empty();
  const Mean mean(values_of(loss), is_own ? std::nullopt : std::optional(false), loss.takes_probabilities());
  const FormulaPointer formula = kind.targets == losses::Targets::labels
                                     ? std::make_shared<MeanOverLabels>(mean, loss.ignore_class())
                                     : std::make_shared<Mean>(mean);
  const Config object = to_config(loss);
  if (!is_from_keras(object) && object["config"].is_text()) return {formula, loss.name()};
  if (!is_from_keras(object) || kind.metric_class.empty()) return {formula, loss.name(), object};

  // Keras's metric has the options of its loss, without the reduction.
  const Config options = without(object["config"], {"reduction"});
  return {formula, loss.name(), keras_object("keras.metrics", kind.metric_class, options)};
}

CosineSimilarity::CosineSimilarity(const CosineOptions& options)
    : Metric(built_in("CosineSimilarity", options, cosine(options.axis))) {}

SparseCategoricalAccuracy::SparseCategoricalAccuracy(const MetricOptions& options)
    : Metric(built_in("SparseCategoricalAccuracy", options, accuracy(class_matches, Targets::numbers))) {}

CategoricalAccuracy::CategoricalAccuracy(const MetricOptions& options)
    : Metric(built_in("CategoricalAccuracy", options, accuracy(class_matches, Targets::one_hot))) {}

BinaryAccuracy::BinaryAccuracy(const BinaryAccuracyOptions& options)
    : Metric(built_in("BinaryAccuracy", options, binary_accuracy(options.threshold))) {}

SparseTopKCategoricalAccuracy::SparseTopKCategoricalAccuracy(const TopKOptions& options)
    : Metric(top_k("SparseTopKCategoricalAccuracy", options, Targets::numbers)) {}

TopKCategoricalAccuracy::TopKCategoricalAccuracy(const TopKOptions& options)
    : Metric(top_k("TopKCategoricalAccuracy", options, Targets::one_hot)) {}

RootMeanSquaredError::RootMeanSquaredError(const MetricOptions& options)
    : Metric(built_in("RootMeanSquaredError", options,
                      std::make_shared<RootMean>(
                          values_of(losses::MeanSquaredError({.name = "root_mean_squared_error"})), false))) {
}

}  // namespace spool::metrics
