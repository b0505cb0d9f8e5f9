#include <cmath>
#include <limits>
#include <numbers>

#include "spool/autograd/ops.hpp"
#include "spool/kernels/cpu/simd/target.hpp"
#include "support/gradcheck.hpp"

using namespace spool;
using namespace spool::test;
namespace simd = kernels::cpu::simd;

namespace {

constexpr double inf = std::numeric_limits<double>::infinity();

struct FunctionCase {
  const char* name;
  Tensor (*op)(const Tensor&);
  double (*reference)(double);
  double lowest = -inf;  ///< of the arguments where it has derivatives
};

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double soft_plus(double x) { return x > 40 ? x : std::log1p(std::exp(x)); }
double ramp(double x) { return std::clamp(x + 3, 0.0, 6.0) / 6; }

const std::vector<FunctionCase> function_cases{
    {"negative", ops::negative, [](double x) { return -x; }},
    {"abs", ops::abs, [](double x) { return std::abs(x); }},
    {"square", ops::square, [](double x) { return x * x; }},
    {"sqrt", ops::sqrt, [](double x) { return std::sqrt(x); }, 0},
    {"rsqrt", ops::rsqrt, [](double x) { return 1 / std::sqrt(x); }, 0},
    {"reciprocal", ops::reciprocal, [](double x) { return 1 / x; }, 0},
    {"exp", ops::exp, [](double x) { return std::exp(x); }},
    {"expm1", ops::expm1, [](double x) { return std::expm1(x); }},
    {"log", ops::log, [](double x) { return std::log(x); }, 0},
    {"log1p", ops::log1p, [](double x) { return std::log1p(x); }, -1},
    {"sin", ops::sin, [](double x) { return std::sin(x); }},
    {"cos", ops::cos, [](double x) { return std::cos(x); }},
    {"erf", ops::erf, [](double x) { return std::erf(x); }},
    {"sign", ops::sign, [](double x) { return x > 0   ? 1
                                              : x < 0 ? -1
                                                      : x; }},
    {"floor", ops::floor, [](double x) { return std::floor(x); }},
    {"ceil", ops::ceil, [](double x) { return std::ceil(x); }},
    {"round", ops::round, [](double x) { return std::nearbyint(x); }},
    {"relu", ops::relu, [](double x) { return std::max(x, 0.0); }},
    {"relu6", ops::relu6, [](double x) { return std::clamp(x, 0.0, 6.0); }},
    {"leaky_relu", [](const Tensor& x) { return ops::leaky_relu(x); },
     [](double x) { return x < 0 ? 0.2 * x : x; }},
    {"leaky_relu -0.5", [](const Tensor& x) { return ops::leaky_relu(x, -0.5); },
     [](double x) { return x < 0 ? -0.5 * x : x; }},
    {"clip", [](const Tensor& x) { return ops::clip(x, -1, 3); },
     [](double x) { return std::clamp(x, -1.0, 3.0); }},
    {"elu", [](const Tensor& x) { return ops::elu(x, 0.7); },
     [](double x) { return x > 0 ? x : 0.7 * std::expm1(x); }},
    {"selu", ops::selu,
     [](double x) { return 1.0507009873554805 * (x > 0 ? x : 1.6732632423543772 * std::expm1(x)); }},
    {"gelu", [](const Tensor& x) { return ops::gelu(x, false); },
     [](double x) { return x * (std::erfc(-x / std::numbers::sqrt2) / 2); }},
    {"gelu, approximate", [](const Tensor& x) { return ops::gelu(x); },
     [](double x) {
       return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
     }},
    {"silu", ops::silu, [](double x) { return x * logistic(x); }},
    {"tanh", ops::tanh, [](double x) { return std::tanh(x); }},
    {"sigmoid", ops::sigmoid, logistic},
    {"log_sigmoid", ops::log_sigmoid, [](double x) { return -soft_plus(-x); }},
    {"hard_sigmoid", ops::hard_sigmoid, ramp},
    {"hard_silu", ops::hard_silu, [](double x) { return x * ramp(x); }},
    {"softplus", ops::softplus, soft_plus},
    {"softsign", ops::softsign, [](double x) { return x / (1 + std::abs(x)); }},
    {"mish", ops::mish, [](double x) { return x * std::tanh(soft_plus(x)); }},
};

/// The reference's values, rounded as the dtype rounds them.
Tensor expected(double (*reference)(double), const Tensor& x) {
  std::vector<double> values = x.to_vector();
  for (double& value : values) value = reference(value);
  return tensor(x.shape(), values, x.dtype());
}

Tensor gradient_of(Tensor (*op)(const Tensor&), const Tensor& x) { return value_and_grad(op, x).grad; }

}  // namespace

