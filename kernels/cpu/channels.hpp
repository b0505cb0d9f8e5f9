#pragma once

// Sums and parameters for each channel of channels-last data, for the kernels that fuse them.

#include <functional>
#include <vector>

#include "spool/kernels/batch_norm.hpp"
#include "spool/kernels/cpu/buffer.hpp"
#include "spool/kernels/cpu/simd/channels.hpp"

namespace spool::kernels::cpu {

/// The elements of a value with that many channels. Its tensor may be folded, with half as many.
template <class T>
simd::Stored<T> stored_in(const Tensor& tensor, Index channels) {
  T* const elements = elements_of<std::remove_const_t<T>>(tensor);
  if (elements == nullptr || tensor.shape()[-1] == channels) return elements;
  return {nullptr, reinterpret_cast<typename simd::Stored<T>::Narrow*>(elements)};
}

/// Views `channels` channels as rows that are wide enough for whole vectors, by taking several cells at once.
class ChannelRows {
 public:
  explicit ChannelRows(Index channels);

  Index channels() const { return channels_; }
  Index period() const { return period_; }

  /// One value for each channel, repeated across a row.
  template <class T>
  std::vector<T> repeat(const T* values) const {
    std::vector<T> row(static_cast<std::size_t>(period_));
    for (Index first = 0; first < period_; first += channels_)
      std::copy_n(values, channels_, row.data() + first);
    return row;
  }

  /// Calls `step(offset, rows)` in parallel for parts of `size` elements.
  void for_each_part(Index size, const std::function<void(Index, simd::Rows)>& step) const;

  /// Two sums for each channel: all of the first, then all of the second. `add(offset, rows, first, second)`
  /// sums one block of the `size` elements into two zeroed rows. The blocks are added in float64, in order.
  template <class T>
  std::vector<double> sum(Index size, const std::function<void(Index, simd::Rows, T*, T*)>& add) const;

 private:
  Index channels_;
  Index period_;
};

/// The moments of some cells, in the form that merges without cancellation.
struct PartialMoments {
  double count = 0;
  std::vector<double> mean{};
  std::vector<double> squared_deviations{};
};

/// If `rounded` is not null, it receives `x` as bfloat16, and the moments are those of that.
template <class T>
PartialMoments measure(const ChannelRows& rows, const T* x, Index size, simd::Bfloat16* rounded = nullptr);

Moments merge(const std::vector<PartialMoments>& parts, Index channels, DType dtype);

/// sums += the sum of each channel
template <class T>
void add_channel_sums(const ChannelRows& rows, const T* x, Index size, T* sums);

}  // namespace spool::kernels::cpu
