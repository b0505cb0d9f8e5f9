#pragma once

#include <limits>

#include "spool/tensor/shape.hpp"

namespace spool::kernels::cpu::simd {

/// What happens to a result on its way from the registers to memory, in this order. Each may be absent.
template <class T>
struct Finish {
  const T* scale = nullptr;     ///< for each channel
  const T* bias = nullptr;      ///< for each channel
  const T* residual = nullptr;  ///< laid out as the result
  bool relu = false;
  T limit = std::numeric_limits<T>::infinity();  ///< the ReLU's upper bound

  /// The same for the part of the result that starts at element `offset`, in channel `channel`.
  Finish at(Index offset, Index channel = 0) const {
    const auto moved = [](const T* values, Index by) { return values ? values + by : nullptr; };
    return {moved(scale, channel), moved(bias, channel), moved(residual, offset), relu, limit};
  }
};

}  // namespace spool::kernels::cpu::simd
