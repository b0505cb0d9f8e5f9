#pragma once

// Sums over a few windows of an input, which a list names.

#include <span>

#include "spool/kernels/cpu/simd/jobs.hpp"
#include "spool/tensor/shape.hpp"

namespace spool::kernels::cpu::simd {

/// A patch has a multiple of this many vectors.
inline constexpr Index patch_multiple = 5;

/// Vector j of window k is at `starts[k] + patch[j]`, and counts `factors[k]` times.
template <class T>
struct WindowList {
  std::span<const Index> starts;
  const T* factors;
  std::span<const Index> patch;
};

/// Adds the windows of `x` to `sums`, which has one vector for each of the patch's.
template <class T>
struct SumWindows {
  WindowList<T> list;
  const T* x;
  T* sums;
};

/// The adjoint: adds `filter` to the windows of `dx`.
template <class T>
struct AddToWindows {
  WindowList<T> list;
  const T* filter;
  T* dx;
};

using SparseJob = AnyOf<SumWindows, AddToWindows>;
void run(const SparseJob& job);

}  // namespace spool::kernels::cpu::simd
