#pragma once

// This folder holds the inner loops, which Highway compiles once for each instruction set. Each is a
// job: a plain struct of pointers and sizes that `run` carries out on the calling thread. Shapes,
// blocking and threads stay outside, in code that is compiled once. Most loops take their job by value,
// so that the compiler knows that no store changes it.

#include <variant>

#include "spool/tensor/dtype.hpp"

namespace spool::kernels::cpu::simd {

/// The upper half of a float32's bits.
using Bfloat16 = std::uint16_t;

/// Any of `Jobs`, in float32 or float64: one type, so that one dispatch table serves a whole file.
template <template <class> class... Jobs>
using AnyOf = std::variant<Jobs<float>..., Jobs<double>...>;

}  // namespace spool::kernels::cpu::simd
