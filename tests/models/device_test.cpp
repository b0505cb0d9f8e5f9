// Layers and models on a device that is not the CPU.

#include "spool/spool.hpp"
#include "support/check.hpp"
#include "support/op_nodes.hpp"
#include "support/scratch.hpp"
#include "support/test_device.hpp"

using namespace spool;
using namespace spool::layers;
using test::close;
using test::refuses;
using test::test_device;

namespace {

/// The output, and the gradients of the first and second order, of the inputs and the weights.
std::vector<Tensor> everything(const Layer& layer, std::vector<Tensor> inputs, Device device, bool training) {
  for (Tensor& x : inputs) x = x.to(device);
  std::vector<Tensor> sources = inputs;
  for (const Variable& weight : layer.trainable_weights()) sources.emplace_back(weight);
  const auto gradients = [&](const auto& function) {
    GradientTape tape;
    for (const Tensor& x : inputs) tape.watch(x);
    return tape.gradient(ops::sum(ops::sin(function())), sources,
                         {.unconnected_gradients = Unconnected::zero});
  };
  const auto output = [&] { return layer(inputs, {training}); };
  std::vector<Tensor> results = gradients(output);
  std::ranges::copy(gradients([&] { return gradients(output)[0]; }), std::back_inserter(results));
  results.push_back(output());
  return results;
}

/// Holds a layer on the test device against the same on the CPU, alone and as a model's graph of ops.
void check(const Layer& layer, const std::vector<Shape>& shapes = {{2, 6, 6, 4}}) {
  CAPTURE(to_string(layer));
  std::vector<Tensor> inputs;
  std::vector<Tensor> symbols;
  for (const Shape& shape : shapes) {
    inputs.push_back(test::noise(shape, static_cast<unsigned>(inputs.size())));
    symbols.push_back(Input(shape.slice(1)));
  }
  const Model model(symbols, layer(symbols));
  const Model moved = model.clone().to(test_device());
  for (const bool training : {false, true}) {
    for (const auto& [host, far] : {std::pair<Layer, Layer>{model, moved}, {layer, moved.layers().back()}}) {
      const std::vector<Tensor> expected = everything(host, inputs, "cpu", training);
      const Index reads = test::host_reads();
      const std::vector<Tensor> actual = everything(far, inputs, test_device(), training);
      CHECK(test::host_reads() == reads);
      for (std::size_t i = 0; i < actual.size(); ++i) {
        CHECK(actual[i].device() == test_device());
        CHECK(close(actual[i], expected[i], 1e-5));
      }
    }
  }
}

template <int Rank>
void check_windows() {
  const std::vector shape{Shape{2} + Shape::filled(Rank, 4) + Shape{2}};
  for (const Layer& layer : std::vector<Layer>{
           Conv<Rank>(3, 2, {.activation = "relu"}), ConvTranspose<Rank>(2, 2, {.strides = 2}),
           MaxPooling<Rank>(2), AveragePooling<Rank>(3, {.padding = "same"}), GlobalMaxPooling<Rank>(),
           GlobalAveragePooling<Rank>(), AdaptiveMaxPooling<Rank>(3), AdaptiveAveragePooling<Rank>(3),
           ZeroPadding<Rank>(1), Cropping<Rank>(1), UpSampling<Rank>(2), SpatialDropout<Rank>(0.4)})
    check(layer, shape);
  if constexpr (Rank < 3) {
    check(DepthwiseConv<Rank>(2, {.depth_multiplier = 2}), shape);
    check(SeparableConv<Rank>(3, 2), shape);
  }
}

Model residual_network() {
  const Tensor image = Input({6, 6, 2});
  Tensor x = Conv2D(4, 3, {.padding = "same"})(image * test::tensor({2}, {2, 3}));
  x = ReLU()(BatchNormalization()(Conv2D(4, 3, {.padding = "same"})(x)) + x);
  return {image, Dense(3, {.activation = "softmax"})(Flatten()(MaxPooling2D(2)(x)))};
}

bool is_on(const Model& model, Device device) {
  return model.device() == device &&
         std::ranges::all_of(model.weights(), [&](const Variable& w) { return w.device() == device; });
}

}  // namespace

TEST_CASE("every built-in layer runs on a device without a read by the host") {
  check_windows<1>();
  check_windows<2>();
  check_windows<3>();
  for (const Layer& layer :
       std::vector<Layer>{Dense(3),
                          Flatten(),
                          Reshape({-1, 8}),
                          Permute({3, 1, 2}),
                          Identity(),
                          Dropout(0.3),
                          Rescaling({2, -3, 1, 4}, {.offset = {1, 2, 3, 4}}),
                          UpSampling2D(2, {.interpolation = "bilinear"}),
                          BatchNormalization(),
                          BatchNormalization({.axis = 1, .center = false}),
                          GroupNormalization(2),
                          LayerNormalization({.center = false, .scale = false}),
                          UnitNormalization(),
                          Normalization(),
                          Normalization({.mean = {1, 2, 3, 4}, .variance = {4, 3, 2, 1}}),
                          ReLU({.max_value = 2, .negative_slope = 0.1, .threshold = 0.5}),
                          LeakyReLU(),
                          ELU(),
                          PReLU(),
                          Softmax(1),
                          Resizing(4, 5),
                          CenterCrop(3, 4),
                          RandomCrop(3, 4),
                          RandomFlip(),
                          RandomRotation(0.2),
                          RandomTranslation(0.2, 0.2),
                          RandomZoom(0.2)})
    check(layer);
  for (const char* name :
       {"relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "tanh", "sigmoid", "hard_sigmoid",
        "hard_silu", "softplus", "softsign", "mish", "exponential", "softmax", "log_softmax"})
    check(Activation(name), {{2, 5}});
  for (const Layer& merge :
       std::vector<Layer>{Add(), Subtract(), Multiply(), Average(), Maximum(), Minimum(), Concatenate()})
    check(merge, {{2, 5}, {2, 5}});
}

