#pragma once

#include <cstdint>
#include <optional>

#include "spool/models/model.hpp"

namespace spool {

/// Where a call to fit stands. While it lives, its callbacks belong to it.
struct TrainingRun {
  TrainingRun(Model trained, const FitOptions& given, std::optional<Index> data_steps, bool has_validation);
  ~TrainingRun();
  TrainingRun(const TrainingRun&) = delete;
  TrainingRun& operator=(const TrainingRun&) = delete;

  bool validates_after(int ended) const { return validates && (ended + 1) % options.validation_freq == 0; }
  /// Whether this is the replica that prints and writes files.
  bool leads() const { return replicas.rank() == 0; }
  template <class... Arguments>
  void say(int verbose, fmt::format_string<const Arguments&...> line, const Arguments&... arguments) const {
    if (verbose > 0 && leads()) fmt::print("{}\n", fmt::format(line, arguments...));
  }

  /// Lists all that the rest of the run depends on: the members from `epoch` on, the model's weights and
  /// random streams, the optimizer, the running metrics and the callbacks.
  void list_state(SavedState& state);

  Model model;
  const FitOptions& options;
  const Replicas& replicas = options.replicas;
  std::optional<Index> steps;      ///< In an epoch, if known
  Index number;                    ///< How many calls to this model's fit have ended before
  const Batch* samples = nullptr;  ///< If fit was given tensors
  bool validates;                  ///< After some epochs at least

  /// The next batch to train on. During on_epoch_end that is the first of the next epoch.
  int epoch = options.initial_epoch;
  Index step = 0;
  Index steps_taken = 0;
  bool stopped = false;
  std::uint64_t seed = random::new_seed();  ///< Of the data's order
  /// Under steps_per_epoch, the pass that a stream is in, and the number of batches before that pass.
  int stream_pass = 0;
  Index stream_pass_start = 0;
  History history;
};

}  // namespace spool
