#pragma once

// The functions of one element, and their slopes.

#include <numbers>

#include "spool/kernels/cuda/loops/rows.hpp"

/// The instance of a function template for a dtype, and for the Curve that computes a Pointwise.
#define SPOOL_FOR_CURVE(dtype, function, name)                 \
  ((dtype) == DType::float64 ? name<double, Curve<double>>     \
   : is_clamp(function)      ? name<float, Curve<float, true>> \
                             : name<float, Curve<float>>)

namespace spool::kernels::cuda {

/// A Pointwise in the arithmetic of `T`. std::min and std::max pass on a NaN that is their first argument.
/// A kernel that knows it to be a clamp has no branches, and needs fewer registers.
template <class T, bool IsClamp = false>
class Curve {
 public:
  explicit Curve(const Pointwise& f)
      : function_(f.function),
        alpha_(static_cast<T>(f.alpha)),
        limit_(static_cast<T>(f.limit)),
        reads_output_(slope_from_output(f)) {}

  SPOOL_GPU T operator()(T x) const {
    switch (function()) {
      case Function::identity: break;
      case Function::relu: return x < 0 ? (alpha_ == 0 ? 0 : alpha_ * x) : std::min(x, limit_);
      case Function::tanh: return std::tanh(x);
      case Function::sigmoid: return sigmoid(x);
      case Function::elu: return elu(x, alpha_);
      case Function::selu: return T(selu_scale) * elu(x, T(selu_alpha));
      case Function::gelu: return x * normal_cdf(x);
      case Function::gelu_tanh: return x * sigmoid(x * (T(gelu_linear) + T(gelu_cubic) * x * x));
      case Function::silu: return x * sigmoid(x);
      case Function::hard_sigmoid: return hard_sigmoid(x);
      case Function::hard_silu: return x * hard_sigmoid(x);
      case Function::softplus: return softplus(x);
      case Function::softsign: return x / (1 + std::abs(x));
      case Function::mish: return x * std::tanh(softplus(x));
      case Function::exp: return std::exp(x);
      case Function::expm1: return std::expm1(x);
      case Function::log: return std::log(x);
      case Function::log1p: return std::log1p(x);
      case Function::sqrt: return std::sqrt(x);
      case Function::rsqrt: return 1 / std::sqrt(x);
      case Function::square: return square(x);
      case Function::reciprocal: return 1 / x;
      case Function::negative: return -x;
      case Function::abs: return std::abs(x);
      case Function::clip: return std::min(std::max(x, alpha_), limit_);
      case Function::sin: return std::sin(x);
      case Function::cos: return std::cos(x);
      case Function::erf: return std::erf(x);
      case Function::sign: return sign(x);
      case Function::floor: return std::floor(x);
      case Function::ceil: return std::ceil(x);
      case Function::round: return std::rint(x);
    }
    return x;
  }

  /// `dy` times the slope. Nothing flows through a flat part, not even an infinite gradient.
  SPOOL_GPU T backward(T saved, T dy) const {
    const T factor = slope(saved, saved);
    return factor == 0 ? 0 : factor * dy;
  }

  /// The same, given the function's input.
  SPOOL_GPU T backward_from_input(T x, T dy) const { return backward(reads_output_ ? (*this)(x) : x, dy); }

 private:
  SPOOL_GPU Function function() const {
    return IsClamp && function_ != Function::identity ? Function::relu : function_;
  }

  /// Each formula reads the input `x` or the output `y`, as slope_from_output says. ReLU's suits both.
  SPOOL_GPU T slope(T x, T y) const {
    constexpr T inverse_root_pi = std::numbers::inv_sqrtpi_v<T>;
    switch (function()) {
      case Function::identity: return 1;
      case Function::relu: return y >= limit_ ? 0 : y > 0 ? 1 : alpha_;
      case Function::tanh: return 1 - square(y);
      case Function::sigmoid: return y * (1 - y);
      case Function::elu: return x > 0 ? 1 : alpha_ * std::exp(x);
      case Function::selu: return T(selu_scale) * (x > 0 ? 1 : T(selu_alpha) * std::exp(x));
      case Function::gelu:
        return normal_cdf(x) + x * std::exp(square(x) / -2) * (inverse_root_pi / std::numbers::sqrt2_v<T>);
      case Function::gelu_tanh:
        return gated_slope(x * (T(gelu_linear) + T(gelu_cubic) * x * x),
                           x * (T(gelu_linear) + T(3 * gelu_cubic) * x * x));
      case Function::silu: return gated_slope(x, x);
      case Function::hard_sigmoid: return y > T(0) && y < T(1) ? T(1) / 6 : 0;
      case Function::hard_silu: return std::abs(x) < 3 ? x / 3 + T(0.5) : hard_sigmoid(x);
      case Function::softplus: return sigmoid(x);
      case Function::softsign: return 1 / square(1 + std::abs(x));
      case Function::mish: {
        const T gate = std::tanh(softplus(x));
        return gate + x * (1 - square(gate)) * sigmoid(x);
      }
      case Function::exp: return y;
      case Function::expm1: return std::exp(x);
      case Function::log: return 1 / x;
      case Function::log1p: return 1 / (1 + x);
      case Function::sqrt: return T(0.5) / y;
      case Function::rsqrt: return y * square(y) / -2;
      case Function::square: return 2 * x;
      case Function::reciprocal: return -square(y);
      case Function::negative: return -1;
      case Function::abs: return sign(x);
      case Function::clip: return x >= alpha_ && x <= limit_ ? 1 : 0;
      case Function::sin: return std::cos(x);
      case Function::cos: return -std::sin(x);
      case Function::erf: return 2 * inverse_root_pi * std::exp(-square(x));
      case Function::sign:
      case Function::floor:
      case Function::ceil:
      case Function::round: break;
    }
    return 0;
  }

  SPOOL_GPU static T square(T x) { return x * x; }
  SPOOL_GPU static T sign(T x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
  SPOOL_GPU static T sigmoid(T x) { return 1 / (1 + std::exp(-x)); }
  SPOOL_GPU static T hard_sigmoid(T x) { return std::min(std::max(x + 3, T(0)), T(6)) / 6; }
  SPOOL_GPU static T softplus(T x) { return std::max(x, T(0)) + std::log1p(std::exp(-std::abs(x))); }
  SPOOL_GPU static T elu(T x, T alpha) { return x > 0 ? x : alpha * std::expm1(x); }
  SPOOL_GPU static T normal_cdf(T x) { return std::erfc(-x / std::numbers::sqrt2_v<T>) / 2; }

  /// The slope of `x * sigmoid(g(x))`, given `g(x)` and `x * g'(x)`.
  SPOOL_GPU static T gated_slope(T g, T x_times_slope) {
    const T gate = sigmoid(g);
    return gate * (1 + x_times_slope * (1 - gate));
  }

  Function function_;
  T alpha_;
  T limit_;
  bool reads_output_;
};

}  // namespace spool::kernels::cuda
