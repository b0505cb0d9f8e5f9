// Training without fit: an op and a layer of your own, their gradient check, a loop over the tape, and a
// picture of the pixels that the trained network's answers depend on.

#include <spool/spool.hpp>

#include "support/example.hpp"

using namespace spool;
using namespace spool::layers;

namespace {

/// A smooth ReLU, from its value and its gradient in xtensor.
const CustomOp squareplus(
    "squareplus", [](const auto& x) { return (x + xt::sqrt(x * x + 1)) / 2; },
    [](const auto& dy, const auto& x) { return dy * (1 + x / xt::sqrt(x * x + 1)) / 2; });

/// That op, with a sharpness for each channel to learn.
class SoftRectifier : public LayerBase {
  void build(const Shape& input) override {
    gain_ = add_weight("gain", {input[-1]}, {.initializer = "ones"});
  }
  Tensor call(const Tensor& x, bool /*training*/) const override { return squareplus(x * gain_); }

  Variable gain_;
};

void check(std::string_view what, const GradcheckReport& report) {
  fmt::print("{}: {}\n", what, report);
  if (!report) fail("the gradient of {} is wrong", what);
}

void train(const Model& model, const Dataset& data, int epochs) {
  const optim::Adam optimizer(0.003);
  const losses::SparseCategoricalCrossentropy loss({.from_logits = true});
  const std::vector<Variable> weights = model.trainable_weights();
  for (int epoch = 0; epoch < epochs; ++epoch) {
    metrics::SparseCategoricalAccuracy accuracy;
    for (const Batch& batch : data.epoch(epoch)) {
      GradientTape tape;
      const Tensor logits = model(batch.x[0], {.training = true});
      optimizer.apply(tape.gradient(loss(batch.y[0], logits), weights), weights);
      accuracy.update_state(batch.y[0], logits);
    }
    fmt::print("epoch {}: accuracy {:.4f}\n", epoch + 1, accuracy.result());
  }
}

/// A row of images over a row of maps: how strongly each pixel moves the winning logit.
Tensor saliency(const Model& model, const Tensor& images) {
  const Tensor x = ops::cast(images, DType::float32);
  GradientTape tape;
  tape.watch(x);
  const Tensor pull = ops::abs(tape.gradient(ops::max(model(x), {.axis = -1}), x));
  const Tensor maps = 255 * ops::divide_no_nan(pull, ops::max(pull, {.axis = {1, 2}, .keepdims = true}));

  const Tensor columns = ops::concatenate({x, maps}, 1);
  const Tensor picture = ops::concatenate(ops::split(columns, x.shape()[0]), 2);
  return ops::cast(ops::squeeze(UpSampling2D(4)(picture)), DType::uint8);
}

}  // namespace

int main(int argc, char** argv) try {
  const auto arguments = example::parse_arguments(
      argc, argv, {.summary = "Trains with a loop of its own over the tape.", .epochs = 3});
  const auto [training, test] = example::load_images(arguments);

  check("the op", gradcheck([](const Tensor& x) { return squareplus(x); }, random::normal({3, 4})));
  check("the layer", gradcheck(SoftRectifier(), {2, 5, 3}));

  const Sequential model{
      Input({28, 28, 1}),
      Rescaling(1.0 / 255),
      Conv2D(8, 5, {.activation = "relu"}),
      MaxPooling2D(2),
      Conv2D(16, 5, {.activation = "relu"}),
      MaxPooling2D(2),
      Flatten(),
      Dense(64),
      SoftRectifier(),
      Dense(10),
  };
  train(model, Dataset::from_tensors(training.x, training.y).shuffle().batch(64), arguments.epochs);

  const auto path = arguments.output / "saliency.png";
  save_image(path, saliency(model, test.x.rows(0, 8)));
  fmt::print("wrote {}\n", path.string());

  metrics::SparseCategoricalAccuracy accuracy;
  accuracy.update_state(test.y, model.predict(test.x, {.verbose = 0}));
  fmt::print("test accuracy: {:.4f}\n", accuracy.result());
} catch (const std::exception& error) {
  return example::report(error);
}
