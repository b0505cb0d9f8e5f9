// The compile settings, as a .keras file holds them.

#include <algorithm>

#include "spool/training/compiled.hpp"

namespace spool {
namespace {

using MetricLists = std::vector<OneOrMore<metrics::Metric>>;

// A few words of a file can ask for a large metric on each of many outputs.
constexpr std::size_t max_figures = 4096;
constexpr std::size_t max_totals = std::size_t{1} << 22;

/// Keras takes a bare entry for one output, and a list for several.
template <class T>
Config per_output(const std::vector<T>& entries) {
  Config list = Config::list();
  for (const T& entry : entries) list.push_back(to_config(entry));
  return entries.size() == 1 ? list.items()[0] : list;
}

Config write_metrics(const MetricLists& lists) {
  if (std::ranges::all_of(lists, [](const auto& list) { return list.empty(); })) return {};
  return per_output(std::vector<std::vector<metrics::Metric>>(lists.begin(), lists.end()));
}

/// The entries of a setting that is a bare entry, a list or a dict by output name.
std::vector<const Config*> entries_of(const Config& setting, const std::vector<std::string>& outputs) {
  if (setting["class_name"] == "__tuple__") return entries_of(setting["config"]["value"], outputs);
  std::vector<const Config*> entries;
  if (setting.is_list()) {
    for (const Config& item : setting.items()) entries.push_back(&item);
  } else if (setting.is_dict() && !setting.contains("class_name")) {
    for (const std::string& key : setting.keys()) {
      if (std::ranges::count(outputs, key) == 0) fail(R"(no output's layer is named "{}")", key);
    }
    for (const std::string& name : outputs) entries.push_back(&setting[name]);
  } else {
    entries.push_back(&setting);
  }
  return entries;
}

MetricLists read_metrics(const Config& setting, const std::vector<std::string>& outputs) {
  const std::vector<const Config*> entries = entries_of(setting, outputs);
  const std::size_t copies = entries.size() == 1 ? std::max<std::size_t>(outputs.size(), 1) : 1;
  std::size_t figures = 0;
  std::size_t totals = 0;
  MetricLists lists;
  for (const Config* entry : entries) {
    auto& list = lists.emplace_back();
    for (const Config* metric : entries_of(*entry, {})) {
      if (metric->is_null()) continue;
      figures += copies;
      totals += copies * list.emplace_back(metrics::metric_from_config(*metric)).totals().size();
      if (figures > max_figures || totals > max_totals) {
        fail("a file may ask for {} metrics, which keep {} numbers in all", max_figures, max_totals);
      }
    }
  }
  return lists;
}

CompileOptions read_options(const Config& config, const std::vector<std::string>& outputs) {
  if (outputs.size() > max_figures)
    fail("a file may compile {} outputs; this has {}", max_figures, outputs.size());
  CompileOptions options;
  if (!config["optimizer"].is_null()) from_config(config["optimizer"], options.optimizer);
  for (const Config* loss : entries_of(config["loss"], outputs)) {
    options.loss.push_back(loss->is_null() ? std::nullopt : std::optional(losses::loss_from_config(*loss)));
  }
  for (const Config* weight : entries_of(config["loss_weights"], outputs)) {
    options.loss_weights.push_back(weight->is_null() ? 1 : weight->number());
  }
  options.metrics = read_metrics(config["metrics"], outputs);
  options.weighted_metrics = read_metrics(config["weighted_metrics"], outputs);
  return options;
}

}  // namespace

Config Model::get_compile_config() const {
  if (!compiled()) return {};
  const CompileOptions& options = compiled()->options;
  const bool unweighted =
      std::ranges::all_of(options.loss_weights, [](double weight) { return weight == 1; });
  return Config::dict({{"optimizer", to_config(options.optimizer)},
                       {"loss", per_output(options.loss)},
                       {"loss_weights", unweighted ? Config() : per_output(options.loss_weights)},
                       {"metrics", write_metrics(options.metrics)},
                       {"weighted_metrics", write_metrics(options.weighted_metrics)}});
}

void Model::compile_from_config(const Config& config) const {
  const std::vector<std::string> names = built() ? output_names() : std::vector<std::string>();
  compiled() = std::make_shared<Compiled>(*this, read_options(config, names));
}

}  // namespace spool
