#include "spool/autograd/tape.hpp"
#include "spool/models/compiled.hpp"
#include "spool/models/passes.hpp"

namespace spool {

void require_positive(std::string_view option, std::optional<Index> value) {
  if (value && *value < 1) fail("{} must be positive; received {}", option, *value);
}

Dataset in_batches(const Dataset& data, std::optional<Index> batch_size) {
  require_positive("batch_size", batch_size);
  if (!batch_size) return data;
  if (data.is_batched())
    fail("the Dataset is batched already, so leave out batch_size; received {}", *batch_size);
  return data.batch(*batch_size);
}

std::optional<Index> steps_within(const Dataset& data, std::optional<Index> limit) {
  require_positive("steps", limit);
  if (limit && data.steps()) return std::min(*limit, *data.steps());
  return limit ? limit : data.steps();
}

Logs evaluate_batches(const Model& model, Epoch batches, std::optional<Index> steps, Progress& progress) {
  const std::shared_ptr<Compiled> compiled = Compiled::of(model, "evaluate");
  const PauseRecording unseen;
  // A tracker of its own, since a callback may evaluate in the middle of an epoch.
  Tracker tracker = compiled->tracker;
  tracker.reset();
  Index step = 0;
  for (const Batch& batch : batches) {
    in_context([&] { return fmt::format("step {}", step + 1); },
               [&] { tracker.add(model, batch, compiled->score(model, batch, false)); });
    progress.advance(tracker.logs());
    if (++step == steps) break;
  }
  if (step == 0) fail("there are no samples");
  return tracker.logs();
}

Logs Model::evaluate(const Dataset& data, const EvaluateOptions& options) const {
  Compiled::of(*this, "evaluate");
  return in_context([] { return "evaluate"; },
                    [&] {
                      if (options.sample_weight.defined())
                        fail("a Dataset carries its own sample weights; leave out sample_weight");
                      const Dataset batched = in_batches(data, options.batch_size);
                      Progress progress(options.verbose, "Evaluate", steps_within(batched, options.steps));
                      Logs logs = evaluate_batches(*this, batched.epoch(), options.steps, progress);
                      progress.finish(logs);
                      return logs;
                    });
}

Logs Model::evaluate(const Tensors& x, const Tensors& y, const EvaluateOptions& options) const {
  const std::shared_ptr<Compiled> compiled = Compiled::of(*this, "evaluate");
  const Dataset data = in_context([] { return "evaluate"; },
                                  [&] {
                                    return compiled->checked(*this, {x, y, options.sample_weight});
                                  });
  return evaluate(data,
                  {.batch_size = options.batch_size, .verbose = options.verbose, .steps = options.steps});
}

}  // namespace spool
