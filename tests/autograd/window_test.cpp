#include <cmath>
#include <numeric>

#include "spool/autograd/ops.hpp"
#include "support/gradcheck.hpp"

using namespace spool;
using namespace spool::test;

namespace {

using Op = std::function<Tensor(const Tensor&)>;

/// One sample with one channel, laid along spatial axis `axis` of `rank`.
struct Line {
  int rank;
  int axis;

  Ints size(Index along) const { return Shape::filled(rank, 1).with(axis, along); }
  Tensor input(const std::vector<double>& values) const {
    return tensor(Shape{1} + size(std::ssize(values)) + Shape{1}, values);
  }
  Tensor kernel(const std::vector<double>& values) const {
    return tensor(size(std::ssize(values)) + Shape{1, 1}, values);
  }
};

Tensor gradient_of(const Op& op, const Tensor& x) { return value_and_grad(op, x).grad; }

void check_windows(const Line& line) {
  const Op average = [&](const Tensor& x) {
    return ops::average_pool(x, line.size(3), line.size(2), "same");
  };
  CHECK(close(average(line.input({1, 2, 3, 4})), {2, 3.5}));
  CHECK(close(gradient_of(average, line.input({1, 2, 3, 4})), {1. / 3, 1. / 3, 5. / 6, 0.5}));

  const Op max = [&](const Tensor& x) { return ops::max_pool(x, line.size(2), {.padding = "same"}); };
  CHECK(close(max(line.input({-3, -2, -5})), {-2, -5}));
  CHECK(close(gradient_of(max, line.input({-3, -2, -5})), {0, 1, 1}));
  const Op overlapping = [&](const Tensor& x) { return ops::max_pool(x, line.size(2), {.strides = 1}); };
  CHECK(close(gradient_of(overlapping, line.input({1, 1, 1})), {1, 1, 0}));
  CHECK(
      close(ops::max_pool(line.input({1, 2, 3, 4, 5, 6, 7, 8}), line.size(2), line.size(5), "same"), {2, 7}));

  const Tensor four = line.input({1, 2, 3, 4});
  const Tensor five = line.input({1, 2, 3, 4, 5});
  const Tensor pair = line.kernel({1, 10});
  const Tensor triple = line.kernel({1, 10, 100});
  CHECK(close(ops::conv(four, pair, {.padding = "same"}), {21, 32, 43, 4}));
  CHECK(close(ops::conv(four, triple, line.size(2), "same"), {321, 43}));
  CHECK(close(ops::conv(five, pair, {.padding = "same", .dilation_rate = line.size(3)}), {30, 41, 52, 3, 4}));
  CHECK(close(ops::conv(five, pair, {.padding = "causal", .dilation_rate = line.size(2)}),
              {10, 20, 31, 42, 53}));
  CHECK(close(ops::conv_transpose(line.input({1, 2}), triple, {line.size(2), "same"}), {1, 10, 102, 20}));
  CHECK(close(ops::conv_transpose(line.input({1, 2}), triple, {line.size(2)}), {1, 10, 102, 20, 200}));
  CHECK(refuses(
      [&] {
        ops::conv(line.input({1, 2}), triple);
      },
      {"conv: kernel_size", "does not fit", "same"}));
}

}  // namespace

TEST_CASE("windows fall where they should, along every axis of every rank") {
  for (int rank = 1; rank <= 3; ++rank) {
    for (int axis = 0; axis < rank; ++axis) check_windows({rank, axis});
  }
}

TEST_CASE("of tied cells, the first in row-major order takes the gradient") {
  const Op pool = [](const Tensor& x) { return ops::max_pool(x, 2); };
  CHECK(close(gradient_of(pool, tensor({1, 2, 2, 1}, {0, 5, 5, 0})), {0, 1, 0, 0}));
}

TEST_CASE("each group sees its own channels") {
  const Op conv = [](const Tensor& x) { return ops::conv(x, tensor({1, 2, 2}, {1, 10, 100, 1000})); };
  CHECK(close(conv(tensor({1, 1, 4}, {1, 2, 3, 4})), {201, 4030}));
  CHECK(close(gradient_of(conv, tensor({1, 1, 4}, {1, 2, 3, 4})), {1, 100, 10, 1000}));
  CHECK(close(ops::depthwise_conv(tensor({1, 1, 2}, {1, 2}), tensor({1, 2, 2}, {1, 10, 100, 1000})),
              {1, 10, 200, 2000}));
}

TEST_CASE("adaptive windows are placed in integers") {
  for (Index n = 1; n <= 30; ++n) {
    std::vector<double> positions(n);
    std::iota(positions.begin(), positions.end(), 0);
    for (Index m = 1; m <= 15; ++m) {
      std::vector<double> last;
      std::vector<double> middle;
      for (Index i = 0; i < m; ++i) {
        const Index begin = i * n / m;
        const Index end = ((i + 1) * n + m - 1) / m;
        last.push_back(static_cast<double>(end - 1));
        middle.push_back(static_cast<double>(begin + end - 1) / 2);
      }
      CHECK(close(ops::adaptive_max_pool(tensor({1, n, 1}, positions), m), last));
      CHECK(close(ops::adaptive_average_pool(tensor({1, n, 1}, positions), m), middle));
    }
  }
}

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

TEST_CASE("an outlier reaches only its own windows, and no other sample") {
  constexpr Index pixel = 5 * 16 + 6;
  const Tensor kernel = Tensor::full({3, 3, 16, 16}, 1);
  const Tensor calm = ops::conv(Tensor::full({2, 16, 16, 16}, 1), kernel, {.padding = "same"});
  for (const double outlier : {30.0, 95.0, 250.0, 1e3, 1e6, 1e37, double{INFINITY}, double{NAN}}) {
    std::vector<double> values(Shape{2, 16, 16, 16}.size(), 1);
    std::fill_n(values.begin() + pixel * 16, 16, outlier);
    const Tensor x = tensor({2, 16, 16, 16}, values);
    std::vector<double> expected;
    for (Index cell = 0; cell < 256; ++cell) {
      const Index row = cell / 16;
      const Index column = cell % 16;
      const bool hit = std::abs(row - pixel / 16) <= 1 && std::abs(column - pixel % 16) <= 1;
      const double ones = 16.0 * (row % 15 == 0 ? 2 : 3) * (column % 15 == 0 ? 2 : 3);
      expected.insert(expected.end(), 16, hit ? ones + 16 * (outlier - 1) : ones);
    }
    INFO(outlier);
    const Tensor y = ops::conv(x, kernel, {.padding = "same"});
    CHECK(close(y.rows(0, 1), expected, 1e-5));
    CHECK(close(y.rows(1, 1), calm.rows(1, 1), 0));
    CHECK(close(ops::conv_transpose(x, kernel, {.padding = "same"}).rows(0, 1), expected, 1e-5));
  }
}

TEST_CASE("an outlier among zeros leaves the other windows at zero") {
  std::vector<double> values(Shape{16, 16, 16}.size());
  values[Shape{5, 16, 16}.size() + 112] = 1e6;
  const Tensor y =
      ops::conv(tensor({1, 16, 16, 16}, values), Tensor::full({3, 3, 16, 16}, 1), {.padding = "same"});
  CHECK(ops::sum(ops::not_equal(y, 0)).item() == 9 * 16);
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
