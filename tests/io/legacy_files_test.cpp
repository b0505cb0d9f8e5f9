// The older .h5 files, and Keras 2's .keras files. fixtures/make_legacy.py wrote them with Keras 2.

#include "spool/data/npy.hpp"
#include "spool/io/keras/legacy/config.hpp"
#include "spool/layers/activation_layers.hpp"
#include "spool/models/model_config.hpp"
#include "support/training.hpp"

using namespace spool;
using namespace spool::layers;
using namespace spool::test;
namespace fs = std::filesystem;

namespace {

fs::path legacy_file(const std::string& name) { return "io/fixtures/keras-2/" + name; }

Verdict predicts_as_keras_2(const Model& model, const std::string& name) {
  const NamedArrays expected = load_npz(legacy_file("expected.npz"));
  return close(model.predict(expected[name + "_x"], {.verbose = 0}), expected[name + "_y"], 1e-5);
}

Model upgraded(std::string_view config) {
  return deserialize_model(keras::legacy::upgrade_model(parse_json(config), true), spool_metadata());
}

/// The fixture's chain, with a head of `units`, under other names if there is a `suffix`.
Model chain(Index units, const std::string& suffix = "") {
  return Sequential{Input({5, 4, 2}),
                    DepthwiseConv2D(2, {.name = "depthwise" + suffix}),
                    BatchNormalization({.name = "norm"}),
                    SeparableConv2D(3, 2, {.name = "separable"}),
                    Flatten(),
                    Dense(units, {.name = "dense"})};
}

}  // namespace

TEST_CASE("Keras 2's files predict what Keras 2 does, also once they are saved again") {
  const ScratchFolder folder;
  for (const std::string name : {"chain", "graph", "sequences"}) {
    for (const char* extension : {".h5", ".keras"}) {
      INFO(name, extension);
      const Model model = load_model(legacy_file(name + extension), {.compile = false});
      CHECK(predicts_as_keras_2(model, name));
      model.save(folder / "again.keras");
      CHECK(predicts_as_keras_2(load_model(folder / "again.keras"), name));
    }
  }
}

TEST_CASE("an .h5 file of Keras 3 opens") {
  const Model model = load_model("io/fixtures/older.h5");
  CHECK(close(model(column({2})), 2 * model.get_weights()[0]));
  CHECK(model.get_weights()[0].item() != 0);
}

TEST_CASE("Keras 2's compile settings are kept, and its optimizer starts afresh") {
  for (const char* name : {"chain.h5", "chain.keras"}) {
    std::optional<Model> model;
    CHECK(printed_by([&] { model = load_model(legacy_file(name)); }).find("starts afresh") !=
          std::string::npos);
    CHECK(model->optimizer().learning_rate() == doctest::Approx(0.01));
    CHECK(model->optimizer().iterations() == 0);
    const NamedArrays expected = load_npz(legacy_file("expected.npz"));
    CHECK(model->test_on_batch(expected["chain_x"], expected["chain_y"] + 2)["mae"] == doctest::Approx(2));
  }
}

TEST_CASE("in Keras 2's files, a call's mode holds for that call alone") {
  const Config config = load_model(legacy_file("graph.h5")).get_config();
  const std::vector<Config>& layers = config["layers"].items();
  const auto base = std::ranges::find_if(layers, [](const Config& entry) { return entry["name"] == "base"; });
  std::vector<Config> modes;
  for (const Config& node : (*base)["inbound_nodes"].items()) modes.push_back(node["kwargs"]["training"]);
  CHECK(std::ranges::count(modes, Config(false)) == 1);
  CHECK(std::ranges::count(modes, Config()) == 1);
}

TEST_CASE("load_weights pairs the layers of an .h5 file by order, or by name") {
  const Model whole = chain(3, "_renamed");
  CHECK(whole.load_weights(legacy_file("chain.h5")).all_matched());
  const Model model = chain(3);
  model.load_weights(legacy_file("chain_weights.h5"));
  CHECK(identical(model.get_weights(), whole.get_weights()));
  CHECK(close(model.get_weights()[0],
              load_model(legacy_file("chain.keras"), {.compile = false}).get_weights()[0], 0));

  const WeightsReport report = whole.load_weights(legacy_file("chain_weights.h5"), {.by_name = true});
  CHECK(report.missing == std::vector<std::string>{"depthwise_renamed/kernel", "depthwise_renamed/bias"});
  CHECK(report.unexpected.size() == 2);
  CHECK(refuses([] { chain(5).load_weights(legacy_file("chain.h5")); },
                {"chain.h5", "dense/kernel is (18, 5) and not (18, 3)"}));
  CHECK(chain(5).load_weights(legacy_file("chain.h5"), {.skip_mismatch = true}).mismatched.size() == 2);
  CHECK(refuses([] { line(1).load_weights(legacy_file("chain.h5")); }, {"4 layers", "by_name"}));
  CHECK(refuses([] { load_model(legacy_file("chain_weights.h5")); }, {"only weights"}));
}

TEST_CASE("a nested model gets its weights from an .h5 file whatever is frozen now") {
  const Model saved = load_model(legacy_file("graph.h5"));
  const Model model = clone_model(saved);
  model.set_trainable(true);
  model.load_weights(legacy_file("graph.h5"));
  CHECK(identical(model.get_layer("base").get_weights(), saved.get_layer("base").get_weights()));
}

TEST_CASE("the configs of early Keras 2 are read") {
  const Model model = upgraded(R"({"class_name": "Sequential", "config": [
      {"class_name": "Dense", "config": {"name": "a/b", "batch_input_shape": [null, 1], "dtype": "float32", "units": 1,
       "kernel_initializer": {"class_name": "Constant", "config": {"value": 4, "dtype": "float32"}}}},
      {"class_name": "ReLU", "config": {"name": "r", "max_value": {"type": "ndarray", "value": 6.0}}}]})");
  CHECK(model.get_layer(0).name() == "a_b");
  CHECK(close(model(column({1, 2})), {4, 6}));
}

TEST_CASE("a TensorFlow function that spool lacks is refused by name") {
  const auto with = [](std::string_view function, std::string_view arguments) {
    return upgraded(fmt::format(R"({{"class_name": "Model", "config": {{"layers": [
        {{"class_name": "InputLayer", "name": "x", "config": {{"batch_input_shape": [null, 2]}}, "inbound_nodes": []}},
        {{"class_name": "TFOpLambda", "name": "f", "config": {{"function": "{}"}}, "inbound_nodes": [["x", 0, 0, {{{}}}]]}}],
        "input_layers": [["x", 0, 0]], "output_layers": [["f", 0, 0]]}}}})",
                                function, arguments));
  };
  CHECK(close(with("math.pow", R"("y": 2)")(tensor({1, 2}, {2, 3})), {4, 9}));
  CHECK(refuses([&] { with("image.transpose", ""); }, {R"("f")", "tf.image.transpose"}));
  CHECK(refuses([&] { with("linalg.matmul", R"("b": ["x", 0, 0], "transpose_b": true)"); }, {R"("f")"}));
  CHECK(refuses([&] { with("nn.bias_add", R"("bias": [1, 2], "data_format": "NCHW")"); }, {"NCHW"}));
}
