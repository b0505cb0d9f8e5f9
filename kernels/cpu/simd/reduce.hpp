#pragma once

#include "spool/kernels/cpu/simd/jobs.hpp"
#include "spool/kernels/reduce.hpp"

namespace spool::kernels::cpu::simd {

/// Combines `rows` rows of `width` elements, `stride` apart, into one at `y`; and so for `count` such
/// blocks, which follow each other.
template <class T>
struct Reduce {
  Reduction reduction;
  const T* x;
  T* y;
  Index count;
  Index rows;
  Index width;
  Index stride;
};

/// The softmax, or its logarithm, of each row.
template <class T>
struct Softmax {
  bool logarithm;
  const T* x;
  T* y;
  Index rows;
  Index width;
};

template <class T>
struct SoftmaxGradient {
  bool logarithm;
  const T* y;
  const T* dy;
  T* dx;
  Index rows;
  Index width;
};

using ReduceJob = AnyOf<Reduce, Softmax, SoftmaxGradient>;
void run(const ReduceJob& job);

}  // namespace spool::kernels::cpu::simd
