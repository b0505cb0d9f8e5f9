// Convolution and pooling layers: textbook values, and where the gradient goes.

#include <cmath>
#include <limits>

#include "spool/autograd/ops.hpp"
#include "spool/layers/convolution.hpp"
#include "spool/layers/pooling.hpp"
#include "support/check.hpp"

using namespace spool;
using namespace spool::layers;
using namespace spool::test;

namespace {

Tensor line(const std::vector<double>& values) { return tensor({1, std::ssize(values), 1}, values); }

/// That of the summed output.
Tensor gradient_of(const Layer& layer, const Tensor& x) {
  return value_and_grad([&](const Tensor& input) { return layer(input); }, x).grad;
}

Tensor convolve(const Layer& layer, const Tensor& x, const std::vector<double>& kernel) {
  layer.build(x.shape());
  layer.set_weights({tensor(layer.weights()[0].shape(), kernel)});
  return layer(x);
}

/// Every pooling layer of a rank, for inputs whose spatial sizes are 4.
template <int Rank>
std::vector<Layer> all_pools() {
  return {MaxPooling<Rank>(2),
          MaxPooling<Rank>(3, {.strides = 1, .padding = "same"}),
          AveragePooling<Rank>(2),
          AveragePooling<Rank>(3, {.strides = 2, .padding = "same"}),
          GlobalMaxPooling<Rank>(),
          GlobalAveragePooling<Rank>(),
          AdaptiveMaxPooling<Rank>(3),
          AdaptiveAveragePooling<Rank>(3),
          MaxPool(2),
          AvgPool(2),
          GlobalAveragePool()};
}

}  // namespace

TEST_CASE("textbook pooling") {
  const Tensor image = tensor({1, 4, 4, 1}, {1, 3, 2, 1, 2, 9, 1, 1, 1, 3, 2, 3, 5, 6, 1, 2});
  CHECK(close(MaxPool2D(2)(image), tensor({1, 2, 2, 1}, {9, 2, 6, 3})));
  CHECK(close(gradient_of(MaxPool2D(2), image), {0, 0, 1, 0, 0, 1, 0, 0, 0, 0, 0, 1, 0, 1, 0, 0}));
  CHECK(close(AvgPool2D(2)(image), {3.75, 1.25, 3.75, 2}));
  CHECK(MaxPool2D(3, {.strides = 1})(ops::ones({1, 5, 5, 2})).shape() == Shape{1, 3, 3, 2});
  CHECK(AvgPool2D(7)(ops::ones({1, 7, 7, 1000})).shape() == Shape{1, 1, 1, 1000});
  CHECK(GlobalAveragePool({.keepdims = true})(ops::ones({1, 7, 7, 1000})).shape() == Shape{1, 1, 1, 1000});
}

TEST_CASE("textbook convolution") {
  CHECK(Conv1D(1, 2)(ops::ones({1, 3, 1})).shape() == Shape{1, 2, 1});
  CHECK(Conv2D(1, 2)(ops::ones({1, 3, 3, 1})).shape() == Shape{1, 2, 2, 1});
  CHECK(Conv3D(1, 2)(ops::ones({1, 3, 3, 3, 1})).shape() == Shape{1, 2, 2, 2, 1});
  CHECK(Conv1D(1, 2, {.padding = "same"})(ops::ones({1, 3, 3, 1})).shape() == Shape{1, 3, 3, 1});

  const Conv2D conv(7, 5);
  CHECK(conv.compute_output_shape({None, None, 9, 3}) == Shape{None, None, 5, 7});
  CHECK(conv.count_params() == (5 * 5 * 3 + 1) * 7);
}

TEST_CASE("extra batch axes are convolved one by one") {
  const Conv1D conv(2, 2, {.activation = "tanh"});
  const Tensor x = noise({2, 3, 5, 4}, 1);
  CHECK(close(conv(x), conv(x.view({6, 5, 4})).view({2, 3, 4, 2})));
}

