// LeNet-5 on several processes or machines, which share each batch. It resumes if it is stopped and run
// again.

#include <spool/distributed/world.hpp>
#include <spool/spool.hpp>

#include "support/example.hpp"

using namespace spool::layers;

int main(int argc, char** argv) try {
  const auto arguments = example::parse_arguments(
      argc, argv,
      {.summary = "Trains LeNet-5 under mpirun. scripts/example starts it with --ranks N, or 2."});
  const spool::Replicas world = spool::distributed::world();
  const auto [train, test] = example::load_images(arguments);

  const spool::Sequential model{
      Input({28, 28, 1}),
      Rescaling(1.0 / 255),
      Conv2D(6, 5, {.padding = "same", .activation = "tanh"}),
      AveragePooling2D(2),
      Conv2D(16, 5, {.activation = "tanh"}),
      AveragePooling2D(2),
      Flatten(),
      Dense(120, {.activation = "tanh"}),
      Dense(84, {.activation = "tanh"}),
      Dense(10, {.activation = "softmax"}),
  };
  model.compile({.optimizer = spool::optim::Adam(),
                 .loss = "sparse_categorical_crossentropy",
                 .metrics = {"accuracy"}});
  model.fit(train.x, train.y,
            {.batch_size = 64,
             .epochs = arguments.epochs,
             .verbose = 2,
             .callbacks = {spool::callbacks::BackupAndRestore(arguments.output)},
             .validation_split = 0.1,
             .replicas = world});
  const double accuracy = model.evaluate(test.x, test.y, {.verbose = 0, .replicas = world})["accuracy"];

  if (world.rank() == 0) {
    model.save(arguments.output / "lenet.keras");
    fmt::print("{} ranks trained the model in {}\n", world.size(), arguments.output.string());
    fmt::print("test accuracy: {:.4f}\n", accuracy);
  }
} catch (const std::exception& error) {
  return example::report(error);
}
