#include "spool/kernels/pointwise.hpp"

#include "spool/kernels/cpu/simd/elementwise/pointwise.hpp"
#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool::kernels {
namespace {

constexpr Index block = 64;  // so that threads share no cache line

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
    const T* from = x.data<T>();
    cpu::for_blocks(x.size(), block, block * cycles_of(function.function) / 2, [&](Index begin, Index end) {
      cpu::simd::run(cpu::simd::Map<T>{function, from + begin, y.mutable_data<T>() + begin, end - begin});
    });
  });
  return y;
}

Tensor map_gradient(const Pointwise& function, const Tensor& saved, const Tensor& dy) {
  Tensor dx = Tensor::uninitialized(dy.shape(), dy.dtype());
  visit_float(name_of(function.function), dy.dtype(), [&]<class T>(T) {
    cpu::for_blocks(dy.size(), block, block * cycles_of(function.function) / 2, [&](Index begin, Index end) {
      cpu::simd::run(cpu::simd::MapGradient<T>{function, saved.data<T>() + begin, dy.data<T>() + begin,
                                               dx.mutable_data<T>() + begin, end - begin});
    });
  });
  return dx;
}

}  // namespace spool::kernels
