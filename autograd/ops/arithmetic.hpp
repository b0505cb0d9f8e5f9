#pragma once

// Ops of two or three operands, which broadcast by NumPy's rule. Tensors must have the same dtype, and a
// number takes theirs. Integers wrap around.
//
// Between a model's layers, operands are cast to a common dtype instead. That is a float, unless one is int32
// and the other holds integers too.

#include <optional>
#include <type_traits>
#include <utility>

#include "spool/autograd/variable.hpp"

namespace spool {

/// A tensor, a variable or a number.
class Operand {
 public:
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}
  Operand(const Variable& variable) : tensor_(variable) {}
  template <Expression E>
  Operand(const E& expression) : tensor_(expression) {}
  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  Operand(Number number) : number_(static_cast<double>(number)) {}

  /// As a tensor. A number takes the dtype of `other`, or float32 if that is a number too.
  const Tensor& beside(const Operand& other) const;
  std::optional<double> number() const { return number_; }
  bool is_symbolic() const { return tensor_.is_symbolic(); }

 private:
  mutable Tensor tensor_;
  std::optional<double> number_;
};

namespace ops {

Tensor add(const Operand& x1, const Operand& x2);
Tensor subtract(const Operand& x1, const Operand& x2);
Tensor multiply(const Operand& x1, const Operand& x2);
/// For floats only, as is power.
Tensor divide(const Operand& x1, const Operand& x2);
Tensor power(const Operand& x1, const Operand& x2);
/// `x1 * x2`, but 0 wherever `x2` is 0, even if `x1` is infinite or NaN.
Tensor multiply_no_nan(const Operand& x1, const Operand& x2);
/// `x1 / x2`, but 0 wherever `x2` is 0.
Tensor divide_no_nan(const Operand& x1, const Operand& x2);

/// NaN wins, and equal operands share the gradient.
Tensor maximum(const Operand& x1, const Operand& x2);
Tensor minimum(const Operand& x1, const Operand& x2);
/// `x` within the bounds. At a bound, `x` takes the whole gradient.
Tensor clip(const Tensor& x, const Operand& x_min, const Operand& x_max);

/// `x1` where `condition` is not zero, and `x2` elsewhere.
Tensor where(const Tensor& condition, const Operand& x1, const Operand& x2);

// Truth values are uint8: 1 or 0.

Tensor equal(const Operand& x1, const Operand& x2);
Tensor not_equal(const Operand& x1, const Operand& x2);
Tensor less(const Operand& x1, const Operand& x2);
Tensor less_equal(const Operand& x1, const Operand& x2);
Tensor greater(const Operand& x1, const Operand& x2);
Tensor greater_equal(const Operand& x1, const Operand& x2);
Tensor logical_and(const Tensor& x1, const Tensor& x2);
Tensor logical_or(const Tensor& x1, const Tensor& x2);
Tensor logical_not(const Tensor& x);
Tensor isnan(const Tensor& x);
Tensor isfinite(const Tensor& x);

}  // namespace ops

template <class T>
concept TensorOrVariable =
    std::derived_from<std::remove_cvref_t<T>, Tensor> || std::same_as<std::remove_cvref_t<T>, Variable>;

/// The operators have the form of xtensor's, so that this constraint makes them win in `tensor * xarray`.
template <class A, class B>
concept Operands = (TensorOrVariable<A> && std::convertible_to<B, Operand>) ||
                   (TensorOrVariable<B> && std::convertible_to<A, Operand>);

// clang-format off
template <class A, class B> requires Operands<A, B>
Tensor operator+(A&& x1, B&& x2) { return ops::add(x1, x2); }
template <class A, class B> requires Operands<A, B>
Tensor operator-(A&& x1, B&& x2) { return ops::subtract(x1, x2); }
template <class A, class B> requires Operands<A, B>
Tensor operator*(A&& x1, B&& x2) { return ops::multiply(x1, x2); }
template <class A, class B> requires Operands<A, B>
Tensor operator/(A&& x1, B&& x2) { return ops::divide(x1, x2); }
template <class A, class B> requires Operands<A, B>
Tensor operator<(A&& x1, B&& x2) { return ops::less(x1, x2); }
template <class A, class B> requires Operands<A, B>
Tensor operator<=(A&& x1, B&& x2) { return ops::less_equal(x1, x2); }
template <class A, class B> requires Operands<A, B>
Tensor operator>(A&& x1, B&& x2) { return ops::greater(x1, x2); }
template <class A, class B> requires Operands<A, B>
Tensor operator>=(A&& x1, B&& x2) { return ops::greater_equal(x1, x2); }
// clang-format on
Tensor operator-(const Tensor& x);

// These point the handle at a new tensor. Its copies keep the old one.

inline Tensor& operator+=(Tensor& x1, const Operand& x2) { return x1 = x1 + x2; }
inline Tensor& operator-=(Tensor& x1, const Operand& x2) { return x1 = x1 - x2; }
inline Tensor& operator*=(Tensor& x1, const Operand& x2) { return x1 = x1 * x2; }
inline Tensor& operator/=(Tensor& x1, const Operand& x2) { return x1 = x1 / x2; }

}  // namespace spool
