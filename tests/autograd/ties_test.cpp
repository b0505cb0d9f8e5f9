// A convolution keeps the zeros and ties of plain sums wherever a gradient depends on them.

#include <random>

#include "spool/autograd/ops.hpp"
#include "spool/autograd/ops/window/geometry.hpp"
#include "spool/autograd/tape.hpp"
#include "spool/kernels/cpu/simd/target.hpp"
#include "support/block.hpp"
#include "support/oracle.hpp"
#include "support/own_process.hpp"

using namespace spool;
using namespace spool::test;

namespace {

constexpr Index channels = 16;

/// Two samples of flat regions with slanting borders: zeros, then two other colours, then noise.
Tensor patches(const Shape& sizes, Index depth = channels) {
  const Shape shape = Shape{2} + sizes + Shape{depth};
  std::vector<double> values = noise(shape, 1).to_vector<double>();
  const std::vector<double> colours = noise({2 * depth}, 2).to_vector<double>();
  const Index width = sizes[-1];
  const Index height = sizes.rank() > 1 ? sizes[-2] : 1;
  for (Index i = 0; i < shape.size(); ++i) {
    const Index band = (i / depth % width + i / depth / width % height / 3) / 11 % 4;
    if (band < 3) values[i] = band == 0 ? 0 : colours[(band - 1) * depth + i % depth];
  }
  return tensor(shape, values);
}

/// Whether `y` is zero wherever `expected` is, and equal to a neighbour wherever that is.
Verdict has_ties_of(const Tensor& y, const std::vector<double>& expected) {
  const std::vector<double> actual = y.to_vector<double>();
  Index ties = 0;
  for (Index i = 0; i < y.size(); ++i) {
    if (expected[i] == 0 && actual[i] != 0)
      return {false, fmt::format("element {} is {}, not 0", i, actual[i])};
    for (int axis = 1; axis + 1 < y.rank(); ++axis) {
      const Index step = y.shape().slice(axis + 1).size();
      if (i / step % y.shape()[axis] == 0 || expected[i] != expected[i - step]) continue;
      if (actual[i] != actual[i - step])
        return {false, fmt::format("element {} lost a tie on axis {}", i, axis)};
      ++ties;
    }
  }
  return ties > 0 ? accurate(y, expected) : Verdict{false, "there is no tie to keep"};
}

std::vector<double> plain_sums(const Tensor& x, const Tensor& kernel, const ops::ConvOptions& options) {
  const kernels::Conv conv = ops::detail::conv_geometry("", x.shape(), kernel.shape(), options);
  return conv_oracle(conv, x, kernel, ops::zeros(conv.output)).y;
}

}  // namespace

TEST_CASE("a ReLU stays shut over windows of zeros") {
  std::vector<double> values(800);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = i / 8 % 10 < 2 ? 0.7 : 0;
  const Tensor x = tensor({1, 10, 10, 8}, values);
  for (const Tensor& weights : {Tensor::full({3, 3, 8, 8}, 0.1), ops::abs(noise({3, 3, 8, 8}, 1))}) {
    for (const bool fused : {true, false}) {
      const Variable kernel(weights);
      const Variable bias(ops::zeros({8}));
      GradientTape tape;
      const Tensor y =
          fused
              ? run_block(x, {.linear = Block::Linear{kernel, bias}, .activation = {kernels::Function::relu}})
              : ops::relu(ops::conv(x, kernel) + bias);
      CHECK(close(tape.gradient(y, bias), std::vector<double>(8, 2 * 8)));  // two columns of eight outputs
    }
  }
}

TEST_CASE("under a tape, equal windows give equal outputs and windows of zeros give zero") {
  // The widest samples are cut into strips.
  for (const Shape& sizes : {Shape{61}, Shape{3000}, Shape{13, 45}, Shape{40, 46}, Shape{6, 7, 36}}) {
    for (const Index size : {3, 4, 5}) {
      const Padding padding = (size + sizes[0]) % 2 == 0 ? "same" : "valid";
      INFO(fmt::format("{} under a kernel of {}", sizes, size));
      const Index depth = size == 5 ? 6 : 7 + size * 4;  // less than a vector, or not whole ones
      const Tensor x = patches(sizes, depth);
      const Tensor kernel = noise(Shape::filled(sizes.rank(), size) + Shape{depth, channels}, 3);
      const GradientTape tape;
      const std::vector<double> expected = plain_sums(x, kernel, {.padding = padding});
      kernels::cpu::simd::for_each_target(
          [&] { CHECK(has_ties_of(ops::conv(x, kernel, {.padding = padding}), expected)); });
    }
  }
}

