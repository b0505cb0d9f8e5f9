// The cases on which libraries disagree about windows, along every axis of every rank and on every path.

#include <cmath>
#include <numeric>

#include "spool/autograd/ops.hpp"
#include "spool/kernels/cpu/simd/target.hpp"
#include "support/block.hpp"
#include "support/check.hpp"

using namespace spool;
using namespace spool::test;

namespace {

using Op = std::function<Tensor(const Tensor&)>;
using Values = std::vector<double>;

/// One sample that lies along spatial axis `axis` of `rank`, with the same values in every channel.
struct Line {
  int rank;
  int axis;
  Index channels;
  DType dtype;
  bool fused;  ///< through ops::chain, with a depthwise kernel

  Ints size(Index along) const { return Shape::filled(rank, 1).with(axis, along); }

  Tensor of(const Values& values) const {
    return ops::repeat(tensor(Shape{1} + size(std::ssize(values)) + Shape{1}, values, dtype), channels, -1);
  }
  Tensor diagonal(const Values& taps) const {
    return tensor(size(std::ssize(taps)) + Shape{1, 1}, taps, dtype) *
           ops::one_hot(ops::arange(channels), channels, {.dtype = dtype});
  }
  Tensor depthwise(const Values& taps) const {
    return ops::sum(diagonal(taps), {.axis = -2, .keepdims = true});
  }

  Op conv(const Values& taps, const ops::ConvOptions& options) const {
    return [=, *this](const Tensor& x) {
      return fused ? run_block(x, {Block::Linear{depthwise(taps), {}, options}})
                   : ops::conv(x, diagonal(taps), options);
    };
  }
  Op pool(bool is_max, const Ints& window, const ops::PoolOptions& options) const {
    return [=, *this](const Tensor& x) {
      if (fused)
        return run_block(x, {.linear = Block::Linear{depthwise({1})}, .pool = {{is_max, window, options}}});
      return is_max ? ops::max_pool(x, window, options) : ops::average_pool(x, window, options);
    };
  }

  Verdict gives(const Op& op, const Values& x, const Values& y) const {
    return close_or_both_nan(op(of(x)), of(y));
  }
  Verdict routes(const Op& op, const Values& x, const Values& gradient) const {
    return close(value_and_grad(op, of(x)).grad, of(gradient));
  }
};

void for_each_line(const std::function<void(const Line&)>& check) {
  for (int rank = 1; rank <= 3; ++rank) {
    for (int axis = 0; axis < rank; ++axis) {
      for (int path = 0; path < 8; ++path) {
        const Line line{rank, axis, path & 1 ? 19 : 1, path & 2 ? DType::float64 : DType::float32, path >= 4};
        kernels::cpu::simd::for_each_target([&] {
          INFO("rank ", rank, ", axis ", axis, ", path ", path);
          check(line);
        });
      }
    }
  }
}

/// Ones in two samples, but for one cell of the first.
Tensor ones_but(const Shape& sample, const Shape& cell, double value) {
  std::vector<ops::Margin> around{{0, 1}};
  for (int axis = 0; axis < cell.rank(); ++axis)
    around.push_back({cell[axis], sample[axis] - 1 - cell[axis]});
  around.push_back({});
  return ops::pad(ops::full(Shape::filled(sample.rank(), 1) + sample.slice(-1), value), around,
                  {.constant_values = 1});
}

/// What a kernel of ones makes of that with "same" padding, by counting.
Values window_sums(const Shape& sample, const Shape& cell, double value, Index reach) {
  const auto channels = static_cast<double>(sample[-1]);
  Values sums;
  for (Index position = 0; position < 2 * sample.slice(0, -1).size(); ++position) {
    double cells = 1;
    bool hit = true;
    Index rest = position;
    for (int axis = cell.rank() - 1; axis >= 0; rest /= sample[axis--]) {
      const Index at = rest % sample[axis];
      cells *= static_cast<double>(std::min(at, reach) + 1 + std::min(sample[axis] - 1 - at, reach));
      hit = hit && std::abs(at - cell[axis]) <= reach;
    }
    sums.insert(sums.end(), sample[-1], channels * (hit && rest == 0 ? cells - 1 + value : cells));
  }
  return sums;
}

}  // namespace

TEST_CASE("an average does not count padding") {
  for_each_line([](const Line& line) {
    const Op average = line.pool(false, line.size(3), {line.size(2), "same"});
    CHECK(line.gives(average, {1, 2, 3, 4}, {2, 3.5}));
    CHECK(line.routes(average, {1, 2, 3, 4}, {1. / 3, 1. / 3, 5. / 6, 0.5}));
  });
}

