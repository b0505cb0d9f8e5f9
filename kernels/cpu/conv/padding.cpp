#include "spool/kernels/cpu/conv/padding.hpp"

#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool::kernels::cpu {
namespace {

/// Calls `step(inner, outer, next_outer, width)` with where each row of the inner samples starts.
template <class Step>
void for_each_row(const Margins& margins, Index samples, const Step& step) {
  const Volume& inner = margins.inner;
  const Volume& outer = margins.outer;
  const Grid rows{
      {samples, outer.size()}, {inner.extents[0], outer.step(0)}, {inner.extents[1], outer.step(1)}};
  Index origin = 0;
  for (std::size_t axis = 0; axis < 3; ++axis) origin += margins.before[axis] * outer.step(axis);
  const Index width = inner.step(1);

  parallel_for(rows.size(), 20 + width / 4, [&](Index begin, Index end) {
    constexpr Index block = 128;
    Index starts[block + 1];
    for (Index first = begin; first < end; first += block) {
      const Index count = std::min(block, end - first);
      starts[count] = samples * outer.size() - origin;
      rows.fill(first, std::min(count + 1, rows.size() - first), starts);
      for (Index i = 0; i < count; ++i)
        step((first + i) * width, origin + starts[i], origin + starts[i + 1], width);
    }
  });
}

}  // namespace

template <class T>
void pad(const Margins& margins, const T* inner, Index samples, T* outer) {
  if (!margins.any()) return static_cast<void>(std::copy_n(inner, samples * margins.inner.size(), outer));
  for_each_row(margins, samples, [&](Index from, Index to, Index next, Index width) {
    if (from == 0) std::fill_n(outer, to, T{0});
    std::fill(std::copy_n(inner + from, width, outer + to), outer + next, T{0});
  });
}

template <class T>
void crop(const Margins& margins, const T* outer, Index samples, T* inner) {
  if (!margins.any()) return static_cast<void>(std::copy_n(outer, samples * margins.inner.size(), inner));
  for_each_row(margins, samples, [&](Index to, Index from, Index /*next*/, Index width) {
    std::copy_n(outer + from, width, inner + to);
  });
}

template void pad(const Margins&, const float*, Index, float*);
template void pad(const Margins&, const double*, Index, double*);
template void crop(const Margins&, const float*, Index, float*);
template void crop(const Margins&, const double*, Index, double*);

}  // namespace spool::kernels::cpu
