#include "spool/kernels/cpu/product/grid.hpp"

#include <cstring>

namespace spool::kernels::cpu {

namespace {

/// Four at a time, in vectors: compilers leave the plain loop scalar, and small products wait for it.
void fill_run(Index first, Index step, Index count, Index* offsets) {
  using Pair = Index __attribute__((vector_size(2 * sizeof(Index))));
  Pair low{first, first + step};
  Pair high = low + 2 * step;
  Index i = 0;
  for (; i + 4 <= count; i += 4, low += 4 * step, high += 4 * step) {
    std::memcpy(offsets + i, &low, sizeof low);
    std::memcpy(offsets + i + 2, &high, sizeof high);
  }
  for (; i < count; ++i) offsets[i] = first + i * step;
}

}  // namespace

Grid Grid::operator*(const Grid& inner) const {
  Grid result = *this;
  for (std::size_t i = 0; i < inner.depth_; ++i) result.nest(inner.loops_[i]);
  return result;
}

std::vector<Index> Grid::table() const {
  std::vector<Index> offsets(static_cast<std::size_t>(size_));
  fill(0, size_, offsets.data());
  return offsets;
}

void Grid::fill(Index first, Index count, Index* offsets) const {
  if (count == 0) return;
  std::array<Index, max_depth> at{};
  Index offset = 0;
  for (std::size_t i = depth_; first > 0; first /= loops_[i].count) {
    --i;
    at[i] = first % loops_[i].count;
    offset += at[i] * loops_[i].step;
  }

  const std::size_t last = std::max<std::size_t>(depth_, 1) - 1;
  const Loop inner = depth_ > 0 ? loops_[last] : Loop{1, 0};
  for (Index start = at[last];; start = 0) {
    const Index run = std::min(count, inner.count - start);
    fill_run(offset, inner.step, run, offsets);
    offsets += run;
    count -= run;
    if (count == 0) return;
    offset -= start * inner.step;
    for (std::size_t i = last; i-- > 0;) {
      offset += loops_[i].step;
      if (++at[i] < loops_[i].count) break;
      offset -= loops_[i].count * loops_[i].step;
      at[i] = 0;
    }
  }
}

}  // namespace spool::kernels::cpu