TEST_CASE("padding never wins a maximum, NaN always does, and of equal cells the first") {
  for_each_line([](const Line& line) {
    const Op max = line.pool(true, line.size(2), {.padding = "same"});
    CHECK(line.gives(max, {-3, -2, -5}, {-2, -5}));
    CHECK(line.routes(max, {-3, -2, -5}, {0, 1, 1}));
    CHECK(line.gives(max, {NAN, 1, 1, NAN, -INFINITY, -INFINITY}, {NAN, NAN, -INFINITY}));
    CHECK(line.routes(line.pool(true, line.size(2), {.strides = 1}), {1, 1, 1}, {1, 1, 0}));
    CHECK(
        line.gives(line.pool(true, line.size(2), {line.size(5), "same"}), {1, 2, 3, 4, 5, 6, 7, 8}, {2, 7}));
    const Op global = [&](const Tensor& x) { return ops::max(x, {.axis = line.axis + 1}); };
    CHECK(line.routes(global, {2, 2, 1}, {0.5, 0.5, 0}));

    if (line.axis + 1 == line.rank) return;
    const Shape square = line.size(2).with(-1, 2);
    const Op across = [&](const Tensor& x) {
      return line.pool(true, square, {})(ops::reshape(x, Shape{1} + square + Shape{line.channels}));
    };
    CHECK(line.routes(across, {0, 5, 5, 0}, {0, 1, 0, 0}));
  });
}

TEST_CASE("a convolution's windows fall where Keras's do") {
  for_each_line([](const Line& line) {
    CHECK(line.gives(line.conv({1, 10}, {1, "same"}), {1, 2, 3, 4}, {21, 32, 43, 4}));
    CHECK(line.gives(line.conv({1, 10, 100}, {line.size(2), "same"}), {1, 2, 3, 4}, {321, 43}));
    CHECK(line.gives(line.conv({1, 10}, {1, "same", line.size(3)}), {1, 2, 3, 4, 5}, {30, 41, 52, 3, 4}));
    CHECK(line.gives(line.conv({1, 10}, {1, "causal", line.size(2)}), {1, 2, 3, 4, 5}, {10, 20, 31, 42, 53}));
    const Tensor taps = line.diagonal({1, 10, 100});
    CHECK(
        close(ops::conv_transpose(line.of({1, 2}), taps, {line.size(2), "same"}), line.of({1, 10, 102, 20})));
    CHECK(close(ops::conv_transpose(line.of({1, 2}), taps, {line.size(2)}), line.of({1, 10, 102, 20, 200})));
    CHECK(refuses(
        [&] {
          line.conv({1, 10, 100}, {})(line.of({1, 2}));
        },
        {"kernel_size", "does not fit", "same"}));
    CHECK(refuses(
        [&] {
          line.pool(true, line.size(3), {})(line.of({1, 2}));
        },
        {"pool_size", "does not fit"}));
  });
}

TEST_CASE("a dilation far beyond the input leaves one tap, and takes no memory") {
  for_each_line([](const Line& line) {
    for (const Index far : {17, 18, INT32_MAX - 1, INT32_MAX}) {
      CHECK(line.gives(line.conv({1, 10, 100}, {1, "same", far}), {1, 2, 3, 4}, {10, 20, 30, 40}));
      CHECK(line.gives(line.conv({1, 10, 100}, {2, "same", far}), {1, 2, 3, 4}, {20, 40}));
      CHECK(line.gives(line.conv({1, 10}, {1, "same", far}), {1, 2, 3, 4}, {0, 0, 0, 0}));
      CHECK(line.routes(line.conv({1, 10}, {1, "causal", far}), {1, 2, 3}, {10, 10, 10}));
      CHECK(close(
          ops::conv_transpose(line.of({1, 2}), line.diagonal({1, 10, 100}), {line.size(2), "same", {}, far}),
          line.of({0, 10, 0, 20})));
    }
  });
  CHECK(refuses(
      [] {
        ops::conv_transpose_shape({1, max_elements, 1}, {1, 1, 1}, {INT32_MAX});
      },
      {"strides", "limit"}));
  CHECK(refuses([] { ops::adaptive_max_pool(ops::ones({1, 1, 1, 1}), INT32_MAX); }, {"at most"}));
}

