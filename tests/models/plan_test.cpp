#include "spool/models/plan.hpp"

#include <random>

#include "spool/autograd/ops.hpp"
#include "spool/layers/activation_layers.hpp"
#include "spool/layers/convolution.hpp"
#include "spool/layers/merging.hpp"
#include "spool/layers/normalization.hpp"
#include "spool/layers/pooling.hpp"
#include "spool/models/model.hpp"
#include "support/check.hpp"

using namespace spool;
using namespace spool::layers;
using namespace spool::test;

namespace {

Plan plan_of(const SymbolicTensors& inputs, const SymbolicTensors& outputs, const PlanOptions& options = {}) {
  return make_plan(trace_graph(inputs, outputs), options);
}

/// Most layers read the newest tensor, so that runs which can be fused are common.
Model random_graph(unsigned seed) {
  std::mt19937 random(seed);
  const auto pick = [&](std::size_t count) { return random() % count; };
  const auto activation = [&] {
    return std::array{"linear", "linear", "relu", "tanh", "gelu", "relu6", "softmax"}[pick(7)];
  };
  const Conv2D shared(3, 1);
  const Input input({5, 4, 3}, {.dtype = DType::float64});
  std::vector<SymbolicTensor> tensors{input};
  const auto any = [&] { return tensors[pick(tensors.size())]; };
  const auto next = [&](const SymbolicTensor& x) {
    switch (pick(13)) {
      case 0:
        return Conv2D(3, 3, {.padding = "same", .activation = activation(), .bias_initializer = "ones"})(x);
      case 1: return DepthwiseConv2D(2, {.padding = "same", .activation = activation()})(x);
      case 2: return Dense(3, {.activation = activation(), .use_bias = pick(2) == 0})(x);
      case 3: return Conv2DTranspose(3, 2, {.padding = "same", .activation = activation()})(x);
      case 4: return Sequential{shared, BatchNormalization()}(x);
      case 5: return BatchNormalization({.moving_mean_initializer = "ones", .trainable = pick(3) > 0})(x);
      case 6: return Add()({x, any()});
      case 7: return Add()({any(), x});
      case 8: return Activation(activation())(x);
      case 9: return LeakyReLU()(x);
      case 10: return MaxPool2D(2, {.strides = 1, .padding = "same"})(x);
      case 11: return pick(3) == 0 ? x + 1 : any() + x;
      default: return AvgPool2D(3, {.strides = 1, .padding = "same"})(x);
    }
  };
  for (int i = 0; i < 12; ++i) tensors.push_back(next(pick(6) == 0 ? any() : tensors.back()));
  return {input, {MaxPool2D(2)(tensors.back()), any()}};
}

/// The outputs, the gradients of the input and the weights, and then the weights with their statistics.
std::vector<Tensor> everything(const Model& model, const Tensor& x, bool training) {
  std::vector<Tensor> results = model.call({x});
  std::vector<Tensor> sources{x};
  for (const Variable& weight : model.trainable_weights()) sources.push_back(weight);
  GradientTape tape;
  tape.watch(x);
  Tensor total = ops::zeros({}, DType::float64);
  for (const Tensor& y : model.call({x}, {.training = training})) {
    total += ops::sum(y * noise(y.shape(), 1, DType::float64));
    results.push_back(y);
  }
  for (const Tensor& gradient : tape.gradient(total, sources)) results.push_back(gradient);
  for (const Tensor& weight : model.get_weights()) results.push_back(weight);
  return results;
}

}  // namespace

TEST_CASE("neighbours in a block's order run as one step, across nested models") {
  const Input x({8, 8, 4});
  const SymbolicTensor branch = Sequential{Conv2D(4, 3, {.padding = "same"}), BatchNormalization()}(x);
  const SymbolicTensor y = MaxPool2D()(ReLU()(Add()({x, branch})));
  CHECK(plan_of(x, y).steps.size() == 1);
  CHECK(plan_of(x, y, {.fuse = false}).steps.size() == 5);
  CHECK(plan_of(x, ReLU()(x + branch)).steps.size() == 1);
  // A value with a second reader must exist on its own.
  CHECK(plan_of(x, {y, branch}).steps.size() == 2);
  // So must one between stages that are out of order.
  CHECK(plan_of(x, BatchNormalization()(Conv2D(4, 1, {.activation = "relu"})(x))).steps.size() == 2);
}

TEST_CASE("a chain needs two slots, however long it is") {
  const Input x({2});
  SymbolicTensor y = x;
  for (int i = 0; i < 20; ++i) y = Dense(2)(y);
  CHECK(plan_of(x, y).slot_count == 2);
}

TEST_CASE("a final softmax or sigmoid can be left off") {
  const Tensor x = tensor({1, 1, 2}, {0, 50});
  const auto check_head = [&](const std::vector<Layer>& layers, std::string_view name) {
    const Sequential model{Input({1, 2}), Sequential(layers)};
    CHECK(model.output_activation(0).name() == name);
    CHECK(close(model.call_for_logits({x}).at(0), x));
    CHECK(close(model(x), ActivationFunction(name)(x)));
  };
  const initializers::Constant identity(tensor({2, 2}, {1, 0, 0, 1}));
  check_head({Dense(2, {.activation = "softmax", .kernel_initializer = identity})}, "softmax");
  check_head({Conv1DTranspose(2, 1, {.activation = "sigmoid", .kernel_initializer = identity})}, "sigmoid");
  check_head({Activation("sigmoid"), Identity()}, "sigmoid");
  check_head({Softmax(2)}, "softmax");
  check_head({ReLU()}, "linear");

  // A layer that reads the probabilities still gets them.
  const Input input({1, 2});
  const SymbolicTensor probabilities = Softmax()(input);
  const std::vector<Tensor> ys = Model(input, {probabilities, probabilities * 2}).call_for_logits({x});
  CHECK(close(ops::concatenate(ys), {0, 50, 0, 2}));
}

TEST_CASE("a model is samplewise unless a layer mixes samples") {
  const Input x({2});
  CHECK(Model(x, BatchNormalization()(x) * 2).is_samplewise());
  CHECK_FALSE(Sequential{x, Sequential{UnitNormalization({.axis = -2})}}.is_samplewise());
  CHECK_FALSE(Model(x, Softmax(0)(x)).is_samplewise());
  CHECK_FALSE(Model(x, Concatenate(0)({x, x})).is_samplewise());
}

TEST_CASE("fusion changes no result in random graphs") {
  for (unsigned seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    set_random_seed(seed);
    const Model fused = random_graph(seed);
    const Model plain = fused.clone();
    plain.set_fusion(false);
    const Tensor x = noise({3, 5, 4, 3}, seed, DType::float64);
    for (const bool training : {false, true}) {
      const std::vector<Tensor> actual = everything(fused, x, training);
      const std::vector<Tensor> expected = everything(plain, x, training);
      for (std::size_t i = 0; i < expected.size(); ++i) CHECK(close(actual.at(i), expected[i], 1e-8));
    }
  }
}
