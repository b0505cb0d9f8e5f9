#include "spool/data/windows.hpp"

#include <cmath>
#include <map>

#include "spool/autograd/ops/arithmetic.hpp"
#include "spool/autograd/ops/index.hpp"

namespace spool {
namespace {

/// The steps from a window's first to its last, inclusive.
Index span_of(const Tensor& data, Index length, const WindowOptions& options) {
  if (data.rank() == 0 || !std::in_range<std::int32_t>(data.shape()[0])) {
    fail("windows: the first axis of the series must count up to 2^31 steps; its shape is {}", data.shape());
  }
  for (const Index value : {length, options.sequence_stride, options.sampling_rate}) {
    if (value < 1 || !std::in_range<std::int32_t>(value)) {
      fail(
          "windows: sequence_length, sequence_stride and sampling_rate must be from 1 to 2^31; received {}, "
          "{} and {}",
          length, options.sequence_stride, options.sampling_rate);
    }
  }
  return (length - 1) * options.sampling_rate + 1;
}

void add_starts(std::vector<std::int32_t>& starts, Index first, Index last, Index stride) {
  for (Index start = first; start <= last; start += stride)
    starts.push_back(static_cast<std::int32_t>(start));
}

/// For each step, whether one of its values is NaN or, if they `are_labels`, -1.
std::vector<bool> steps_with_gaps(const Tensor& series, bool are_labels = false) {
  std::vector<bool> has_gap(static_cast<std::size_t>(series.shape()[0]));
  const std::vector<double> values = series.to_vector();
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (std::isnan(values[i]) || (are_labels && values[i] == -1))
      has_gap[i / (values.size() / has_gap.size())] = true;
  }
  return has_gap;
}

void drop_windows_with_gaps(std::vector<std::int32_t>& starts, const Tensor& data, const Tensor& targets,
                            Index length, Index sampling_rate) {
  const std::vector<bool> is_gap = steps_with_gaps(data);
  const auto next = static_cast<std::size_t>(sampling_rate);
  // How long a window from each step can be.
  std::vector<Index> room(is_gap.size());
  for (std::size_t step = room.size(); step-- > 0;)
    room[step] = is_gap[step] ? 0 : 1 + (step + next < room.size() ? room[step + next] : 0);
  const std::vector<bool> lacks_target =
      targets.defined() ? steps_with_gaps(targets, !is_float(targets.dtype())) : is_gap;
  std::erase_if(starts, [&](std::int32_t start) {
    return room[static_cast<std::size_t>(start)] < length || lacks_target[static_cast<std::size_t>(start)];
  });
  if (starts.empty())
    fail("windows: each one of {} steps has a gap; fill the gaps, or use shorter windows", length);
}

Dataset windows_at(std::vector<std::int32_t> starts, const Tensor& data, const Tensor& targets, Index length,
                   const WindowOptions& options) {
  if (options.skip_gaps) drop_windows_with_gaps(starts, data, targets, length, options.sampling_rate);
  std::vector<std::int32_t> offsets;
  add_starts(offsets, 0, (length - 1) * options.sampling_rate, options.sampling_rate);
  const auto load = [data, targets, offsets = Tensor({length}, offsets),
                     starts = Tensor({std::ssize(starts)}, starts)](std::span<const Index> indices) {
    const Index count = std::ssize(indices);
    const Tensor first =
        ops::take(starts, Tensor({count}, std::vector<std::int32_t>(indices.begin(), indices.end())));
    Batch batch{{ops::take(data, first.view({count, 1}) + offsets, 0)}};
    if (targets.defined()) batch.y.push_back(ops::take(targets, first, 0));
    return batch;
  };
  const Dataset windows = Dataset::from_loader(std::ssize(starts), load).batch(options.batch_size);
  return options.shuffle ? windows.shuffle(options.seed) : windows;
}

}  // namespace

Dataset timeseries_dataset_from_array(const Tensor& data, const Tensor& targets, Index sequence_length,
                                      const WindowOptions& options) {
  const Index span = span_of(data, sequence_length, options);
  Index last = data.shape()[0] - span;
  if (last < 0)
    fail("timeseries_dataset_from_array: a window spans {} steps, but the series has {}", span,
         data.shape()[0]);
  if (targets.defined()) last = std::min(last, Batch{{targets}}.size() - 1);
  std::vector<std::int32_t> starts;
  add_starts(starts, 0, last, options.sequence_stride);
  return windows_at(std::move(starts), data, targets, sequence_length, options);
}

Dataset labelled_windows(const Tensor& data, const Tensor& labels, Index sequence_length,
                         const WindowOptions& options) {
  const Index span = span_of(data, sequence_length, options);
  const Index steps = Batch{{data}, {labels}}.size();
  if (labels.size() != steps)
    fail("labelled_windows: needs one label for each step; received the shape {}", labels.shape());

  const std::vector<double> label = labels.to_vector();
  std::vector<std::int32_t> starts;
  std::map<double, Index> longest_runs;
  for (auto run = label.begin(); run != label.end();) {
    if (options.skip_gaps && (std::isnan(*run) || *run == -1)) {
      ++run;
      continue;
    }
    if (std::isnan(*run)) fail("labelled_windows: the label of step {} is NaN", run - label.begin());
    const auto end = std::find_if(run + 1, label.end(), [&](double other) { return other != *run; });
    add_starts(starts, run - label.begin(), end - label.begin() - span, options.sequence_stride);
    longest_runs[*run] = std::max<Index>(longest_runs[*run], end - run);
    run = end;
  }
  if (longest_runs.empty()) fail("labelled_windows: the series has no steps with a label");
  const auto& [briefest, longest] =
      *std::ranges::min_element(longest_runs, {}, [](const auto& entry) { return entry.second; });
  if (longest < span) {
    fail(
        "labelled_windows: a window spans {} steps, but the longest run of the label {} has {}, so that "
        "class would have no window; use shorter windows, or remove its steps",
        span, briefest, longest);
  }
  return windows_at(std::move(starts), data, labels, sequence_length, options);
}

}  // namespace spool