TEST_CASE("each group sees its own channels") {
  for_each_line([](const Line& line) {
    const Tensor kernel = tensor(line.size(1) + Shape{2, 2}, {1, 10, 100, 1000}, line.dtype);
    const Op conv = [&](const Tensor& x) {
      return line.fused ? run_block(x, {Block::Linear{kernel}}) : ops::conv(x, kernel);
    };
    const Shape cell = Shape::filled(line.rank + 1, 1);
    const auto [y, gradient] = value_and_grad(conv, tensor(cell + Shape{4}, {1, 2, 3, 4}, line.dtype));
    CHECK(close(y, {201, 4030}));
    CHECK(close(gradient, {1, 100, 10, 1000}));
    CHECK(
        close(ops::depthwise_conv(tensor(cell + Shape{2}, {1, 2}, line.dtype), kernel), {1, 10, 200, 2000}));
  });
}

TEST_CASE("adaptive windows are placed in integers") {
  for (Index n = 1; n <= 30; ++n) {
    Values positions(n);
    std::iota(positions.begin(), positions.end(), 0);
    for (Index m = 1; m <= 15; ++m) {
      Values last;
      Values middle;
      for (Index i = 0; i < m; ++i) {
        const Index begin = i * n / m;
        const Index end = ((i + 1) * n + m - 1) / m;
        last.push_back(static_cast<double>(end - 1));
        middle.push_back(static_cast<double>(begin + end - 1) / 2);
      }
      for (const auto& [rank, axis] : {std::pair{1, 0}, {2, 0}, {2, 1}, {3, 0}, {3, 1}, {3, 2}}) {
        const Line line{rank, axis, 2, DType::float32, false};
        CHECK(close(ops::adaptive_max_pool(line.of(positions), line.size(m)), line.of(last)));
        CHECK(close(ops::adaptive_average_pool(line.of(positions), line.size(m)), line.of(middle)));
      }
    }
  }
}

TEST_CASE("an outlier reaches only its own windows, and no other sample") {
  for (const Shape& sample : {Shape{200, 32}, Shape{16, 16, 16}, Shape{4, 8, 8, 16}}) {
    const Shape cell = Shape{2, 5, 6}.slice(1 - sample.rank());
    for (const Index size : {3, 5}) {
      const Tensor kernel = ops::ones(Shape::filled(cell.rank(), size) + Shape{sample[-1], sample[-1]});
      const Op fused = [&](const Tensor& x) {
        return run_block(x, {Block::Linear{kernel, {}, {1, "same"}}});
      };
      const Tensor calm = fused(ones_but(sample, cell, 1));
      for (const double outlier : {30.0, 95.0, 250.0, 1e3, 1e6, 1e35, double{INFINITY}, double{NAN}}) {
        INFO(fmt::format("{} in {}, with a kernel of {}", outlier, sample, size));
        const Tensor x = ones_but(sample, cell, outlier);
        const Values expected = window_sums(sample, cell, outlier, size / 2);
        // Winograd keeps a sample with a mild outlier, and rounds a little more over the depth's taps.
        const double tolerance = outlier < 100 && cell.rank() == 3 ? 4e-5 : 1e-5;
        CHECK(close_or_both_nan(fused(x), expected, tolerance));
        CHECK(close(fused(x).rows(1, 1), calm.rows(1, 1), 0));
        CHECK(close_or_both_nan(ops::conv(x, kernel, {.padding = "same"}), expected, tolerance));
        CHECK(close_or_both_nan(ops::conv_transpose(x, kernel, {.padding = "same"}), expected, tolerance));
        if (std::isfinite(outlier)) continue;
        const Variable source(calm);
        GradientTape tape;
        const Tensor hidden = source * 1;  // as inside a model, where the fast algorithms run
        CHECK(close_or_both_nan(tape.gradient(fused(hidden), source, {x}), expected, tolerance));
      }
    }
  }
}

TEST_CASE("an outlier among zeros leaves the other windows at zero") {
  const Tensor x = ones_but({16, 16, 16}, {5, 7}, 1e6) - 1;
  const Tensor y = ops::conv(x, ops::ones({3, 3, 16, 16}), {.padding = "same"});
  CHECK(ops::sum(ops::not_equal(y, 0)).item() == 9 * 16);
}

TEST_CASE("behind a max pool, an infinite gradient reaches only its winner's window") {
  const Variable x(noise({2, 12, 12, 1}, 1));
  const Variable kernel(ops::ones({5, 5, 1, 6}));
  GradientTape tape;
  const Tensor y = run_block(x * 1, {.linear = Block::Linear{kernel}, .pool = ops::Pool{}});
  const Tensor dx = tape.gradient(y, std::vector{x, kernel}, {ones_but({4, 4, 6}, {3, 3}, INFINITY)})[0];
  CHECK(ops::sum(ops::equal(dx, INFINITY)).item() == 25);
  CHECK(ops::sum(ops::isnan(dx)).item() == 0);
}
