#pragma once

#include "spool/kernels/cpu/simd/jobs.hpp"
#include "spool/kernels/pointwise.hpp"

namespace spool::kernels::cpu::simd {

/// y = function(x); they may be the same buffer.
template <class T>
struct Map {
  Pointwise function;
  const T* x;
  T* y;
  Index size;
};

/// dx = dy * slope, as kernels::map_gradient; dx may be dy.
template <class T>
struct MapGradient {
  Pointwise function;
  const T* saved;
  const T* dy;
  T* dx;
  Index size;
};

using PointwiseJob = AnyOf<Map, MapGradient>;
void run(const PointwiseJob& job);

/// A rough cost of one float32 element in cycles, for parallel_for.
inline Index cycles_of(Function function) {
  using enum Function;
  constexpr std::array cheap{identity, relu, hard_sigmoid, hard_silu, square, negative, abs, clip};
  return std::ranges::count(cheap, function) > 0 || function >= sign ? 1 : 3;
}

}  // namespace spool::kernels::cpu::simd
