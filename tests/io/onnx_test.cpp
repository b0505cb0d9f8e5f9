// ONNX files, both ways. The fixtures hold ONNX Runtime's outputs; tests/onnx has it run spool's files.

#include "spool/io/onnx/arrays.hpp"
#include "spool/io/onnx/wire.hpp"
#include "spool/models/network.hpp"
#include "support/onnx_models.hpp"
#include "support/test_device.hpp"
#include "support/training.hpp"

using namespace spool;
using namespace spool::layers;
using namespace spool::test;
namespace fs = std::filesystem;
namespace proto = onnx::proto;

namespace {

const fs::path fixtures = "io/fixtures/onnx";

Model fixture(const std::string& name, const LoadOptions& options = {}) {
  return load_model(fixtures / (name + ".onnx"), options);
}
Tensor array_of(const std::string& name, const std::string& key) {
  return load_npz(fixtures / (name + ".npz"))[key];
}

void check_outputs(const Model& model, const std::string& name) {
  const std::vector<Tensor> outputs = model.call({array_of(name, "x").to(model.device())});
  REQUIRE(outputs.size() + 1 == load_npz(fixtures / (name + ".npz")).size());
  for (std::size_t i = 0; i < outputs.size(); ++i)
    CHECK_MESSAGE(
        close(outputs[i].to("cpu"), array_of(name, fmt::format("y{}", i)), name == "half" ? 1e-3 : 1e-5), i);
}

std::vector<std::string> classes_of(const Model& model) {
  std::vector<std::string> classes;
  for (const Layer& layer : model.layers()) classes.push_back(layer.class_name());
  return classes;
}

Index count_ops(const Model& model, std::string_view name) {
  const OpGraph& graph = model.as<Network>()->program(false, false).graph();
  return std::ranges::count(graph.nodes, name, [](const OpGraph::Node& node) { return node.op.name; });
}

Index trainable_numbers(const Model& model) {
  Index count = 0;
  for (const Variable& weight : model.trainable_weights()) count += weight.shape().size();
  return count;
}

/// A file from the input "x" to the output "y".
struct File {
  File(const Shape& input, std::vector<proto::Node> nodes,
       const std::map<std::string, std::string>& arrays = {}, Index opset = 18) {
    proto::Model model;
    model.opset = opset;
    model.inputs = {{"x", proto::float32, input}};
    model.outputs = {{"y", proto::float32, Shape()}};
    model.nodes = std::move(nodes);
    model.initializers.insert(arrays.begin(), arrays.end());
    path = folder.write("model/m.onnx", proto::serialize(model).content());
  }
  Verdict is_refused(std::vector<std::string> parts, const LoadOptions& options = {}) const {
    parts.push_back(path.string());
    return refuses([&] { load_model(path, options); }, parts);
  }

  ScratchFolder folder;
  fs::path path;
};

std::pair<std::string, std::string> integers(const std::string& name, const std::vector<Index>& values) {
  return {name, onnx::array_message(name, {std::ssize(values)}, values)};
}

/// The start of the TensorProto "w", a vector of two.
onnx::Message pair_of(proto::Type type) {
  return onnx::Message().integer(1, 2).integer(2, type).bytes(8, "w");
}

File adding(onnx::Message w) { return {{None, 2}, {{"Add", {"x", "w"}, {"y"}}}, {{"w", w.content()}}}; }

File with_external_data(const std::string& location, const std::string& offset = "4") {
  const auto entry = [](std::string_view key, std::string_view value) {
    return onnx::Message().bytes(1, key).bytes(2, value);
  };
  return adding(pair_of(proto::float32)
                    .integer(14, 1)
                    .message(13, entry("location", location))
                    .message(13, entry("offset", offset)));
}

constexpr std::string_view padded_one_and_two{"....\0\0\x80\x3F\0\0\0\x40", 12};

}  // namespace

TEST_CASE(
    "an ONNX file gives ONNX Runtime's outputs, also on another device and after saving in either format") {
  const ScratchFolder folder;
  Index count = 0;
  for (const fs::path& path : fs::directory_iterator(fixtures)) {
    if (path.extension() != ".onnx") continue;
    const std::string name = path.stem();
    INFO(name);
    const Model model = fixture(name);
    check_outputs(model, name);
    for (const char* copy : {"copy.keras", "copy.onnx"}) {
      model.save(folder / copy);
      check_outputs(load_model(folder / copy), name);
    }
    check_outputs(model.to(test_device()), name);
    ++count;
  }
  CHECK(count >= 15);
}