TEST_CASE("every op between layers runs on a device, with its constants") {
  for (const test::OpNode& node : test::op_nodes()) {
    CAPTURE(node.keras_class);
    const Tensor input = Input({4, 6, 3}, {3, node.dtype});
    const Model model(input, node.op(input));
    const auto run = [&](Device device) {
      const Tensor x = node.data().to(device);
      if (!is_float(x.dtype()) || !is_float(model.output().dtype())) return std::vector{model.to(device)(x)};
      return everything(model.to(device), {x}, device, true);
    };
    const std::vector<Tensor> expected = run("cpu");
    std::vector<Tensor> actual;
    CHECK_NOTHROW(actual = run(test_device()));
    for (std::size_t i = 0; i < actual.size(); ++i) {
      CHECK(actual[i].device() == test_device());
      CHECK(close(actual[i], expected[i], 1e-5));
    }
  }
}

TEST_CASE("a model moves between devices with its weights and constants") {
  const Model model = residual_network();
  const Tensor x = test::noise({3, 6, 6, 2}, 1);
  const Tensor expected = model(x);
  const Model part(model.inputs(), model.get_layer(-2).output());
  for (const Device device : {test_device(0), test_device(1), Device()}) {
    model.to(device);
    CHECK(is_on(model, device));
    CHECK(is_on(model.clone(DType::float64), device));
    CHECK(part(x.to(device)).device() == device);
    CHECK(close(model(x.to(device)), expected));
  }
  model.to(test_device());
  CHECK(refuses([&] { model(x); }, {"cpu", "test:0"}));
  CHECK(refuses([&] { model.to("cuda"); }, {"cuda"}));
  CHECK(is_on(model, test_device()));
}

TEST_CASE("new weights are made on the default device, or on that of their model or first input") {
  const Tensor x = test::noise({2, 3}, 1).to(test_device());
  const Sequential unbuilt{Dense(2)};
  unbuilt.to(test_device(1));
  CHECK(unbuilt.device() == test_device(1));
  unbuilt.build({None, 3});
  unbuilt.add(Dense(1));
  CHECK(is_on(unbuilt, test_device(1)));
  CHECK(Dense(2)(x).device() == test_device());

  const test::DefaultDevice scope(test_device(1));
  CHECK(is_on(residual_network(), test_device(1)));
  CHECK(gradcheck(Dense(2), Shape{2, 3}));
  CHECK(Sequential{Flatten()}.device() == test_device(1));
}

TEST_CASE("array files, images and the profiler work on any device") {
  const test::ScratchFolder folder;
  const Tensor host = ops::cast(ops::abs(test::noise({4, 5, 3}, 1)) * 50, DType::uint8);
  const Tensor x = host.to(test_device());
  save_npy(folder / "x.npy", x);
  CHECK(close(load_npy(folder / "x.npy"), host));
  save_image(folder / "x.png", x);
  CHECK(close(load_image(folder / "x.png"), host));

  const Model model = residual_network();
  const Tensor images = test::noise({3, 6, 6, 2}, 1);
  const std::size_t steps = profile(model, images, {.repeats = 1}).steps.size();
  CHECK(profile(model.to(test_device()), images, {.repeats = 1}).steps.size() == steps);
}

TEST_CASE("weights are saved, loaded and set on any device") {
  const test::ScratchFolder folder;
  const Model model = residual_network();
  const Tensor x = test::noise({3, 6, 6, 2}, 1);
  const Tensor expected = model(x);
  const std::vector<Tensor> weights = model.get_weights();
  model.to(test_device());
  model.save(folder / "model.keras");
  model.save_weights(folder / "model.weights.h5");
  CHECK(close(load_model(folder / "model.keras")(x), expected));

  const auto holds_them = [&](const Model& other) {
    return is_on(other, test_device(1)) && close(other(x.to(test_device(1))), expected).holds;
  };
  const test::DefaultDevice scope(test_device(1));
  CHECK(holds_them(load_model(folder / "model.keras")));
  const Model loaded = residual_network();
  loaded.load_weights(folder / "model.weights.h5");
  CHECK(holds_them(loaded));
  for (const std::vector<Tensor>& values : {weights, model.get_weights()}) {
    const Model other = residual_network();
    other.set_weights(values);
    CHECK(holds_them(other));
  }
}
