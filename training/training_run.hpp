#pragma once

#include <cstdint>
#include <optional>

#include "spool/models/model.hpp"
#include "spool/tensor/output.hpp"

namespace spool {

/// One call to fit: its data, its position in the data, and its loops. While it lives, no other run can use
/// its callbacks.
struct TrainingRun {
  /// `tensors` are those that `data` was made from, if any. `split_off` is what validation_split cut from
  /// them.
  TrainingRun(Model trained, const FitOptions& given, const Dataset& data, const Batch* tensors = nullptr,
              const std::optional<Dataset>& split_off = {});
  ~TrainingRun();
  TrainingRun(const TrainingRun&) = delete;
  TrainingRun& operator=(const TrainingRun&) = delete;

  History train();

  bool validates() const { return validation_.has_value(); }
  bool validates_after(int ended) const { return validates() && (ended + 1) % options.validation_freq == 0; }
  /// Whether this is the replica that prints and writes files.
  bool leads() const { return replicas.rank() == 0; }
  template <class... Arguments>
  void say(int verbose, fmt::format_string<const Arguments&...> line, const Arguments&... arguments) const {
    if (verbose > 0 && leads()) detail::print(fmt::format(line, arguments...));
  }

  /// Lists all that a resumed run needs: the position and order of the data, the history, the model's weights
  /// and random streams, the optimizer, the running metrics and the callbacks.
  void list_state(SavedState& state);

  Model model;
  const FitOptions& options;
  const Replicas& replicas = options.replicas;
  const Batch* samples;        ///< Null unless fit was given tensors
  std::optional<Index> steps;  ///< In an epoch, if known
  Index number = 0;            ///< How many calls to this model's fit have ended before

  /// The next batch to train on. During on_epoch_end that is the first of the next epoch.
  int epoch = options.initial_epoch;
  Index step = 0;
  Index steps_taken = 0;
  bool stopped = false;    ///< By a callback
  bool cancelled = false;  ///< By the stop token

 private:
  void train_epoch();
  /// Nothing if it was cancelled.
  std::optional<Logs> validate() const;
  /// Whether a callback or the stop token of any replica has asked to stop.
  bool stops();
  /// The batches of this epoch from the current step on. They depend only on the position and the seed.
  Generator batches();
  /// The batch at `position` of a stream that starts again whenever it ends.
  std::optional<Batch> stream_batch(Index position);

  template <class Hook, class... Arguments>
  void notify(Hook hook, Arguments&&... arguments) const {
    for (const CallbackHandle& callback : options.callbacks) (*callback.*hook)(arguments...);
  }

  Dataset data_;  ///< This replica's part of each batch
  std::optional<Dataset> validation_;
  std::uint64_t seed_ = 0;  ///< Of the data's order
  Logs logs_;               ///< Of the last epoch
  History history_;

  // For data of unknown length under steps_per_epoch.
  std::optional<Epoch> stream_;
  int stream_pass_ = 0;          ///< How often it has ended
  Index stream_pass_start_ = 0;  ///< The batches that it gave before this pass
  Index stream_position_ = 0;    ///< Of the batch that it gives next
};

}  // namespace spool
