#pragma once

// The bridge between Tensor and xtensor. It is all templates, compiled with the user's own flags, so
// their choice of XTENSOR_USE_XSIMD never meets the library's.

#include <utility>

#include "spool/tensor/tensor.hpp"
#include "spool/tensor/xtensor_headers.hpp"

namespace spool {
namespace detail {

/// Whether `E` owns row-major elements that a tensor can take over as they are.
template <class E>
inline constexpr bool can_adopt = false;
template <Element T, class Allocator, class Sizes, class Tag>
inline constexpr bool
    can_adopt<xt::xarray_container<xt::uvector<T, Allocator>, xt::layout_type::row_major, Sizes, Tag>> = true;
template <Element T, class Allocator, std::size_t N, class Tag>
inline constexpr bool
    can_adopt<xt::xtensor_container<xt::uvector<T, Allocator>, N, xt::layout_type::row_major, Tag>> = true;

}  // namespace detail

template <Expression E>
Tensor::Tensor(E&& expression) {  // NOLINT(bugprone-forwarding-reference-overload)
  using Value = std::remove_cv_t<typename std::remove_cvref_t<E>::value_type>;
  using T = detail::StoredAs<Value>;
  const Shape shape(expression.shape().begin(), expression.shape().end());
  if constexpr (detail::can_adopt<E>) {
    *this = Tensor(shape, dtype_of<T>, std::make_shared<detail::StorageIn<E>>(std::forward<E>(expression)));
  } else {
    *this = uninitialized(shape, dtype_of<T>);
    constexpr auto order = xt::layout_type::row_major;
    std::transform(expression.template cbegin<order>(), expression.template cend<order>(), mutable_data<T>(),
                   [](Value value) { return detail::to_stored(value); });
  }
}

template <Element T>
auto Tensor::array() const {
  return xt::adapt_smart_ptr<xt::layout_type::row_major>(
      data<T>(), std::vector<std::size_t>(shape_.begin(), shape_.end()), std::shared_ptr(storage_));
}

}  // namespace spool
