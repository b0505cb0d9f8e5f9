#include "spool/autograd/ops/arithmetic.hpp"

#include "spool/autograd/ops/pointwise.hpp"
#include "spool/autograd/record.hpp"
#include "spool/kernels/arithmetic.hpp"

namespace spool {

const Tensor& Operand::beside(const Operand& other) const {
  if (number_) tensor_ = Tensor::full({}, *number_, other.number_ ? DType::float32 : other.tensor_.dtype());
  return tensor_;
}

Tensor operator-(const Tensor& x) { return ops::negative(x); }

namespace ops {
namespace {

using kernels::binary;
using kernels::Binary;

/// Both operands as tensors.
struct Pair {
  Pair(const Operand& x1, const Operand& x2) : a(x1.beside(x2)), b(x2.beside(x1)) {}
  const Tensor& a;
  const Tensor& b;
};

Tensor compare(std::string_view op, Binary function, const Operand& x1, const Operand& x2) {
  const Pair x(x1, x2);
  return pinned(binary(op, function, x.a, x.b));
}

Tensor quotient(std::string_view op, Binary function, const Operand& x1, const Operand& x2) {
  const Pair x(x1, x2);
  const Tensor y = binary(op, function, x.a, x.b);
  return record(y, {x.a, x.b}, [op, function, b = x.b, y](const Tensor& dy, Needs needs) {
    const Tensor da = quotient(op, function, dy, b);
    return Gradients{da, needs[1] ? -(da * y) : Tensor()};
  });
}

Tensor extremum(std::string_view op, Binary function, const Operand& x1, const Operand& x2) {
  const Pair x(x1, x2);
  const auto share = [op, function](const Tensor& own, const Tensor& other) {
    return function == Binary::maximum ? binary(op, Binary::share_of_maximum, own, other)
                                       : binary(op, Binary::share_of_maximum, other, own);
  };
  if (choices_are_pinned() && is_float(x.a.dtype())) {
    const Tensor first = pinned(share(x.a, x.b));
    return multiply_no_nan(x.a, first) + multiply_no_nan(x.b, 1 - first);
  }
  return record(binary(op, function, x.a, x.b), {x.a, x.b},
                [share, a = x.a, b = x.b](const Tensor& dy, Needs needs) {
                  return Gradients{needs[0] ? multiply_no_nan(dy, share(a, b)) : Tensor(),
                                   needs[1] ? multiply_no_nan(dy, share(b, a)) : Tensor()};
                });
}

}  // namespace

Tensor add(const Operand& x1, const Operand& x2) {
  const Pair x(x1, x2);
  return record(binary("add", Binary::add, x.a, x.b), {x.a, x.b}, [](const Tensor& dy, Needs) {
    return Gradients{dy, dy};
  });
}

Tensor subtract(const Operand& x1, const Operand& x2) {
  const Pair x(x1, x2);
  return record(binary("subtract", Binary::subtract, x.a, x.b), {x.a, x.b},
                [](const Tensor& dy, Needs needs) {
                  return Gradients{dy, needs[1] ? -dy : Tensor()};
                });
}

Tensor multiply(const Operand& x1, const Operand& x2) {
  const Pair x(x1, x2);
  const Tensor y = binary("multiply", Binary::multiply, x.a, x.b);
  if (x1.number() || x2.number()) {  // no tensor need be saved
    const double factor = x1.number() ? *x1.number() : *x2.number();
    return record(y, {x1.number() ? x.b : x.a},
                  [factor](const Tensor& dy, Needs) { return Gradients{dy * factor}; });
  }
  return record(y, {x.a, x.b}, [a = x.a, b = x.b](const Tensor& dy, Needs needs) {
    return Gradients{needs[0] ? dy * b : Tensor(), needs[1] ? dy * a : Tensor()};
  });
}

Tensor multiply_no_nan(const Operand& x1, const Operand& x2) {
  const Pair x(x1, x2);
  const Tensor y = binary("multiply_no_nan", Binary::multiply_no_nan, x.a, x.b);
  // The second operand is usually a constant mask, and then the first need not be saved.
  const TensorRef second[] = {x.b};
  const Tensor a = detail::is_tracked(second) ? x.a : Tensor();
  return record(y, {x.a, x.b}, [a, b = x.b](const Tensor& dy, Needs needs) {
    return Gradients{needs[0] ? multiply_no_nan(dy, b) : Tensor(), needs[1] ? dy * a : Tensor()};
  });
}

Tensor divide(const Operand& x1, const Operand& x2) { return quotient("divide", Binary::divide, x1, x2); }

Tensor divide_no_nan(const Operand& x1, const Operand& x2) {
  return quotient("divide_no_nan", Binary::divide_no_nan, x1, x2);
}

Tensor power(const Operand& x1, const Operand& x2) {
  const Pair x(x1, x2);
  const std::optional<double> exponent = is_float(x.a.dtype()) ? x2.number() : std::nullopt;
  if (exponent == 2) return square(x.a);
  if (exponent == 3) return square(x.a) * x.a;
  if (exponent == 0.5) return sqrt(x.a);
  if (exponent == -0.5) return rsqrt(x.a);
  if (exponent == -1) return reciprocal(x.a);
  const Tensor y = binary("power", Binary::power, x.a, x.b);
  return record(y, {x.a, x.b}, [a = x.a, b = x.b, y](const Tensor& dy, Needs needs) {
    return Gradients{needs[0] ? dy * multiply_no_nan(power(a, b - 1), b) : Tensor(),
                     needs[1] ? dy * multiply_no_nan(log(a), y) : Tensor()};
  });
}

Tensor maximum(const Operand& x1, const Operand& x2) { return extremum("maximum", Binary::maximum, x1, x2); }
Tensor minimum(const Operand& x1, const Operand& x2) { return extremum("minimum", Binary::minimum, x1, x2); }

Tensor clip(const Tensor& x, const Operand& x_min, const Operand& x_max) {
  if (x_min.number() && x_max.number()) {
    const double low = *x_min.number();
    const double high = *x_max.number();
    if (!(low <= high)) fail("clip: x_min must be at most x_max; received {} and {}", low, high);
    if (is_float(x.dtype())) return map({kernels::Function::clip, low, high}, x);
  }
  const Tensor raised = where(x < x_min, x_min, x);
  return where(raised > x_max, x_max, raised);
}

Tensor where(const Tensor& condition, const Operand& x1, const Operand& x2) {
  const Pair x(x1, x2);
  const Tensor mask = condition.dtype() == DType::uint8 ? condition : not_equal(condition, 0);
  return record(kernels::where(mask, x.a, x.b), {x.a, x.b}, [mask](const Tensor& dy, Needs needs) {
    return Gradients{needs[0] ? where(mask, dy, 0) : Tensor(), needs[1] ? where(mask, 0, dy) : Tensor()};
  });
}

Tensor equal(const Operand& x1, const Operand& x2) { return compare("equal", Binary::equal, x1, x2); }
Tensor not_equal(const Operand& x1, const Operand& x2) {
  return compare("not_equal", Binary::not_equal, x1, x2);
}
Tensor less(const Operand& x1, const Operand& x2) { return compare("less", Binary::less, x1, x2); }
Tensor less_equal(const Operand& x1, const Operand& x2) {
  return compare("less_equal", Binary::less_equal, x1, x2);
}
Tensor greater(const Operand& x1, const Operand& x2) { return compare("greater", Binary::less, x2, x1); }
Tensor greater_equal(const Operand& x1, const Operand& x2) {
  return compare("greater_equal", Binary::less_equal, x2, x1);
}

Tensor logical_and(const Tensor& x1, const Tensor& x2) { return minimum(not_equal(x1, 0), not_equal(x2, 0)); }
Tensor logical_or(const Tensor& x1, const Tensor& x2) { return maximum(not_equal(x1, 0), not_equal(x2, 0)); }
Tensor logical_not(const Tensor& x) { return equal(x, 0); }
Tensor isnan(const Tensor& x) { return not_equal(x, x); }
Tensor isfinite(const Tensor& x) { return equal(x.detached() * 0, 0); }

}  // namespace ops
}  // namespace spool
