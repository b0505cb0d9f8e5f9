// The fixtures were saved by Keras, through fixtures/make.py.

#include <cmath>

#include "spool/autograd/ops.hpp"
#include "spool/data/files/zip.hpp"
#include "spool/data/npy.hpp"
#include "spool/io/keras/hdf5.hpp"
#include "spool/layers/base/registry.hpp"
#include "spool/layers/convolution.hpp"
#include "spool/layers/normalization.hpp"
#include "spool/layers/pooling.hpp"
#include "spool/models/model.hpp"
#include "support/check.hpp"
#include "support/scratch.hpp"

using namespace spool;
using namespace spool::layers;
using namespace spool::test;
namespace fs = std::filesystem;

namespace {

const fs::path keras_folder = "io/fixtures";
const fs::path convnet = keras_folder / "keras-3.15/convnet.keras";

std::vector<Tensor> numbered(const fs::path& npz, const std::string& stem) {
  const auto arrays = load_npz(npz);
  std::vector<Tensor> found;
  while (arrays.contains(stem + std::to_string(found.size())))
    found.push_back(arrays[stem + std::to_string(found.size())]);
  return found;
}

void check_all(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected, double tolerance = 0) {
  REQUIRE(actual.size() == expected.size());
  REQUIRE_FALSE(actual.empty());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    CAPTURE(i);
    CHECK(close(actual[i], expected[i], tolerance));
  }
}

/// A copy of an archive whose config has `to` in place of the first `from`.
fs::path edited(const ScratchFolder& folder, const fs::path& original, const std::string& from,
                const std::string& to) {
  const ZipReader archive(original);
  std::string config = archive.read("config.json");
  REQUIRE(config.find(from) != std::string::npos);
  config.replace(config.find(from), from.size(), to);
  write_zip(folder / "edited.keras",
            {{"config.json", config}, {"model.weights.h5", archive.read("model.weights.h5")}});
  return folder / "edited.keras";
}

class Block : public LayerBase {
  void fields(Fields& field) override { field("width", width_); }
  void build(const Shape& /*input*/) override {
    gain_ = add_weight("gain", {}, {"random_normal"});
    dense_ = Dense(width_);
    add_layer("dense", dense_);
  }
  Tensor call(const Tensor& x, bool /*training*/) const override { return gain_ * dense_(x); }

  Index width_;
  Variable gain_;
  Layer dense_ = Identity();

 public:
  explicit Block(Index width) : width_(width) {}
};

}  // namespace

TEST_CASE("Keras's models give Keras's results, also after spool has saved them") {
  const ScratchFolder folder;
  for (const char* version : {"keras-3.8", "keras-3.15"}) {
    for (const std::string name : {"vocabulary", "graph", "convnet"}) {
      INFO(fmt::format("{} {}", version, name));
      const fs::path expected = keras_folder / version / (name + ".npz");
      const Model loaded = load_model(keras_folder / version / (name + ".keras"));
      loaded.save(folder / "again.keras");
      const Model again = load_model(folder / "again.keras");
      for (const Model& model : {loaded, again}) {
        check_all(model.get_weights(), numbered(expected, "w"));
        check_all(model.call(numbered(expected, "x")), numbered(expected, "y"), 1e-5);
      }
      CHECK(again.summary_text() == loaded.summary_text());

      // Keras 3.8 rejects these.
      const std::string config = ZipReader(folder / "again.keras").read("config.json");
      for (const char* key : {"quantization_config", "renorm", "output_padding", "input_axes", "optional"}) {
        CHECK(config.find(key) == std::string::npos);
      }
    }
    const Model graph = load_model(keras_folder / version / "graph.keras");
    CHECK(graph.get_layer("chain").trainable_weights().empty());
    CHECK(graph.trainable_weights().size() == 6);
  }
}

TEST_CASE("arrays are named as Keras names them: by class and a counter") {
  const ScratchFolder folder;
  const auto paths = [](const fs::path& archive) {
    std::vector<std::string> found;
    for (const auto& entry : hdf5::read(ZipReader(archive).read("model.weights.h5"))) {
      if (entry.first.find("layers/") == 0 && entry.first.find("/vars/") != std::string::npos)
        found.push_back(entry.first);
    }
    return found;
  };
  CHECK(std::ranges::count(paths(convnet), "layers/conv2d/vars/0") == 1);
  for (const fs::path& original :
       {convnet, keras_folder / "keras-3.15/vocabulary.keras", keras_folder / "keras-3.8/graph.keras"}) {
    load_model(original).save(folder / "again.keras");
    CHECK(paths(folder / "again.keras") == paths(original));
  }
}

