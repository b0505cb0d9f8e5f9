#include "spool/autograd/ops/matmul.hpp"

#include "spool/autograd/ops/shape.hpp"
#include "spool/autograd/record.hpp"
#include "spool/kernels/matmul.hpp"

namespace spool::ops {
namespace {

/// With its transposes, the product is its own gradient.
Tensor product(const Tensor& a, const Tensor& b, kernels::Transposes t) {
  return record(kernels::matmul(a, b, t), {a, b}, [a, b, t](const Tensor& dy, Needs needs) {
    Gradients gradients(2);
    if (needs[0]) gradients[0] = t.a ? product(b, dy, {t.b, true}) : product(dy, b, {false, !t.b});
    if (needs[1]) gradients[1] = t.b ? product(dy, a, {true, t.a}) : product(a, dy, {!t.a, false});
    return gradients;
  });
}

}  // namespace

Tensor matmul(const Tensor& x1, const Tensor& x2) {
  if (x1.rank() == 0 || x2.rank() == 0 || x1.shape()[-1] != x2.shape()[x2.rank() == 1 ? 0 : -2]) {
    fail("matmul: the first operand must have as many columns as the second has rows; received {} and {}",
         x1.shape(), x2.shape());
  }
  if (x1.dtype() != x2.dtype()) {
    fail("matmul: the operands must have one dtype; received {} and {}. Convert one with ops::cast",
         x1.dtype(), x2.dtype());
  }
  if (x2.rank() == 1) return squeeze(matmul(x1, expand_dims(x2, 1)), -1);
  if (x1.rank() == 1) return squeeze(matmul(expand_dims(x1, 0), x2), -2);
  if (x1.rank() == 2 || x2.rank() > 2) return product(x1, x2, {});
  // As one matrix, the stack gives the gradient of x2 without a copy of it for each entry.
  const Tensor rows = reshape(x1, {x1.shape().slice(0, -1).size(), x1.shape()[-1]});
  return reshape(product(rows, x2, {}), x1.shape().with(-1, x2.shape()[-1]));
}

}  // namespace spool::ops
