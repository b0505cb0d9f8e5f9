#include "spool/kernels/cpu/product/grid.hpp"

namespace spool::kernels::cpu {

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
    for (Index i = 0; i < run; ++i) offsets[i] = offset + i * inner.step;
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
