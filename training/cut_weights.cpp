// A cut is an input or weight of a user's function that changes an output, though the tape sees no path
// between them. Each is found by changing that value and calling the function again.

#include "spool/training/cut_weights.hpp"

#include <algorithm>

#include "spool/autograd/ops.hpp"
#include "spool/autograd/record.hpp"
#include "spool/autograd/rollback.hpp"
#include "spool/autograd/seed_scope.hpp"
#include "spool/layers/base/layer_state.hpp"
#include "spool/models/network.hpp"

namespace spool {
namespace {

using Function = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

/// While it lives, random draws repeat and advance no stream. When it goes, the variables are as they were.
struct Trial {
  explicit Trial(std::vector<Variable> variables) : rollback(std::move(variables)) {}

  Rollback rollback;
  random::SeedScope same_draws{0};
};

bool is_tracked(const Tensor& x) { return detail::is_tracked(std::array{TensorRef(x)}); }

class Inspection {
 public:
  explicit Inspection(const std::vector<Variable>& suspects) : suspects_(suspects) {
    for (const Variable& weight : suspects) tape_.watch(weight);
  }

  /// Finds the cuts in one call of `function`, and links their ends on the tape.
  void inspect(const std::string& title, const Function& function, const std::vector<Tensor>& inputs,
               const std::vector<Variable>& weights, std::vector<Tensor>& outputs) {
    std::vector<Variable> values;
    for (const Tensor& input : inputs) values.emplace_back(input.detached());
    values.insert(values.end(), weights.begin(), weights.end());
    const auto call = [&] { return function({values.begin(), values.begin() + std::ssize(inputs)}); };

    for (std::size_t i = 0; i < values.size(); ++i) {
      const Tensor source = i < inputs.size() ? inputs[i] : Tensor(values[i]);
      if (!is_tracked(source)) continue;
      for (std::size_t j = 0; j < outputs.size(); ++j) {
        if (!is_cut(values, values[i], [&] { return call().at(j); })) continue;
        if (!is_float(outputs[j].dtype())) outputs[j] = ops::cast(outputs[j], source.dtype());
        outputs[j] =
            record(outputs[j].detached(), {outputs[j], source}, [this, source](const Tensor& dy, Needs) {
              return Gradients{dy, links_are_open_ ? ops::zeros_like(source) : Tensor()};
            });
        cuts_.push_back({title, source, outputs[j]});
      }
    }
  }

  void refuse_cuts(const Tensor& loss) {
    if (cuts_.empty()) return;
    const GradientOptions options{.unconnected_gradients = Unconnected::none};
    const std::vector<Tensor> real = tape_.gradient(loss, suspects_, options);
    links_are_open_ = true;
    for (const Cut& cut : cuts_) {
      if (!tape_.gradient(loss, cut.output, options).defined()) continue;
      const std::vector<Tensor> behind = tape_.gradient(cut.source, suspects_, options);
      for (std::size_t i = 0; i < suspects_.size(); ++i) {
        if (real[i].defined() || !behind[i].defined()) continue;
        fail(
            R"(the weight "{}" gets no gradient, since {} computes off the tape. Write it in differentiable ops )"
            "or as a CustomOp; if the weight should stay as it is, use stop_gradient there, or freeze it",
            suspects_[i].name(), cut.title);
      }
    }
  }

 private:
  struct Cut {
    std::string title;
    Tensor source;
    Tensor output;
  };

  /// Whether `output()` changes with `value`, one of `values`, off the tape and with no stop_gradient.
  static bool is_cut(const std::vector<Variable>& values, const Variable& value,
                     const std::function<Tensor()>& output) {
    const PauseRecording unseen;
    const Tensor original = value.value();
    bool is_legal = false;
    const auto output_at = [&](const Tensor& x) {
      const Trial trial(values);
      value.assign(x);
      GradientTape tape({.watch_accessed_variables = false});
      tape.watch(value);
      const Index stops = detail::gradients_stopped();
      const Tensor y = output();
      is_legal = is_legal || is_tracked(y) || detail::gradients_stopped() != stops;
      const Tensor on_host = y.copy_to("cpu");
      return std::vector(on_host.bytes().begin(), on_host.bytes().end());
    };
    const std::vector<std::byte> expected = output_at(original);
    if (is_legal) return false;
    // The first change keeps the values within their usual range, for a function that needs that.
    const Tensor reversed = ops::reshape(ops::flip(ops::reshape(original, {-1})), original.shape());
    const bool changes =
        output_at(reversed / 2 + 0.25) != expected || output_at(-0.25 - original) != expected;
    // A function with randomness of its own may use the value only now and then, as stochastic depth does.
    const int tries = changes && output_at(original) != expected ? 32 : 0;
    for (int i = 0; i < tries && !is_legal; ++i) output_at(original);
    return changes && !is_legal;
  }

  const std::vector<Variable>& suspects_;
  GradientTape tape_{{.persistent = true, .watch_accessed_variables = false}};
  std::vector<Cut> cuts_;
  bool links_are_open_ = false;
};

}  // namespace

void refuse_cut_weights(const Model& model, const Compiled& compiled, const Batch& batch,
                        const std::vector<Variable>& suspects) {
  const Trial trial(model.weights());
  Inspection inspection(suspects);
  const auto inspect_layer = [&](const OpGraph::Node& node, Inputs inputs, std::vector<Tensor>& outputs) {
    const auto* use = node.parameters<detail::OpaqueCall>();
    if (use == nullptr) return;
    const auto call = [&](const auto& xs) { return detail::call(*use->layer, xs, use->training); };
    inspection.inspect(use->layer->title(), call, {inputs.begin(), inputs.end()},
                       detail::weights_of(*use->layer), outputs);
  };
  const std::vector<Tensor> logits = model.as<Network>()->run(batch.x, true, true, inspect_layer);

  Tensor total = ops::zeros({});
  for (std::size_t i = 0; i < logits.size(); ++i) {
    const std::optional<losses::Loss>& loss = compiled.options.loss[i];
    if (!loss || compiled.options.loss_weights[i] == 0) continue;
    const auto call = [&](const auto& xs) {
      return std::vector{loss->after(model.output_activation(i), batch.y[i], xs[0], batch.sample_weight)};
    };
    std::vector<Tensor> value = call(std::vector{logits[i]});
    if (!is_tracked(value[0]))
      inspection.inspect(fmt::format(R"(the loss "{}")", loss->name()), call, {logits[i]}, {}, value);
    total += ops::cast(value[0], total.dtype());
  }
  inspection.refuse_cuts(total);
}

}  // namespace spool
