#pragma once

#include "spool/tensor/tensor.hpp"

namespace spool::ops {

/// `x` less its mean along `axes`, over its standard deviation there.
Tensor standardize(const Tensor& x, const Ints& axes, double epsilon);

struct GroupNormOptions {
  int first_axis = 1;   ///< the statistics span this axis and all after it
  int weight_axes = 1;  ///< gamma and beta span this many axes at the end
  Index groups = 1;     ///< equal parts of those axes, each with statistics of its own
  double epsilon = 1e-3;
};

/// Layer, group or instance normalization. `gamma` and `beta` may be undefined.
Tensor group_norm(const Tensor& x, const Tensor& gamma, const Tensor& beta, const GroupNormOptions& options);

}  // namespace spool::ops
