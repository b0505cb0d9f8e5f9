#include "spool/kernels/cpu/simd/window/sparse.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/kernels/cpu/simd/window/sparse.cpp"
#include <hwy/foreach_target.h>

#include "spool/kernels/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

/// Calls `step(j, start, offset, factor)` for each of `Count` vectors of the patch, from `first`, in each
/// window.
template <int Count, class T, class Step>
HWY_INLINE void for_each_listed(const WindowList<T>& list, Index first, const Step& step) {
  Index patch[Count];
  SPOOL_UNROLL(j, Count) patch[j] = list.patch.data()[first + j];
  const T* factor = list.factors;
  for (const Index start : list.starts) {
    const Vec<T> times = splat(*factor++);
    SPOOL_UNROLL(j, Count) step(j, start, patch[j], times);
  }
}

template <int Count, class T>
HWY_INLINE void execute_part(const SumWindows<T>& job, Index first) {
  Vec<T> sums[Count];
  SPOOL_UNROLL(j, Count) sums[j] = load(job.sums + (first + j) * lanes<T>);
  for_each_listed<Count>(job.list, first, [&](int j, Index start, Index offset, Vec<T> factor) SPOOL_INLINE {
    sums[j] = hn::MulAdd(load(job.x + start + offset), factor, sums[j]);
  });
  SPOOL_UNROLL(j, Count) store(sums[j], job.sums + (first + j) * lanes<T>);
}

template <int Count, class T>
HWY_INLINE void execute_part(const AddToWindows<T>& job, Index first) {
  Vec<T> filter[Count];
  SPOOL_UNROLL(j, Count) filter[j] = load(job.filter + (first + j) * lanes<T>);
  for_each_listed<Count>(job.list, first, [&](int j, Index start, Index offset, Vec<T> factor) SPOOL_INLINE {
    T* cell = job.dx + start + offset;
    store(hn::MulAdd(filter[j], factor, load(cell)), cell);
  });
}

template <class Job>
void execute(const Job job) {
  const Index size = std::ssize(job.list.patch);
  Index first = 0;
  for (; first + 2 * patch_multiple <= size; first += 2 * patch_multiple)
    execute_part<2 * patch_multiple>(job, first);
  if (first < size) execute_part<patch_multiple>(job, first);
}

}  // namespace
}  // namespace spool::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#define SPOOL_JOBS SparseJob
#include "spool/kernels/cpu/simd/dispatch-inl.hpp"
