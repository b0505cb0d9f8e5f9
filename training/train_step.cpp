// One batch of training or testing. A step on a device reads from it once, just before the update.

#include <cmath>

#include "spool/autograd/ops.hpp"
#include "spool/autograd/readback.hpp"
#include "spool/autograd/record.hpp"
#include "spool/autograd/tape.hpp"
#include "spool/kernels/optimizer.hpp"
#include "spool/layers/base/layer_state.hpp"
#include "spool/training/batches.hpp"
#include "spool/training/cut_weights.hpp"
#include "spool/training/step_parts.hpp"

namespace spool {
namespace {

/// Refuses a model that certainly cannot learn.
void check_trainable(const Model& model, const Compiled& compiled, const std::vector<Variable>& trained) {
  if (trained.empty() && !model.weights().empty())
    fail("{} has no trainable weights; call set_trainable(true) on the layers to train",
         model.base().title());
  for (std::size_t i = 0; i < compiled.options.loss.size(); ++i) {
    const SymbolicTensor& output = model.outputs()[i];
    if (compiled.options.loss[i] && model.output_activation(i).is_softmax() && output.shape()[-1] == 1) {
      fail(R"({}: a softmax over one unit always gives 1; use "sigmoid", or a unit for each class)",
           detail::layer_of(output).base().title());
    }
  }
}

/// The weights that may be cut off from the loss, and that refuse_cut_weights has not yet seen: those with no
/// gradient, and those whose gradient may come from their regularizer alone.
std::vector<Variable> suspects_among(const std::vector<Variable>& weights,
                                     const std::vector<Tensor>& gradients, const Model& model,
                                     bool is_penalized) {
  std::unordered_set<const void*> penalized;
  if (is_penalized) {
    for (const LayerBase* layer : detail::all_layers(model.base())) {
      for (const LayerBase::State::Weight& weight : layer->state().weights) {
        if (weight.regularizer) penalized.insert(weight.variable.identity());
      }
    }
  }
  std::vector<Variable> suspects;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const void* identity = weights[i].identity();
    if ((!gradients[i].defined() || penalized.contains(identity)) &&
        !model.compiled()->inspected.contains(identity))
      suspects.push_back(weights[i]);
  }
  return suspects;
}

/// The gradient of each weight, which is undefined if the loss rightly does not depend on it.
std::vector<Tensor> backpropagate(GradientTape& tape, const Scores& scores,
                                  const std::vector<Variable>& weights, const Model& model,
                                  const Batch& batch) {
  const bool is_connected = detail::is_tracked(std::array{TensorRef(scores.total)});
  std::vector<Tensor> gradients =
      tape.gradient(scores.total, weights, {.unconnected_gradients = Unconnected::none});
  const std::vector<Variable> suspects = suspects_among(weights, gradients, model, scores.is_penalized);
  if (!suspects.empty()) refuse_cut_weights(model, *model.compiled(), batch, suspects);
  for (const Variable& weight : suspects) model.compiled()->inspected.insert(weight.identity());
  if (!is_connected)
    fail("the loss depends on no trainable weight; write your own losses and layers in differentiable ops");
  return gradients;
}

}  // namespace

void require_finite(const Tensor& loss) {
  when_read(loss, [](std::span<const double> value) {
    if (std::isfinite(value[0])) return;
    fail("the loss is {}, so no weight was changed. Look for NaN in the data, or lower the learning rate",
         std::isnan(value[0]) ? "NaN" : "infinite");
  });
}

void require_finite(const Rollback& statistics) {
  std::vector<Tensor> values(statistics.variables.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (statistics.has_changed(i) && is_float(statistics.variables[i].dtype()))
      values[i] = statistics.variables[i];
  }
  if (std::ranges::none_of(values, &Tensor::defined)) return;
  // One kernel takes the norms of all. A norm can also overflow, so the elements have the last word.
  when_read(kernels::squared_norms(values), [&statistics](std::span<const double> norms) {
    for (std::size_t i = 0; i < norms.size(); ++i) {
      const Variable& statistic = statistics.variables[i];
      if (std::isfinite(norms[i]) || ops::min(ops::isfinite(statistic)).item() == 1) continue;
      fail(R"("{}" would become NaN or infinite, so no weight was changed. Rescale the inputs)",
           statistic.name());
    }
  });
}

