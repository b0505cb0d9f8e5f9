#include "spool/autograd/custom_op.hpp"

#include "spool/autograd/ops.hpp"
#include "support/gradcheck.hpp"

using namespace spool;
using namespace spool::test;

namespace {

const CustomOp cube(
    "cube", [](const auto& x) { return x * x * x; },
    [](const auto& dy, const auto& x) { return 3.0 * x * x * dy; });

const CustomOp hypotenuse(
    "hypotenuse", [](const auto& a, const auto& b) { return xt::hypot(a, b); },
    [](const auto& dy, const auto& a, const auto& b) {
      return std::tuple(dy * a / xt::hypot(a, b), dy * b / xt::hypot(a, b));
    });

}  // namespace

TEST_CASE("a user's op runs in its input's dtype") {
  const auto [value, grad] = value_and_grad(cube, tensor({2}, {1, 2}));
  CHECK(close(value, {1, 8}));
  CHECK(close(grad, {3, 12}));
  CHECK(grad.dtype() == DType::float32);
  CHECK(refuses([] { cube(ops::arange(2)); }, {"cube", "int32"}));
}

TEST_CASE("a second derivative through a user's op is an error, not a wrong number") {
  const Variable x(tensor({}, {2}));
  GradientTape outer;
  GradientTape inner;
  const Tensor slope = inner.gradient(cube(x) + x * x, x);
  CHECK(slope.item() == 16);
  CHECK(refuses([&] { outer.gradient(slope, x); }, {"cube", "no second derivative"}));
}

TEST_CASE("operators take an xtensor array beside a tensor") {
  const xt::xarray<float> array{1, 2};
  CHECK(close(ops::add(array, tensor({2}, {10, 20})), {11, 22}));
  CHECK(close(tensor({2}, {10, 20}) * array, {10, 40}));
  CHECK(close(array - Variable(array * 2), {-1, -2}));
}

TEST_CASE("a user's op" * doctest::test_suite("gradcheck")) {
  const auto op = [](const std::vector<Tensor>& x) { return hypotenuse(x[0], x[1]); };
  CHECK(passes("CustomOp", "two inputs that broadcast", gradcheck(op, {noise({2, 3}, 1), noise({3}, 2)})));
}
