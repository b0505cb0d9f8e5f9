// These loops do one operation for each element that they move, so memory bounds them. The compiler
// vectorises them for the baseline instruction set, and they need no job.

#include "spool/kernels/arithmetic.hpp"

#include <cmath>
#include <limits>

#include "spool/kernels/cpu/parallel.hpp"
#include "spool/kernels/cpu/walk.hpp"

namespace spool::kernels {
namespace {

using cpu::Offsets;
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

/// Calls `body` with whether each of two operands moves along a row, as constants. A broadcast operand
/// stays still, and is read once.
template <class Body>
void with_steps(Index a_stride, Index b_stride, const Body& body) {
  constexpr std::integral_constant<Index, 1> moves;
  constexpr std::integral_constant<Index, 0> still;
  if (a_stride == b_stride) return body(moves, moves);  // both stay still only in a row of one
  if (a_stride == 0) return body(still, moves);
  body(moves, still);
}

template <class Out, class T, class Function>
void zip_row(Out* __restrict y, const T* __restrict a, const T* __restrict b, Index size, auto a_step,
             auto b_step, Function function) {
  for (Index i = 0; i < size; ++i) y[i] = function(a[i * a_step], b[i * b_step]);
}

using TileFunction = void (*)(const Tile& tile, void* y, const void* a, const void* b);

/// The loops for one function on one type. Only they are compiled that many times.
template <class T, class Function>
TileFunction zip(Function /*stateless*/) {
  return [](const Tile& tile, void* y, const void* a, const void* b) {
    using Result = std::invoke_result_t<Function, T, T>;
    using Out = std::conditional_t<std::is_same_v<Result, bool>, std::uint8_t, Result>;
    const Index size = tile.columns.size;
    with_steps(tile.columns.stride[1], tile.columns.stride[2], [=, &tile](auto a_step, auto b_step) {
      tile.for_each_row([=](const Offsets& at) {
        zip_row(static_cast<Out*>(y) + at[0], static_cast<const T*>(a) + at[1],
                static_cast<const T*>(b) + at[2], size, a_step, b_step, Function());
      });
    });
  };
}

/// Null if the function does not take a `T`.
template <class T>
TileFunction loops_for(Binary function) {
  // Unsigned arithmetic wraps around, where signed overflow would be undefined.
  using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint32_t, T>;
  switch (function) {
    case Binary::add: return zip<T>([](T a, T b) { return T(Wrapping(a) + Wrapping(b)); });
    case Binary::subtract: return zip<T>([](T a, T b) { return T(Wrapping(a) - Wrapping(b)); });
    case Binary::multiply: return zip<T>([](T a, T b) { return T(Wrapping(a) * Wrapping(b)); });
    case Binary::maximum: return zip<T>([](T a, T b) { return std::isnan(b) ? b : std::max(a, b); });
    case Binary::minimum: return zip<T>([](T a, T b) { return std::isnan(b) ? b : std::min(a, b); });
    case Binary::equal: return zip<T>(std::equal_to<T>());
    case Binary::not_equal: return zip<T>(std::not_equal_to<T>());
    case Binary::less: return zip<T>(std::less<T>());
    case Binary::less_equal: return zip<T>(std::less_equal<T>());
    default: break;
  }
  if constexpr (std::is_floating_point_v<T>) {
    switch (function) {
      case Binary::divide: return zip<T>(std::divides<T>());
      case Binary::power: return zip<T>([](T a, T b) { return std::pow(a, b); });
      case Binary::multiply_no_nan: return zip<T>([](T a, T b) { return b == 0 ? 0 : a * b; });
      case Binary::divide_no_nan: return zip<T>([](T a, T b) { return b == 0 ? 0 : a / b; });
      default: return zip<T>([](T a, T b) { return a == b ? T(0.5) : a > b ? T(1) : T(0); });
    }
  }
  return nullptr;
}

template <class T>
void select_row(T* __restrict y, const std::uint8_t* __restrict condition, const T* __restrict a,
                const T* __restrict b, Index size, auto a_step, auto b_step) {
  for (Index i = 0; i < size; ++i) {
    const T if_true = a[i * a_step];
    const T if_false = b[i * b_step];
    y[i] = condition[i] != 0 ? if_true : if_false;
  }
}

template <class T>
void select(const Tile& tile, T* y, const T* a, const T* b, const std::uint8_t* condition) {
  const Index size = tile.columns.size;
  const Offsets step = tile.columns.stride;
  tile.for_each_row([=](const Offsets& at) {
    if (step[3] == 0) {
      const std::size_t chosen = condition[at[3]] != 0 ? 1 : 2;
      const T* from = (chosen == 1 ? a : b) + at[chosen];
      step[chosen] == 0 ? std::fill_n(y + at[0], size, *from) : std::copy_n(from, size, y + at[0]);
      return;
    }
    const auto row = [&](auto a_step, auto b_step) {
      select_row(y + at[0], condition + at[3], a + at[1], b + at[2], size, a_step, b_step);
    };
    constexpr std::integral_constant<Index, 0> still;
    step[1] == 0 && step[2] == 0 ? row(still, still) : with_steps(step[1], step[2], row);
  });
}

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_integral_v<To> && !std::is_same_v<From, std::uint8_t>) {
    constexpr To lowest = std::numeric_limits<To>::lowest();
    constexpr To highest = std::numeric_limits<To>::max();
    if (std::isnan(value)) return 0;
    if (value >= static_cast<From>(highest)) return highest;
    return static_cast<To>(std::max(value, static_cast<From>(lowest)));
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace

Tensor binary(std::string_view op, Binary function, const Tensor& a, const Tensor& b) {
  require_same_dtype(op, a, b);
  const TileFunction loops = visit(a.dtype(), [&]<class T>(T) { return loops_for<T>(function); });
  if (loops == nullptr) {
    fail("{}: needs float32 or float64; received {}. Convert it with ops::cast", op, a.dtype());
  }
  const Shape shape = broadcast_shapes(op, a.shape(), b.shape());
  Tensor result = Tensor::uninitialized(shape, function >= Binary::equal ? DType::uint8 : a.dtype());
  const auto body = [&, y = result.mutable_bytes().data()](const Tile& tile) {
    loops(tile, y, a.bytes().data(), b.bytes().data());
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
  visit(a.dtype(), [&]<class T>(T) {
    const auto body = [&](const Tile& tile) {
      select(tile, result.mutable_data<T>(), a.data<T>(), b.data<T>(), condition.data<std::uint8_t>());
    };
    cpu::walk(shape, {to, from_a, from_b, from_condition}, 3, std::cref(body));
  });
  return result;
}

Tensor cast(const Tensor& x, DType dtype) {
  Tensor result = Tensor::uninitialized(x.shape(), dtype);
  visit(x.dtype(), [&]<class From>(From) {
    visit(dtype, [&, from = x.data<From>()]<class To>(To) {
      constexpr Index block = 64;
      cpu::parallel_for(ceil_div(x.size(), block), block / 2, [&](Index begin, Index end) {
        std::transform(from + begin * block, from + std::min(end * block, x.size()),
                       result.mutable_data<To>() + begin * block,
                       [](From value) { return convert<To>(value); });
      });
    });
  });
  return result;
}

}  // namespace spool::kernels
