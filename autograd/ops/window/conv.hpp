#pragma once

// What the fused block shares with the convolution ops of window.hpp.

#include "spool/autograd/ops/window.hpp"
#include "spool/kernels/conv.hpp"

namespace spool::ops::detail {

struct PreparedConv {
  kernels::Conv geometry;
  Tensor x;
};

/// How many filters read each channel and no other, or 1 if the kernel is not depthwise.
inline Index depth_multiplier(Index channels, const Shape& kernel) {
  return channels > 1 && kernel.rank() > 2 && kernel[-2] == 1 ? kernel[-1] / channels : 1;
}

/// Checks the arguments, and brings the input into the form that the kernels are fastest on.
PreparedConv prepare_conv(std::string_view prefix, const Tensor& inputs, const Tensor& kernel,
                          const ConvOptions& options);

/// A convolution that can be differentiated any number of times.
Tensor convolve(const kernels::Conv& conv, const Tensor& x, const Tensor& kernel);

}  // namespace spool::ops::detail
