#pragma once

// What ops::chain shares with the ops of window.hpp.

#include "spool/autograd/ops/window.hpp"
#include "spool/kernels/conv.hpp"

namespace spool::ops::detail {

/// How many filters read each channel and no other, or 1 if the kernel is not depthwise.
inline Index depth_multiplier(Index channels, const Shape& kernel) {
  return channels > 1 && kernel.rank() > 2 && kernel[-2] == 1 ? kernel[-1] / channels : 1;
}

/// `x` with each channel repeated by the depth multiplier, which lets that run on the depthwise kernel too.
Tensor with_channel_for_each_filter(const Tensor& x, const Shape& kernel);

kernels::Exactness exactness_for(const Tensor& inputs);

/// A convolution that can be differentiated any number of times.
Tensor convolve(const kernels::Conv& conv, const Tensor& x, const Tensor& kernel);
/// The same of a pool.
Tensor pool(const kernels::Pool& pool, const Tensor& x);

}  // namespace spool::ops::detail