void merge(const Replicas& replicas, const Share& share, const optim::Optimizer& optimizer,
           const Rollback& statistics, Totals& totals, std::vector<Tensor>& gradients) {
  std::vector<double> figures = totals;
  for (std::size_t i = 0; i < statistics.variables.size(); ++i)
    figures.push_back(statistics.has_changed(i) && is_float(statistics.variables[i].dtype()) ? 1 : 0);
  figures.push_back(replicas.rank() == 0 ? optimizer.learning_rate() : 0);
  replicas.sum(figures);
  std::copy_n(figures.begin(), totals.size(), totals.begin());
  if (figures.back() != optimizer.learning_rate()) optimizer.set_learning_rate(figures.back());

  // The statistics travel behind the gradients, in the same message.
  const std::size_t count = gradients.size();
  std::vector<Variable> changed;
  for (std::size_t i = 0; i < statistics.variables.size(); ++i) {
    if (figures[totals.size() + i] == 0) continue;
    changed.push_back(statistics.variables[i]);
    gradients.push_back(changed.back().value() * share.of_samples);
  }
  if (!gradients.empty()) gradients = replicas.sum(gradients);
  for (std::size_t i = 0; i < changed.size(); ++i) changed[i].assign(gradients[count + i]);
  gradients.resize(count);
}

Logs run_train_step(const Model& model, const Batch& part, const Replicas& replicas,
                    const std::function<void()>& meanwhile) {
  const PauseRecording unseen;
  if (model.compiled()) build_for(model, part);
  const std::shared_ptr<Compiled> compiled = Compiled::of(model, "train_step");
  if (compiled->options.step) {
    run_own_step(model, part, replicas, true, compiled->totals, compiled->figures);
    return compiled->logs();
  }
  const optim::Optimizer& optimizer = compiled->options.optimizer;
  const std::vector<Variable> weights = model.trainable_weights();
  check_trainable(model, *compiled, weights);
  const Share share(part, replicas);

  // A forward pass may change these, such as a moving mean.
  Rollback statistics(model.non_trainable_weights());
  // The replicas' totals are added up, so only one of them starts from those of the earlier steps.
  Totals totals = replicas.rank() == 0 ? compiled->totals : Totals(compiled->totals.size());
  std::vector<Tensor> gradients(weights.size());
  std::vector<double> norms;
  Readback readback;
  if (share.of_samples > 0) {
    const Batch batch = on_device_of(model, part);
    GradientTape tape;  // It ends with this block, so the optimizer can overwrite the weights in place
    const Scores scores = compiled->score(model, batch, share, true);
    if (!weights.empty()) gradients = backpropagate(tape, scores, weights, model, batch);
    require_finite(scores.total);
    require_finite(statistics);
    compiled->add(totals, model, batch, scores);
  }
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (!gradients[i].defined()) gradients[i] = ops::zeros_like(weights[i]);
  }
  if (replicas.size() > 1) {
    readback.finish();  // Replicas exchange their values on the host
    merge(replicas, share, optimizer, statistics, totals, gradients);
  }
  when_read(optimizer.squared_norms(gradients, weights),
            [&](std::span<const double> read) { norms.assign(read.begin(), read.end()); });
  if (meanwhile) meanwhile();
  readback.finish();

  Logs logs = compiled->logs(totals);
  optimizer.apply(gradients, weights, std::move(norms));  // The last thing that can fail
  statistics.keep();
  compiled->totals.swap(totals);
  return logs;
}

Logs Model::train_step(const Batch& part, const Replicas& replicas) const {
  return run_train_step(*this, part, replicas);
}

Logs Model::train_on_batch(const Tensors& x, const Tensors& y, const TrainOnBatchOptions& options) const {
  Compiled::of(*this, "train_on_batch");
  reset_metrics();
  const Batch batch{x, y, options.sample_weight};
  build_for(*this, batch);
  return train_step(options.class_weight.empty() ? batch : class_weigher(*this, options.class_weight)(batch));
}

Logs Model::test_on_batch(const Tensors& x, const Tensors& y, const TestOnBatchOptions& options) const {
  return evaluate(x, y,
                  {.batch_size = Batch{x}.size(), .verbose = 0, .sample_weight = options.sample_weight});
}

}  // namespace spool
