#include "spool/training/compiled.hpp"

#include <cmath>

#include "spool/autograd/ops.hpp"
#include "spool/layers/base/layer_state.hpp"
#include "spool/losses/targets.hpp"
#include "spool/models/network.hpp"

namespace spool {
namespace {

using MetricLists = std::vector<OneOrMore<metrics::Metric>>;

/// A Sequential that has seen no data has no graph yet, but one output for sure.
std::vector<std::string> outputs_of(const Model& model) {
  return model.built() ? model.output_names() : std::vector<std::string>{"output"};
}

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

CompileOptions for_each_output(CompileOptions options, std::size_t outputs) {
  spread("loss", options.loss, outputs, {});
  spread("loss_weights", options.loss_weights, outputs, 1.0);
  spread_metrics("metrics", options.metrics, outputs);
  spread_metrics("weighted_metrics", options.weighted_metrics, outputs);
  return options;
}

void check_count(const Model& model, const std::vector<Tensor>& y, std::size_t outputs) {
  if (y.size() == outputs) return;
  fail("{} needs targets for each of its {} outputs; received {}", model.base().title(), outputs, y.size());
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

Compiled::Compiled(const Model& model, CompileOptions given)
    : options(for_each_output(std::move(given), outputs_of(model).size())),
      tracker(options, outputs_of(model)) {}

std::shared_ptr<Compiled> Compiled::of(const Model& model, std::string_view caller) {
  if (!model.compiled()) {
    fail(R"({}: {} is not compiled; first call compile({{.optimizer = "adam", .loss = ...}}))", caller,
         model.base().title());
  }
  return model.compiled();
}

Scores Compiled::score(const Model& model, const Batch& batch, const Share& share, bool training) const {
  check_count(model, batch.y, options.loss.size());
  Scores scores{model.call_for_logits(batch.x, {.training = training}),
                std::vector<Tensor>(batch.y.size()),
                {},
                share.batch_size};
  const auto add = [&total = scores.total](const Tensor& term) {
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
    add(scaled(scores.losses[i], options.loss_weights[i]));
  }
  if (!scores.total.defined()) fail("{} was compiled without a loss", model.base().title());
  for (const Tensor& penalty : model.losses()) {
    add(scaled(penalty, share.of_samples));
    scores.is_penalized = true;
  }
  return scores;
}

Dataset Compiled::checked(const Model& model, const Batch& samples) const {
  const Index count = samples.size();
  if (count == 0) fail("there are no samples");
  check_count(model, samples.y, options.loss.size());
  build_for(model, samples);
  for (std::size_t i = 0; i < samples.y.size(); ++i) {
    const Shape output = model.outputs()[i].shape();
    if (options.loss[i] && !output.empty())
      options.loss[i]->check_targets(samples.y[i], output.with(0, count));
  }
  check_inputs(model, samples.x);
  return Dataset::from_batch(samples);
}

void build_for(const Model& model, const Batch& batch) {
  if (model.built()) return;
  if (batch.x.size() != 1 || batch.size() == 0)
    fail("{} needs one input, with samples", model.base().title());
  model.build(batch.x[0].shape().with(0, None),
              batch.x[0].dtype() == DType::float64 ? DType::float64 : DType::float32);
}

void check_inputs(const Model& model, const std::vector<Tensor>& x) {
  if (model.built()) detail::in_layer(model.base(), [&] { model.as<Network>()->check_inputs(x); });
}

std::function<Batch(Batch)> class_weigher(const Model& model, const std::map<int, double>& class_weight) {
  if (model.outputs().size() != 1 || model.output_shape()[-1] == None) {
    fail(
        "class_weight needs a model of one output, with a known number of classes; use sample_weight "
        "instead");
  }
  const Shape output = model.output_shape();
  const Index classes = std::max<Index>(output[-1], 2);
  std::vector<double> weights(static_cast<std::size_t>(classes), 1);
  for (const auto& [label, weight] : class_weight) {
    if (label < 0 || label >= classes) {
      fail("class_weight: there is no class {}; the model's output has the classes 0 to {}", label,
           classes - 1);
    }
    if (!(weight >= 0 && std::isfinite(weight))) {
      fail("class_weight: a weight must be finite and not negative; class {} has {}", label, weight);
    }
    weights[static_cast<std::size_t>(label)] = weight;
  }

  return [model, output, classes, table = Tensor({classes}, weights)](Batch batch) {
    check_count(model, batch.y, 1);
    const Tensor& y = batch.y[0];
    const bool one_hot = y.rank() == output.rank() && y.rank() > 1 && y.shape()[-1] > 1;
    Tensor each = ops::take(
        table, losses::class_numbers("class_weight", one_hot ? ops::argmax(y, {.axis = -1}) : y, classes));
    if (batch.sample_weight.defined()) each *= losses::weights_for("class_weight", batch.sample_weight, each);
    batch.sample_weight = each;
    return batch;
  };
}

void Model::compile(const CompileOptions& options) const {
  if (options.loss.empty())
    fail(R"(compile: a loss is needed, such as .loss = "sparse_categorical_crossentropy")");
  compiled() = std::make_shared<Compiled>(*this, options);
}

optim::Optimizer Model::optimizer() const { return Compiled::of(*this, "optimizer")->options.optimizer; }

void Model::reset_metrics() const { std::ranges::fill(Compiled::of(*this, "reset_metrics")->totals, 0); }

}  // namespace spool
