#include <cmath>
#include <random>

#include "spool/autograd/ops.hpp"
#include "spool/kernels/cpu/simd/target.hpp"
#include "support/block.hpp"
#include "support/oracle.hpp"

using namespace spool;
using namespace spool::test;
using kernels::Function;

namespace {

Block::Norm fresh_norm(Index channels, bool training, DType dtype = DType::float32) {
  return {.moving_mean = Variable(Tensor::full({channels}, 0, dtype), {.trainable = false}),
          .moving_variance = Variable(Tensor::full({channels}, 1, dtype), {.trainable = false}),
          .training = training};
}

/// A random block, its input first among the tensors that have gradients.
struct ChainCase {
  Block stages;
  std::vector<Tensor> sources;
};

ChainCase random_case(unsigned seed) {
  std::mt19937 random(seed);
  const auto pick = [&](Index low, Index high) {
    return low + static_cast<Index>(random() % (high - low + 1));
  };
  ChainCase result;
  const auto source = [&](const Shape& shape) {
    return result.sources.emplace_back(Variable(noise(shape, random(), DType::float64)));
  };
  const Index side = seed % 8 == 0 ? 40 : pick(4, 9);
  Shape shape = source({pick(1, 7), side, side + 1, pick(1, 20)}).shape();
  if (pick(0, 4) > 0) {
    const Index size = pick(0, 3);
    const bool depthwise = size > 0 && pick(0, 3) == 0;
    const Shape matrix = depthwise ? Shape{1, shape[-1] * pick(1, 2)} : Shape{shape[-1], pick(1, 20)};
    const Tensor kernel = source((size > 0 ? Shape{size, size} : Shape{}) + matrix);
    result.stages.linear = {kernel, pick(0, 1) == 0 ? source({matrix[1]}) : Tensor(), {pick(1, 2), "same"}};
    shape = ops::conv_shape(shape, kernel.shape(), result.stages.linear->options);
  }
  if (pick(0, 1) == 0) {
    result.stages.norm = fresh_norm(shape[-1], pick(0, 2) > 0, DType::float64);
    result.stages.norm->moving_mean.assign(noise({shape[-1]}, 1, DType::float64));
    if (pick(0, 3) > 0) result.stages.norm->gamma = source({shape[-1]});
    if (pick(0, 3) > 0) result.stages.norm->beta = source({shape[-1]});
  }
  if (pick(0, 2) == 0) result.stages.residual = source(pick(0, 3) == 0 ? shape.slice(-1) : shape);
  const std::vector<kernels::Pointwise> activations{{},
                                                    {Function::relu},
                                                    {Function::relu, 0, 1.5},
                                                    {Function::relu, 0.1},
                                                    {Function::softsign},
                                                    {Function::silu},
                                                    {Function::relu}};
  result.stages.activation = activations[pick(0, 6)];
  if (pick(0, 1) == 0) result.stages.pool = {pick(0, 1) == 0, pick(2, 3), {2, "same"}};
  return result;
}

/// The output without a tape and with one, the gradients, and the moving statistics. A second tape makes
/// the block run as separate ops.
std::vector<Tensor> results_of(const ChainCase& block, bool composed) {
  std::optional<GradientTape> outer;
  std::optional<GradientTape> outermost;
  if (composed) outer.emplace();
  if (composed) outermost.emplace();
  const Tensor untaped = run_block(block.sources[0], block.stages);
  GradientTape tape;
  // The gradient of a watched input, or of a variable itself, would take no fast algorithm.
  const Tensor y = run_block(block.sources[0] * 1, block.stages);
  std::vector<Tensor> results = tape.gradient(y, block.sources, {noise(y.shape(), 9, y.dtype())});
  results.insert(results.end(), {untaped, y});
  if (block.stages.norm)
    results.insert(results.end(), {block.stages.norm->moving_mean, block.stages.norm->moving_variance});
  return results;
}

}  // namespace

TEST_CASE("a fused block gives what its separate ops give") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    const std::vector<Tensor> expected = results_of(random_case(seed), true);
    kernels::cpu::simd::for_each_target([&] {
      const std::vector<Tensor> actual = results_of(random_case(seed), false);
      for (std::size_t i = 0; i < actual.size(); ++i) {
        INFO("seed ", seed, ", result ", i);
        CHECK(close(actual[i], expected[i], 1e-9));
      }
    });
  }
}

