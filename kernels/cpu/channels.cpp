#include "spool/kernels/cpu/channels.hpp"

#include <numeric>

#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool::kernels::cpu {
namespace {

constexpr Index whole_vectors = 16;  // elements that fill vectors on every instruction set
constexpr Index min_period = 32;
constexpr Index max_block_rows = 1024;  // short enough for sums in float32

}  // namespace

ChannelRows::ChannelRows(Index channels) : channels_(channels), period_(std::max<Index>(channels, 1)) {
  if (period_ < 4 * min_period) period_ = round_up(min_period, std::lcm(period_, whole_vectors));
}

void ChannelRows::for_each_part(Index size, const std::function<void(Index, simd::Rows)>& step) const {
  const Index band = 4 * period_;
  for_blocks(size, band, band / 3, [&](Index begin, Index end) { step(begin, {end - begin, period_}); });
}

template <class T>
std::vector<double> ChannelRows::sum(Index size,
                                     const std::function<void(Index, simd::Rows, T*, T*)>& add) const {
  const Index block = period_ * std::clamp<Index>(round_up(size / period_ / 16, 4), 128, max_block_rows);
  const Index blocks = ceil_div(size, block);
  std::vector<T> partial(static_cast<std::size_t>(blocks * 2 * period_));
  parallel_for(blocks, block / 4, [&](Index begin, Index end) {
    std::vector<T> sums;  // apart from `partial`, whose cache lines other threads share
    for (Index i = begin; i < end; ++i) {
      sums.assign(static_cast<std::size_t>(2 * period_), T{0});
      add(i * block, {std::min(block, size - i * block), period_}, sums.data(), sums.data() + period_);
      std::ranges::copy(sums, partial.begin() + i * 2 * period_);
    }
  });

  std::vector<double> totals(static_cast<std::size_t>(2 * channels_));
  for (Index row = 0; row < 2 * blocks; ++row) {
    double* total = totals.data() + row % 2 * channels_;
    for (Index first = row * period_; first < (row + 1) * period_; first += channels_) {
      std::transform(total, total + channels_, partial.data() + first, total, std::plus<double>());
    }
  }
  return totals;
}

template <class T>
PartialMoments measure(const ChannelRows& rows, const T* x, Index size, simd::Bfloat16* rounded) {
  if (size == 0) return {};
  // Sums about a typical value keep the digits that sums about zero would cancel.
  const Index cells = size / rows.channels();
  const auto channels = static_cast<std::size_t>(rows.channels());
  std::vector<T> typical(channels);
  const T* early = x + cells / 7 * rows.channels();
  const T* middle = x + cells * 4 / 9 * rows.channels();
  const T* late = x + cells * 9 / 11 * rows.channels();
  for (std::size_t c = 0; c < channels; ++c) {
    typical[c] = std::max(std::min(early[c], late[c]), std::min(std::max(early[c], late[c]), middle[c]));
  }
  const std::vector<T> origin = rows.repeat(typical.data());
  const std::vector<double> sums =
      rows.sum<T>(size, [&](Index offset, simd::Rows block, T* first, T* second) {
        simd::run(simd::ColumnSums<T>{block, x + offset, origin.data(), first, second,
                                      offset_or_null(rounded, offset)});
      });

  PartialMoments result{static_cast<double>(cells), std::vector<double>(channels),
                        std::vector<double>(channels)};
  for (std::size_t c = 0; c < channels; ++c) {
    const double shift = sums[c] / result.count;
    result.mean[c] = typical[c] + shift;
    result.squared_deviations[c] = std::max(sums[channels + c] - sums[c] * shift, 0.0);
  }
  return result;
}

Moments merge(const std::vector<PartialMoments>& parts, Index channels, DType dtype) {
  const auto size = static_cast<std::size_t>(channels);
  PartialMoments all{0, std::vector<double>(size), std::vector<double>(size)};
  for (const PartialMoments& part : parts) {
    const double share = part.count / (all.count + part.count);
    for (std::size_t c = 0; c < part.mean.size(); ++c) {
      const double gap = part.mean[c] - all.mean[c];
      all.mean[c] += gap * share;
      all.squared_deviations[c] += part.squared_deviations[c] + gap * gap * all.count * share;
    }
    all.count += part.count;
  }
  for (double& each : all.squared_deviations) each /= std::max(all.count, 1.0);
  return visit_float("batch_norm", dtype, [&]<class T>(T) {
    const auto tensor = [&](const std::vector<double>& values) {
      return Tensor({channels}, std::vector<T>(values.begin(), values.end()));
    };
    return Moments{tensor(all.mean), tensor(all.squared_deviations)};
  });
}

template <class T>
void add_channel_sums(const ChannelRows& rows, const T* x, Index size, T* sums) {
  const std::vector<double> totals = rows.sum<T>(size, [&](Index offset, simd::Rows block, T* first, T*) {
    simd::run(simd::ColumnSums<T>{block, x + offset, nullptr, first, nullptr});
  });
  std::transform(sums, sums + rows.channels(), totals.begin(), sums,
                 [](T sum, double total) { return static_cast<T>(sum + total); });
}

#define SPOOL_INSTANTIATE(T)                                                             \
  template std::vector<double> ChannelRows::sum(                                         \
      Index, const std::function<void(Index, simd::Rows, T*, T*)>&) const;               \
  template PartialMoments measure(const ChannelRows&, const T*, Index, simd::Bfloat16*); \
  template void add_channel_sums(const ChannelRows&, const T*, Index, T*);
SPOOL_INSTANTIATE(float)
SPOOL_INSTANTIATE(double)

}  // namespace spool::kernels::cpu
