#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "spool/models/model.hpp"

namespace spool {

/// Where a call to fit stands. While it lives, its callbacks belong to it.
struct TrainingRun {
  TrainingRun(Model trained, const FitOptions& options, std::optional<Index> epoch_steps,
              bool has_validation);
  ~TrainingRun();
  TrainingRun(const TrainingRun&) = delete;
  TrainingRun& operator=(const TrainingRun&) = delete;

  /// Calls a hook of each callback.
  template <class Hook, class... Arguments>
  void notify(Hook hook, Arguments&&... arguments) const {
    for (Callback* callback : callbacks) (callback->*hook)(arguments...);
  }

  bool validates_after(int number) const { return validates && (number + 1) % validation_freq == 0; }

  /// Lists all that the rest of the run depends on: the members from `epoch` on, the model's weights and
  /// random streams, the optimizer, the running metrics and the callbacks.
  void list_state(SavedState& state);

  Model model;
  std::vector<Callback*> callbacks;
  std::optional<Index> steps;  ///< In an epoch, if known
  bool validates;              ///< After some epochs at least
  int validation_freq;

  /// The next batch to train on. During on_epoch_end that is the first of the next epoch.
  int epoch;
  Index step = 0;
  Index steps_taken = 0;
  bool stopped = false;
  std::uint64_t seed;  ///< Of the data's order
  History history;
};

}  // namespace spool
