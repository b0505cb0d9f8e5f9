#pragma once

// The ways to compute a convolution's three passes on a few samples. Each states its cost, and conv.cpp
// takes the cheapest: a rule on the shape, so that runs repeat exactly.

#include <functional>
#include <limits>

#include "spool/kernels/conv.hpp"
#include "spool/kernels/cpu/product.hpp"

namespace spool::kernels::cpu {

/// From x to y, or from dy to dx.
template <class T>
using Pass = std::function<void(const T* from, Index samples, T* to, const Finish<T>& finish)>;

/// From x and dy to the kernel's gradient, by way of sums in a form of the algorithm's own.
template <class T>
struct KernelPass {
  Index sums_size = 0;
  /// The last cell of `dy` must be readable in whole vectors.
  std::function<void(const T* x, const T* dy, Index samples, T* sums, bool accumulate)> add{};
  /// Empty if the sums are the gradient itself.
  std::function<void(const T* sums, T* gradient)> conclude{};
};

/// The cost, in cycles for one sample, of an algorithm that cannot do the job.
inline constexpr double never = std::numeric_limits<double>::infinity();

inline Volume input_of(const Conv& conv) {
  return {{conv.window[0].input, conv.window[1].input, conv.window[2].input}, conv.channels};
}
inline Volume output_of(const Conv& conv) {
  return {{conv.window[0].output, conv.window[1].output, conv.window[2].output}, conv.filters};
}
/// The kernel as a volume with one matrix in each cell.
inline Volume kernel_of(const Conv& conv) {
  return {{conv.window[0].size, conv.window[1].size, conv.window[2].size},
          conv.channels / conv.groups * conv.filters};
}

/// One product of output positions by taps and channels, for any convolution.
template <class T>
struct Direct {
  static double cycles(const Conv& conv);
  static Pass<T> forward(const Conv& conv, const Tensor& kernel);
  static KernelPass<T> kernel_gradient(const Conv& conv);
};

/// The input gradient as one convolution of dy for each phase of the stride.
template <class T>
struct Phases {
  static double cycles(const Conv& conv);
  static Pass<T> input_gradient(const Conv& conv, const Tensor& kernel);
};

/// The input gradient by adding each output's share to its window, a row of taps at a time. It suits few
/// channels, since a row's taps and channels make one long run. It ignores `finish`.
template <class T>
struct Scatter {
  static double cycles(const Conv& conv);
  static Pass<T> input_gradient(const Conv& conv, const Tensor& kernel);
};

/// Winograd's minimal filtering on tiles of 6 or 6 x 6 cells, for kernels of size 3 to 5 at stride 1.
template <class T>
struct Winograd {
  static double cycles(const Conv& conv);
  static double input_gradient_cycles(const Conv& conv);
  static Pass<T> forward(const Conv& conv, const Tensor& kernel);
  static Pass<T> input_gradient(const Conv& conv, const Tensor& kernel);
  static KernelPass<T> kernel_gradient(const Conv& conv);

  /// Whether a sample holds values so far above the rest, or not finite, that their rounding errors would
  /// show in the other windows of their tiles.
  static bool would_leak(const T* sample, Index size);
};

}  // namespace spool::kernels::cpu
