#include "spool/kernels/cuda/loops/strided.hpp"

namespace spool::kernels::cuda {
namespace {

template <class T>
SPOOL_GPU bool compare(Binary function, T a, T b) {
  if (function == Binary::equal) return a == b;
  if (function == Binary::not_equal) return a != b;
  return function == Binary::less ? a < b : a <= b;
}

template <class T>
SPOOL_GPU T combine(Binary function, T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (function == Binary::divide) return a / b;
    if (function == Binary::power) return std::pow(a, b);
    if (function == Binary::multiply_no_nan) return b == 0 ? 0 : a * b;
    if (function == Binary::divide_no_nan) return b == 0 ? 0 : a / b;
    if (function == Binary::share_of_maximum) return a == b ? T(0.5) : T(a > b);
    if (function == Binary::leak) return a < 0 ? a * b : a;
  }
  if (function == Binary::maximum) return is_nan(b) ? b : std::max(a, b);
  if (function == Binary::minimum) return is_nan(b) ? b : std::min(a, b);
  // Integers wrap around, as only unsigned ones may.
  using Number = std::conditional_t<std::is_integral_v<T>, std::uint32_t, T>;
  const auto left = static_cast<Number>(a);
  const auto right = static_cast<Number>(b);
  return static_cast<T>(function == Binary::add        ? left + right
                        : function == Binary::subtract ? left - right
                                                       : left * right);
}

template <class T>
Tensor binary_as(Binary function, const Tensor& left, const Tensor& right, const Shape& shape) {
  const bool compares = function >= Binary::equal;
  Tensor result = Tensor::uninitialized(shape, compares ? DType::uint8 : left.dtype(), left.device());
  if (result.size() == 0) return result;
  const Strided<2> find(shape,
                        {strides_of(left.shape(), shape.rank()), strides_of(right.shape(), shape.rank())});
  const T* a = elements<T>(left);
  const T* b = elements<T>(right);
  const Writable<void> y = result.address();
  for_rows(
      result.device(), result.size() / find.width(), find.width(), [=] SPOOL_GPU(Index row, Columns columns) {
        const auto start = find.row(row);
        Quad<T> firsts = columns.map([&](Index c) { return a[start[0] + c * find.steps()[0]]; });
        const Quad<T> seconds = columns.map([&](Index c) { return b[start[1] + c * find.steps()[1]]; });
        for (std::size_t k = 0; k < 4; ++k)
          firsts[k] =
              compares ? compare(function, firsts[k], seconds[k]) : combine(function, firsts[k], seconds[k]);
        if (compares) return columns.store(static_cast<std::uint8_t*>(y.get()) + row * columns.width, firsts);
        columns.store(static_cast<T*>(y.get()) + row * columns.width, firsts);
      });
  return result;
}

template <class T>
Tensor where_as(const Tensor& condition, const Tensor& if_true, const Tensor& if_false, const Shape& shape) {
  Tensor result = empty_like(if_true, shape);
  const auto strides = [&](const Tensor& x) { return strides_of(x.shape(), shape.rank()); };
  const Strided<3> find(shape, {strides(condition), strides(if_true), strides(if_false)});
  const std::uint8_t* mask = elements<std::uint8_t>(condition);
  const T* a = elements<T>(if_true);
  const T* b = elements<T>(if_false);
  const Writable<T> y = writable<T>(result);
  for_each(result.device(), result.size(), [=] SPOOL_GPU(Index i) {
    const auto at = find.element(i);
    y[i] = mask[at[0]] != 0 ? a[at[1]] : b[at[2]];
  });
  return result;
}

/// Every dtype's values are also values of double.
template <class T>
SPOOL_GPU T saturate(double value) {
  using Limits = std::numeric_limits<T>;
  if constexpr (Limits::is_integer)
    value = is_nan(value) ? 0 : std::min<double>(std::max<double>(value, Limits::lowest()), Limits::max());
  return static_cast<T>(value);
}

template <class From, class To>
void convert(const Tensor& input, Tensor& output) {
  const From* x = elements<From>(input);
  fill<To>(output, output.size(), [=] SPOOL_GPU(Index i, Index) { return saturate<To>(x[i]); });
}

}  // namespace

Tensor binary(Binary function, const Tensor& a, const Tensor& b, const Shape& shape) {
  return SPOOL_FOR_ANY(a.dtype(), binary_as)(function, a, b, shape);
}

Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b, const Shape& shape) {
  return SPOOL_FOR_ANY(a.dtype(), where_as)(condition, a, b, shape);
}

Tensor cast(const Tensor& x, DType dtype) {
  Tensor y = Tensor::uninitialized(x.shape(), dtype, x.device());
  spool::visit(x.dtype(), [&]<class From>(From) {
    spool::visit(dtype, [&]<class To>(To) { convert<From, To>(x, y); });
  });
  return y;
}

}  // namespace spool::kernels::cuda
