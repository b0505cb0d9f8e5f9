// spool's side of exchange.py, on the files in the working folder.
//
//   keras_partner build          makes a folder for each model that is built in C++, and takes its turn there
//   keras_partner open FOLDER    takes the turn of the model that Keras saved there
//   keras_partner nodes          saves a model for each op between layers, with its input and result
//   keras_partner run FOLDER...  runs the model that Keras saved in each, and saves it again
//   keras_partner configs        opens the objects in configs.json, and prints what became of each

#include <filesystem>
#include <fstream>
#include <iostream>

#include "../support/op_nodes.hpp"
#include "spool/data/files/read_file.hpp"
#include "spool/data/npy.hpp"
#include "spool/layers/activation_layers.hpp"
#include "spool/layers/base/registry.hpp"
#include "spool/layers/convolution.hpp"
#include "spool/layers/merging.hpp"
#include "spool/layers/normalization.hpp"
#include "spool/layers/pooling.hpp"
#include "spool/layers/reshaping.hpp"
#include "spool/models/model.hpp"

namespace {

using namespace spool;
using namespace spool::layers;
namespace fs = std::filesystem;

Model sequential(const char* head) {
  return Sequential{Input({6, 6, 2}), Conv2D(3, 3, {.activation = "tanh"}), AveragePooling2D(2), Flatten(),
                    Dense(3, {.activation = head})};
}

Model functional(const char* head) {
  const Input x({6, 6, 2});
  const Conv2D shared(2, 3, {.padding = "same", .use_bias = false});
  const SymbolicTensor y = Add()({x, shared(ELU()(BatchNormalization()(shared(x))))});
  return {x, Dense(3, {.activation = head})(Flatten()(y * 0.5))};
}

/// A Sequential in a functional model in a Sequential.
Model nested(const char* head) {
  const Input x({6, 6, 2});
  const Model middle(x, Sequential{Conv2D(3, 3, {.activation = "tanh"}), Flatten()}(x));
  return Sequential{Input({6, 6, 2}), middle, Sequential{Dense(3, {.activation = head})}};
}

/// Its base stays at inference while its weights train.
Model fixed_mode(const char* head) {
  const Input x({6, 6, 2});
  const Sequential base{Conv2D(3, 3), BatchNormalization(), Flatten()};
  return {x, Dense(3, {.activation = head})(base(x, {.training = false}))};
}

void train_step(const Model& model) { model.train_on_batch(load_npy("x.npy"), load_npy("y.npy")); }

/// Predicts, takes a training step, and saves.
void take_turn(const Model& model, const fs::path& folder) {
  save_npy(folder / "prediction.npy", model.predict(load_npy("x.npy"), {.verbose = 0}));
  train_step(model);
  model.save(folder / "after.keras");
}

void build_models() {
  for (const auto& [kind, build] :
       {std::pair{"sequential", &sequential}, std::pair{"functional", &functional},
        std::pair{"nested", &nested}, std::pair{"fixed_mode", &fixed_mode}}) {
    for (const bool by_name : {false, true}) {
      for (const bool trained : {false, true}) {
        const Model model = build(by_name ? "softmax" : "linear");
        if (by_name) {
          model.compile(
              {.optimizer = "rmsprop", .loss = "sparse_categorical_crossentropy", .metrics = {"accuracy"}});
        } else {
          model.compile({.optimizer = optim::Adam({.learning_rate = optim::CosineDecay(0.01, 5)}),
                         .loss = losses::SparseCategoricalCrossentropy({.from_logits = true})});
        }
        if (trained) train_step(model);
        const fs::path folder =
            fmt::format("cpp-{}-{}-{}", kind, by_name ? "names" : "objects", trained ? "trained" : "new");
        fs::create_directory(folder);
        model.save(folder / "model.keras");
        take_turn(model, folder);
      }
    }
  }
}

void build_nodes() {
  for (int number = 0; const test::OpNode& node : test::op_nodes()) {
    const fs::path folder =
        fmt::format("node-{}{}-{}", node.keras_class, node.mixes_samples ? "-mixing" : "", number++);
    const Input x({4, 6, 3}, {.dtype = node.dtype});
    fs::create_directory(folder);
    Model(x, node.op(x)).save(folder / "model.keras");
    save_npy(folder / "x.npy", node.data());
    save_npy(folder / "y.npy", node.op(node.data()));
  }
}

void run_model(const fs::path& folder) try {
  const Model model = load_model(folder / "model.keras");
  save_npy(folder / "y.npy", model(load_npy(folder / "x.npy")));
  model.save(folder / "after.keras");
} catch (const Error& error) {
  std::ofstream(folder / "error.txt") << error.what();
}

template <class T>
T read_into(T value, const Config& object) {
  from_config(object, value);
  return value;
}

/// The object as spool writes it after reading it.
Config rewritten(const Config& kind, const Config& object) {
  if (kind == "layers") return serialize_layer(deserialize_layer(object));
  if (kind == "losses") return to_config(losses::loss_from_config(object));
  if (kind == "metrics") return to_config(metrics::metric_from_config(object));
  if (kind == "optimizers") return to_config(read_into(optim::Optimizer("sgd"), object));
  if (kind == "schedules") return to_config(read_into(optim::LearningRate(0), object));
  if (kind == "regularizers") return to_config(read_into(Regularizer(), object));
  const Initializer initializer = read_into(Initializer("zeros"), object);
  initializer({2, 2}, DType::float32);  // only running it looks it up
  return to_config(initializer);
}

void open_configs() {
  const Config entries = parse_json(read_file("configs.json"));
  Config results = Config::list();
  for (const Config& entry : entries.items()) {
    try {
      results.push_back(Config::dict({{"object", rewritten(entry["kind"], entry["object"])}}));
    } catch (const Error& error) {
      results.push_back(Config::dict({{"error", error.what()}}));
    }
  }
  std::cout << to_json(results);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  set_random_seed(1);
  if (arguments.at(0) == "build") build_models();
  if (arguments.at(0) == "open")
    take_turn(load_model(fs::path(arguments.at(1)) / "model.keras"), arguments.at(1));
  if (arguments.at(0) == "nodes") build_nodes();
  if (arguments.at(0) == "run") std::for_each(arguments.begin() + 1, arguments.end(), run_model);
  if (arguments.at(0) == "configs") open_configs();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
