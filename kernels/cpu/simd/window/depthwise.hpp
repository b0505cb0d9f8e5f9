#pragma once

// One line of a depthwise convolution. Cells outside the input count as zeros, so nothing is padded.

#include <span>

#include "spool/kernels/cpu/simd/jobs.hpp"
#include "spool/kernels/cpu/simd/window/finish.hpp"

namespace spool::kernels::cpu::simd {

/// Up to three taps on neighbouring cells of an input line. They share the cells that they load.
struct TapGroup {
  static constexpr Index max_taps = 3;
  Index line;        ///< where that line starts
  Index first_cell;  ///< that the first tap reads for the first output; it may lie outside
  Index first_weight;
  Index taps;  ///< 1 if the stride is above 2
};

struct Line {
  std::span<const TapGroup> groups;
  Index channels;
  Index inputs;
  Index outputs;
  Index stride;
  Index output_step;  ///< elements from one output to the next
  Index weight_step;  ///< and from one tap's weights to the next's
};

template <class T>
struct DepthwiseLine {
  Line line;
  const T* x;
  const T* weights;
  T* y;
  Finish<T> finish;
};

/// Adds the line's share to the gradient of the weights.
template <class T>
struct DepthwiseLineGradient {
  Line line;
  const T* x;
  const T* dy;
  T* sums;
};

using DepthwiseJob = AnyOf<DepthwiseLine, DepthwiseLineGradient>;
void run(const DepthwiseJob& job);

}  // namespace spool::kernels::cpu::simd
