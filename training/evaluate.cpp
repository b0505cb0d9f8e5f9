#include "spool/autograd/readback.hpp"
#include "spool/autograd/tape.hpp"
#include "spool/models/saved_state.hpp"
#include "spool/training/loops.hpp"
#include "spool/training/step_parts.hpp"

namespace spool {
namespace {

std::optional<Logs> evaluate_dataset(const Model& model, const Dataset& data,
                                     const EvaluateOptions& options) {
  const Replicas& replicas = options.replicas;
  std::uint64_t seed = random::global_generator().state().seed;
  replicas.broadcast([&](SavedState& state) {
    state("weights", model.weights());
    state("seed", seed);
  });
  const Dataset parts = in_batches(data, options.batch_size).shard(replicas.size(), replicas.rank());
  Progress progress(replicas.rank() == 0 ? options.verbose : 0, "Evaluate",
                    steps_within(parts, options.steps));
  std::optional<Logs> logs =
      evaluate_batches(model, parts.epoch(0, {seed}), options.steps, replicas, options.stop_token, progress);
  if (logs) progress.finish(*logs);
  return logs;
}

/// Throws only once the replicas have ended the loop together, so that each of them sees Cancelled.
Logs unless_cancelled(std::optional<Logs> logs) {
  if (!logs) throw Cancelled("evaluate: was cancelled by its stop_token");
  return std::move(*logs);
}

}  // namespace

std::optional<Logs> evaluate_batches(const Model& model, Epoch parts, std::optional<Index> steps,
                                     const Replicas& replicas, const std::stop_token& stop_token,
                                     Progress& progress) {
  const std::shared_ptr<Compiled> compiled = Compiled::of(model, "evaluate");
  const PauseRecording unseen;
  Totals totals;
  Figures figures;
  Index step = 0;
  for (const Batch& part : parts) {
    double votes = stop_token.stop_requested() ? 1 : 0;
    replicas.sum({&votes, 1});
    if (votes > 0) return {};
    const auto add_batch = [&] {
      if (part.size() > 0) build_for(model, part);
      totals.resize(Compiled::of(model, "evaluate")->totals.size());
      if (compiled->options.step) return run_own_step(model, part, replicas, false, totals, figures);
      const Share share(part, replicas);
      if (share.of_samples == 0) return;
      const Batch batch = on_device_of(model, part);
      Readback readback;
      compiled->add(totals, model, batch, compiled->score(model, batch, share, false));
      readback.finish();
    };
    in_context([&] { return fmt::format("step {}", step + 1); }, add_batch);
    progress.advance(compiled->logs(totals, figures));
    if (++step == steps) break;
  }
  if (step == 0) fail("there are no samples");
  replicas.sum(totals);
  return compiled->logs(totals, figures);
}

Logs Model::evaluate(const Dataset& data, const EvaluateOptions& options) const {
  return unless_cancelled(run_loop("evaluate", *this, options.replicas, [&] {
    if (options.sample_weight.defined())
      fail("a Dataset carries its own sample weights; leave out sample_weight");
    return evaluate_dataset(*this, data, options);
  }));
}

Logs Model::evaluate(const Tensors& x, const Tensors& y, const EvaluateOptions& options) const {
  return unless_cancelled(run_loop("evaluate", *this, options.replicas, [&] {
    return evaluate_dataset(*this, checked_dataset(*this, {x, y, options.sample_weight}), options);
  }));
}

}  // namespace spool
