#pragma once

// What the built-in metrics share.

#include "spool/metrics/metrics.hpp"

namespace spool::metrics {

/// `part / whole`, or 0 if there is no whole.
inline double share(double part, double whole) { return whole == 0 ? 0 : part / whole; }

/// Lists the options of any of them.
template <class Options>
void list_options(Fields& field, Options& options) {
  field("name", options.name);
  field.ignore("dtype");
  if constexpr (std::same_as<Options, BinaryAccuracyOptions>) field("threshold", options.threshold);
  if constexpr (std::same_as<Options, TopKOptions>) field("k", options.k);
  if constexpr (std::same_as<Options, ThresholdOptions>) {
    std::optional<double> threshold = options.thresholds;  // Keras writes null for the default
    field("thresholds", threshold);
    options.thresholds = threshold.value_or(options.thresholds);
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
