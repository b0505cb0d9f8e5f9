#include "spool/autograd/ops/pointwise.hpp"

#include <cmath>
#include <numbers>

#include "spool/autograd/ops/arithmetic.hpp"
#include "spool/autograd/ops/chain.hpp"
#include "spool/autograd/ops/create.hpp"
#include "spool/autograd/ops/deferred.hpp"
#include "spool/autograd/record.hpp"

namespace spool::ops {
namespace {

using kernels::Function;
using kernels::Pointwise;
using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

/// The slope in ops, for a tape to differentiate again. `s` is what kernels::map_gradient is given.
Tensor slope(const Pointwise& f, const Tensor& s) {
  switch (f.function) {
    case Function::tanh: return 1 - square(s);
    case Function::sigmoid: return s * (1 - s);
    case Function::elu: return where(s > 0, 1, f.alpha * exp(where(s > 0, 0, s)));
    case Function::selu: return kernels::selu_scale * slope({Function::elu, kernels::selu_alpha}, s);
    case Function::gelu: return (1 + erf(s / sqrt2)) / 2 + s * exp(square(s) / -2) * (inv_sqrtpi / sqrt2);
    case Function::gelu_tanh: {
      const Tensor gate = sigmoid(s * (kernels::gelu_linear + kernels::gelu_cubic * square(s)));
      return gate + s * gate * (1 - gate) * (kernels::gelu_linear + 3 * kernels::gelu_cubic * square(s));
    }
    case Function::silu: return sigmoid(s) * (1 + s * sigmoid(-s));
    case Function::hard_silu: return where(s <= -3, 0, where(s >= 3, 1, s / 3 + 0.5));
    case Function::softplus: return sigmoid(s);
    case Function::softsign: return reciprocal(square(1 + abs(s)));
    case Function::mish: {
      const Tensor gate = tanh(softplus(s));
      return gate + s * (1 - square(gate)) * sigmoid(s);
    }
    case Function::exp: return s;
    case Function::expm1: return exp(s);
    case Function::log: return reciprocal(s);
    case Function::log1p: return reciprocal(1 + s);
    case Function::sqrt: return 0.5 / s;
    case Function::rsqrt: return -0.5 * s * square(s);
    case Function::square: return 2 * s;
    case Function::reciprocal: return -square(s);
    case Function::sin: return cos(s);
    case Function::cos: return -sin(s);
    case Function::erf: return 2 * inv_sqrtpi * exp(-square(s));
    default: return kernels::map_gradient(f, s, ones_like(s));  // made of straight pieces
  }
}

/// A function that has kinks or steps, written with choices that the gradient checker can pin. For a
/// smooth one, an undefined tensor.
Tensor piecewise(const Pointwise& f, const Tensor& x) {
  switch (f.function) {
    case Function::relu: return where(x > 0, where(x < f.limit, x, f.limit), multiply_no_nan(x, f.alpha));
    case Function::elu: {
      const Tensor is_positive = x > 0;
      return where(is_positive, x, f.alpha * expm1(where(is_positive, 0, x)));
    }
    case Function::selu: return kernels::selu_scale * elu(x, kernels::selu_alpha);
    case Function::hard_sigmoid: return relu6(x + 3) / 6;
    case Function::hard_silu: return x * hard_sigmoid(x);
    case Function::softsign: return x / (1 + abs(x));
    case Function::abs: return x * sign(x);
    case Function::clip: return where(x < f.alpha, f.alpha, where(x > f.limit, f.limit, x));
    case Function::sign:
    case Function::floor:
    case Function::ceil:
    case Function::round: return pinned(kernels::map(f, x)) + multiply_no_nan(x, 0);
    default: return {};
  }
}

/// The functions that make sense for integers.
Tensor map_integers(const Pointwise& f, const Tensor& x) {
  switch (f.function) {
    case Function::negative: return 0 - x;
    case Function::square: return x * x;
    case Function::abs: return where(x < 0, 0 - x, x);
    case Function::sign: return cast(x > 0, x.dtype()) - cast(x < 0, x.dtype());
    default: return kernels::map(f, x);  // which refuses them
  }
}

Tensor deferred(const Pointwise& f, const Tensor& x) {
  Op op{kernels::name_of(f.function), [f](Inputs in) { return ops::map(f, in[0]); }};
  const bool is_bounded = !std::isinf(f.limit);
  if (f.function == Function::relu && f.alpha == 0 && f.limit == 6) {
    op.name = "relu6";
  } else if (f.function == Function::relu && (f.alpha != 0 || is_bounded)) {
    op.name = is_bounded ? "relu" : "leaky_relu";
    op.options = {{"negative_slope", f.alpha}};
    if (is_bounded) op.options.emplace_back("max_value", f.limit);
  }
  if (f.function == Function::elu) op.options = {{"alpha", f.alpha}};
  if (f.function == Function::clip) {
    const auto bound = [](double value) { return std::isinf(value) ? Config() : Config(value); };
    op.options = {{"x_min", bound(f.alpha)}, {"x_max", bound(f.limit)}};
  }
  if (f.function == Function::round) op.options = {{"decimals", 0}};
  if (op.name == "gelu") op.options = {{"approximate", f.function == Function::gelu_tanh}};

  constexpr std::array for_integers{Function::negative, Function::square, Function::abs, Function::sign};
  const bool stays_whole = x.dtype() == DType::int32 && std::ranges::count(for_integers, f.function) > 0;
  const Tensor input = stays_whole ? x : promoted(x);
  if (is_float(input.dtype())) op.parameters = Link(f);
  return defer(std::move(op), {input}, {input.shape(), input.dtype()});
}

}  // namespace

Tensor map(const Pointwise& function, const Tensor& x) {
  if (function.function == Function::identity) return x;
  if (x.is_symbolic()) return deferred(function, x);
  if (!is_float(x.dtype())) return map_integers(function, x);
  if (choices_are_pinned()) {
    if (Tensor y = piecewise(function, x); y.defined()) return y;
  }
  const Tensor y = kernels::map(function, x);
  return record(y, {x},
                [function, saved = kernels::slope_from_output(function) ? y : x](const Tensor& dy, Needs) {
                  if (recording_tapes() == 0) return Gradients{kernels::map_gradient(function, saved, dy)};
                  return Gradients{multiply_no_nan(dy, slope(function, saved))};
                });
}

Tensor negative(const Tensor& x) { return map({Function::negative}, x); }
Tensor abs(const Tensor& x) { return map({Function::abs}, x); }
Tensor square(const Tensor& x) { return map({Function::square}, x); }
Tensor sqrt(const Tensor& x) { return map({Function::sqrt}, x); }
Tensor rsqrt(const Tensor& x) { return map({Function::rsqrt}, x); }
Tensor reciprocal(const Tensor& x) { return map({Function::reciprocal}, x); }
Tensor exp(const Tensor& x) { return map({Function::exp}, x); }
Tensor expm1(const Tensor& x) { return map({Function::expm1}, x); }
Tensor log(const Tensor& x) { return map({Function::log}, x); }
Tensor log1p(const Tensor& x) { return map({Function::log1p}, x); }
Tensor sin(const Tensor& x) { return map({Function::sin}, x); }
Tensor cos(const Tensor& x) { return map({Function::cos}, x); }
Tensor erf(const Tensor& x) { return map({Function::erf}, x); }
Tensor sign(const Tensor& x) { return map({Function::sign}, x); }
Tensor floor(const Tensor& x) { return map({Function::floor}, x); }
Tensor ceil(const Tensor& x) { return map({Function::ceil}, x); }
Tensor round(const Tensor& x) { return map({Function::round}, x); }
Tensor relu(const Tensor& x) { return map({Function::relu}, x); }
Tensor selu(const Tensor& x) { return map({Function::selu}, x); }
Tensor silu(const Tensor& x) { return map({Function::silu}, x); }
Tensor tanh(const Tensor& x) { return map({Function::tanh}, x); }
Tensor sigmoid(const Tensor& x) { return map({Function::sigmoid}, x); }
Tensor hard_sigmoid(const Tensor& x) { return map({Function::hard_sigmoid}, x); }
Tensor hard_silu(const Tensor& x) { return map({Function::hard_silu}, x); }
Tensor softplus(const Tensor& x) { return map({Function::softplus}, x); }
Tensor softsign(const Tensor& x) { return map({Function::softsign}, x); }
Tensor mish(const Tensor& x) { return map({Function::mish}, x); }
Tensor relu6(const Tensor& x) { return map({.function = Function::relu, .limit = 6}, x); }
Tensor leaky_relu(const Tensor& x, double negative_slope) { return map({Function::relu, negative_slope}, x); }
Tensor elu(const Tensor& x, double alpha) { return map({Function::elu, alpha}, x); }
Tensor gelu(const Tensor& x, bool approximate) {
  return map({approximate ? Function::gelu_tanh : Function::gelu}, x);
}
Tensor log_sigmoid(const Tensor& x) {
  if (!is_between_layers({&x, 1})) return -softplus(-x);
  return defer_whole({"log_sigmoid", [](Inputs in) { return log_sigmoid(in[0]); }}, {promoted(x)});
}

}  // namespace spool::ops
