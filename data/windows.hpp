#pragma once

// Windows over a series (steps, channels), as batches (batch, length, channels) for Conv1D. A window is
// copied only when its batch is made.

#include "spool/data/dataset.hpp"

namespace spool {

struct WindowOptions {
  Index sequence_stride = 1;  ///< from one window's start to the next
  Index sampling_rate = 1;    ///< from one step of a window to the next
  Index batch_size = 128;
  bool shuffle = false;
  std::optional<std::uint64_t> seed{};
  /// Whether to leave out each window that holds a NaN, or whose target is one or has the label -1: the gaps
  /// of a table that was read with `.gaps = "nan"`.
  bool skip_gaps = false;
};

/// For forecasting: the window that starts at step i has the target `targets[i]`. Windows end where the
/// targets do. `targets` may be undefined.
Dataset timeseries_dataset_from_array(const Tensor& data, const Tensor& targets, Index sequence_length,
                                      const WindowOptions& options = {});

/// For classifying: each step has a label, and each window lies within one run of equal labels, whose label
/// it takes. A label that would get no window is an error.
Dataset labelled_windows(const Tensor& data, const Tensor& labels, Index sequence_length,
                         const WindowOptions& options = {});

}  // namespace spool