TEST_CASE("training goes on from Keras's optimizer state") {
  for (const char* version : {"keras-3.8", "keras-3.15"}) {
    const fs::path expected = keras_folder / version / "convnet.npz";
    const Model model = load_model(keras_folder / version / "convnet.keras");
    for (int round = 0; round < 2; ++round) {
      CHECK(model.optimizer().iterations() == 1);
      model.train_on_batch(numbered(expected, "x"), tensor({2}, {2, 1}));
      check_all(model.get_layer("head").get_weights(), numbered(expected, "trained"), 1e-5);
      model.load_weights(keras_folder / version / "convnet.weights.h5");
    }
  }
  CHECK_FALSE(load_model(convnet, {.compile = false}).compiled());
}

TEST_CASE("the optimizer's state and the loss's options survive saving") {
  const ScratchFolder folder;
  const Sequential model{Input({1}), Dense(1, {.use_bias = false, .kernel_initializer = "zeros"})};
  const Tensor one = ops::ones({1, 1});
  model.compile({.optimizer = optim::Adam(0.1), .loss = "mse"});
  model.fit(one, one, {.epochs = 2, .verbose = 0});
  model.save(folder / "model.keras");
  const Model loaded = load_model(folder / "model.keras");
  loaded.train_on_batch(one, one);
  CHECK(close(loaded.weights()[0], {0.298411}, 2e-6));

  model.compile({.loss = losses::Huber({.delta = 0.25})});
  model.set_weights({ops::zeros({1, 1})});
  model.save(folder / "model.keras");
  CHECK(load_model(folder / "model.keras").test_on_batch(one, one)["loss"] ==
        doctest::Approx(0.25 * (1 - 0.125)));
}

TEST_CASE("a model built in C++ comes back as it was") {
  const ScratchFolder folder;
  register_layer<Block>("Block", 1);
  const Input a({None, 4}, {.dtype = DType::float64});
  const Input b({4}, {.dtype = DType::float64});
  const Dense shared(4);
  const Sequential nested{shared, Dropout(0.5), shared};
  const Model model({a, b}, {nested(GlobalAveragePool()(MaxPool(2)(a))) * shared(b), Layer(Block(3))(1 - b)});
  const std::vector<Tensor> xs{noise({8, 6, 4}, 1, DType::float64), noise({8, 4}, 2, DType::float64)};
  model.call(xs, {.training = true});
  model.save(folder / "model.keras");

  const Model loaded = load_model(folder / "model.keras");
  check_all(loaded.get_weights(), model.get_weights());
  check_all(loaded.call(xs, {.training = true}),
            model.call(xs, {.training = true}));  // the same dropout masks
  CHECK(loaded.weights()[0].dtype() == DType::float64);
  CHECK(hdf5::read(ZipReader(folder / "model.keras").read("model.weights.h5"))
            .contains("layers/block/dense/vars/1"));
}

TEST_CASE("weights that do not fit leave the model as it was") {
  const ScratchFolder folder;
  const fs::path path = folder / "model.weights.h5";
  Sequential{Input({2}), Dense(3), Dense(4)}.save_weights(path);

  const Sequential model{Input({2}), Dense(3), Dense(5, {.name = "head"})};
  const std::vector<Tensor> before = model.get_weights();
  CHECK(refuses([&] { model.load_weights(path); }, {path.string(), R"(Dense "head")", "(3, 5)", "(3, 4)"}));
  check_all(model.get_weights(), before);
  CHECK(refuses(
      [&] {
        Sequential{Input({2}), Dense(3)}.load_weights(path);
      },
      {"layers/dense_1", "no layer"}));
  CHECK(refuses(
      [&] {
        Sequential{Input({2}), BatchNormalization()}.load_weights(path);
      },
      {"4 weights", "file has 0"}));
}

TEST_CASE("weights saved on Windows have backslashes in their paths") {
  const ScratchFolder folder;
  const Sequential model{Input({1}), Dense(1, {.use_bias = false})};
  model.load_weights(
      folder.write("a.weights.h5", hdf5::write({{"layers\\dense/vars/0", tensor({1, 1}, {7})}})));
  CHECK(close(model.weights()[0], {7}));
}

