#include <cmath>
#include <numeric>
#include <random>

#include "spool/autograd/ops/window/geometry.hpp"
#include "spool/kernels/cpu/simd/target.hpp"
#include "support/oracle.hpp"

using namespace spool;
using namespace spool::test;
using kernels::cpu::simd::for_each_target;

namespace {

double total(const Tensor& x) {
  const std::vector<double> values = x.to_vector();
  return std::accumulate(values.begin(), values.end(), 0.0);
}

}  // namespace

TEST_CASE(
    "pooling matches the oracle on random geometries, ties included, and conserves the gradient's sum") {
  std::mt19937 random(2);
  const auto pick = [&](Index low, Index high) {
    return low + static_cast<Index>(random() % (high - low + 1));
  };
  for (int i = 0; i < 200; ++i) {
    const Index rank = pick(1, 3);
    const bool is_max = i % 2 == 0;
    const DType dtype = i % 3 == 0 ? DType::float64 : DType::float32;
    Shape shape{pick(1, 3)};
    Ints size;
    ops::PoolOptions options{.padding = static_cast<Padding::Kind>(pick(0, 1))};
    for (Index axis = 0; axis < rank; ++axis) {
      size.push_back(pick(1, 4));
      options.strides.push_back(i % 5 == 0 ? size[-1] : pick(1, 4));
      shape.push_back(size[-1] * pick(1, 6 / rank) + pick(0, 1));
    }
    shape.push_back(pick(1, 35));

    std::vector<double> values = noise(shape, i).to_vector();
    for (double& value : values) value = std::round(value * 3);
    const Tensor x = tensor(shape, values, dtype);
    const kernels::Pool pool = ops::detail::pool_geometry("", {is_max, size, options}, shape);
    const Tensor dy = noise(pool.output, 1, dtype);
    const auto window =
        ops::detail::conv_geometry("", shape, size + Shape{1, shape[-1]}, {options.strides, options.padding})
            .window;
    const PoolOracle expected = pool_oracle(window, is_max, x, dy);
    for_each_target([&] {
      INFO(fmt::format("{} by {} at {}", shape, size, options.strides));
      const auto [y, winners] = kernels::pool(pool, x, true);
      CHECK(close(y, expected.y));
      CHECK(close(kernels::pool(pool, x, false).y, expected.y));
      CHECK(close(kernels::pool_at(pool, x, winners), expected.y));
      const Tensor dx = kernels::unpool(pool, dy, winners);
      CHECK(accurate(dx, expected.dx));
      CHECK(std::abs(total(dx) - total(dy)) < 1e-6 * static_cast<double>(dy.size()));
    });
  }
}

TEST_CASE("the average of a large window keeps its digits") {
  const Tensor tenths = Tensor::full({1, 500, 500, 1}, 0.1);
  for_each_target([&] { CHECK(close(ops::adaptive_average_pool(tenths, 1), {0.1})); });
}
