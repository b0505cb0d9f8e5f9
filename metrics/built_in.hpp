#pragma once

// What the built-in metrics share.

#include "spool/autograd/ops/reduce.hpp"
#include "spool/autograd/readback.hpp"
#include "spool/metrics/metrics.hpp"

namespace spool::metrics {

/// `part / whole`, or 0 if there is no whole.
inline double share(double part, double whole) { return whole == 0 ? 0 : part / whole; }

/// Adds `factor` times the sum of `values` to `total`, when that sum reaches the host.
inline void add_sum(double& total, const Tensor& values, double factor = 1) {
  when_read(ops::sum(values), [&total, factor](std::span<const double> sum) { total += factor * sum[0]; });
}

/// Whether a threshold applies to probabilities. Any other, such as 0, applies to logits.
inline bool is_probability(double threshold) { return threshold > 0 && threshold < 1; }

/// Lists the options of any built-in metric.
template <class Options>
void list_options(Fields& field, Options& options) {
  field("name", options.name);
  field.ignore("dtype");
  if constexpr (std::same_as<Options, BinaryAccuracyOptions>) field("threshold", options.threshold);
  if constexpr (std::same_as<Options, TopKOptions>) field("k", options.k);
  if constexpr (std::same_as<Options, ThresholdOptions>) {
    Config threshold = options.thresholds;  // Keras writes null for the default, and takes a list too
    field("thresholds", threshold);
    if (threshold.is_list() && threshold.items().size() == 1) threshold = threshold.items()[0];
    if (!threshold.is_null())
      options.thresholds = in_context([] { return "thresholds"; }, [&] { return threshold.number(); });
    field("class_id", options.class_id);
  }
  if constexpr (std::same_as<Options, AUCOptions>) {
    field("num_thresholds", options.num_thresholds);
    field("curve", options.curve);
    field("from_logits", options.from_logits);
    field.only("summation_method", "interpolation");
    field.only("multi_label", false);
  }
}

std::string_view default_name(std::string_view class_name);

template <class Options>
Metric built_in(std::string_view class_name, Options options, FormulaPointer formula) {
  if (options.name.empty()) options.name = default_name(class_name);
  const Config config = Fields::write([&](Fields& field) { list_options(field, options); });
  return {std::move(formula), options.name, keras_object("keras.metrics", class_name, config)};
}

/// Binary, sparse or categorical accuracy, as the shapes suggest.
Metric any_accuracy(std::string_view name);
Metric mean_of(const losses::Loss& loss);

}  // namespace spool::metrics
