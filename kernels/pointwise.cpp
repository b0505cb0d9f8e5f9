#include "spool/kernels/pointwise.hpp"

#include <array>

namespace spool::kernels {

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

}  // namespace spool::kernels
