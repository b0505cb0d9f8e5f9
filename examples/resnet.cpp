// A small residual network as a graph model, with augmentation and a learning-rate schedule.

#include <spool/spool.hpp>

#include "support/example.hpp"

using namespace spool::layers;
using spool::SymbolicTensor;

namespace {

SymbolicTensor convolve(const SymbolicTensor& x, spool::Index filters) {
  const SymbolicTensor y = Conv2D(filters, 3, {.padding = "same", .use_bias = false})(x);
  return BatchNormalization({.momentum = 0.9})(y);
}

/// Two convolutions learn what to add to their input.
SymbolicTensor residual_block(const SymbolicTensor& x) {
  const spool::Index filters = x.shape()[-1];
  return ReLU()(Add()({x, convolve(ReLU()(convolve(x, filters)), filters)}));
}

spool::Model make_resnet(bool flips) {
  const Input image({28, 28, 1});
  SymbolicTensor x = Rescaling(1.0 / 255)(image);
  if (flips) x = RandomFlip("horizontal")(x);
  x = RandomTranslation(0.05, 0.05, {.fill_mode = "constant", .interpolation = "nearest"})(x);

  x = ReLU()(convolve(x, 16));
  for (const spool::Index filters : {32, 64})
    x = residual_block(MaxPooling2D(2)(ReLU()(convolve(x, filters))));
  x = GlobalAveragePooling2D()(ReLU()(convolve(x, 128)));
  return {image, Dense(10, {.activation = "softmax"})(x), {.name = "resnet"}};
}

}  // namespace

int main(int argc, char** argv) try {
  const auto arguments =
      example::parse_arguments(argc, argv, {.summary = "Trains a small ResNet.", .epochs = 12});
  const auto [train, test] = example::load_images(arguments);
  const auto [training, validation] = spool::Dataset::from_tensors(train.x, train.y).batch(128).split(0.05);

  // A mirrored shoe is a shoe, but a mirrored digit is no digit.
  const spool::Model model = make_resnet(/*flips=*/arguments.data.empty());
  model.summary();

  // One cycle: the rate rises for a fifth of the steps, then falls to zero.
  const spool::Index steps = *training.steps() * arguments.epochs;
  const spool::Index warmup = steps / 5;
  const spool::optim::CosineDecay schedule(0, static_cast<double>(steps - warmup),
                                           {.warmup_target = 0.01, .warmup_steps = warmup});
  model.compile({.optimizer = spool::optim::AdamW({.learning_rate = schedule, .weight_decay = 0.05}),
                 .loss = "sparse_categorical_crossentropy",
                 .metrics = {"accuracy"}});
  const auto history =
      model.fit(training.shuffle(), {.epochs = arguments.epochs, .validation_data = validation});

  model.save(arguments.output / "resnet.keras");
  spool::plot_model(model, arguments.output / "model.svg");
  spool::plot_history(history, arguments.output / "curves.svg");
  fmt::print("The model and its pictures are in {}\n", arguments.output.string());
  fmt::print("test accuracy: {:.4f}\n", model.evaluate(test.x, test.y, {.verbose = 0})["accuracy"]);
} catch (const std::exception& error) {
  return example::report(error);
}
