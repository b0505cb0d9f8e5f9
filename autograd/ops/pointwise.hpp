#pragma once

// Functions of one element, for float32 and float64. negative, abs, square and sign take integers too.
// Each is one pass over memory, and so is its gradient.

#include "spool/kernels/pointwise.hpp"

namespace spool::ops {

/// The op behind all those below.
Tensor map(const kernels::Pointwise& function, const Tensor& x);

Tensor negative(const Tensor& x);
/// The gradient at 0 is 0.
Tensor abs(const Tensor& x);
Tensor square(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor reciprocal(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor erf(const Tensor& x);

// Steps, whose gradient is 0.

Tensor sign(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
/// A half goes to the even neighbour.
Tensor round(const Tensor& x);

// Activations, as Keras defines them. Each keeps NaN.

/// The gradient at 0 is 0, as is relu6's at 6.
Tensor relu(const Tensor& x);
Tensor relu6(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.2);
Tensor elu(const Tensor& x, double alpha = 1.0);
Tensor selu(const Tensor& x);
/// Approximate by default, as keras.ops.gelu is. The activation named "gelu" is the exact one.
Tensor gelu(const Tensor& x, bool approximate = true);
Tensor silu(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor log_sigmoid(const Tensor& x);
Tensor hard_sigmoid(const Tensor& x);
Tensor hard_silu(const Tensor& x);
Tensor softplus(const Tensor& x);
Tensor softsign(const Tensor& x);
Tensor mish(const Tensor& x);

}  // namespace spool::ops
