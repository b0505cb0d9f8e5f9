#include "spool/training/compiled.hpp"

#include <map>

#include "spool/autograd/ops.hpp"
#include "spool/autograd/readback.hpp"
#include "spool/models/network.hpp"
#include "spool/training/batches.hpp"

namespace spool {
namespace {

using MetricLists = std::vector<OneOrMore<metrics::Metric>>;

// Positions in the Totals.
constexpr std::size_t samples_at = 0;
constexpr std::size_t loss_at = 1;
constexpr std::size_t outputs_at = 2;

/// Makes `list` one entry for each output; a single entry serves them all.
template <class T>
void spread(std::string_view option, std::vector<T>& list, std::size_t outputs, const T& otherwise) {
  if (list.size() <= 1) list.assign(outputs, list.empty() ? otherwise : T(list[0]));
  if (list.size() != outputs) {
    fail("compile: {} needs an entry for each of the model's {} outputs; received {}", option, outputs,
         list.size());
  }
}

void spread_metrics(std::string_view option, MetricLists& lists, std::size_t outputs) {
  if (outputs > 1) return spread(option, lists, outputs, {});
  OneOrMore<metrics::Metric> all;
  for (const auto& list : lists) all.insert(all.end(), list.begin(), list.end());
  lists = {all};
}

Tensor scaled(const Tensor& value, double factor) { return factor == 1 ? value : value * factor; }

}  // namespace

Share::Share(const Batch& part, const Replicas& replicas) : batch_size(static_cast<double>(part.size())) {
  if (replicas.size() > 1) {
    const double samples = batch_size;
    const double weight = part.sample_weight.defined()
                              ? ops::sum(ops::cast(part.sample_weight, DType::float64)).item()
                              : samples;
    std::array whole{samples, weight};
    replicas.sum(whole);
    batch_size = whole[0];
    of_samples = samples / whole[0];
    of_weight = whole[1] == 0 ? 0 : weight / whole[1];
  }
  if (batch_size == 0) fail("a batch has no samples");
}

Compiled::Compiled(const Model& model, CompileOptions given) : options(std::move(given)) {
  // A Sequential that has seen no data has no graph yet, but it always has one output.
  const auto outputs = model.built() ? model.output_names() : std::vector<std::string>{"output"};
  spread("loss", options.loss, outputs.size(), {});
  spread("loss_weights", options.loss_weights, outputs.size(), 1.0);
  spread_metrics("metrics", options.metrics, outputs.size());
  spread_metrics("weighted_metrics", options.weighted_metrics, outputs.size());
  loss_names_.resize(outputs.size());

  std::map<std::string, int> taken{{"loss", 0}};  // Each name in the logs, and how often it was wanted again
  const auto unique = [&](const std::string& wanted) {
    std::string name = wanted;
    while (!taken.emplace(name, 0).second) name = fmt::format("{}_{}", wanted, ++taken[wanted]);
    return name;
  };
  const bool several = outputs.size() > 1;
  std::size_t count = outputs_at + outputs.size();
  for (const bool weighted : {false, true}) {
    for (std::size_t output = 0; output < outputs.size(); ++output) {
      const std::string prefix = several ? outputs[output] + "_" : "";
      if (several && !weighted && options.loss[output]) loss_names_[output] = unique(prefix + "loss");
      for (const metrics::Metric& metric : (weighted ? options.weighted_metrics : options.metrics)[output]) {
        const bool repeats = weighted && taken.contains(prefix + metric.name());
        const std::string name = unique(prefix + (repeats ? "weighted_" : "") + metric.name());
        metrics_.push_back({name, metric, output, weighted, count});
        count += metric.formula().total_count();
      }
    }
  }
  totals.resize(count);
}

std::shared_ptr<Compiled> Compiled::of(const Model& model, std::string_view caller) {
  if (!model.compiled()) {
    fail(R"({}: {} is not compiled; first call compile({{.optimizer = "adam", .loss = ...}}))", caller,
         model.base().title());
  }
  return model.compiled();
}

Scores Compiled::score(const Model& model, const Batch& batch, const Share& share, bool training) const {
  check_target_count(model, batch.y, options.loss.size());
  Scores scores{model.call_for_logits(batch.x, {.training = training}),
                std::vector<Tensor>(batch.y.size()),
                {},
                share.batch_size};
  const auto add_term = [&total = scores.total](const Tensor& term) {
    total = total.defined() ? total + ops::cast(term, total.dtype()) : term;
  };
  for (std::size_t i = 0; i < batch.y.size(); ++i) {
    const std::optional<losses::Loss>& loss = options.loss[i];
    if (!loss) continue;
    const Tensor value =
        loss->after(model.output_activation(i), batch.y[i], scores.logits[i], batch.sample_weight);
    if (value.rank() != 0)
      fail(R"({}: a compiled loss must be one number, so its reduction cannot be "none")", loss->name());
    scores.losses[i] = scaled(value, loss->weight_of_part(share.of_samples, share.of_weight));
    add_term(scaled(scores.losses[i], options.loss_weights[i]));
  }
  if (!scores.total.defined()) fail("{} was compiled without a loss", model.base().title());
  for (const Tensor& penalty : model.losses()) {
    add_term(scaled(penalty, share.of_samples));
    scores.is_penalized = true;
  }
  return scores;
}

void Compiled::add(Totals& sums, const Model& model, const Batch& batch, const Scores& scores) const {
  const auto add_loss = [&](const Tensor& loss, double& sum) {
    when_read(loss, [&sum, samples = scores.batch_size](std::span<const double> mean) {
      sum += samples * mean[0];
    });
  };
  sums[samples_at] += static_cast<double>(batch.size());
  add_loss(scores.total, sums[loss_at]);
  for (std::size_t i = 0; i < loss_names_.size(); ++i) {
    if (!loss_names_[i].empty()) add_loss(scores.losses[i], sums[outputs_at + i]);
  }
  std::vector<Tensor> predictions(scores.logits.size());
  for (const LoggedMetric& each : metrics_) {
    Tensor& y_pred = predictions[each.output];
    if (!y_pred.defined()) y_pred = model.output_activation(each.output)(scores.logits[each.output]);
    const std::optional<losses::Loss>& loss = options.loss[each.output];
    const bool converts =
        loss && loss->from_logits() && each.metric.formula().takes_probabilities(y_pred.shape());
    each.metric.add_to(each.part_of(sums), batch.y[each.output],
                       converts ? loss->probabilities(y_pred.detached()) : y_pred,
                       each.weighted ? batch.sample_weight : Tensor());
  }
}

Logs Compiled::logs(const Totals& sums) const {
  Logs result;
  result.set("loss", sums[loss_at] / sums[samples_at]);
  for (std::size_t i = 0; i < loss_names_.size(); ++i) {
    if (!loss_names_[i].empty()) result.set(loss_names_[i], sums[outputs_at + i] / sums[samples_at]);
  }
  for (const LoggedMetric& each : metrics_)
    result.set(each.name, each.metric.formula().result(each.part_of(sums)));
  return result;
}

std::optional<bool> Compiled::higher_is_better(std::string_view name) const {
  if (name == "loss" || std::ranges::count(loss_names_, name) > 0) return false;
  const auto found = std::ranges::find(metrics_, name, &LoggedMetric::name);
  return found == metrics_.end() ? std::nullopt : found->metric.formula().higher_is_better();
}

std::vector<std::span<double>> Compiled::split_totals() {
  std::vector parts{std::span(totals).first(outputs_at + loss_names_.size())};
  for (const LoggedMetric& each : metrics_) parts.push_back(each.part_of(totals));
  return parts;
}

void Model::compile(const CompileOptions& options) const {
  if (options.loss.empty())
    fail(R"(compile: a loss is needed, such as .loss = "sparse_categorical_crossentropy")");
  compiled() = std::make_shared<Compiled>(*this, options);
}

const Model& Model::to(Device device) const {
  network().move_to(device);
  if (compiled()) optimizer().follow_weights();
  return *this;
}

optim::Optimizer Model::optimizer() const { return Compiled::of(*this, "optimizer")->options.optimizer; }

void Model::reset_metrics() const { std::ranges::fill(Compiled::of(*this, "reset_metrics")->totals, 0); }

}  // namespace spool
