// Trains LeNet-5 on noisy copies of ten random pictures, and fails unless the saved model tells new ones
// apart.

#include <spool/spool.hpp>

using namespace spool::layers;

int main() {
  spool::set_random_seed(1);
  const spool::Tensor pictures = spool::random::normal({10, 28, 28, 1});
  const spool::Tensor y = spool::random::randint({600}, 0, 10);
  const spool::Tensor x = spool::ops::take(pictures, y, 0) + spool::random::normal({600, 28, 28, 1});

  const spool::Sequential model{
      Input({28, 28, 1}),
      Conv2D(6, 5, {.padding = "same", .activation = "tanh"}),
      AveragePooling2D(2),
      Conv2D(16, 5, {.activation = "tanh"}),
      AveragePooling2D(2),
      Flatten(),
      Dense(120, {.activation = "tanh"}),
      Dense(84, {.activation = "tanh"}),
      Dense(10, {.activation = "softmax"}),
  };
  model.compile({.optimizer = "adam", .loss = "sparse_categorical_crossentropy", .metrics = {"accuracy"}});
  model.fit(x.rows(0, 500), y.rows(0, 500), {.epochs = 5, .verbose = 0});
  model.save("lenet.keras");
  model.save("lenet.onnx");
  spool::save_npy("pictures.npy", pictures);

  const spool::Model loaded = spool::load_model("lenet.keras");
  const double accuracy = loaded.evaluate(x.rows(500, 100), y.rows(500, 100), {.verbose = 0})["accuracy"];
  fmt::print("accuracy {:.2f}\n", accuracy);
  return accuracy > 0.9 ? 0 : 1;
}
