// The metrics that are a mean of values: accuracies, errors and losses.

#include <cmath>

#include "spool/autograd/ops.hpp"
#include "spool/losses/targets.hpp"
#include "spool/metrics/formulas.hpp"

namespace spool::metrics {
namespace {

using Name = std::string_view;
using Values = std::function<Tensor(Name, const Tensor& y_true, const Tensor& y_pred)>;

/// Each sample counts once, however many values it has.
class Mean : public Formula {
 public:
  Mean(Values values, std::optional<bool> higher_is_better)
      : values_(std::move(values)), higher_is_better_(higher_is_better) {}

  std::size_t total_count() const override { return 2; }
  double result(std::span<const double> totals) const override { return share(totals[0], totals[1]); }
  std::optional<bool> higher_is_better() const override { return higher_is_better_; }

  void add(std::span<double> totals, Name name, const Tensor& y_true, const Tensor& y_pred,
           const Tensor& sample_weight) const override {
    Tensor values = values_(name, y_true, y_pred);
    double mean_weight = 1;
    if (sample_weight.defined()) {
      values = ops::cast(values, y_pred.dtype());
      const Tensor weights = losses::weights_for(name, sample_weight, values);
      values *= weights;
      mean_weight = ops::mean(weights).item();
    }
    const auto samples = static_cast<double>(y_pred.shape()[0]);
    totals[0] += ops::sum(values).item() * share(samples, static_cast<double>(values.size()));
    totals[1] += mean_weight * samples;
  }

 private:
  Values values_;
  std::optional<bool> higher_is_better_;
};

class RootMean : public Mean {
 public:
  using Mean::Mean;
  double result(std::span<const double> totals) const override { return std::sqrt(Mean::result(totals)); }
};

FormulaPointer accuracy(Values matches) { return std::make_shared<Mean>(std::move(matches), true); }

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

}  // namespace

FormulaPointer any_accuracy() {
  return accuracy([](Name name, const Tensor& y_true, const Tensor& y_pred) {
    if (y_pred.rank() == 1 || y_pred.shape()[-1] == 1) {
      return binary_matches(name, y_true, y_pred, BinaryAccuracyOptions().threshold);
    }
    const bool numbers = losses::are_labels(y_true, y_pred.shape());
    return class_matches(name, y_true, y_pred, numbers ? Targets::numbers : Targets::one_hot);
  });
}

FormulaPointer binary_accuracy(double threshold) {
  return accuracy([=](Name name, const Tensor& y_true, const Tensor& y_pred) {
    return binary_matches(name, y_true, y_pred, threshold);
  });
}

FormulaPointer class_accuracy(Targets targets) {
  return accuracy([=](Name name, const Tensor& y_true, const Tensor& y_pred) {
    return class_matches(name, y_true, y_pred, targets);
  });
}

FormulaPointer top_k_accuracy(Targets targets, Index k) {
  if (k < 1) fail("top-k accuracy: k must be positive; received {}", k);
  return accuracy([=](Name name, const Tensor& y_true, const Tensor& y_pred) {
    const Tensor classes = ops::expand_dims(true_classes(name, y_true, y_pred, targets), -1);
    // Counting the classes that it beats or ties, rather than those that beat it, makes a NaN lose.
    const Tensor beaten = ops::sum(y_pred <= ops::take_along_axis(y_pred, classes, -1), {.axis = -1});
    return beaten > std::max<Index>(0, y_pred.shape()[-1] - k);
  });
}

FormulaPointer mean_loss(const losses::Loss& loss, std::optional<bool> higher_is_better) {
  return std::make_shared<Mean>(values_of(loss), higher_is_better);
}

FormulaPointer root_mean_squared_error() {
  return std::make_shared<RootMean>(values_of(losses::MeanSquaredError({.name = "root_mean_squared_error"})),
                                    false);
}

}  // namespace spool::metrics