TEST_CASE("an imported model is made of ordinary layers, with the channels last inside") {
  const Model model = fixture("residual");
  CHECK(classes_of(model) == std::vector<std::string>{"InputLayer", "Conv2D", "BatchNormalization",
                                                      "Activation", "MaxPooling2D", "DepthwiseConv2D", "Add",
                                                      "GlobalAveragePooling2D", "Identity", "Dense"});
  CHECK(model.input_shape() == Shape{None, 2, 8, 8});
  CHECK(model.output_names() == std::vector<std::string>{"y"});
  CHECK(count_ops(model, "transpose") == 1);
  CHECK(count_ops(model, "pad") == 0);
  CHECK(count_ops(fixture("shuffle"), "transpose") == 3);  // at the ends, and the shuffle itself
  CHECK(classes_of(fixture("spelled_out")) == std::vector<std::string>{"InputLayer", "LayerNormalization",
                                                                       "Dense", "Activation", "Activation",
                                                                       "Activation"});

  const Model base(model.inputs(), model.get_layer("pooled").output());
  CHECK(base.output_shape() == Shape{None, 2, 2, 4});
}

TEST_CASE("every weight of an imported model trains, but no mask does") {
  const Model model = fixture("tokens");
  CHECK(trainable_numbers(model) == 24 + 3 + 15 + 3);
  const std::vector<Tensor> before = model.get_weights();
  model.compile({.optimizer = "adam", .loss = "mse"});
  const History history =
      model.fit(array_of("tokens", "x"), ops::ones({3, 5, 3}), {.epochs = 3, .verbose = 0});
  CHECK(history["loss"][2] < history["loss"][0]);
  for (std::size_t i = 0; i < before.size(); ++i) CHECK_FALSE(close(model.get_weights()[i], before[i]));
}

TEST_CASE("constants before the first weights stay constant, and a shared kernel stays shared") {
  const File file(
      {None, 2},
      {{"Add", {"x", "mean"}, {"a"}}, {"MatMul", {"a", "w"}, {"b"}}, {"MatMul", {"b", "w"}, {"y"}}},
      {{"mean", onnx::array_message("mean", tensor({2}, {0.25, 0.125}))},
       {"w", onnx::array_message("w", tensor({2, 2}, {1, 2, 3, 4}))}});
  const Model model = load_model(file.path);
  CHECK(trainable_numbers(model) == 4);
  CHECK(close(model(tensor({1, 2}, {0.75, 0.875})), {22, 32}));
}

TEST_CASE("a fixed batch size is left open only where the samples are independent") {
  const Tensor x = array_of("one_sample", "x");
  const Tensor y = array_of("one_sample", "y0");
  CHECK(close(fixture("one_sample")(ops::concatenate({x * 2, x})).rows(1, 1), y));
  CHECK(fixture("mixed_samples").input_shape() == Shape{3, 2});
  CHECK(refuses([] { fixture("mixed_samples")(ops::ones({4, 2})); }, {"fixed_batch_size", "(3, 2)"}));
}

TEST_CASE("input_shapes fixes the sizes that an operator needs") {
  const File file({None, 4, None, None},
                  {{"DepthToSpace", {"x"}, {"y"}, Config::dict({{"blocksize", 2}}), "up"}});
  CHECK(file.is_refused({R"(DepthToSpace "up")", "input_shapes"}));
  CHECK(load_model(file.path, {.input_shapes = {{None, 4, 3, 5}}}).output_shape() == Shape{None, 1, 6, 10});
  CHECK(file.is_refused({"(None, 4, None, None)", "(None, 3, 5, 4)"}, {.input_shapes = {{None, 3, 5, 4}}}));
  CHECK(file.is_refused({"needs 1 shape"}, {.input_shapes = {{1}, {1}}}));
}

TEST_CASE("all that is not supported is refused in one message, by the nodes' names") {
  const File file({None, 1, 4, 4},
                  {{"Atan", {"x"}, {"a"}, Config::dict(), "first"},
                   {"Pad", {"a"}, {"b"}, Config::dict({{"mode", "spiral"}, {"colour", 3}}), "second"},
                   {"Flatten", {"x"}, {"c"}, Config::dict({{"axis", 7}}), "third"},
                   {"Acos", {"x"}, {"unused"}},
                   {"Add", {"b", "c"}, {"y"}}});
  CHECK(file.is_refused(
      {"3 nodes", R"(Atan "first")", R"(Pad "second": mode=spiral and colour=3)", R"(Flatten "third")"}));
  CHECK(File({None, 2}, {{"Relu", {"x"}, {"y"}}}, {}, 6).is_refused({"opset 6"}));
  CHECK(File({None, 2}, {{"Relu", {"x"}, {"y"}}}, {}, 99).is_refused({"opset 99"}));
  CHECK(File({None, 2}, {{"BatchNormalization", {"x"}, {"y", "mean", "variance"}}}, {}, 11)
            .is_refused({"training mode"}));
  CHECK(File({None, 2}, {{"Relu", {"y"}, {"y"}}}).is_refused({R"("y" is used before)"}));
}

