#pragma once

#include "spool/kernels/cpu/simd/jobs.hpp"
#include "spool/kernels/group_norm.hpp"

namespace spool::kernels::cpu::simd {

template <class T>
struct GroupNorm {
  Grouping grouping;
  Index samples;
  const T* x;
  const T* gamma;
  const T* beta;
  T* y;
  T* statistics;
};

/// It adds to `dgamma` and `dbeta`.
template <class T>
struct GroupNormGradient {
  Grouping grouping;
  Index samples;
  const T* x;
  const T* gamma;
  const T* statistics;
  const T* dy;
  T* dx;
  T* dgamma;
  T* dbeta;
};

using GroupNormJob = AnyOf<GroupNorm, GroupNormGradient>;
void run(const GroupNormJob& job);

}  // namespace spool::kernels::cpu::simd
