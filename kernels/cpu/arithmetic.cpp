#include "spool/kernels/arithmetic.hpp"

#include "spool/kernels/cpu/simd/elementwise/arithmetic.hpp"
#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool::kernels {
namespace {

using cpu::Strides;
using cpu::strides_of;
using cpu::Tile;

void require_same_dtype(std::string_view op, const Tensor& a, const Tensor& b) {
  if (!a.defined() || !b.defined()) fail("{}: an operand is an undefined tensor", op);
  if (a.dtype() != b.dtype()) {
    fail("{}: the operands must have one dtype; received {} and {}. Convert one with ops::cast", op,
         a.dtype(), b.dtype());
  }
}

}  // namespace

Tensor binary(std::string_view op, Binary function, const Tensor& a, const Tensor& b) {
  require_same_dtype(op, a, b);
  const bool compares = function >= Binary::equal;
  if (!compares && function >= Binary::divide) visit_float(op, a.dtype(), [](auto) {});
  const Shape shape = broadcast_shapes(op, a.shape(), b.shape());
  Tensor result = Tensor::uninitialized(shape, compares ? DType::uint8 : a.dtype());
  const auto body = [&, y = result.mutable_bytes().data()](const Tile& tile) {
    cpu::simd::run(cpu::simd::Zip{function, a.dtype(), &tile, y, a.bytes().data(), b.bytes().data()});
  };
  if (result.size() == 1) {
    body({{}, {1, {}}, {1, {}}, {1, {}}});
    return result;
  }
  const Strides to = strides_of(shape, shape.rank());
  const Strides from_a = strides_of(a.shape(), shape.rank());
  const Strides from_b = strides_of(b.shape(), shape.rank());
  cpu::walk(shape, {to, from_a, from_b}, function == Binary::power ? 80 : 2, std::cref(body));
  return result;
}

Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b) {
  require_same_dtype("where", a, b);
  const Shape shape =
      broadcast_shapes("where", condition.shape(), broadcast_shapes("where", a.shape(), b.shape()));
  Tensor result = Tensor::uninitialized(shape, a.dtype());
  const Strides to = strides_of(shape, shape.rank());
  const Strides from_a = strides_of(a.shape(), shape.rank());
  const Strides from_b = strides_of(b.shape(), shape.rank());
  const Strides from_condition = strides_of(condition.shape(), shape.rank());
  const auto body = [&, y = result.mutable_bytes().data(),
                     mask = condition.data<std::uint8_t>()](const Tile& tile) {
    cpu::simd::run(cpu::simd::Select{a.dtype(), &tile, y, a.bytes().data(), b.bytes().data(), mask});
  };
  cpu::walk(shape, {to, from_a, from_b, from_condition}, 3, std::cref(body));
  return result;
}

Tensor cast(const Tensor& x, DType dtype) {
  if (!x.defined()) fail("cast: the input is an undefined tensor");
  Tensor result = Tensor::uninitialized(x.shape(), dtype);
  cpu::for_blocks(x.size(), 64, 32, [&](Index begin, Index end) {
    cpu::simd::run(
        cpu::simd::Cast{x.dtype(), dtype, x.bytes().data(), result.mutable_bytes().data(), begin, end});
  });
  return result;
}

}  // namespace spool::kernels