TEST_CASE("convolution layers pass their options on") {
  const Tensor five = line({1, 2, 3, 4, 5});
  CHECK(close(convolve(Conv1D(1, 3, {.strides = 2, .padding = "SAME", .use_bias = false}), line({1, 2, 3, 4}),
                       {1, 10, 100}),
              {321, 43}));
  CHECK(
      close(convolve(Conv1D(1, 2, {.padding = "same", .dilation_rate = 3, .use_bias = false}), five, {1, 10}),
            {30, 41, 52, 3, 4}));
  CHECK(close(
      convolve(Conv1D(1, 2, {.padding = "causal", .dilation_rate = 2, .use_bias = false}), five, {1, 10}),
      {10, 20, 31, 42, 53}));
  CHECK(close(convolve(Conv1D(2, 1, {.groups = 2, .use_bias = false}), tensor({1, 1, 4}, {1, 2, 3, 4}),
                       {1, 10, 100, 1000}),
              {201, 4030}));
  CHECK(close(convolve(Conv1DTranspose(1, 3, {.strides = 2, .padding = "same", .use_bias = false}),
                       line({1, 2}), {1, 10, 100}),
              {1, 10, 102, 20}));
  CHECK(close(convolve(Conv1DTranspose(1, 3, {.strides = 2, .output_padding = 1, .use_bias = false}),
                       line({1, 2}), {1, 10, 100}),
              {1, 10, 102, 20, 200, 0}));
  CHECK(close(convolve(DepthwiseConv1D(1, {.depth_multiplier = 2, .use_bias = false}),
                       tensor({1, 1, 2}, {1, 2}), {1, 10, 100, 1000}),
              {1, 10, 200, 2000}));
}

TEST_CASE("pooling routes the gradient") {
  const AveragePooling1D average(3, {.strides = 2, .padding = "same"});
  CHECK(close(average(line({1, 2, 3, 4})), {2, 3.5}));
  CHECK(close(gradient_of(average, line({1, 2, 3, 4})), {1.0 / 3, 1.0 / 3, 5.0 / 6, 0.5}));

  const MaxPooling1D padded(2, {.padding = "same"});
  CHECK(close(padded(line({-3, -2, -5})), {-2, -5}));
  CHECK(close(gradient_of(padded, line({-3, -2, -5})), {0, 1, 1}));
  CHECK(close(gradient_of(MaxPooling1D(2, {.strides = 1}), line({1, 5, 2})), {0, 2, 0}));
  CHECK(close(MaxPooling1D(2, {.strides = 5, .padding = "same"})(line({1, 2, 3, 4, 5, 6, 7, 8})), {2, 7}));

  CHECK(close(gradient_of(MaxPool2D(), tensor({1, 2, 2, 1}, {0, 5, 5, 0})), {0, 1, 0, 0}));
  CHECK(close(gradient_of(MaxPool3D(), tensor({1, 2, 2, 2, 1}, {0, 0, 0, 5, 5, 0, 0, 5})),
              {0, 0, 0, 1, 0, 0, 0, 0}));
  CHECK(close(gradient_of(MaxPooling1D(2, {.strides = 1}), line({1, 1, 1})), {1, 1, 0}));
  CHECK(close(gradient_of(GlobalMaxPooling1D(), line({2, 2, 1})), {0.5, 0.5, 0}));
  CHECK(close(gradient_of(GlobalAveragePooling2D(), noise({1, 2, 2, 1}, 0)), {0.25, 0.25, 0.25, 0.25}));

  // From 5 to 3, the windows are 0-1, 1-3 and 3-4.
  CHECK(close(AdaptiveAveragePooling1D(3)(line({1, 2, 3, 4, 5})), {1.5, 3, 4.5}));
  CHECK(close(gradient_of(AdaptiveAveragePooling1D(3), line({1, 2, 3, 4, 5})),
              {0.5, 5.0 / 6, 1.0 / 3, 5.0 / 6, 0.5}));
  CHECK(close(gradient_of(AdaptiveMaxPooling1D(3), line({1, 9, 3, 4, 5})), {0, 2, 0, 0, 1}));
}

