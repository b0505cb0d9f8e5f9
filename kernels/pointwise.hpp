#pragma once

#include <limits>

#include "spool/tensor/tensor.hpp"

namespace spool::kernels {

/// The functions of one element.
enum class Function {
  identity,
  relu,  ///< `alpha * x` below 0, and at most `limit`: also leaky ReLU and ReLU6
  tanh,
  sigmoid,
};

struct Pointwise {
  Function function = Function::identity;
  double alpha = 0;
  double limit = std::numeric_limits<double>::infinity();
};

/// Whether the slope follows from the output, so that a backward pass need not keep the input.
bool slope_from_output(const Pointwise& function);

Tensor map(const Pointwise& function, const Tensor& x);

/// `dy` times the slope. `saved` is the output where slope_from_output holds, and else the input.
Tensor map_gradient(const Pointwise& function, const Tensor& saved, const Tensor& dy);

}  // namespace spool::kernels
