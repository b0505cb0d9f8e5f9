#pragma once

// These jobs take every dtype, so their pointers are untyped. A tile's operands are y, a, b and condition.

#include <variant>

#include "spool/kernels/arithmetic.hpp"
#include "spool/kernels/cpu/walk.hpp"

namespace spool::kernels::cpu::simd {

/// y = function(a, b); `dtype` is that of a and b.
struct Zip {
  Binary function;
  DType dtype;
  const Tile* tile;
  void* y;
  const void* a;
  const void* b;
};

/// y = condition ? a : b
struct Select {
  DType dtype;
  const Tile* tile;
  void* y;
  const void* a;
  const void* b;
  const std::uint8_t* condition;
};

/// Converts the elements from `begin` up to `end`, as kernels::cast does.
struct Cast {
  DType from;
  DType to;
  const void* x;
  void* y;
  Index begin;
  Index end;
};

using ArithmeticJob = std::variant<Zip, Select, Cast>;
void run(const ArithmeticJob& job);

}  // namespace spool::kernels::cpu::simd