TEST_CASE("so they do with a stride in depth, with a residual, and when transposed") {
  const GradientTape tape;
  const Tensor volume = patches({9, 7, 36});
  const Tensor cube = noise({3, 3, 3, channels, channels}, 3);
  const ops::ConvOptions strided{.strides = {2, 1, 1}, .padding = "same"};
  CHECK(has_ties_of(ops::conv(volume, cube, strided), plain_sums(volume, cube, strided)));

  const Tensor x = patches({13, 45});
  const Tensor kernel = noise({3, 3, channels, channels}, 3);
  const Tensor residual = ops::flip(x, {2});
  std::vector<double> sums = plain_sums(x, kernel, {.padding = "same"});
  std::ranges::transform(sums, residual.to_vector<double>(), sums.begin(), std::plus());
  CHECK(has_ties_of(
      run_block(x, {.linear = Block::Linear{kernel, {}, {.padding = "same"}}, .residual = residual}), sums));

  const kernels::Conv conv = ops::detail::conv_geometry("", {2, 15, 47, channels}, kernel.shape(), {});
  CHECK(has_ties_of(ops::conv_transpose(x, kernel), conv_oracle(conv, ops::zeros(conv.input), kernel, x).dx));
}

TEST_CASE("so they do on random geometries") {
  std::mt19937 random(1);
  const auto pick = [&](Index low, Index high) {
    return low + static_cast<Index>(random() % (high - low + 1));
  };
  const GradientTape tape;
  for (int trial = 0; trial < (is_thorough() ? 2000 : 30); ++trial) {
    const Index depth = pick(4, 20);
    Shape sizes{pick(20, 50)};
    Shape taps{pick(3, 5)};
    Shape strides{1};
    Shape dilations{1};
    for (Index axis = pick(0, 2); axis > 0; --axis) {
      const Index kind = pick(0, 5);  // mostly that of the width, for square tiles
      sizes = Shape{pick(5, 9)} + sizes;
      taps = Shape{kind < 3 ? pick(1, 3) : taps[-1]} + taps;
      strides = Shape{kind == 0 ? 2 : 1} + strides;
      dilations = Shape{kind == 1 ? 2 : 1} + dilations;
    }
    const ops::ConvOptions options{strides, pick(0, 1) == 0 ? "same" : "valid", dilations};
    const Tensor x = patches(sizes, depth);
    const Tensor kernel = noise(taps + Shape{depth, pick(8, 24)}, random());
    INFO(fmt::format("{} * {}, {}, strides {}, dilations {}", x.shape(), kernel.shape(), options.padding,
                     strides, dilations));
    CHECK(has_ties_of(ops::conv(x, kernel, options), plain_sums(x, kernel, options)));
  }
}

TEST_CASE("under a tape, whole numbers tie and cancel exactly") {
  const Tensor x = ops::round(noise({2, 12, 12, channels}, 1));
  const Tensor kernel = ops::round(noise({3, 3, channels, channels}, 2));
  const GradientTape tape;
  CHECK(close(ops::conv(x, kernel), plain_sums(x, kernel, {}), 0));
}

TEST_CASE("the first of equal cells wins a max pool, whichever way the gradient is asked for") {
  const Tensor kernel = noise({3, 3, 8, 8}, 1);
  const Tensor ones = ops::ones({1, 10, 10, 8});
  std::vector<double> first_cells(8 * 8 * 8);
  for (std::size_t i = 0; i < first_cells.size(); ++i)
    first_cells[i] = i / 8 % 2 == 0 && i / 64 % 2 == 0 ? 1 : 0;
  const kernels::Conv conv = ops::detail::conv_geometry("", ones.shape(), kernel.shape(), {});
  const std::vector<double> expected = conv_oracle(conv, ones, kernel, tensor(conv.output, first_cells)).dx;

  for (const bool fused : {true, false}) {
    const auto pooled = [&](const Tensor& x) {
      return fused ? run_block(x, {.linear = Block::Linear{kernel}, .pool = ops::Pool{}})
                   : ops::max_pool(ops::conv(x, kernel), 2);
    };
    CHECK(accurate(value_and_grad(pooled, ones).grad, expected));
    const Variable image(ones);
    CHECK(accurate(value_and_grad([&] { return pooled(image); }, {image}).grad[0], expected));
    CHECK(accurate(value_and_grad([&] { return pooled(image * 1); }, {image}).grad[0], expected));
  }
}

TEST_CASE("a saliency map of flat and chequered images matches that in float64") {
  std::vector<double> squares(2 * 20 * 44 * channels);
  for (Index i = 0; i < std::ssize(squares); ++i)
    squares[i] = (i / channels + i / channels / 44) % 2 == 0 ? 0.3 : 1;
  for (const Tensor& image : {patches({20, 44}), tensor({2, 20, 44, channels}, squares)}) {
    const auto saliency = [&](DType dtype) {
      const auto score = [&](Tensor x) {
        for (const unsigned seed : {1, 2}) {
          const Tensor kernel = ops::cast(noise({3, 3, channels, channels}, seed), dtype);
          x = run_block(x, {.linear = Block::Linear{kernel},
                            .activation = {kernels::Function::relu},
                            .pool = ops::Pool{}});
        }
        return x;
      };
      return value_and_grad(score, ops::cast(image, dtype)).grad;
    };
    CHECK(accurate(saliency(DType::float32), saliency(DType::float64).to_vector<double>()));
  }
}
