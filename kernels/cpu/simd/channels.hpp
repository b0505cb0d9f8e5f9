#pragma once

// Passes over channels-last data with a parameter or a sum for each channel. They see the data as rows of
// `period` elements, a whole number of cells wide; the last row may be short.

#include "spool/kernels/cpu/simd/jobs.hpp"
#include "spool/kernels/cpu/simd/window/finish.hpp"

namespace spool::kernels::cpu::simd {

/// Points to elements that are stored as `T`, which may be const, or else as bfloat16. Or it is null.
template <class T>
struct Stored {
  using Narrow = std::conditional_t<std::is_const_v<T>, const Bfloat16, Bfloat16>;

  Stored(T* wide = nullptr, Narrow* narrow = nullptr) : wide(wide), narrow(narrow) {}
  Stored operator+(Index offset) const {
    return {wide ? wide + offset : nullptr, narrow ? narrow + offset : nullptr};
  }

  T* wide;
  Narrow* narrow;
};

/// The rows of `x`, and of its gradient.
struct Rows {
  Index size;
  Index period;
  Index y_period = period;  ///< those of the result and its gradient, which may be part of wider ones
};

/// sums += x - origin, and squares += (x - origin)^2. With a null `squares`, the origin is 0.
template <class T>
struct ColumnSums {
  Rows rows;
  const T* x;
  const T* origin;
  T* sums;
  T* squares;
  Bfloat16* rounded = nullptr;  ///< if not null, `x` is rounded first, and stored here
};

/// y = finish(x - mean)
template <class T>
struct Normalize {
  Rows rows;
  Stored<const T> x;
  const T* mean;
  Finish<T> finish;
  T* y;
};

/// The gradient g before a Normalize's ReLU: `dy` where the ReLU was open, and else 0. The result `y` tells
/// where that was; if it is null, it is recomputed from `x`.
template <class T>
struct Upstream {
  Stored<const T> x;
  const T* mean;
  Finish<T> finish;
  const T* y;
  Stored<const T> dy;
};

/// sums += g, products += g * (x - mean), and `passed`, if not null, gets g.
template <class T>
struct NormalizeSums {
  Rows rows;
  Upstream<T> upstream;
  T* sums;
  T* products;
  Stored<T> passed;
};

/// dx = (g - offset - (x - mean) * slope) * scale + addend. The first two may be null together, and so may
/// `addend`.
template <class T>
struct NormalizeGradient {
  Rows rows;
  Upstream<T> upstream;
  const T* offset;
  const T* slope;
  const T* addend;
  T* dx;
};

using ChannelJob = AnyOf<ColumnSums, Normalize, NormalizeSums, NormalizeGradient>;
void run(const ChannelJob& job);

}  // namespace spool::kernels::cpu::simd
