#pragma once

#include "spool/kernels/cpu/simd/jobs.hpp"
#include "spool/kernels/optimizer.hpp"

namespace spool::kernels::cpu::simd {

/// Part of one target of kernels::update.
template <class T>
struct UpdateWeights {
  const Update* step;
  const T* gradient;
  T gradient_scale;
  T shrink;
  T* weight;
  std::array<T*, max_slots> slots;
  Index size;
};

template <class T>
struct SumSquares {
  const T* x;
  Index size;
  double* sum;
};

using OptimizerJob = AnyOf<UpdateWeights, SumSquares>;
void run(const OptimizerJob& job);

}  // namespace spool::kernels::cpu::simd