TEST_CASE("arrays are read in each form that ONNX has for them") {
  const auto sum = [](const File& file) { return load_model(file.path)(ops::zeros({1, 2})); };
  CHECK(close(sum(adding(pair_of(proto::float32).real(4, 1.5).real(4, -2))), {1.5, -2}));
  CHECK(close(sum(adding(pair_of(proto::float16).integer(5, 0x3E00).integer(5, 0xC000))), {1.5, -2}));
  CHECK(close(sum(adding(pair_of(proto::bfloat16).bytes(9, {"\xC0\x3F\0\xC0", 4}))), {1.5, -2}));
  CHECK(close(sum(adding(pair_of(proto::int64).integer(7, 7).integer(7, -2))), {7, -2}));
  CHECK(adding(pair_of(proto::int64).integer(7, Index{1} << 40).integer(7, 0))
            .is_refused({"does not fit in int32"}));
  CHECK(adding(pair_of(proto::float32).real(4, 1)).is_refused({R"("w")", "4 bytes", "(2,)"}));
  CHECK(adding(pair_of(proto::Type{8})).is_refused({"element type 8"}));
}

TEST_CASE("external data is read from the model's folder alone") {
  const File file = with_external_data("data/w.bin");
  CHECK(file.is_refused({"data/w.bin", "No such file"}));
  const fs::path data = file.folder.write("model/data/w.bin", padded_one_and_two);
  CHECK(close(load_model(file.path)(ops::zeros({1, 2})), {1, 2}));
  const std::string bytes = read_file(file.path);
  CHECK(refuses([&] { load_model(std::as_bytes(std::span(bytes))); },
                {"in memory", "data/w.bin", "by its path"}));
  fs::resize_file(data, 11);
  CHECK(file.is_refused({"cut short"}));

  const fs::path outside = file.folder.write("secret", padded_one_and_two);
  fs::remove(data);
  fs::create_symlink(outside, data);
  CHECK(file.is_refused({"must lie in the model's folder"}));
  for (const std::string& location :
       {outside.string(), std::string("../secret"), std::string("data/../../secret"), std::string()})
    CHECK(with_external_data(location).is_refused({"must lie in the model's folder"}));
  CHECK(with_external_data("m.onnx", "-4").is_refused({"offset", "-4"}));

  // A download cache links to the model and its data from another folder.
  fs::rename(file.path, file.folder / "blob");
  fs::create_symlink(file.folder / "blob", file.path);
  CHECK(close(load_model(file.path)(ops::zeros({1, 2})), {1, 2}));
}

TEST_CASE("a small ONNX file cannot claim much memory") {
  const std::map<std::string, std::string> arrays{
      integers("vast", {1 << 20, 1 << 18}), integers("column", {1 << 16, 1}), integers("row", {1, 1 << 16}),
      integers("pads", {0, 0, 0, 1 << 30})};
  const proto::Node use{"Add", {"x", "c"}, {"y"}};
  const std::vector<std::vector<proto::Node>> graphs{
      {{"ConstantOfShape", {"vast"}, {"c"}}, use},
      {{"ConstantOfShape", {"column"}, {"a"}},
       {"ConstantOfShape", {"row"}, {"b"}},
       {"Mul", {"a", "b"}, {"c"}},
       use},
      {{"Pad", {"x", "pads"}, {"y"}, Config::dict({{"mode", "wrap"}})}}};
  for (const auto& nodes : graphs)
    CHECK(File({None, 2}, nodes, arrays).is_refused({"passes the limit on loading"}));

  proto::Node nested{"If", {"x"}, {"y"}};
  for (int depth = 0; depth <= proto::max_graph_nesting; ++depth) {
    proto::Graph branch;
    branch.nodes = {nested};
    nested.graphs = {branch};
  }
  CHECK(File({None, 2}, {nested}).is_refused({"nest at most 8"}));
}

TEST_CASE("a saved ONNX file opens again with the same outputs") {
  const ScratchFolder folder;
  for (const Exported& each : exported_models()) {
    if (!each.opens_again) continue;
    INFO(each.name);
    each.model.save(folder / "m.onnx");
    const Model model = load_model(folder / "m.onnx", {.input_shapes = {each.x.shape()}});
    CHECK(close(model(each.x), each.model(each.x, {.training = false}), 1e-5));
  }
}

TEST_CASE("what ONNX cannot hold is refused by the layer's name, and the earlier file stays") {
  struct Peeking : LayerBase {
    Tensor call(const Tensor& x, bool /*training*/) const override { return x * ops::max(x).item(); }
  };
  struct Counting : LayerBase {
    Tensor call(const Tensor& x, bool /*training*/) const override { return x / x.shape()[0]; }
  };
  const ScratchFolder folder;
  const fs::path path = folder.write("m.onnx", "earlier");
  const Input x({2});
  const auto saving = [&](const Tensor& y) { return [&, y] { Model(x, y).save(path); }; };
  CHECK(refuses(saving(Layer(Peeking())(x)), {"m.onnx", "Peeking", "reads no values"}));
  CHECK(refuses(saving(Layer(Counting())(x)), {"Counting", "computes something else"}));
  CHECK(refuses(saving(Dropout(0.5, {.name = "always"})(x, {.training = true})),
                {"always", "training = true"}));
  CHECK(read_file(path) == "earlier");
}
