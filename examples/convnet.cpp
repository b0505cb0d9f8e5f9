// Keras's "Simple MNIST convnet", of 34,826 parameters. The learning rate decays here, to settle in fewer
// epochs.

#include <spool/spool.hpp>

#include "support/example.hpp"

using namespace spool::layers;

int main(int argc, char** argv) try {
  const auto arguments =
      example::parse_arguments(argc, argv, {.summary = "Trains Keras's simple convnet.", .epochs = 10});
  const auto [train, test] = example::load_images(arguments);

  const spool::Sequential model{
      Input({28, 28, 1}),
      Rescaling(1.0 / 255),
      Conv2D(32, 3, {.activation = "relu"}),
      MaxPooling2D(2),
      Conv2D(64, 3, {.activation = "relu"}),
      MaxPooling2D(2),
      Flatten(),
      Dropout(0.5),
      Dense(10, {.activation = "softmax"}),
  };
  model.summary();

  const int batch_size = 128;
  const double held_out = 0.1;
  const double steps = arguments.epochs * (1 - held_out) * static_cast<double>(train.y.size()) / batch_size;
  model.compile({.optimizer = spool::optim::Adam({.learning_rate = spool::optim::CosineDecay(0.005, steps)}),
                 .loss = "sparse_categorical_crossentropy",
                 .metrics = {"accuracy"}});
  model.fit(train.x, train.y,
            {.batch_size = batch_size, .epochs = arguments.epochs, .validation_split = held_out});
  fmt::print("test accuracy: {:.4f}\n", model.evaluate(test.x, test.y, {.verbose = 0})["accuracy"]);
} catch (const std::exception& error) {
  return example::report(error);
}