TEST_CASE("a maximum hides no NaN and leaks no lowest float") {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  for (const Layer& pool :
       std::vector<Layer>{MaxPooling1D(), GlobalMaxPooling1D(), AdaptiveMaxPooling1D(1)}) {
    CHECK(std::isnan(pool(line({NAN, 1})).item()));
    CHECK(std::isnan(pool(line({1, NAN})).item()));
    CHECK(pool(line({-infinity, -infinity})).item() == -infinity);
  }
}

TEST_CASE("pooling has no weights, and keeps each gradient within its sample and channel") {
  for (int rank = 1; const std::vector<Layer>& pools : {all_pools<1>(), all_pools<2>(), all_pools<3>()}) {
    const Tensor x = noise(Shape{2} + Shape::filled(rank++, 4) + Shape{3}, 5);
    for (const Layer& pool : pools) {
      INFO(to_string(pool));
      GradientTape tape;
      tape.watch(x);
      const Tensor y = pool(x);
      CHECK(pool.weights().empty());
      CHECK(pool.count_params() == 0);

      // Only sample 1's channel 2 receives a gradient, of 1 for each output.
      const Tensor chosen = tensor({2, 1, 3}, {0, 0, 0, 0, 0, 1});
      const Tensor dx = tape.gradient(ops::reshape(y, {2, -1, 3}) * chosen, x);
      CHECK(close(ops::sum(ops::abs(ops::reshape(dx, {2, -1, 3})), {1, true}), chosen * (y.size() / 6)));
    }
  }
}

TEST_CASE("a pool without a rank takes it from each input") {
  const MaxPool pool(2);
  CHECK(pool(ops::ones({1, 4, 6, 3})).shape() == Shape{1, 2, 3, 3});
  CHECK(pool(ops::ones({1, 4, 3})).shape() == Shape{1, 2, 3});
  CHECK(pool.class_name() == "MaxPooling2D");
  CHECK(pool.get_config()["pool_size"] == Config::list({2, 2}));
  CHECK(refuses([&] { pool(ops::ones({4, 3})); }, {"1 to 3 spatial axes", "(4, 3)"}));
}

TEST_CASE("a window that cannot work names the layer, the rule and the value") {
  CHECK(refuses(
      [] {
        Conv2D(6, 5, {.name = "c3"})(Input({4, 4, 6}));
      },
      {R"(Conv2D "c3": )", "(5, 5)", "(None, 4, 4, 6)", "valid"}));
  CHECK(refuses([] { MaxPool2D(3, {.name = "s2"})(Input({2, 2, 1})); }, {R"(MaxPooling2D "s2")", "(3, 3)"}));
  CHECK(refuses([] { Conv1D(1, 2)(Input({3, 3, 1})); }, {"(batch, steps, channels)", "(None, 3, 3, 1)"}));
  CHECK(refuses([] { MaxPool2D()(ops::ones({4, 4, 1})); }, {"(batch, height, width, channels)"}));
  CHECK(refuses([] { Conv2D(1, 3)(Input({8, 8, None})); }, {"must be known"}));
  CHECK(refuses([] { Conv2D(0, 3); }, {"filters", "0"}));
  CHECK(refuses([] { Conv2D(1, {3, 3, 3}); }, {"kernel_size", "(3, 3, 3)"}));
  CHECK(refuses([] { MaxPool2D(2, {.strides = 0}); }, {"strides", "0"}));
  CHECK(refuses([] { Conv2D(1, 3, {.strides = 2, .dilation_rate = 2}); }, {"strides and dilation_rate"}));
  CHECK(refuses([] { Conv2D(1, 3, {.padding = "causal"}); }, {"only Conv1D"}));
  CHECK(refuses([] { Conv1D(4, 3, {.groups = 2})(Input({8, 3})); }, {"groups", "3 channels"}));
  CHECK(refuses([] { Conv2D(1, 3, {.activation = "rellu"}); }, {"rellu", R"("relu")"}));

  const Conv1D conv(2, 1);
  conv(ops::ones({1, 4, 2}));
  CHECK(refuses([&] { conv(ops::ones({1, 4, 4})); }, {"built for size 2", "(1, 4, 4)"}));
}
