#include "spool/config/keras_object.hpp"
#include "spool/metrics/built_in.hpp"
#include "spool/tensor/names.hpp"

namespace spool::metrics {
namespace {

template <class Class, class Options>
Metric load(const Config& config) {
  Options options;
  Fields::read(config, [&](Fields& field) { list_options(field, options); });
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

Metric named(std::string_view name) {
  if (lower_case(name) == "accuracy" || lower_case(name) == "acc") return any_accuracy(name);
  if (losses::Loss::is_name(name)) return losses::Loss(name);
  return find_metric(name).load(Config::dict({{"name", name}}));
}

}  // namespace

std::string_view default_name(std::string_view class_name) { return find_metric(class_name).name; }

Metric::Metric(std::string_view name) : Metric(named(name)) {}
Metric::Metric(const losses::Loss& loss) : Metric(mean_of(loss)) {}

Metric::Metric(FormulaPointer formula, std::string name, Config config)
    : formula_(std::move(formula)),
      name_(std::move(name)),
      config_(std::move(config)),
      totals_(formula_->total_count()) {}

void Metric::update_state(const Tensor& y_true, const Tensor& y_pred, const Tensor& sample_weight) {
  std::vector<double> totals = totals_;
  Readback readback;
  add_to(totals, y_true, y_pred, sample_weight);
  readback.finish();
  std::ranges::copy(totals, totals_.begin());
}

void Metric::add_to(std::span<double> totals, const Tensor& y_true, const Tensor& y_pred,
                    const Tensor& sample_weight) const {
  if (!y_true.defined() || !y_pred.defined() || y_pred.rank() == 0 || !is_float(y_pred.dtype())) {
    fail("{}: needs targets, and float32 or float64 predictions with a batch axis", name_);
  }
  formula_->add(totals, name_, y_true, y_pred.detached(), sample_weight);
}

Metric metric_from_config(const Config& config) {
  if (config.is_text()) return config.text();
  const std::string& name = keras_name(config);
  if (config["class_name"] == "function") return name;
  if (losses::Loss::is_name(name)) return losses::loss_from_config(config);
  return find_metric(name).load(config.at("config"));
}

}  // namespace spool::metrics
