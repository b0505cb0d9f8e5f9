#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "spool/models/history.hpp"
#include "spool/tensor/shape.hpp"

namespace spool {

/// Shows one pass, as FitOptions::verbose says.
class Progress {
 public:
  Progress(int verbose, std::string title, std::optional<Index> steps, Index first_step = 0);
  /// Ends the line of a bar that an exception cut short.
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  /// At verbose 1, shows nothing unless the pass goes on for a second on a terminal.
  void show_only_if_slow();

  /// Counts a step, and redraws the bar now and then.
  void advance(const Logs& logs = {});
  void finish(const Logs& logs = {});

 private:
  using Clock = std::chrono::steady_clock;
  std::string line(const Logs& logs, bool finished) const;

  int verbose_;
  bool animated_;
  bool drawn_ = false;
  bool only_if_slow_ = false;
  std::string title_;
  std::optional<Index> steps_;
  Index first_step_;
  Index step_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_step_ = start_;
  Clock::time_point next_draw_ = start_;
};

}  // namespace spool