TEST_CASE("each function of one element matches the C library, on every instruction set") {
  std::vector<double> arguments{NAN, inf, -inf};
  for (const double size : {1e-20, 1e-5, 2.5, 20.0, 87.0, 88.7, 89.5, 200.0, 709.7, 711.0, 5e4, 1e10, 1e30}) {
    arguments.insert(arguments.end(), {size, -size});
  }
  for (int i = -640; i <= 640; ++i) arguments.push_back(i / 64.0);
  simd::for_each_target([&] {
    for (const DType dtype : {DType::float32, DType::float64}) {
      const Tensor x = tensor({std::ssize(arguments)}, arguments, dtype);
      for (const FunctionCase& each : function_cases) {
        INFO(std::string(each.name), " in ", to_string(dtype), " on ", std::string(simd::target().name));
        CHECK(close_or_both_nan(each.op(x), expected(each.reference, x),
                                dtype == DType::float32 ? 5e-7 : 1e-14));
      }
    }
  });
}

TEST_CASE("functions and their gradients are right on either side of a vector's edge") {
  simd::for_each_target([] {
    for (const DType dtype : {DType::float32, DType::float64}) {
      for (const Index size : {0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 20001}) {
        const Tensor x = noise({size}, 1, dtype);
        CHECK(close(ops::sin(x), expected([](double v) { return std::sin(v); }, x)));
        CHECK(close(gradient_of(ops::sin, x), expected([](double v) { return std::cos(v); }, x)));
      }
    }
  });
}

TEST_CASE("float32 gradients agree with the float64 ones, on every instruction set") {
  simd::for_each_target([] {
    for (const FunctionCase& each : function_cases) {
      INFO(std::string(each.name));
      const Tensor x = ops::arange(std::max(each.lowest + 0.125, -30.0), 30, 0.125);
      CHECK(close(gradient_of(each.op, x), gradient_of(each.op, ops::cast(x, "float64")), 1e-5));
    }
  });
}

TEST_CASE("float32 tanh is within a few units in the last place, and never passes 1") {
  const Tensor x = ops::exp(ops::arange(-30, 4, 1e-4));
  const Tensor exact = expected([](double v) { return std::tanh(v); }, ops::cast(x, "float64"));
  simd::for_each_target([&] {
    const Tensor y = ops::cast(ops::tanh(x), "float64");
    CHECK(ops::max(ops::abs(y / exact - 1)).item() < 4 * std::numeric_limits<float>::epsilon());
    CHECK(ops::max(y).item() == 1);
    CHECK(close(ops::tanh(-x), -y, 0));
  });
}

TEST_CASE("float32 GELU keeps its digits far into the negative tail") {
  const Tensor x = ops::arange(-4, -1e-3, 1e-3);
  const Tensor exact =
      expected([](double v) { return v * std::erfc(-v / std::numbers::sqrt2) / 2; }, ops::cast(x, "float64"));
  simd::for_each_target([&] {
    const Tensor error = ops::abs(ops::cast(ops::gelu(x, false), "float64") / exact - 1);
    CHECK(ops::max(error / ops::cast(1 + x * x, "float64")).item() < 4e-7);
    CHECK(close(ops::gelu(tensor({2}, {-13, -1e30}), false), {0, 0}, 0));
  });
}

TEST_CASE("the gradient at a kink is the one that Keras users expect") {
  CHECK(close(gradient_of(ops::relu, tensor({3}, {-1, 0, 1})), {0, 0, 1}));
  CHECK(close(gradient_of(ops::relu6, tensor({4}, {0, 3, 6, 7})), {0, 1, 0, 0}));
  CHECK(close(gradient_of(ops::abs, tensor({3}, {-1, 0, 1})), {-1, 0, 1}));
  CHECK(close(gradient_of([](const Tensor& x) { return ops::maximum(x, 0); }, tensor({3}, {-1, 0, 1})),
              {0, 0.5, 1}));
}

TEST_CASE("an infinite gradient does not flow through a flat part") {
  CHECK(close(gradient_of([](const Tensor& x) { return ops::sqrt(ops::relu(x)); }, tensor({2}, {-1, 4})),
              {0, 0.25}));
}

TEST_CASE("integers take the functions that keep them integers") {
  const Tensor x = tensor({3}, {-2, 0, 3}, DType::int32);
  CHECK(close(-x, {2, 0, -3}));
  CHECK(close(ops::abs(x), {2, 0, 3}));
  CHECK(close(ops::square(x), {4, 0, 9}));
  CHECK(close(ops::sign(x), {-1, 0, 1}));
  CHECK(close(ops::clip(x, -1, 1), {-1, 0, 1}));
  CHECK(refuses([&] { ops::tanh(x); }, {"tanh", "int32", "ops::cast"}));
}

TEST_CASE("functions of one element" * doctest::test_suite("gradcheck")) {
  for (const FunctionCase& each : function_cases) {
    const double start = std::max(each.lowest + 0.25, -4.0);
    const Tensor x = ops::arange(start, 7, 0.5);
    CHECK(passes(each.name, fmt::format("from {} to 7, kinks included", start),
                 gradcheck(each.op, x, {.order = 2})));
  }
}
