// One batch of training or testing.

#include <cmath>

#include "spool/autograd/record.hpp"
#include "spool/autograd/tape.hpp"
#include "spool/models/compiled.hpp"

namespace spool {
namespace {

/// The values that a model's other weights, such as moving statistics, had before a forward pass.
class Snapshot {
 public:
  explicit Snapshot(std::vector<Variable> weights)
      : weights_(std::move(weights)), values_(weights_.begin(), weights_.end()) {}

  void require_finite() const {
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      if (!changed(i)) continue;
      const std::vector<double> now = weights_[i].value().to_vector();
      if (!std::ranges::all_of(now, [](double value) { return std::isfinite(value); })) {
        fail(R"("{}" would become NaN or infinite, so no weight was changed. Rescale the inputs)",
             weights_[i].name());
      }
    }
  }

  void restore() const {
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      if (changed(i)) weights_[i].assign(values_[i]);
    }
  }

 private:
  bool changed(std::size_t i) const { return Tensor(weights_[i]).id() != values_[i].id(); }

  std::vector<Variable> weights_;
  std::vector<Tensor> values_;
};

struct Backpropagation {
  Scores scores;
  std::vector<Tensor> gradients;
};

/// The tape ends here, so that nothing holds a weight's value when the optimizer overwrites it.
Backpropagation backpropagate(const Model& model, const Compiled& compiled, const Batch& batch,
                              const std::vector<Variable>& weights) {
  GradientTape tape;
  Backpropagation result{compiled.score(model, batch, true), {}};
  if (weights.empty()) return result;
  if (!detail::is_tracked(std::array{TensorRef(result.scores.total)})) {
    fail("the loss depends on no trainable weight; write your own losses and layers in differentiable ops");
  }
  result.gradients =
      tape.gradient(result.scores.total, weights, {.unconnected_gradients = Unconnected::zero});
  return result;
}

}  // namespace

Logs Model::train_step(const Batch& batch) const {
  const std::shared_ptr<Compiled> compiled = Compiled::of(*this, "train_step");
  const PauseRecording unseen;
  build_for(*this, batch);
  const std::vector<Variable> trainable = trainable_weights();
  const Snapshot before(non_trainable_weights());
  try {
    const auto [scores, gradients] = backpropagate(*this, *compiled, batch, trainable);

    // The trainable weights are untouched so far: this is where replicas would average their gradients.
    if (const double loss = scores.total.item(); !std::isfinite(loss)) {
      fail("the loss is {}, so no weight was changed. Look for NaN in the data, or lower the learning rate",
           std::isnan(loss) ? "NaN" : "infinite");
    }
    before.require_finite();
    compiled->tracker.add(*this, batch, scores);
    compiled->options.optimizer.apply(gradients, trainable);
  } catch (...) {
    before.restore();
    throw;
  }
  return compiled->tracker.logs();
}

Logs Model::train_on_batch(const Tensors& x, const Tensors& y, const TrainOnBatchOptions& options) const {
  Compiled::of(*this, "train_on_batch")->tracker.reset();
  const Batch batch{x, y, options.sample_weight};
  build_for(*this, batch);
  return train_step(options.class_weight.empty() ? batch : class_weigher(*this, options.class_weight)(batch));
}

Logs Model::test_on_batch(const Tensors& x, const Tensors& y, const TestOnBatchOptions& options) const {
  return evaluate(x, y,
                  {.batch_size = Batch{x}.size(), .verbose = 0, .sample_weight = options.sample_weight});
}

}  // namespace spool
