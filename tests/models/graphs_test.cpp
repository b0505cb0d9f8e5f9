#include <latch>
#include <thread>

#include "spool/autograd/ops.hpp"
#include "spool/layers/activation_layers.hpp"
#include "spool/layers/base/gradcheck.hpp"
#include "spool/layers/convolution.hpp"
#include "spool/layers/merging.hpp"
#include "spool/layers/normalization.hpp"
#include "spool/layers/pooling.hpp"
#include "spool/layers/reshaping.hpp"
#include "spool/models/model.hpp"
#include "support/gradcheck.hpp"

using namespace spool;
using namespace spool::layers;
using namespace spool::test;

namespace {

Sequential lenet(const Shape& image, Padding padding) {
  return {Input(image),
          Conv2D(6, 5, {.padding = padding, .activation = "tanh"}),
          AveragePooling2D(2),
          Conv2D(16, 5, {.activation = "tanh"}),
          AveragePooling2D(2, {.name = "s4"}),
          Flatten(),
          Dense(120, {.activation = "tanh"}),
          Dense(84, {.activation = "tanh"}),
          Dense(10, {.activation = "softmax"})};
}

std::vector<std::string> names_of(const Model& model) {
  std::vector<std::string> names;
  for (const Layer& layer : model.layers()) names.push_back(layer.name());
  return names;
}

}  // namespace

