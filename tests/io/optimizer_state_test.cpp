// Whose optimizer's state a file holds, and when a model takes it.

#include "spool/data/files/atomic_file.hpp"
#include "spool/data/files/zip.hpp"
#include "spool/io/keras/hdf5.hpp"
#include "support/training.hpp"

namespace spool::test {
namespace {

namespace fs = std::filesystem;
using namespace optim;

Model network(const Optimizer& optimizer, int steps = 0) {
  set_random_seed(1);
  const Sequential model{layers::Input({4}), layers::Dense(4), layers::Dense(4)};
  model.compile({.optimizer = optimizer, .loss = "mse"});
  for (int step = 0; step < steps; ++step) model.train_on_batch(noise({8, 4}, 1), noise({8, 4}, 2));
  return model;
}

/// As spool saves it, as a whole model, and as Keras saves it: without spool's record of the optimizer.
std::vector<fs::path> files_of(const Model& model, const ScratchFolder& folder) {
  model.save_weights(folder / "own.weights.h5");
  model.save(folder / "own.keras");
  hdf5::Arrays arrays = hdf5::read(read_file(folder / "own.weights.h5"));
  arrays.erase("optimizer/spool_record");
  write_file(folder / "bare.weights.h5", hdf5::write(arrays));
  return {folder / "own.weights.h5", folder / "own.keras", folder / "bare.weights.h5"};
}

/// A .keras file like that of `model`, after `change` has had its compile settings and its arrays.
fs::path edited(const Model& model, const ScratchFolder& folder,
                const std::function<void(Config&, hdf5::Arrays&)>& change) {
  model.save(folder / "whole.keras");
  const ZipReader archive(folder / "whole.keras");
  Config config = parse_json(archive.read("config.json"));
  Config settings = config["compile_config"];
  hdf5::Arrays arrays = hdf5::read(archive.read("model.weights.h5"));
  change(settings, arrays);
  config.set("compile_config", settings);
  write_zip(folder / "edited.keras",
            {{"config.json", to_json(config)}, {"model.weights.h5", hdf5::write(arrays)}});
  return folder / "edited.keras";
}

Optimizer scheduled(const LearningRate& rate) { return Adam({.learning_rate = rate}); }

TEST_CASE("loading weights leaves another optimizer as it was compiled") {
  const ScratchFolder folder;
  const auto with_momentum = [] { return SGD({.learning_rate = 1e-3, .momentum = 0.9}); };
  const std::vector<std::pair<Optimizer, Optimizer>> pairs{
      {Adam(1e-3), Adam(1e-5)},
      {Adam(1e-3), scheduled(CosineDecay(1e-4, 20))},
      {scheduled(CosineDecay(1e-3, 40)), scheduled(CosineDecay(1e-4, 40))},
      {scheduled(CosineDecay(1e-4, 20)), scheduled(CosineDecay(1e-4, 20))},  // which has ended
      {scheduled([](Index) { return 1e-3; }), scheduled([](Index) { return 1e-5; })},
      {with_momentum(), RMSprop(1e-3)},
      {RMSprop(1e-3), with_momentum()},
      {Adagrad(1e-3), RMSprop(1e-3)},
      {Adadelta(1e-3), Adam(1e-3)},
      {Adam(1e-3), RMSprop({.learning_rate = 1e-3, .momentum = 0.9})}};
  for (const auto& pair : pairs) {
    const Optimizer& after = pair.second;
    const Model trained = network(pair.first, 20);
    for (const fs::path& path : files_of(trained, folder)) {
      INFO(to_string(to_config(pair.first)), " ", path.string());
      const Model model = network(after);
      const double rate = after.learning_rate();
      printed_by([&] { model.load_weights(path); });
      CHECK(identical(model.get_weights(), trained.get_weights()));
      CHECK(after.iterations() == 0);
      CHECK(after.learning_rate() == rate);
    }
  }
}

TEST_CASE("loading weights resumes the same optimizer") {
  const ScratchFolder folder;
  for (const char* name : {"sgd", "adam", "adamw", "rmsprop", "adagrad", "adadelta"}) {
    const Model trained = network(name, 3);
    for (const fs::path& path : files_of(trained, folder)) {
      INFO(name, " ", path.string());
      const Model model = network(name);
      CHECK(printed_by([&] { model.load_weights(path); }).empty());
      CHECK(identical(state_of(model), state_of(trained)));
    }
  }
}

TEST_CASE("a model with functions in its settings resumes by compile and load_weights") {
  const ScratchFolder folder;
  for (const LearningRate& rate :
       {LearningRate([](Index step) { return 0.1 / static_cast<double>(step + 1); }),
        LearningRate(CosineDecay(0.1, 10)), LearningRate(0.1)}) {
    const Model trained = network(scheduled(rate), 3);
    if (rate.is_constant()) trained.optimizer().set_learning_rate(0.01);  // as a callback would
    trained.save(folder / "model.keras");
    const Model model = load_model(folder / "model.keras", {.compile = false});
    model.compile({.optimizer = scheduled(rate), .loss = "mse"});
    model.load_weights(folder / "model.keras");
    CHECK(identical(state_of(model), state_of(trained)));
  }
}

TEST_CASE("a state that is left out is reported, and can be asked for") {
  const ScratchFolder folder;
  const Model trained = network(Adam(1e-3), 3);
  const fs::path path = files_of(trained, folder)[0];
  const Model model = network(Adam(1e-5));
  CHECK(printed_by([&] { model.load_weights(path); }).find("{.optimizer = true}") != std::string::npos);
  model.load_weights(path, {.optimizer = true});
  CHECK(identical(state_of(model), state_of(trained)));
  CHECK(refuses([&] { network("sgd").load_weights(path, {.optimizer = true}); }, {"optimizer's state"}));

  const Model restarted = network(Adam(1e-3));
  restarted.load_weights(path, {.optimizer = false});
  CHECK(restarted.optimizer().iterations() == 0);
}

TEST_CASE("a rate that a callback took down to 0 does not pass to a new optimizer") {
  const ScratchFolder folder;
  const Model trained = network("adam", 3);
  trained.optimizer().set_learning_rate(0);
  const Model model = network("adam");
  printed_by([&] { model.load_weights(files_of(trained, folder)[0]); });
  CHECK(model.optimizer().learning_rate() == doctest::Approx(1e-3));
}

TEST_CASE("the moments of one layer never go to another of the same shape") {
  const ScratchFolder folder;
  const Model trained = network("adam", 3);
  trained.get_layer(0).set_trainable(false);
  trained.save_weights(folder / "model.weights.h5");
  const Model model = network("adam");
  model.get_layer(1).set_trainable(false);
  printed_by([&] { model.load_weights(folder / "model.weights.h5"); });
  CHECK(model.optimizer().iterations() == 0);
}

TEST_CASE("a model whose optimizer's state is of no use opens with a fresh one, and says so") {
  const ScratchFolder folder;
  const Model trained = network(SGD({.momentum = 0.9}), 3);
  const auto scalars_only = [](Config&, hdf5::Arrays& arrays) {
    for (int i = 2; i < 6; ++i) arrays.erase(fmt::format("optimizer/vars/{}", i));
  };
  const auto no_optimizer = [](Config& settings, hdf5::Arrays&) { settings.set("optimizer", {}); };
  for (const auto& change :
       std::vector<std::function<void(Config&, hdf5::Arrays&)>>{scalars_only, no_optimizer}) {
    const fs::path path = edited(trained, folder, change);
    std::optional<Model> model;
    CHECK(printed_by([&] { model = load_model(path); }).find("fresh") != std::string::npos);
    CHECK(model->optimizer().iterations() == 0);
    CHECK(identical(model->get_weights(), trained.get_weights()));
    model->train_on_batch(noise({8, 4}, 1), noise({8, 4}, 2));
    CHECK(model->optimizer().iterations() == 1);
  }
}

}  // namespace
}  // namespace spool::test
