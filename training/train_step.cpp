// One batch of training or testing.

#include <cmath>

#include "spool/autograd/ops/arithmetic.hpp"
#include "spool/autograd/record.hpp"
#include "spool/autograd/tape.hpp"
#include "spool/layers/base/layer_state.hpp"
#include "spool/training/cut_weights.hpp"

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

/// A step, which changes either all or nothing. Only a forward pass changes weights before the end, such as
/// moving statistics, so those are remembered and put back if the step fails.
class Step {
 public:
  Step(const Model& model, Compiled& compiled, const Replicas& replicas)
      : model_(model),
        compiled_(compiled),
        replicas_(replicas),
        totals_(replicas.rank() == 0 ? compiled.totals : compiled.tracker.zeros()) {}

  Logs take(const Batch& batch) try {
    check_trainable(model_, compiled_, weights_);
    const Share share(batch, replicas_);
    if (share.of_samples > 0) {
      const Scores scores = backpropagate(batch, share);
      require_finite(scores.total.item());
      compiled_.tracker.add(totals_, model_, batch, scores);
    } else {
      gradients_.resize(weights_.size());
    }
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      if (!gradients_[i].defined()) gradients_[i] = Tensor::full(weights_[i].shape(), 0, weights_[i].dtype());
    }
    if (replicas_.size() > 1) merge(share);

    Logs logs = compiled_.tracker.logs(totals_);
    compiled_.options.optimizer.apply(gradients_, weights_);  // The last thing that can fail
    compiled_.totals.swap(totals_);
    return logs;
  } catch (...) {
    for (std::size_t i = 0; i < before_.size(); ++i) {
      if (has_moved(i)) statistics_[i].overwrite() = before_[i];  // Unlike assign(), this takes no memory
    }
    throw;
  }

 private:
  bool has_moved(std::size_t i) const { return Tensor(statistics_[i]).id() != before_[i].id(); }

  /// The tape ends here, so that nothing holds a weight's value when the optimizer overwrites it.
  Scores backpropagate(const Batch& batch, const Share& share) {
    GradientTape tape;
    Scores scores = compiled_.score(model_, batch, share, true);
    if (weights_.empty()) return scores;
    const bool is_connected = detail::is_tracked(std::array{TensorRef(scores.total)});
    gradients_ = tape.gradient(scores.total, weights_, {.unconnected_gradients = Unconnected::none});
    inspect_idle_weights(batch, scores.is_penalized);
    if (!is_connected)
      fail("the loss depends on no trainable weight; write your own losses and layers in differentiable ops");
    return scores;
  }

  /// Asks once of each weight why it has no gradient. One with a penalty has a gradient from that in any
  /// case.
  void inspect_idle_weights(const Batch& batch, bool is_penalized) const {
    std::unordered_set<const void*> penalized;
    if (is_penalized) {
      for (const LayerBase* layer : detail::all_layers(model_.base())) {
        for (const LayerBase::State::Weight& weight : layer->state().weights) {
          if (weight.regularizer) penalized.insert(weight.variable.identity());
        }
      }
    }
    std::vector<Variable> suspects;
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      const void* identity = weights_[i].identity();
      if ((!gradients_[i].defined() || penalized.contains(identity)) &&
          !compiled_.inspected.contains(identity))
        suspects.push_back(weights_[i]);
    }
    if (suspects.empty()) return;
    refuse_cut_weights(model_, compiled_, batch, suspects);
    for (const Variable& weight : suspects) compiled_.inspected.insert(weight.identity());
  }

  void require_finite(double loss) const {
    const auto is_finite = [](double value) { return std::isfinite(value); };
    if (!is_finite(loss)) {
      fail("the loss is {}, so no weight was changed. Look for NaN in the data, or lower the learning rate",
           std::isnan(loss) ? "NaN" : "infinite");
    }
    for (std::size_t i = 0; i < statistics_.size(); ++i) {
      if (has_moved(i) && !std::ranges::all_of(statistics_[i].value().to_vector(), is_finite)) {
        fail(R"("{}" would become NaN or infinite, so no weight was changed. Rescale the inputs)",
             statistics_[i].name());
      }
    }
  }

  /// Gives every replica the totals and gradients of the whole batch, the mean of each statistic that has
  /// moved on any, and the learning rate of rank 0.
  void merge(const Share& share) {
    const optim::Optimizer& optimizer = compiled_.options.optimizer;
    std::vector<double> figures = totals_;
    for (std::size_t i = 0; i < statistics_.size(); ++i)
      figures.push_back(has_moved(i) && is_float(statistics_[i].dtype()) ? 1 : 0);
    figures.push_back(replicas_.rank() == 0 ? optimizer.learning_rate() : 0);
    replicas_.sum(figures);
    std::copy_n(figures.begin(), totals_.size(), totals_.begin());
    if (figures.back() != optimizer.learning_rate()) optimizer.set_learning_rate(figures.back());

    std::vector<Variable> moved;
    for (std::size_t i = 0; i < statistics_.size(); ++i) {
      if (figures[totals_.size() + i] == 0) continue;
      moved.push_back(statistics_[i]);
      gradients_.push_back(statistics_[i].value() * share.of_samples);
    }
    gradients_ = replicas_.sum(gradients_);
    for (std::size_t i = 0; i < moved.size(); ++i) moved[i].assign(gradients_[weights_.size() + i]);
    gradients_.resize(weights_.size());
  }

  const Model& model_;
  Compiled& compiled_;
  const Replicas& replicas_;
  Totals totals_;  // Only rank 0 brings in those of earlier steps, since all are added up
  std::vector<Variable> weights_ = model_.trainable_weights();
  std::vector<Tensor> gradients_;
  std::vector<Variable> statistics_ = model_.non_trainable_weights();
  std::vector<Tensor> before_{statistics_.begin(), statistics_.end()};
};

}  // namespace

Logs Model::train_step(const Batch& batch, const Replicas& replicas) const {
  const std::shared_ptr<Compiled> compiled = Compiled::of(*this, "train_step");
  const PauseRecording unseen;
  build_for(*this, batch);
  return Step(*this, *compiled, replicas).take(batch);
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
