#pragma once

#include <ranges>
#include <tuple>

#include "spool/kernels/backend.hpp"

namespace spool::test {

// The members that hold tensors, for each struct that a kernel takes or gives.

inline auto members(kernels::Moments& x) { return std::tie(x.mean, x.variance); }
inline auto members(kernels::Normalizer& x) { return std::tie(x.mean, x.inverse_deviation, x.scale, x.beta); }
inline auto members(kernels::Normalized& x) { return std::tie(x.x, x.norm); }
inline auto members(kernels::BatchNormGradient& x) { return std::tie(x.gamma, x.beta, x.dy, x.value); }
inline auto members(kernels::ConvEpilogue& x) { return std::tie(x.scale, x.bias, x.residual); }
inline auto members(kernels::ActivationGradient& x) { return std::tie(x.activated, x.winners); }
inline auto members(kernels::ConvResult& x) { return std::tie(x.y, x.moments, x.backward); }
inline auto members(kernels::ConvGradients& x) { return std::tie(x.x, x.kernel, x.bias, x.norm); }
inline auto members(kernels::Pooled& x) { return std::tie(x.y, x.winners); }
inline auto members(kernels::GroupNormalized& x) { return std::tie(x.y, x.statistics); }
inline auto members(kernels::GroupNormGradients& x) { return std::tie(x.x, x.gamma, x.beta); }
inline auto members(kernels::Crossentropy& x) { return std::tie(x.losses, x.slopes); }

/// Calls `function` on each defined tensor that `value` holds.
template <class T, class Function>
void for_each_tensor(T& value, const Function& function) {
  const auto descend = [&](auto&... parts) { (test::for_each_tensor(parts, function), ...); };
  if constexpr (std::same_as<T, Tensor>) {
    if (value.defined()) function(value);
  } else if constexpr (requires { members(value); }) {
    std::apply(descend, members(value));
  } else if constexpr (requires { value.valueless_by_exception(); }) {
    std::visit(descend, value);
  } else if constexpr (std::ranges::range<T>) {
    for (auto& element : value) descend(element);
  }
}

}  // namespace spool::test
