// The names and options of the metrics, and their form in a file.

#include "spool/metrics/metrics.hpp"

#include "spool/metrics/formulas.hpp"
#include "spool/tensor/names.hpp"

namespace spool::metrics {
namespace {

// The options but for the name.

void fields(Fields& /*field*/, MetricOptions& /*options*/) {}
void fields(Fields& field, BinaryAccuracyOptions& options) { field("threshold", options.threshold); }
void fields(Fields& field, TopKOptions& options) { field("k", options.k); }

void fields(Fields& field, ThresholdOptions& options) {
  std::optional<double> threshold = options.thresholds;
  field("thresholds", threshold);
  options.thresholds = threshold.value_or(options.thresholds);
  field("class_id", options.class_id);
}

void fields(Fields& field, AUCOptions& options) {
  field("num_thresholds", options.num_thresholds);
  field("curve", options.curve);
  field("from_logits", options.from_logits);
  field.only("summation_method", "interpolation");
  field.only("multi_label", false);
}

template <class Class, class Options>
Metric load(const Config& config) {
  Options options;
  Fields::read(config, [&](Fields& field) {
    field("name", options.name);
    field.ignore("dtype");
    fields(field, options);
  });
  return Class(options);
}

struct Known {
  std::string_view class_name;
  std::string_view name;
  Metric (*load)(const Config&);
};

constexpr std::array<Known, 9> known{{
    {"SparseCategoricalAccuracy", "sparse_categorical_accuracy",
     load<SparseCategoricalAccuracy, MetricOptions>},
    {"CategoricalAccuracy", "categorical_accuracy", load<CategoricalAccuracy, MetricOptions>},
    {"BinaryAccuracy", "binary_accuracy", load<BinaryAccuracy, BinaryAccuracyOptions>},
    {"SparseTopKCategoricalAccuracy", "sparse_top_k_categorical_accuracy",
     load<SparseTopKCategoricalAccuracy, TopKOptions>},
    {"TopKCategoricalAccuracy", "top_k_categorical_accuracy", load<TopKCategoricalAccuracy, TopKOptions>},
    {"RootMeanSquaredError", "root_mean_squared_error", load<RootMeanSquaredError, MetricOptions>},
    {"Precision", "precision", load<Precision, ThresholdOptions>},
    {"Recall", "recall", load<Recall, ThresholdOptions>},
    {"AUC", "auc", load<AUC, AUCOptions>},
}};

const Known& find_metric(std::string_view name) {
  std::string valid;
  for (const Known& each : known) {
    if (lower_case(name) == lower_case(each.class_name) || lower_case(name) == each.name) return each;
    valid += fmt::format(R"("{}", )", each.name);
  }
  fail(R"(metric must be "accuracy", {}or the name of a loss, such as "mae"; received "{}")", valid, name);
}

template <class Options>
Metric built_in(std::string_view class_name, Options options, FormulaPointer formula) {
  if (options.name.empty()) options.name = find_metric(class_name).name;
  Config config = Fields::write([&](Fields& field) {
    field("name", options.name);
    fields(field, options);
  });
  return {std::move(formula), options.name, keras_object("keras.metrics", class_name, std::move(config))};
}

Metric named(std::string_view name) {
  if (lower_case(name) == "accuracy" || lower_case(name) == "acc")
    return {any_accuracy(), std::string(name), name};
  if (losses::Loss::is_name(name)) return losses::Loss(name);
  return find_metric(name).load(Config::dict({{"name", name}}));
}

Metric mean_of(const losses::Loss& loss) {
  const Config object = to_config(loss);
  const std::string& class_name = object["class_name"].text();
  if (class_name == "function") return {mean_loss(loss, std::nullopt), loss.name()};
  if (class_name == "Huber") return {mean_loss(loss, false), loss.name(), object};

  // For the other losses Keras has a metric of the same class name, without the reduction.
  Config options = Config::dict();
  for (const std::string& key : object["config"].keys()) {
    if (key != "reduction") options.set(key, object["config"][key]);
  }
  return {mean_loss(loss, false), loss.name(), keras_object("keras.metrics", class_name, options)};
}

}  // namespace

Metric::Metric(std::string_view name) : Metric(named(name)) {}
Metric::Metric(const losses::Loss& loss) : Metric(mean_of(loss)) {}

Metric::Metric(FormulaPointer formula, std::string name, Config config)
    : formula_(std::move(formula)),
      name_(std::move(name)),
      config_(std::move(config)),
      totals_(formula_->total_count()) {}

void Metric::update_state(const Tensor& y_true, const Tensor& y_pred, const Tensor& sample_weight) {
  if (!y_true.defined() || !y_pred.defined() || y_pred.rank() == 0 || !is_float(y_pred.dtype())) {
    fail("{}: needs targets, and float32 or float64 predictions with a batch axis", name_);
  }
  formula_->add(totals_, name_, y_true, y_pred.detached(), sample_weight);
}

Metric metric_from_config(const Config& config) {
  if (config.is_text()) return config.text();
  const std::string& class_name = config.at("class_name").text();
  if (class_name == "function") return config.at("config").text();
  if (losses::Loss::is_name(class_name)) return losses::loss_from_config(config);
  return find_metric(class_name).load(config.at("config"));
}

SparseCategoricalAccuracy::SparseCategoricalAccuracy(const MetricOptions& options)
    : Metric(built_in("SparseCategoricalAccuracy", options, class_accuracy(Targets::numbers))) {}

CategoricalAccuracy::CategoricalAccuracy(const MetricOptions& options)
    : Metric(built_in("CategoricalAccuracy", options, class_accuracy(Targets::one_hot))) {}

BinaryAccuracy::BinaryAccuracy(const BinaryAccuracyOptions& options)
    : Metric(built_in("BinaryAccuracy", options, binary_accuracy(options.threshold))) {}

SparseTopKCategoricalAccuracy::SparseTopKCategoricalAccuracy(const TopKOptions& options)
    : Metric(
          built_in("SparseTopKCategoricalAccuracy", options, top_k_accuracy(Targets::numbers, options.k))) {}

TopKCategoricalAccuracy::TopKCategoricalAccuracy(const TopKOptions& options)
    : Metric(built_in("TopKCategoricalAccuracy", options, top_k_accuracy(Targets::one_hot, options.k))) {}

RootMeanSquaredError::RootMeanSquaredError(const MetricOptions& options)
    : Metric(built_in("RootMeanSquaredError", options, root_mean_squared_error())) {}

Precision::Precision(const ThresholdOptions& options)
    : Metric(built_in("Precision", options, precision(options))) {}

Recall::Recall(const ThresholdOptions& options) : Metric(built_in("Recall", options, recall(options))) {}

AUC::AUC(const AUCOptions& options) : Metric(built_in("AUC", options, area_under_curve(options))) {}

}  // namespace spool::metrics
