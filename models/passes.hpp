#pragma once

// What fit, evaluate and predict share: batching, progress and evaluation.

#include <chrono>
#include <optional>
#include <string>

#include "spool/models/model.hpp"

namespace spool {

/// Refuses an option that is given and below 1.
void require_positive(std::string_view option, std::optional<Index> value);

/// `data` in batches of `batch_size`, which is an error if it has its own.
Dataset in_batches(const Dataset& data, std::optional<Index> batch_size);

/// The batches in a pass over `data` that stops after `limit`, if that is known.
std::optional<Index> steps_within(const Dataset& data, std::optional<Index> limit);

/// Shows one pass on the standard output, as FitOptions::verbose says.
class Progress {
 public:
  Progress(int verbose, std::string title, std::optional<Index> steps, Index first_step = 0);
  /// Ends the line of a bar that an exception cut short.
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  /// Counts a step, and redraws the bar now and then.
  void advance(const Logs& logs = {});
  void finish(const Logs& logs = {});

 private:
  using Clock = std::chrono::steady_clock;
  std::string line(const Logs& logs, bool finished) const;

  bool silent_;
  bool animated_;
  bool drawn_ = false;
  std::string title_;
  std::optional<Index> steps_;
  Index first_step_;
  Index step_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_step_ = start_;
  Clock::time_point next_draw_ = start_;
};

/// The logs of up to `steps` of the batches.
Logs evaluate_batches(const Model& model, Epoch batches, std::optional<Index> steps, Progress& progress);

}  // namespace spool