TEST_CASE("chained blocks give what they give one by one") {
  for (const Shape& shape : {Shape{3, 7, 6, 5}, Shape{1, 96, 70, 5}}) {
    for (std::size_t first_source = 0; first_source < 8; first_source += 3) {
      std::vector<Tensor> sources{noise(shape, 1, DType::float64)};
      std::vector<Block> list;
      for (const Shape& kernel :
           {Shape{}, {3, 3, 5, 9}, {3, 3, 1, 9}, {1, 1, 9, 4}, {2, 2, 1, 8}, {3, 3, 8, 8}}) {
        const Index channels = kernel.empty() ? 5 : kernel[-1];
        Block& block = list.emplace_back(Block{.norm = fresh_norm(channels, true, DType::float64)});
        block.activation = {Function::relu, 0, 2};
        block.norm->gamma = sources.emplace_back(noise({channels}, 2, DType::float64));
        if (kernel.empty()) continue;
        block.linear = {
            sources.emplace_back(noise(kernel, 3, DType::float64)), {}, {list.size() == 3 ? 2 : 1, "same"}};
      }
      const Tensor x = sources[0];
      sources.erase(sources.begin(), sources.begin() + static_cast<Index>(first_source));
      const auto gradients = [&](std::size_t together) {
        GradientTape tape;
        for (const Tensor& source : sources) tape.watch(source);
        Tensor y = x;
        for (std::size_t i = 0; i < list.size(); i += together)
          y = run_blocks(y, std::span(list).subspan(i, together));
        return tape.gradient(y, sources, {noise(y.shape(), 4, y.dtype())});
      };
      const std::vector<Tensor> chained = gradients(list.size());
      const std::vector<Tensor> separate = gradients(1);
      for (std::size_t i = 0; i < sources.size(); ++i) CHECK(close(chained[i], separate[i], 1e-9));
    }
  }
}

TEST_CASE("batch norm in float32 matches a float64 loop around the edges of its vectors and blocks") {
  for (const Index channels : {1, 3, 7, 8, 9, 16, 17, 127, 128, 131}) {
    for (const Index cells : {2, 31, 130, 2051}) {
      const Tensor x = noise({cells, channels}, 1) * 2 + 1;
      std::vector<double> expected = x.to_vector();
      for (Index c = 0; c < channels; ++c) {
        double mean = 0;
        double variance = 0;
        for (Index i = 0; i < cells; ++i) mean += expected[i * channels + c] / static_cast<double>(cells);
        for (Index i = 0; i < cells; ++i)
          variance += std::pow(expected[i * channels + c] -= mean, 2) / static_cast<double>(cells);
        for (Index i = 0; i < cells; ++i) expected[i * channels + c] /= std::sqrt(variance + 1e-3);
      }
      kernels::cpu::simd::for_each_target(
          [&] { CHECK(accurate(run_block(x, {.norm = fresh_norm(channels, true)}), expected)); });
    }
  }
}

TEST_CASE("batch norm loses no digits to a large mean, alone or after a convolution") {
  const Tensor x = tensor({3, 1}, {9999, 10000, 10001});
  const double expected = 1 / std::sqrt(2.0 / 3 + 1e-3);
  CHECK(close(run_block(x, {.norm = fresh_norm(1, true)}), {-expected, 0, expected}));
  CHECK(close(run_block(x, {Block::Linear{tensor({1, 1}, {1})}, fresh_norm(1, true)}),
              {-expected, 0, expected}));
}

TEST_CASE("with its moving statistics, batch norm keeps each sample's gradient to itself") {
  const auto norm = [](const Tensor& x) { return run_block(x, {.norm = fresh_norm(1, false)}); };
  const double scale = 1 / std::sqrt(1.001);
  CHECK(close(value_and_grad(norm, tensor({3, 1}, {1, INFINITY, 2})).grad, {scale, scale, scale}));
}

TEST_CASE("a folded batch norm follows a change of any one weight") {
  std::vector<Variable> w;  // the bias, gamma, beta, mean and variance
  for (const double value : {1, 2, 3, 4, 9}) w.emplace_back(tensor({1}, {value}));
  for (const Variable& changed : w) {
    for (int repeat = 0; repeat < 2; ++repeat) {
      const auto at = [&](std::size_t i) { return w[i].value().item(); };
      const Block stages{Block::Linear{tensor({1, 1}, {1}), w[0]}, Block::Norm{w[1], w[2], w[3], w[4]}};
      CHECK(close(run_block(tensor({1, 1}, {10}), stages),
                  {(10 + at(0) - at(3)) / std::sqrt(at(4) + 1e-3) * at(1) + at(2)}));
      if (repeat == 0) changed.assign(changed + 1);
    }
  }
}

TEST_CASE("a fused ReLU keeps NaN, and passes no gradient at its kinks") {
  const Block stages{.linear = Block::Linear{tensor({1, 1}, {1})}, .activation = {Function::relu, 0, 6}};
  kernels::cpu::simd::for_each_target([&] {
    CHECK(close(run_block(tensor({4, 1}, {NAN, -1, 2, 7}), stages), {NAN, 0, 2, 6}));
    const auto relu6 = [&](const Tensor& x) { return run_block(x, stages); };
    CHECK(close(value_and_grad(relu6, tensor({3, 1}, {0, 3, 6})).grad, {0, 1, 0}));
  });
}
