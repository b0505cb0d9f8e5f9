#include "spool/autograd/tape.hpp"
#include "spool/data/image.hpp"
#include "spool/layers/activation_layers.hpp"
#include "spool/plots/plots.hpp"
#include "support/test_device.hpp"
#include "support/training.hpp"

namespace spool::test {
namespace {

TEST_CASE("a heat map runs from blue to red over its image") {
  const Tensor grey = tensor({1, 4}, {0, 0, 100, 200}, DType::uint8);
  // Stretched to four pixels, the heat is 0, 1/4, 3/4 and 1.
  const Tensor heat = tensor({1, 1, 2}, {-3, 8});
  const Tensor jet = tensor({1, 4, 3}, {0, 0, 127.5, 0, 128.5, 255, 255, 128.5, 0, 127.5, 0, 0});
  const auto error = [](const Tensor& picture, const Tensor& expected) {
    REQUIRE(picture.shape() == expected.shape());
    return ops::max(ops::abs(ops::cast(picture, DType::float32) - expected)).item();
  };
  const Tensor blend = 0.4 * jet + 0.6 * tensor({1, 4, 1}, {0, 0, 100, 200});
  CHECK(error(overlay_heatmap(grey, heat, {.alpha = 1}), jet) <= 0.5);
  CHECK(error(overlay_heatmap(grey, heat), blend) <= 0.5);
  CHECK(close(overlay_heatmap(tensor({1, 1, 1, 3}, {-1, 0, 4}), heat, {.alpha = 0}), {0, 51, 255}));
  CHECK(close(overlay_heatmap(grey.view({4, 1}).rows(0, 1), 0 * heat, {.alpha = 1}), {0, 0, 128}));

  const ScratchFolder folder;
  {
    const DefaultDevice device(test_device());
    plot_heatmap(grey.to(test_device()), heat.to(test_device()), folder / "a.png");
  }
  CHECK(error(load_image(folder / "a.png"), blend) <= 0.5);

  CHECK(refuses([&] { overlay_heatmap(grey, ops::ones({2, 7, 7})); }, {"heat map", "(2, 7, 7)"}));
  CHECK(refuses([&] { overlay_heatmap(ops::ones({3, 8, 8}), heat); }, {"image", "(3, 8, 8)"}));
  CHECK(refuses([&] { overlay_heatmap(grey, tensor({1, 1}, {NAN})); }, {"finite"}));
  CHECK(refuses([&] { overlay_heatmap(grey, heat, {.alpha = 40}); }, {"alpha", "40"}));
}

TEST_CASE("the manual's Grad-CAM reaches into a nested and frozen base") {
  using namespace layers;
  const Sequential body({Input({3, 3, 2}), Conv2D(4, 1, {.name = "last_conv"}), Activation("relu")},
                        {.name = "base"});
  body.set_trainable(false);
  const Tensor kernel = ops::sin(ops::arange(1, 9)).view({1, 1, 2, 4});
  const Tensor dense = ops::sin(ops::arange(0, 12)).view({4, 3});
  const Tensor image = ops::sin(2 * ops::arange(0, 18)).view({1, 3, 3, 2});
  const Index label = 2;
  const Sequential model{Input({3, 3, 2}), Rescaling(0.5), body, GlobalAveragePooling2D(),
                         Dense(3, {.activation = "softmax"})};
  model.set_weights({kernel, ops::zeros({4}), dense, ops::zeros({3})});

  const Layer nested = model.get_layer("base");
  const Model base(nested);
  const Model front(model.input(), nested.input());
  const Model probe(base.input(), {base.get_layer("last_conv").output(), base.output()});
  const Model head(nested.output(), model.output());
  const Tensor x = front(image);
  GradientTape tape;
  tape.watch(x);
  const std::vector<Tensor> found = probe.call({x});
  const Tensor score = ops::slice(head.call_for_logits({found[1]})[0], {0, label}, {1, 1});
  const Tensor weights = ops::mean(tape.gradient(score, found[0]), {{0, 1, 2}});
  const Tensor heatmap = ops::relu(ops::sum(found[0] * weights, {-1}));

  // Each cell of a map that passes the ReLU adds a ninth of its channel's weight in `dense` to the score.
  const std::vector<double> k = kernel.to_vector();
  const std::vector<double> pixels = image.to_vector();
  std::vector<double> expected(9);
  for (std::size_t channel = 0; channel < 4; ++channel) {
    const auto map = [&](std::size_t cell) {
      return (pixels[2 * cell] * k[channel] + pixels[2 * cell + 1] * k[4 + channel]) / 2;
    };
    double weight = 0;
    for (std::size_t cell = 0; cell < 9; ++cell)
      weight += map(cell) > 0 ? dense.to_vector()[3 * channel + 2] / 81 : 0;
    for (std::size_t cell = 0; cell < 9; ++cell) expected[cell] += weight * map(cell);
  }
  for (double& heat : expected) heat = std::max(heat, 0.0);
  CHECK(std::ranges::max(expected) > 0.01);
  CHECK(close(heatmap, tensor({1, 3, 3}, expected)));
}

}  // namespace
}  // namespace spool::test
