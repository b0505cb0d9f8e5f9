#include "spool/training/tracker.hpp"

#include <map>

namespace spool {

Tracker::Tracker(const CompileOptions& options, const std::vector<std::string>& output_names)
    : loss_names_(output_names.size()), count_(first_output + output_names.size()) {
  std::map<std::string, int> taken;  // with the last number that was put after each
  const auto unique = [&](const std::string& wanted) {
    std::string name = wanted;
    while (!taken.emplace(name, 0).second) name = fmt::format("{}_{}", wanted, ++taken[wanted]);
    return name;
  };
  unique("loss");
  const bool several = output_names.size() > 1;
  for (const bool weighted : {false, true}) {
    for (std::size_t output = 0; output < output_names.size(); ++output) {
      const std::string prefix = several ? output_names[output] + "_" : "";
      if (several && !weighted && options.loss[output]) loss_names_[output] = unique(prefix + "loss");
      for (const metrics::Metric& metric : (weighted ? options.weighted_metrics : options.metrics)[output]) {
        const bool repeats = weighted && taken.contains(prefix + metric.name());
        const std::string name = unique(prefix + (repeats ? "weighted_" : "") + metric.name());
        metrics_.push_back({name, output, metric, options.loss[output], weighted, count_});
        count_ += metric.formula().total_count();
      }
    }
  }
}

void Tracker::add(Totals& totals, const Model& model, const Batch& batch, const Scores& scores) const {
  totals[0] += static_cast<double>(batch.size());
  totals[1] += scores.batch_size * scores.total.item();
  for (std::size_t i = 0; i < loss_names_.size(); ++i) {
    if (!loss_names_[i].empty()) totals[first_output + i] += scores.batch_size * scores.losses[i].item();
  }
  std::vector<Tensor> predictions(scores.logits.size());
  for (const Entry& entry : metrics_) {
    Tensor& y_pred = predictions[entry.output];
    if (!y_pred.defined()) y_pred = model.output_activation(entry.output)(scores.logits[entry.output]);
    const bool converts =
        entry.loss && entry.loss->from_logits() && entry.metric.formula().takes_probabilities(y_pred.shape());
    entry.metric.add_to(entry.part_of(totals), batch.y[entry.output],
                        converts ? entry.loss->probabilities(y_pred.detached()) : y_pred,
                        entry.weighted ? batch.sample_weight : Tensor());
  }
}

Logs Tracker::logs(const Totals& totals) const {
  Logs logs;
  logs.set("loss", totals[1] / totals[0]);
  for (std::size_t i = 0; i < loss_names_.size(); ++i) {
    if (!loss_names_[i].empty()) logs.set(loss_names_[i], totals[first_output + i] / totals[0]);
  }
  for (const Entry& entry : metrics_)
    logs.set(entry.name, entry.metric.formula().result(entry.part_of(totals)));
  return logs;
}

std::vector<std::span<double>> Tracker::split(Totals& totals) const {
  std::vector parts{std::span(totals).first(first_output + loss_names_.size())};
  for (const Entry& entry : metrics_) parts.push_back(entry.part_of(totals));
  return parts;
}

std::optional<bool> Tracker::higher_is_better(std::string_view name) const {
  if (name == "loss" || std::ranges::count(loss_names_, name) > 0) return false;
  const auto found = std::ranges::find(metrics_, name, &Entry::name);
  return found == metrics_.end() ? std::nullopt : found->metric.formula().higher_is_better();
}

}  // namespace spool
