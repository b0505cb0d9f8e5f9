// Files that spool 0.1.0 and 0.2.0 saved must always open whole. They are never made again.

#include "released_run.hpp"
#include "spool/data/npy.hpp"

using namespace spool;
using namespace spool::test;
namespace fs = std::filesystem;

namespace {

const fs::path first_release = "io/fixtures/spool-0.1.0";
const std::vector<fs::path> releases{first_release, "io/fixtures/spool-0.2.0"};

/// Keras's weights after the seventh step ("saved"), the eighth ("next") or the last ("final").
void check_weights(const Model& model, std::string_view when) {
  const NamedArrays expected = load_npz(first_release / "keras.npz");
  const std::vector<Tensor> weights = model.get_weights();
  REQUIRE(weights.size() == 9);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    CAPTURE(i);
    CHECK(close(weights[i], expected[fmt::format("{}{}", when, i)], 2e-5));
  }
}

void check_resumes(const Model& model) {
  check_weights(model, "saved");
  CHECK(model.optimizer().iterations() == 7);
  CHECK(model.seed_generators().at(0).state().seed == 7);
  CHECK(model.seed_generators().at(0).state().counter == 7);
  model.train_on_batch(released::x().rows(2, 2), released::y().rows(2, 2));
  check_weights(model, "next");
}

struct StepCounter : Callback {
  void on_train_batch_begin(Index /*batch*/) override { ++steps; }
  int steps = 0;
};

}  // namespace

TEST_CASE("a released .keras file opens, and trains on") {
  for (const fs::path& release : releases) check_resumes(load_model(release / "model.keras"));
}

TEST_CASE("released weights open, and train on") {
  for (const fs::path& release : releases) {
    for (const char* name : {"model.weights.h5", "model.keras"}) {
      const Model model = released::model();
      model.load_weights(release / name);
      check_resumes(model);
    }
  }
}

TEST_CASE("a released backup resumes within its epoch, with the state of its callbacks") {
  for (const fs::path& release : releases) {
    CAPTURE(release.string());
    const ScratchFolder folder;
    fs::copy(release / "backup.npz", folder.path());
    const Model model = released::model();
    StepCounter counter;
    const History history = released::train(model, folder.path(), counter);
    CHECK(counter.steps == 5 * 3 - 7);
    CHECK(model.seed_generators().at(0).state().counter == 5 * 3);
    check_weights(model, "final");
    const NamedArrays expected = load_npz(first_release / "keras.npz");
    for (const char* name : {"loss", "accuracy"}) CHECK(series_is(history[name], expected[name].to_vector()));
  }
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
