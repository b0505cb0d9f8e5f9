#include "spool/kernels/cuda/loops/functions.hpp"

namespace spool::kernels::cuda {
namespace {

/// `y = activation(x * scale + bias + residual)`, with the parts that `epilogue` has. `y` may be `x`.
template <class T, class Activation>
void apply_as(const ConvEpilogue& epilogue, const Tensor& input, Tensor& y) {
  const Activation activation(epilogue.activation);
  const T* x = elements<T>(input);
  const T* scale = elements<T>(epilogue.scale);
  const T* bias = elements<T>(epilogue.bias);
  const T* residual = elements<T>(epilogue.residual);
  fill<T>(y, scale != nullptr || bias != nullptr ? y.shape()[-1] : y.size(), [=] SPOOL_GPU(Index i, Index c) {
    T value = x[i];
    if (scale != nullptr) value *= scale[c];
    if (bias != nullptr) value += bias[c];
    if (residual != nullptr) value += residual[i];
    return activation(value);
  });
}

template <class T, class Activation>
Tensor map_gradient_as(const Pointwise& function, const Tensor& saved, const Tensor& gradient) {
  Tensor dx = empty_like(gradient);
  const Activation activation(function);
  const T* at = elements<T>(saved);
  const T* dy = elements<T>(gradient);
  fill<T>(dx, dx.size(), [=] SPOOL_GPU(Index i, Index) { return activation.backward(at[i], dy[i]); });
  return dx;
}

}  // namespace

Tensor map(const Pointwise& function, const Tensor& x) {
  Tensor y = empty_like(x);
  SPOOL_FOR_CURVE(x.dtype(), function, apply_as)({.activation = function}, x, y);
  return y;
}

Tensor map_gradient(const Pointwise& function, const Tensor& saved, const Tensor& dy) {
  return SPOOL_FOR_CURVE(dy.dtype(), function, map_gradient_as)(function, saved, dy);
}

void finish(const ConvEpilogue& epilogue, Tensor& y) {
  if (epilogue.scale.defined() || epilogue.bias.defined() || epilogue.residual.defined() ||
      epilogue.activation.function != Function::identity)
    SPOOL_FOR_CURVE(y.dtype(), epilogue.activation, apply_as)(epilogue, y, y);
}

}  // namespace spool::kernels::cuda
