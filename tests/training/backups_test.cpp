// Whose backup a folder holds: this run's, that of another call in the same program, or a stranger's.

#include "support/training.hpp"

namespace spool::test {
namespace {

namespace fs = std::filesystem;
using namespace callbacks;

/// A program that calls fit, and dies before step `last_step` if it gets there.
struct Program {
  void fit(const Model& model, int epochs, const Tensor& y = labels(4)) {
    const LambdaCallback killer({.on_train_batch_begin = [&](Index) {
      if (steps++ == last_step) throw std::runtime_error("power cut");
    }});
    model.fit(images(4), y,
              {.batch_size = 2,
               .epochs = epochs,
               .verbose = verbose,
               .callbacks = {BackupAndRestore(folder, {.delete_checkpoint = deletes}), killer,
                             CSVLogger(folder / "log.csv", {.append = calls++ > 0})}});
  }

  fs::path folder;
  Index last_step = -1;
  bool deletes = true;
  int verbose = 0;
  Index steps = 0;
  int calls = 0;
};

Model seeded(std::uint64_t seed) {
  set_random_seed(seed);
  return classifier();
}

using Stages = std::function<std::vector<Tensor>(Program&)>;

const std::vector<Stages> two_calls{
    [](Program& program) {  // the same call twice
      const Model model = seeded(1);
      for (int call = 0; call < 2; ++call) program.fit(model, 3);
      return state_of(model);
    },
    [](Program& program) {  // fine-tuning
      const Model model = seeded(1);
      model.get_layer(0).set_trainable(false);
      program.fit(model, 3);
      model.set_trainable(true);
      model.compile(
          {.optimizer = optim::SGD(), .loss = "sparse_categorical_crossentropy", .metrics = {"accuracy"}});
      program.fit(model, 3);
      return state_of(model);
    },
    [](Program& program) {  // a search among rates, from the same weights
      std::vector<Tensor> kernels;
      for (const double rate : {0.1, 0.001}) {
        const Model model = seeded(1);
        model.optimizer().set_learning_rate(rate);
        program.fit(model, 3);
        kernels.push_back(model.get_weights()[0]);
      }
      return kernels;
    },
    [](Program& program) {  // an ensemble
      std::vector<Tensor> kernels;
      for (const unsigned seed : {1U, 2U}) {
        const Model model = seeded(seed);
        program.fit(model, 3);
        kernels.push_back(model.get_weights()[0]);
      }
      return kernels;
    }};

TEST_CASE("calls to fit that share a folder resume to the bits of an unbroken run") {
  for (std::size_t i = 0; i < two_calls.size(); ++i) {
    CAPTURE(i);
    const ScratchFolder unbroken_folder;
    Program unbroken{unbroken_folder.path()};
    const std::vector<Tensor> expected = two_calls[i](unbroken);

    const ScratchFolder folder;
    // It dies in the last epoch of the second call, then in the last of the first, and does those two again.
    for (const Index last_step : {11, 5}) {
      Program dying{folder.path(), last_step};
      CHECK_THROWS_WITH(two_calls[i](dying), "power cut");
    }
    Program resumed{folder.path()};
    CHECK(identical(two_calls[i](resumed), expected));
    CHECK(resumed.steps == 4);
    CHECK(read_file(folder / "log.csv") == read_file(unbroken_folder / "log.csv"));
    CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
  }
}

TEST_CASE("a call that is tried again in one process resumes, though an equal call had finished before it") {
  const ScratchFolder folder;
  Program{folder.path()}.fit(seeded(1), 3);
  CHECK_THROWS(Program{folder.path(), 4}.fit(seeded(1), 3));
  Program again{folder.path()};
  again.fit(seeded(2), 3);
  CHECK(again.steps == 2);
}

TEST_CASE("a second call trains, though the backup of the first is kept") {
  const ScratchFolder folder;
  Program program{.folder = folder.path(), .deletes = false};
  two_calls[0](program);
  CHECK(program.steps == 12);
}

TEST_CASE("a stranger's backup is an error that says how it differs") {
  const ScratchFolder folder;
  CHECK_THROWS(Program{folder.path(), 6}.fit(seeded(1), 5));
  const auto is_refused = [&](const Model& model, int epochs, const Tensor& y, const std::string& reason) {
    const std::vector<Tensor> before = state_of(model);
    const Verdict verdict =
        refuses([&] { Program{folder.path()}.fit(model, epochs, y); }, {"backup.npz", reason});
    return verdict ? identical(state_of(model), before) : verdict;
  };
  CHECK(is_refused(seeded(2), 3, labels(4), "nothing to train"));
  CHECK(is_refused(seeded(1), 2, labels(4), "reached epoch 3"));
  CHECK(is_refused(seeded(1), 5, 2 - labels(4), "data_checksum"));

  const Model model = seeded(1);
  model.compile(
      {.optimizer = optim::Adam(0.5), .loss = "sparse_categorical_crossentropy", .metrics = {"accuracy"}});
  CHECK(is_refused(model, 5, labels(4), "learning_rate is 0.0099"));

  using namespace layers;
  const Sequential other{Input({6, 6, 1}),
                         Conv2D(4, 3, {.activation = "relu"}),
                         BatchNormalization(),
                         MaxPooling2D(2),
                         Flatten(),
                         Dropout(0.2),
                         Dense(3, {.activation = "softmax"})};
  other.compile(
      {.optimizer = optim::Adam(0.01), .loss = "sparse_categorical_crossentropy", .metrics = {"accuracy"}});
  CHECK(is_refused(other, 5, labels(4), R"(activation is "linear", not "relu")"));
}

TEST_CASE("the same layers, wired otherwise, are a stranger") {
  const ScratchFolder folder;
  const auto fit = [&](bool has_shortcut, int epochs) {
    const layers::Input x({1});
    const Tensor y = layers::Dense(1)(x);
    const Model model(x, has_shortcut ? y + x : y);
    model.compile({.loss = "mse"});
    model.fit(column({1}), column({2}),
              {.epochs = epochs,
               .verbose = 0,
               .callbacks = {BackupAndRestore(folder.path(), {.delete_checkpoint = false})}});
  };
  fit(false, 1);
  CHECK(refuses([&] { fit(true, 2); }, {"wiring"}));
}

TEST_CASE("resuming is announced, and may go on for more epochs") {
  const ScratchFolder folder;
  CHECK_THROWS(Program{folder.path(), 4}.fit(seeded(1), 3));
  for (const auto& [name, array] : load_npz(folder / "backup.npz"))
    CHECK(name.find("N5spool") == std::string::npos);
  Program resumed{.folder = folder.path(), .verbose = 1};
  CHECK(printed_by([&] {
          resumed.fit(seeded(1), 4);
        }).starts_with("Resuming from " + (folder / "backup.npz").string() + " at epoch 3"));
  CHECK(resumed.steps == 4);
}

}  // namespace
}  // namespace spool::test
