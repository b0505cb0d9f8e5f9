// The modern LeNet-5: trains it, then saves the model, its curves and a confusion matrix.

#include <spool/spool.hpp>
#include <spool/tensor/names.hpp>

#include "support/example.hpp"

using namespace spool::layers;

int main(int argc, char** argv) try {
  std::string pooling = "average";
  const auto arguments = example::parse_arguments(
      argc, argv, {.summary = "Trains LeNet-5.", .options = {{"--pooling", &pooling, "average or max"}}});
  const bool takes_max = spool::parse_name<bool>("--pooling", pooling, {{"average", false}, {"max", true}});
  const auto pool = [&] { return takes_max ? spool::Layer(MaxPooling2D(2)) : AveragePooling2D(2); };
  const auto [train, test] = example::load_images(arguments);

  const spool::Sequential model{
      Input({28, 28, 1}),
      Rescaling(1.0 / 255),
      Conv2D(6, 5, {.padding = "same", .activation = "tanh"}),
      pool(),
      Conv2D(16, 5, {.activation = "tanh"}),
      pool(),
      Flatten(),
      Dense(120, {.activation = "tanh"}),
      Dense(84, {.activation = "tanh"}),
      Dense(10, {.activation = "softmax"}),
  };
  model.summary();
  model.compile({.optimizer = spool::optim::Adam(),
                 .loss = "sparse_categorical_crossentropy",
                 .metrics = {"accuracy"}});
  const auto history =
      model.fit(train.x, train.y, {.batch_size = 32, .epochs = arguments.epochs, .validation_split = 0.1});

  model.save(arguments.output / "lenet.keras");
  spool::plot_model(model, arguments.output / "model.svg");
  spool::plot_history(history, arguments.output / "curves.svg");
  spool::plot_confusion_matrix(test.y, model.predict(test.x, {.verbose = 0}),
                               arguments.output / "confusion.svg",
                               {.class_names = example::class_names(arguments)});
  fmt::print("The model and its pictures are in {}\n", arguments.output.string());
  fmt::print("test accuracy: {:.4f}\n", model.evaluate(test.x, test.y, {.verbose = 0})["accuracy"]);
} catch (const std::exception& error) {
  return example::report(error);
}
