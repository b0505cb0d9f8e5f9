// Files that spool 0.1.0, 0.2.0 and 0.3.0 saved must always open whole. They are never made again.

#include "released_run.hpp"
#include "spool/data/npy.hpp"

using namespace spool;
using namespace spool::test;
namespace fs = std::filesystem;

namespace {

const fs::path first_release = "io/fixtures/spool-0.1.0";
const fs::path sequence_release = "io/fixtures/spool-0.3.0/sequence";

struct Release {
  fs::path folder;
  Model (*model)() = released::model;
  Tensor (*x)() = released::x;
  fs::path from_keras = first_release / "keras.npz";
  std::size_t weights = 9;
};

const std::vector<Release> releases{
    {first_release},
    {"io/fixtures/spool-0.2.0"},
    {"io/fixtures/spool-0.3.0"},
    {sequence_release, released::sequence_model, released::tokens, sequence_release / "keras.npz", 16}};

/// Keras's weights after the seventh step ("saved"), the eighth ("next") or the last ("final").
void check_weights(const Release& release, const Model& model, std::string_view when) {
  const NamedArrays expected = load_npz(release.from_keras);
  const std::vector<Tensor> weights = model.get_weights();
  CAPTURE(release.folder.string());
  REQUIRE(weights.size() == release.weights);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    CAPTURE(i);
    CHECK(close(weights[i], expected[fmt::format("{}{}", when, i)], 2e-5));
  }
}

void check_resumes(const Release& release, const Model& model) {
  check_weights(release, model, "saved");
  CHECK(model.optimizer().iterations() == 7);
  CHECK(model.seed_generators().back().state().seed == 7);
  CHECK(model.seed_generators().back().state().counter == 7);
  model.train_on_batch(release.x().rows(2, 2), released::y().rows(2, 2));
  check_weights(release, model, "next");
}

struct StepCounter : Callback {
  void on_train_batch_begin(Index /*batch*/) override { ++steps; }
  int steps = 0;
};

}  // namespace

TEST_CASE("a released .keras file opens, and trains on") {
  for (const Release& release : releases) check_resumes(release, load_model(release.folder / "model.keras"));
}

TEST_CASE("released weights open, and train on") {
  for (const Release& release : releases) {
    for (const char* name : {"model.weights.h5", "model.keras"}) {
      const Model model = release.model();
      model.load_weights(release.folder / name);
      check_resumes(release, model);
    }
  }
}

TEST_CASE("a released backup resumes within its epoch, with the state of its callbacks") {
  for (const Release& release : releases) {
    CAPTURE(release.folder.string());
    const ScratchFolder folder;
    fs::copy(release.folder / "backup.npz", folder.path());
    const Model model = release.model();
    StepCounter counter;
    const History history = released::train(model, release.x(), folder.path(), counter);
    CHECK(counter.steps == 5 * 3 - 7);
    CHECK(model.seed_generators().back().state().counter == 5 * 3);
    check_weights(release, model, "final");
    const NamedArrays expected = load_npz(release.from_keras);
    for (const char* name : {"loss", "accuracy"}) CHECK(series_is(history[name], expected[name].to_vector()));
  }
}

TEST_CASE("the files of 0.3.0 keep a dtype policy, and its safetensors file opens") {
  const std::vector<Layer> layers = load_model(sequence_release / "model.keras").layers();
  CHECK(std::ranges::count(layers, "mixed_bfloat16", &Layer::dtype_policy) == 1);

  const Release& release = releases.back();
  const Model model = release.model();
  model.load_weights(release.folder / "model.safetensors");
  check_weights(release, model, "saved");
  const Tensor expected = load_npz(release.from_keras)["predicted"];
  CHECK(close(model.predict(release.x()), expected, 2e-5));
}

TEST_CASE("the .npz files of 0.1.0 open") {
  for (const char* name : {"stored.npz", "compressed.npz"}) {
    const NamedArrays arrays = load_npz(first_release / name);
    REQUIRE(arrays.size() == 4);
    CHECK(close(arrays["wave"], released::wave({2, 3}, 0)));
    CHECK(close(arrays["größe"], tensor({}, {0.1}, DType::float64), 0));
    CHECK(close(arrays["labels"], released::y(), 0));
    CHECK(close(arrays["bytes"], {0, 255}, 0));
  }
}
