#include "spool/autograd/ops.hpp"
#include "support/gradcheck.hpp"

using namespace spool;
using namespace spool::test;

TEST_CASE("the window ops take TensorFlow's spelling") {
  const Tensor x = tensor({1, 4, 4, 1}, {1, 3, 2, 1, 2, 9, 1, 1, 1, 3, 2, 3, 5, 6, 1, 2});
  CHECK(close(ops::max_pool(x, {1, 2, 2, 1}, {1, 2, 2, 1}, "VALID"), {9, 2, 6, 3}));
  CHECK(close(ops::max_pool(x, {1, 3, 3, 1}, {1, 2, 2, 1}, "SAME"), {9, 3, 6, 3}));
  CHECK(close(ops::avg_pool(x, {1, 2, 2, 1}, {1, 2, 2, 1}, "SAME"), {3.75, 1.25, 3.75, 2}));
  CHECK(close(ops::conv(x, Tensor::full({2, 2, 1, 1}, 1), {1, 2, 2, 1}, "SAME"), {15, 5, 15, 8}));
  CHECK(refuses(
      [&] {
        ops::max_pool(x, {2, 2, 2, 1}, 1, "SAME");
      },
      {"max_pool", "batch and channel", "(2, 2, 2, 1)"}));
  CHECK(refuses([&] { ops::avg_pool(x, 2, {1, 2, 2, 2}, "SAME"); }, {"strides", "(1, 2, 2, 2)"}));
}

TEST_CASE("the window ops refuse what they cannot do") {
  const Tensor x = noise({2, 5, 5, 3}, 1);
  const Tensor kernel = noise({3, 3, 3, 4}, 2);
  CHECK(refuses([&] { ops::conv(x, kernel, {.strides = 0}); }, {"conv: strides", "positive"}));
  CHECK(refuses([&] { ops::conv(x, kernel, {.padding = "full"}); }, {"valid", "same", "full"}));
  CHECK(refuses([&] { ops::conv(noise({5, 5, 3}, 1), kernel); }, {"rank 4", "(5, 5, 3)"}));
  CHECK(refuses([&] { ops::conv(noise({2, 3, 5, 5}, 1), kernel); }, {"3 channels", "(2, 3, 5, 5)"}));
  CHECK(refuses([&] { ops::conv(ops::cast(x, DType::float64), kernel); }, {"float64", "float32", "cast"}));
  CHECK(refuses([&] { ops::max_pool(x, 6); }, {"max_pool: pool_size (6, 6)", "(2, 5, 5, 3)"}));
  CHECK(refuses([&] { ops::max_pool(x, 2, {.padding = "causal"}); }, {"causal"}));
  CHECK(refuses(
      [&] {
        ops::conv_transpose(x, noise({2, 2, 1, 3}, 1), {.strides = 2, .output_padding = 2});
      },
      {"output_padding"}));
  CHECK(refuses(
      [&] {
        ops::conv_transpose(noise({1, 1, 3}, 1), noise({2, 1, 3}, 1), {2, "same", 0});
      },
      {"empty result"}));
}

TEST_CASE("an empty batch gives an empty result and a zero gradient") {
  const Tensor x = Tensor::full({0, 4, 4, 2}, 0);
  const auto [y, gradient] = value_and_grad(
      [&](const Tensor& w) { return ops::max_pool(ops::conv(x, w), 2); }, noise({1, 1, 2, 1}, 1));
  CHECK(y.shape() == Shape{0, 2, 2, 1});
  CHECK(close(gradient, {0, 0}));
}

TEST_CASE("matmul follows NumPy") {
  const Tensor a = tensor({2, 3}, {1, 2, 3, 4, 5, 6});
  const Tensor v = tensor({3}, {1, 10, 100});
  CHECK(close(ops::matmul(a, ops::transpose(a)), tensor({2, 2}, {14, 32, 32, 77})));
  CHECK(close(ops::matmul(a, v), tensor({2}, {321, 654})));
  CHECK(close(ops::matmul(v, ops::transpose(a)), tensor({2}, {321, 654})));
  CHECK(close(ops::matmul(v, v), tensor({}, {10101})));
  CHECK(close(ops::matmul(a.view({2, 1, 1, 3}), a.view({2, 3, 1})), tensor({2, 2, 1, 1}, {14, 32, 32, 77})));
  CHECK(close(ops::matmul(Tensor::full({2, 0}, 1), Tensor::full({0, 1}, 1)), {0, 0}));
  CHECK(refuses([&] { ops::matmul(a, a); }, {"matmul", "(2, 3) and (2, 3)"}));
}

TEST_CASE("matmul's gradients" * doctest::test_suite("gradcheck")) {
  for (const auto& [a, b] : std::vector<std::pair<Shape, Shape>>{{{3, 4}, {4, 5}},
                                                                 {{4}, {4, 2}},
                                                                 {{3, 4}, {4}},
                                                                 {{2, 3, 4}, {4, 2}},
                                                                 {{3, 4}, {2, 4, 2}},
                                                                 {{2, 1, 3, 2}, {3, 2, 4}}}) {
    const auto product = [](const std::vector<Tensor>& in) { return ops::matmul(in[0], in[1]); };
    CHECK(passes("matmul", fmt::format("{} by {}", a, b),
                 gradcheck(product, {noise(a, 1), noise(b, 2)}, {.order = 2})));
  }
}

TEST_CASE("the window ops' gradients" * doctest::test_suite("gradcheck")) {
  for (int rank = 1; rank <= 3; ++rank) {
    const Tensor x = noise(Shape{2} + Shape{5, 4, 3}.slice(0, rank) + Shape{2}, 1);
    const Tensor tied = ops::round(x);
    const Tensor kernel = noise(Shape{3, 2, 2}.slice(0, rank) + Shape{2, 2}, 2);
    for (const Padding padding : {Padding::valid, Padding::same}) {
      for (const Index stride : {1, 2}) {
        const auto check = [&](std::string_view name, const Tensor& input,
                               const std::function<Tensor(const Tensor&, const Tensor&)>& op) {
          const auto function = [&](const std::vector<Tensor>& in) { return op(in[0], in[1]); };
          CHECK(passes(name, fmt::format("{}D, stride {}, {}", rank, stride, padding),
                       gradcheck(function, {input, kernel}, {.order = 2})));
        };
        check("conv", x, [&](auto in, auto w) { return ops::conv(in, w, {stride, padding}); });
        check("conv, dilated", x, [&](auto in, auto w) { return ops::conv(in, w, {stride, padding, 2}); });
        check("depthwise_conv", x, [&](auto in, auto w) {
          return ops::depthwise_conv(in, w, {stride, padding});
        });
        check("conv_transpose", x, [&](auto in, auto w) {
          return ops::conv_transpose(in, w, {stride, padding});
        });
        check("max_pool, ties", tied, [&](auto in, auto w) {
          return ops::square(ops::max_pool(in, 3, stride, padding)) * ops::sum(w);
        });
        check("average_pool", x, [&](auto in, auto w) {
          return ops::square(ops::average_pool(in, 3, stride, padding)) * ops::sum(w);
        });
      }
    }
  }
}
