#pragma once

// Normalization within each sample: layer norm is the case of one cell and one group.

#include "spool/tensor/tensor.hpp"

namespace spool::kernels {

/// A sample is `cells` x `groups` x `width` elements, and each group has its own mean and variance.
struct Grouping {
  Index cells = 1;
  Index groups = 1;
  Index width = 1;
  double epsilon = 0;
};

struct GroupNormalized {
  Tensor y;
  Tensor statistics;  ///< each group's mean and inverse deviation
};

/// `gamma` and `beta` have `groups * width` elements.
GroupNormalized group_norm(const Grouping& grouping, const Tensor& x, const Tensor& gamma,
                           const Tensor& beta);

struct GroupNormGradients {
  Tensor x;
  Tensor gamma;
  Tensor beta;
};
GroupNormGradients group_norm_backward(const Grouping& grouping, const Tensor& x, const Tensor& gamma,
                                       const Tensor& statistics, const Tensor& dy);

}  // namespace spool::kernels
