#include "spool/models/profile.hpp"

#include <chrono>
#include <optional>

#include "spool/autograd/ops/arithmetic.hpp"
#include "spool/autograd/ops/reduce.hpp"
#include "spool/autograd/record.hpp"
#include "spool/autograd/tape.hpp"
#include "spool/kernels/backend.hpp"
#include "spool/models/network.hpp"

namespace spool {
namespace {

class Stopwatch {
 public:
  /// What happened since the last lap.
  Profile::Pass lap() {
    const auto now = std::chrono::steady_clock::now();
    return {std::chrono::duration<double>(now - std::exchange(start_, now)).count(),
            std::exchange(kernels::operation_count, 0)};
  }

 private:
  std::chrono::steady_clock::time_point start_;
};

std::string names_of(const OpGraph::Node& node) {
  std::string names;
  for (const Origin& origin : node.origins) names += (names.empty() ? "" : " + ") + origin.name;
  return names;
}

void add(Profile::Pass& total, const Profile::Pass& lap) {
  total.seconds += lap.seconds;
  total.operations += lap.operations;
}

Profile measure(const Model& model, const Tensors& x, bool training) {
  Profile profile;
  Stopwatch watch;
  std::optional<std::size_t> in_backward;  // the step whose backward pass is running
  const auto turn_to = [&](std::optional<std::size_t> step) {
    const Profile::Pass lap = watch.lap();
    if (in_backward) add(profile.steps[*in_backward].backward, lap);
    in_backward = step;
  };

  std::optional<GradientTape> tape;
  if (training) tape.emplace();
  watch.lap();
  const std::vector<Tensor> outputs = model.as<Network>()->run(
      x, training, false, [&](const OpGraph::Node& node, Inputs, std::vector<Tensor>& results) {
        Tensor& output = results[0];
        // The ops of one layer share a row.
        if (profile.steps.empty() || profile.steps.back().layers != node.origins[0].name)
          profile.steps.emplace_back();
        profile.steps.back().layers = names_of(node);
        profile.steps.back().output_shape = output.shape();
        add(profile.steps.back().forward, watch.lap());
        output = record(output.detached(), {output},
                        [&, index = profile.steps.size() - 1](const Tensor& dy, Needs) {
                          turn_to(index);
                          return Gradients{dy};
                        });
        watch.lap();
      });
  if (!training) return profile;

  Tensor total = ops::sum(outputs[0]);
  for (std::size_t i = 1; i < outputs.size(); ++i) total += ops::sum(outputs[i]);
  tape->gradient(total, model.trainable_weights(), {.unconnected_gradients = Unconnected::zero});
  turn_to({});
  return profile;
}

std::string cells_of(const Profile::Pass& pass) {
  const std::string rate =
      pass.operations > 0 ? fmt::format("{:.0f}", pass.operations / pass.seconds / 1e9) : "";
  return fmt::format("{:>12.3f}{:>9}", pass.seconds * 1e3, rate);
}

}  // namespace

Profile profile(const Model& model, const Tensors& x, const ProfileOptions& options) {
  if (options.repeats < 1) fail("profile: repeats must be at least 1; received {}", options.repeats);
  const PauseRecording unseen;
  const Model copy = model.clone();  // since a training pass moves statistics and random streams
  std::vector<Tensor> batch;
  for (const Tensor& input : x) batch.push_back(input.to(copy.device()));
  copy.call(batch);  // builds it
  Profile best = measure(copy, batch, options.training);
  for (int i = 1; i < options.repeats; ++i) {
    const Profile next = measure(copy, batch, options.training);
    for (std::size_t step = 0; step < best.steps.size(); ++step) {
      for (const auto pass : {&Profile::Step::forward, &Profile::Step::backward}) {
        double& seconds = (best.steps[step].*pass).seconds;
        seconds = std::min(seconds, (next.steps[step].*pass).seconds);
      }
    }
  }
  return best;
}

std::string to_string(const Profile& profile) {
  Profile::Step total{"Total", {}, {}, {}};
  std::size_t width = total.layers.size();
  for (const Profile::Step& step : profile.steps) {
    width = std::max(width, step.layers.size());
    for (const auto pass : {&Profile::Step::forward, &Profile::Step::backward}) {
      (total.*pass).seconds += (step.*pass).seconds;
      (total.*pass).operations += (step.*pass).operations;
    }
  }
  std::string table = fmt::format("{:<{}}  {:<22}{:>12}{:>9}{:>12}{:>9}", "Layers", width, "Output shape",
                                  "Forward ms", "GFLOP/s", "Backward ms", "GFLOP/s");
  const auto add_row = [&](const Profile::Step& step, const std::string& shape) {
    table += fmt::format("\n{:<{}}  {:<22}{}{}", step.layers, width, shape, cells_of(step.forward),
                         cells_of(step.backward));
  };
  for (const Profile::Step& step : profile.steps) add_row(step, to_string(step.output_shape));
  add_row(total, "");
  return table;
}

}  // namespace spool
