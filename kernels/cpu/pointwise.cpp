#include "spool/kernels/pointwise.hpp"

#include "spool/kernels/cpu/parallel.hpp"
#include "spool/kernels/cpu/simd/pointwise.hpp"

namespace spool::kernels {
namespace {

/// Runs `job(offset, size)` over blocks that start on cache lines.
template <class MakeJob>
void for_blocks(Function function, Index size, const MakeJob& job) {
  constexpr Index block = 64;
  cpu::parallel_for(ceil_div(size, block), block * cycles_of(function) / 2, [&](Index begin, Index end) {
    cpu::simd::run(job(begin * block, std::min(end * block, size) - begin * block));
  });
}

}  // namespace

std::string_view name_of(Function function) {
  constexpr std::array names{
      "identity", "relu",         "tanh",      "sigmoid",  "elu",      "selu",       "gelu",     "gelu",
      "silu",     "hard_sigmoid", "hard_silu", "softplus", "softsign", "mish",       "exp",      "expm1",
      "log",      "log1p",        "sqrt",      "rsqrt",    "square",   "reciprocal", "negative", "abs",
      "clip",     "sin",          "cos",       "erf",      "sign",     "floor",      "ceil",     "round"};
  static_assert(names.size() == static_cast<std::size_t>(Function::round) + 1);
  return names[static_cast<std::size_t>(function)];
}

bool slope_from_output(const Pointwise& function) {
  using enum Function;
  if (function.function == relu) return function.alpha >= 0;
  constexpr std::array functions{identity, tanh,  sigmoid,    hard_sigmoid, exp,
                                 sqrt,     rsqrt, reciprocal, negative};
  return std::ranges::count(functions, function.function) > 0;
}

Index cycles_of(Function function) {
  using enum Function;
  constexpr std::array cheap{identity, relu, hard_sigmoid, hard_silu, square, negative, abs, clip};
  return std::ranges::count(cheap, function) > 0 || function >= sign ? 1 : 3;
}

Tensor map(const Pointwise& function, const Tensor& x) {
  Tensor y = Tensor::uninitialized(x.shape(), x.dtype());
  visit_float(name_of(function.function), x.dtype(), [&]<class T>(T) {
    for_blocks(function.function, x.size(), [&, from = x.data<T>()](Index offset, Index size) {
      return cpu::simd::Map<T>{function, from + offset, y.mutable_data<T>() + offset, size};
    });
  });
  return y;
}

Tensor map_gradient(const Pointwise& function, const Tensor& saved, const Tensor& dy) {
  Tensor dx = Tensor::uninitialized(dy.shape(), dy.dtype());
  visit_float(name_of(function.function), dy.dtype(), [&]<class T>(T) {
    for_blocks(function.function, dy.size(), [&](Index offset, Index size) {
      return cpu::simd::MapGradient<T>{function, saved.data<T>() + offset, dy.data<T>() + offset,
                                       dx.mutable_data<T>() + offset, size};
    });
  });
  return dx;
}

}  // namespace spool::kernels