TEST_CASE("what spool lacks is refused by name") {
  const ScratchFolder folder;
  const auto refused = [&](const std::string& from, const std::string& to, std::vector<std::string> parts,
                           const fs::path& original = convnet) {
    parts.emplace_back("edited.keras");
    return refuses([&] { load_model(edited(folder, original, from, to)); }, parts);
  };
  CHECK(refused(R"("Conv2D")", R"("Lambda")", {R"(Lambda "features")", "never runs"}));
  CHECK(refused(R"("Conv2D")", R"("ConvLSTM2D")", {R"(ConvLSTM2D "features")", "register_layer"}));
  CHECK(
      refused("channels_last", "channels_first", {R"(Conv2D "features")", "channels_first", "set_weights"}));
  CHECK(refused(R"("renorm": false)", R"("renorm": true)", {"BatchNormalization", "renorm"}));
  CHECK(refused(R"("quantization_config": null)", R"("quantization_config": {"mode": "int8"})",
                {"head", "int8"}));
  CHECK(refused(R"("Sequential")", R"("MyModel")", {"MyModel", "Python code"}));
  CHECK(refused(R"("Adam")", R"("Muon")", {"Muon", ".compile = false"}));
  CHECK(refused(R"("units": 3)", R"("units": 2000000000)", {"head", "more than the file holds"}));

  const fs::path graph = keras_folder / "keras-3.15/graph.keras";
  CHECK(
      refused(R"("class_name": "Negative")", R"("class_name": "Cumprod")", {"Cumprod", "keras.ops"}, graph));
  CHECK(refused(R"("training": false)", R"("mode": true)", {"chain", "mode"}, graph));
  CHECK(refused(R"(["shared", 0, 0])", R"(["shared", 1, 0])", {"depends on itself"}, graph));
  CHECK(refused(R"(["side", 0, 0])", R"(["nowhere", 0, 0])", {"nowhere"}, graph));
}

TEST_CASE("other kinds of file get a message on what to do") {
  const ScratchFolder folder;
  const Sequential model{Input({1}), Dense(1)};
  CHECK(refuses([] { load_model(keras_folder / "keras-3.8/convnet.weights.h5"); }, {"load_weights"}));
  CHECK(refuses([&] { load_model(folder / "missing.keras"); }, {"missing.keras"}));
  CHECK(refuses([&] { load_model(folder.write("empty.keras", "")); }, {"empty.keras"}));
  CHECK(refuses([&] { model.save(folder / "model.h5"); }, {"model.h5", ".keras"}));
  CHECK(refuses([&] { model.save(folder / "empty.keras", {.overwrite = false}); }, {"exists"}));
  CHECK(refuses([&] { Sequential{Dense(1)}.save(folder / "model.keras"); }, {"Input"}));
}

TEST_CASE("a weights file cannot reach other files, or claim more than it holds") {
  const Sequential model{Input({1}), Dense(1, {.use_bias = false})};
  CHECK(refuses([&] { model.load_weights(keras_folder / "link.weights.h5"); },
                {"link.weights.h5", "does not follow"}));
  CHECK(refuses([&] { model.load_weights(keras_folder / "external.weights.h5"); }, {"another file"}));
  CHECK(refuses([&] { model.load_weights(keras_folder / "hollow.weights.h5"); }, {"(100000, 100000)"}));
  CHECK(refuses([&] { model.load_weights(keras_folder / "loop.weights.h5"); }, {"hold each other"}));
}

TEST_CASE("a file that is cut short or has a changed byte never gives other weights") {
  const ScratchFolder folder;
  const Sequential model{Input({20}), Dense(20, {.bias_initializer = "ones"})};
  const std::vector<Tensor> weights = model.get_weights();
  model.save(folder / "model.keras");
  model.save_weights(folder / "model.weights.h5");
  for (const std::string name : {"model.keras", "model.weights.h5"}) {
    const std::string bytes = read_file(folder / name);
    for (std::size_t at = 0; at < bytes.size(); at += 13) {
      const fs::path cut = folder.write(name, bytes.substr(0, at));
      CHECK(refuses([&] { model.load_weights(cut); }, {name}));
      std::string changed = bytes;
      changed[at] ^= 0x10;
      try {
        model.load_weights(folder.write(name, changed));
        check_all(model.get_weights(), weights);
      } catch (const Error& error) {
        CHECK(std::string(error.what()).find(name) != std::string::npos);
      }
    }
  }
}

TEST_CASE("a save that fails keeps the earlier file") {
  const ScratchFolder folder;
  const fs::path path = folder / "model.keras";
  Sequential{Input({1}), Dense(7)}.save(path);
  CHECK(refuses([&] { Sequential{Input({1}), Rescaling(INFINITY)}.save(path); }, {path.string(), "inf"}));
  CHECK(load_model(path).output_shape() == Shape{None, 7});
}