TEST_CASE("LeNet-5 has the textbook's shapes and parameters") {
  const Sequential model = lenet({28, 28, 1}, "same");
  const std::vector<Shape> shapes{{28, 28, 6}, {14, 14, 6}, {10, 10, 16}, {5, 5, 16},
                                  {400},       {120},       {84},         {10}};
  REQUIRE(model.layers().size() == shapes.size());
  for (std::size_t i = 0; i < shapes.size(); ++i)
    CHECK(model.layers()[i].output().shape().slice(1) == shapes[i]);
  CHECK(model.count_params() == 61'706);
  CHECK(lenet({32, 32, 3}, "valid").count_params() == 62'006);
  CHECK(model.summary_text().find("Total params: 61,706 (241.04 KB)") != std::string::npos);
}

TEST_CASE("summary shows connections") {
  const Input x({3}, {.name = "x"});
  const Dense shared(3, {.name = "shared"});
  const SymbolicTensor sum = Add({.name = "sum"})({shared(shared(x)), x});
  const Model model(x, BatchNormalization({.name = "norm"})(sum), {.name = "net"});
  CHECK(model.summary_text() == R"(Model: "net"
-----------------------------------------------------------------
Layer (type)                Output Shape   Param #   Connected to
-----------------------------------------------------------------
x (InputLayer)              (None, 3)            0   -
shared (Dense)              (None, 3)           12   x
                            (None, 3)                shared
sum (Add)                   (None, 3)            0   shared, x
norm (BatchNormalization)   (None, 3)           12   sum
-----------------------------------------------------------------
Total params: 24 (0.09 KB)
Trainable params: 18 (0.07 KB)
Non-trainable params: 6 (0.02 KB)
)");
}

TEST_CASE("a model checks and casts its input") {
  const Sequential model = lenet({28, 28, 1}, "same");
  const Tensor pixels = ops::ones({2, 28, 28, 1}, DType::uint8);
  const Tensor y = model(ops::ones({2, 28, 28, 1}));
  CHECK(close(model(pixels), y));
  CHECK(close(model(pixels.view({2, 28, 28})), y));
  CHECK(refuses([&] { model(ops::ones({28, 28, 1})); }, {"(None, 28, 28, 1)", "batch axis"}));
  CHECK(refuses([&] { model(ops::ones({2, 1, 28, 28})); }, {"(2, 1, 28, 28)", "channels go last"}));
  CHECK(refuses([&] { model({pixels, pixels}); }, {"1 input", "received 2"}));
}

TEST_CASE("a network that ends in global pooling takes images of any size") {
  const Sequential model{Input({None, None, 3}), Conv2D(4, 3, {.activation = "relu"}),
                         MaxPool2D(2, {.name = "pool"}), GlobalAveragePooling2D(), Dense(2)};
  CHECK(model(noise({1, 9, 20, 3}, 1)).shape() == Shape{1, 2});
  CHECK(model(noise({5, 4, 4, 3}, 1)).shape() == Shape{5, 2});
  CHECK(refuses([&] { model(noise({1, 3, 3, 3}, 1)); }, {R"(MaxPooling2D "pool")", "(1, 1, 1, 4)"}));
  CHECK(refuses(
      [] {
        Sequential{Input({None, None, 3}), Flatten(), Dense(2, {.name = "head"})};
      },
      {R"(Dense "head")", "must be known"}));
}

TEST_CASE("a Sequential grows, and waits for data if it has no Input") {
  const Sequential model;
  model.add(Dense(4));
  CHECK(refuses([&] { model.summary_text(); }, {"not built", "Input"}));
  CHECK(model(ops::ones({2, 3})).shape() == Shape{2, 4});
  CHECK(model.input_shape() == Shape{None, 3});
  CHECK(refuses([&] { model.add(Conv2D(1, 1)); }, {"Conv2D", "(None, 4)"}));
  CHECK(refuses([&] { model.add(Input({4})); }, {"must come first"}));
  model.add(Dense(5));
  CHECK(model(ops::ones({7, 3})).shape() == Shape{7, 5});
  CHECK(model.count_params() == 16 + 25);

  const Sequential outer{model, Dense(1)};
  CHECK(outer.input_shape() == Shape{None, 3});
  CHECK(refuses([&] { model.add(Dense(1)); }, {"part of another model"}));
}

TEST_CASE("several inputs and outputs, and arithmetic") {
  const Input a({2});
  const Input b({2});
  const Model model({a, b}, {(a + b) * 2 - 1, 6 / -a, a * b / (1 - b), a});
  const std::vector<Tensor> ys = model.call({tensor({1, 2}, {1, 2}), tensor({1, 2}, {3, 5})});
  REQUIRE(ys.size() == 4);
  CHECK(close(ops::concatenate(ys), {7, 13, -6, -3, -1.5, -2.5, 1, 2}));
  CHECK(model.layers().size() == 2);
  CHECK(refuses([&] { a + Input({3}); }, {"add", "(None, 2)", "(None, 3)"}));
  CHECK(refuses([&] { Model(a, a + b); }, {Layer(b).name(), "not among the inputs"}));
  CHECK(refuses([&] { Model({a, b}, -a); }, {"no output depends on", Layer(b).name()}));
}

TEST_CASE("layers are in Keras's order: the farthest from the outputs first") {
  const Input x({2}, {.name = "x"});
  const auto dense = [](const char* name) { return Dense(2, {.name = name}); };
  const Model model(x, Add({.name = "sum"})({dense("short")(x), dense("second")(dense("first")(x))}));
  CHECK(names_of(model) == std::vector<std::string>{"x", "first", "short", "second", "sum"});
  CHECK(model.weights()[2].name() == "short/kernel");
  CHECK(model.get_layer(-1).name() == "sum");
  CHECK(refuses([&] { model.get_layer("last"); }, {"last", "x, first, short"}));
  CHECK(refuses([&] { Model(x, dense("same")(dense("same")(x))); }, {"same", "twice"}));
}

TEST_CASE("an automatic name gives way to one that is taken") {
  const Dense fresh(1);
  const std::string name = fresh.name();  // NOLINT(performance-unnecessary-copy-initialization): it changes
  const Sequential model{Input({1}), fresh, Dense(1, {.name = name})};
  CHECK(model.get_layer(1).name() == name);
  CHECK(fresh.name() != name);
}

TEST_CASE("a shared layer sums its gradients, and stays shared in a clone") {
  const Dense twice(1, {.use_bias = false, .kernel_initializer = initializers::Constant(3)});
  const Sequential inner{Input({1}), twice};
  const Input x({1});
  const Model model(x, inner(twice(x)));
  REQUIRE(model.weights().size() == 1);
  const auto [y, gradients] = value_and_grad([&] { return model(ops::ones({1, 1})); }, model.weights());
  CHECK(close(y, {9}));
  CHECK(close(gradients[0], {6}));

  const Model clone = model.clone();
  clone.set_weights({tensor({1, 1}, {2})});
  CHECK(close(clone(ops::ones({1, 1})), {4}));
  CHECK(close(model(ops::ones({1, 1})), {9}));
}

TEST_CASE("a frozen nested model keeps its weights and statistics") {
  const Sequential base{Input({3}), Dense(3), BatchNormalization()};
  base.set_trainable(false);
  const Input x({3});
  const Model tuned(x, Dense(2)(base(x)));
  CHECK(tuned.trainable_weights().size() == 2);
  CHECK(tuned.non_trainable_weights().size() == 6);
  const Tensor data = noise({4, 3}, 1);
  CHECK(close(tuned(data, {.training = true}), tuned(data)));

  Model(tuned.get_layer(1)).get_layer(0).set_trainable(true);
  CHECK(tuned.trainable_weights().size() == 4);
  CHECK(tuned.clone().trainable_weights().size() == 4);
}

TEST_CASE("a model can be cut at an inner layer") {
  const Sequential model = lenet({28, 28, 1}, "same");
  const SymbolicTensor middle = model.get_layer("s4").output();
  const Model front(model.inputs(), middle);
  const Model back(middle, model.outputs());
  const Tensor x = noise({2, 28, 28, 1}, 1);
  CHECK(front(x).shape() == Shape{2, 5, 5, 16});
  CHECK(close(back(front(x)), model(x)));
  CHECK(front.weights()[0].is(model.weights()[0]));
}

TEST_CASE("an optimizer step changes nothing in a pooling layer") {
  const Sequential model{Input({8, 8, 1}),
                         Conv2D(2, 3),
                         MaxPool2D(2),
                         AvgPool2D(2, {.strides = 1}),
                         AdaptiveMaxPooling2D(2),
                         AdaptiveAveragePooling2D(1),
                         GlobalMaxPool2D({.keepdims = true}),
                         GlobalAvgPool2D()};
  const Model pools(model.get_layer(0).output(), model.output());
  const Tensor probe = noise({2, 6, 6, 2}, 1);
  const Tensor pooled = pools(probe);
  const Tensor kernel = model.get_weights()[0];
  model.compile({.optimizer = "sgd", .loss = "mse"});
  model.train_on_batch(noise({2, 8, 8, 1}, 2), noise({2, 2}, 3));
  CHECK_FALSE(close(model.get_weights()[0], kernel));
  CHECK(close(pools(probe), pooled, 0));
}

TEST_CASE("several threads may call one model") {
  const Sequential model = lenet({28, 28, 1}, "same");
  const Tensor x = noise({3, 28, 28, 1}, 1);
  std::vector<Tensor> results(4);
  {
    std::vector<std::jthread> threads;
    for (Tensor& y : results) threads.emplace_back([&] { y = model(x); });
  }
  for (const Tensor& y : results) CHECK(close(y, model(x), 0));
}

TEST_CASE("threads that make a model's first prediction at once build it once") {
  const Tensor x = noise({3, 8, 8, 2}, 1);
  for (int round = 0; round < 20; ++round) {
    const Sequential model{Conv2D(4, 3), BatchNormalization(), Sequential{MaxPool(2), Flatten()}, Dense(2)};
    std::vector<Tensor> results(4);
    {
      std::latch start(std::ssize(results));
      std::vector<std::jthread> threads;
      for (Tensor& y : results) {
        threads.emplace_back([&] {
          start.arrive_and_wait();
          y = model.predict(x, {.verbose = 0});
        });
      }
    }
    CHECK(model.weights().size() == 8);
    for (const Tensor& y : results) CHECK(close(y, model.predict(x, {.verbose = 0}), 0));
  }
}

TEST_CASE("a Sequential takes layers one by one up to the limit, and a refused one changes nothing") {
  const Sequential model{Input({1}), Dense(1, {.kernel_initializer = "ones", .name = "first"})};
  CHECK(refuses([&] { model.add(Dense(1, {.name = "first"})); }, {"its own name"}));
  const Layer step = Rescaling(1, {.offset = 1});
  for (int uses = 2; uses < 100'000; ++uses) model.add(step);
  CHECK(refuses([&] { model.add(step); }, {"100000 times"}));
  CHECK(model.layers().size() == 99'999);
  CHECK(close(model(ops::ones({1, 1})), {99'999}));
}

TEST_CASE("a wide graph is summarized and cloned") {
  const Input x({1});
  std::vector<SymbolicTensor> branches;
  for (int i = 1; i <= 2000; ++i) branches.push_back(Rescaling(i)(x));
  const Model model(x, Add()(branches));
  CHECK(close(model.clone()(ops::ones({1, 1})), {2000 * 2001 / 2.0}));
  CHECK(model.summary_text().size() < 2000 * 100);
}

TEST_CASE("models nest up to a limit, and never in a circle") {
  Model model = Sequential{Input({1}), Rescaling(2)};
  for (int depth = 1; depth < 100; ++depth) model = Sequential{Input({1}), model};
  CHECK(close(model.clone()(ops::ones({1, 1})), {2}));
  CHECK(refuses([&] { Sequential{Input({1}), model}; }, {"at most 100 deep"}));
  CHECK(refuses([&] { to_json(model.get_config()); }, {"200 levels"}));  // which no file could be read with

  const Sequential inner;
  const Sequential outer{Dense(1), inner};
  CHECK(refuses([&] { inner.add(outer); }, {"cannot hold itself"}));
}

TEST_CASE("a deep graph needs no deep stack, and one past the limit is refused") {
  const Input x({1});
  SymbolicTensor y = x;
  for (int i = 0; i < 30'000; ++i) y = y + 1;
  const Model deep(x, y);
  CHECK(close(deep(ops::zeros({1, 1})), {30'000}));
  CHECK(refuses([&] { Model(x, deep(deep(deep(deep(x))))); }, {"100000 times"}));
}

TEST_CASE("whole models" * doctest::test_suite("gradcheck")) {
  CHECK(passes("LeNet-5", "average pooling, tanh",
               gradcheck(lenet({28, 28, 1}, "same"), {2, 28, 28, 1}, {.order = 2})));

  const Input x({6, 6, 2});
  const Sequential branch{Conv2D(2, 3, {.padding = "same"}), BatchNormalization(), Dropout(0.2)};
  const SymbolicTensor features = MaxPool2D(2)(ReLU()(Add()({branch(branch(x)), x})));
  const Model model(x, {features * features, Dense(3, {.activation = "softmax"})(Flatten()(features))});
  CHECK(
      passes("Model", "residual, shared, nested, two outputs", gradcheck(model, {3, 6, 6, 2}, {.order = 2})));
}

TEST_CASE("clone_model keeps the layers and draws new weights") {
  const Model model = lenet({28, 28, 1}, Padding::same);
  const Model fresh = clone_model(model);
  CHECK(fresh.summary_text() == model.summary_text());
  CHECK_FALSE(close(fresh.get_weights()[0], model.get_weights()[0]));
}
