// Ops between a model's layers: their symbolic results, and their nodes in files.

#include "support/op_nodes.hpp"

#include "spool/layers/base/registry.hpp"
#include "spool/layers/convolution.hpp"
#include "spool/layers/core.hpp"
#include "spool/layers/merging.hpp"
#include "spool/models/model_config.hpp"
#include "support/check.hpp"
#include "support/scratch.hpp"

using namespace spool;
using namespace spool::layers;
using namespace spool::test;

namespace {

bool agrees_where_known(const Shape& symbolic, const Shape& actual) {
  return std::equal(symbolic.begin(), symbolic.end(), actual.begin(), actual.end(),
                    [](Index a, Index b) { return a == b || a == None; });
}

Verdict same(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype() != expected.dtype())
    return {false, fmt::format("{} is not {}", actual.dtype(), expected.dtype())};
  return close(actual, expected, is_float(expected.dtype()) ? 1e-5 : 0);
}

Model saved_and_loaded(const Model& model) {
  const ScratchFolder folder;
  model.save(folder / "model.keras");
  return load_model(folder / "model.keras");
}

/// A model of one node, whose `args` have $ for the input. Keras saved it, unless `metadata` says otherwise.
Model with_node(std::string_view class_name, std::string_view config, std::string_view args,
                std::string_view dtype = "float32", std::string_view kwargs = "{}",
                std::string_view metadata = R"({"keras_version": "3.16.0"})") {
  std::string call = fmt::format(R"({{"args": [{}], "kwargs": {}}})", args, kwargs);
  for (std::size_t at = call.find('$'); at != std::string::npos; at = call.find('$')) {
    call.replace(at, 1,
                 fmt::format(R"({{"class_name": "__keras_tensor__",
        "config": {{"dtype": "{}", "keras_history": ["x", 0, 0]}}}})",
                             dtype));
  }
  const std::string model =
      fmt::format(R"({{"module": "keras", "class_name": "Functional", "config": {{"layers": [
      {{"module": "keras.layers", "class_name": "InputLayer", "name": "x", "inbound_nodes": [],
        "config": {{"name": "x", "batch_shape": [null, null], "dtype": "{}"}}}},
      {{"module": "keras.src.ops.numpy", "class_name": "{}", "name": "y", "config": {}, "inbound_nodes": [{}]}}],
      "input_layers": ["x", 0, 0], "output_layers": ["y", 0, 0]}}}})",
                  dtype, class_name, config, call);
  return deserialize_model(parse_json(model), parse_json(metadata));
}

Tensor row(const std::vector<double>& values, DType dtype = DType::float32) {
  return tensor({1, std::ssize(values)}, values, dtype);
}

}  // namespace

TEST_CASE("each op gives between layers what it gives on tensors, also in a copy of the model") {
  for (int number = 0; const OpNode& node : op_nodes()) {
    INFO(std::string(node.keras_class), ", number ", number++);
    const Tensor data = node.data();
    const Tensor expected = node.op(data);
    for (const Shape& shape : {Shape{3, 4, 6, 3}, Shape{None, 4, 6, 3}, Shape{None, None, None, 3}}) {
      INFO(to_string(shape));
      const Input x(shape.slice(1), {shape[0], node.dtype});
      const Tensor y = node.op(x);
      CHECK(y.dtype() == expected.dtype());
      CHECK(agrees_where_known(y.shape(), expected.shape()));
      if (shape[0] != None) CHECK(y.shape() == expected.shape());

      const Model model(x, y);
      const Config config = serialize_layer(model);
      CHECK(config["config"]["layers"].items().back()["class_name"].text() == node.keras_class);
      for (const Model& each : {model, model.clone(), clone_model(model)}) {
        CHECK(each.output_shape() == y.shape());
        CHECK(same(each(data), expected));
      }
      if (shape[1] == None) CHECK(same(saved_and_loaded(model)(data), expected));
      if (shape[1] != None && is_float(node.dtype) && is_float(y.dtype()))
        CHECK(close(model.clone(DType::float64)(data), expected, 1e-4));
    }
  }
}

TEST_CASE("a model counts as samplewise only if its ops give the same for each sample alone") {
  for (int number = 0; const OpNode& node : op_nodes()) {
    INFO(std::string(node.keras_class), ", number ", number++);
    const Input x({4, 6, 3}, {.dtype = node.dtype});
    const Input open({None, None, 3}, {.dtype = node.dtype});
    CHECK(Model(x, node.op(x)).is_samplewise() == !node.mixes_samples);
    if (node.mixes_samples) {
      CHECK_FALSE(Model(open, node.op(open)).is_samplewise());
      continue;
    }
    std::vector<Tensor> alone;
    for (const Tensor& sample : ops::split(node.data(), 3)) alone.push_back(node.op(sample));
    CHECK(same(ops::concatenate(alone), node.op(node.data())));
  }
}

TEST_CASE("one variable can follow a model from its input, through layers and ops") {
  auto x = Input({4, 6, 3});
  const auto image = x;
  x = Conv2D(2, 3)(x / 255);
  x = ops::sum(x, -1);
  CHECK(Model(image, x).output_shape() == Shape{None, 2, 4});
}

TEST_CASE("a layer can follow a reshape that needs the fixed batch size") {
  const Input x({2, 3}, {.batch_size = 4});
  const Model model(x, Dense(1, {.kernel_initializer = "ones"})(ops::reshape(x, {4, -1})));
  CHECK(close(model(ops::ones({4, 2, 3})), {6, 6, 6, 6}));
}

TEST_CASE("operands between layers are cast to the highest dtype") {
  const Input tokens({2}, {.dtype = DType::int32});
  const Input bytes({2}, {.dtype = DType::uint8});
  const Input wide({2}, {.dtype = DType::float64});
  const Tensor large = row({16777217, 0}, DType::int32);
  CHECK(same(saved_and_loaded(Model(tokens, tokens * (tokens > 0) + 2))(large),
             row({16777219, 2}, DType::int32)));
  CHECK(same(saved_and_loaded(Model(tokens, tokens * 0.5))(row({1, 3}, DType::int32)), row({0.5, 1.5})));
  CHECK(same(saved_and_loaded(Model(bytes, bytes - 128))(row({0, 255}, DType::uint8)), row({-128, 127})));
  CHECK(saved_and_loaded(Model(wide, wide * 0.1))(row({1, 1}, DType::float64)).to_vector() ==
        std::vector{0.1, 0.1});
  CHECK((tokens / 2).dtype() == DType::float32);
  CHECK(ops::exp(tokens).dtype() == DType::float32);
  CHECK((tokens + wide).dtype() == DType::float64);
  CHECK((tokens + ops::ones({2}, DType::float64)).dtype() == DType::float32);
  CHECK(ops::concatenate({bytes, tokens}, 1).dtype() == DType::int32);
  CHECK(ops::stack({tokens, wide}, 1).dtype() == DType::float64);
  CHECK(ops::matmul(tokens, ops::ones({2})).dtype() == DType::float32);
}

TEST_CASE("an op takes the integers that a layer of one's own gives as the floats that it declares") {
  struct Positive : LayerBase {
    Tensor call(const Tensor& x, bool /*training*/) const override { return x > 0; }
  };
  const Input x({2});
  CHECK(same(Model(x, Layer(Positive())(x) * 0.5)(row({3, -3})), row({0.5, 0})));
}

TEST_CASE("a file's operands are promoted as Keras does it") {
  const Tensor bytes = row({0, 200}, DType::uint8);
  const Tensor truths = row({0, 1}, DType::uint8);
  const Tensor tokens = row({1, -2}, DType::int32);
  CHECK(same(with_node("Multiply", "{}", "$, 2", "int32")(tokens), row({2, -4}, DType::int32)));
  CHECK(same(with_node("Multiply", "{}", "$, 2.0", "int32")(tokens), row({2, -4})));
  CHECK(same(with_node("Subtract", "{}", "$, 1", "uint8")(bytes), row({255, 199}, DType::uint8)));
  CHECK(same(with_node("Subtract", "{}", "$, 1", "bool")(truths), row({-1, 0}, DType::int32)));
  CHECK(same(with_node("Add", "{}", "$, $", "bool")(truths), truths));
  CHECK(same(with_node("Where", "{}", "$, 5, 7", "bool")(truths), row({7, 5}, DType::int32)));
  CHECK(close(with_node("Any", R"({"axis": -1})", "$", "bool")(truths), {1}));
  CHECK(close(with_node("All", R"({"axis": -1})", "$", "bool")(truths), {0}));
  CHECK(same(with_node("Cast", R"({"dtype": "bool"})", "$")(row({0, 0.5})), truths));
}

TEST_CASE("the ops in a file of spool 0.2.0 cast integers to float32") {
  const auto old = [](std::string_view class_name, const std::string& args, std::string_view dtype) {
    return with_node(class_name, R"({"name": "y"})", args, dtype, "{}",
                     R"({"keras_version": "3.8.0", "saved_by": "spool"})");
  };
  CHECK(same(old("Add", "$, $", "uint8")(row({1, 200}, DType::uint8)), row({2, 400})));
  CHECK(same(saved_and_loaded(old("Negative", "$", "int32"))(row({1, 2}, DType::int32)), row({-1, -2})));
  CHECK(same(old("Subtract", "1.0, $", "int32")(row({1, 2}, DType::int32)), row({0, -1})));
}

TEST_CASE("a node's arguments may be keywords, tuples or arrays") {
  const Tensor x = row({1, 2, 3});
  CHECK(close(with_node("Subtract", "{}", "", "float32", R"({"x2": $, "x1": 10})")(x), {9, 8, 7}));
  CHECK(close(with_node("GetItem", "{}", R"($, {"class_name": "__tuple__", "config": [0, -1]})")(x), {3}));
  CHECK(close(with_node("Slice", "{}", "$, [0, 1], [1, 2]")(x), {2, 3}));
  CHECK(close(with_node("Take", R"({"axis": 1})", "$, [2, 0]")(x), {3, 1}));
  CHECK(with_node("ExpandDims", R"({"axis": [-1, 1]})", "$")(x).shape() == Shape{1, 1, 3, 1});
  CHECK(close(with_node("Pad", R"({"pad_width": 1})", "$", "float32", R"({"constant_values": 9})")(row({1})),
              {9, 9, 9, 9, 1, 9, 9, 9, 9}));
  const std::string mask =
      R"({"class_name": "__numpy__", "config": {"value": [true, false, true], "dtype": "bool"}})";
  CHECK(close(with_node("Where", "{}", mask + ", $, 0")(x), {1, 0, 3}));
}

TEST_CASE("a node that spool lacks, or that asks too much, is refused by name") {
  const auto refused = [](std::string_view class_name, std::string_view config, const std::string& args,
                          const std::string& reason, std::string_view kwargs = "{}") {
    return refuses([&] { with_node(class_name, config, args, "float32", kwargs); },
                   {std::string(class_name), reason});
  };
  CHECK(refused("Cumprod", "{}", "$", "keras.ops"));
  CHECK(refused("Max", R"({"initial": 0})", "$", "initial"));
  CHECK(refused("Sum", R"({"axis": []})", "$", "axis"));
  CHECK(refused("Round", R"({"decimals": 2})", "$", "decimals"));
  CHECK(refused("Cast", R"({"dtype": "float16"})", "$", "float16"));
  CHECK(refused("Pad", R"({"pad_width": 1, "mode": "wrap"})", "$", "wrap"));
  CHECK(refused("Repeat", R"({"repeats": [1, 2], "axis": 1})", "$", "repeats"));
  CHECK(refused("GetItem", "{}", "$, [0, $]", "key"));
  CHECK(refused("Add", "{}", "$", "x2"));
  CHECK(refused("Exp", "{}", "$, 1", "at most 1"));
  CHECK(refused("Exp", "{}", "$", "out", R"({"out": 1})"));
  CHECK(refused("Split", R"({"indices_or_sections": 1000000000, "axis": 1})", "$", "1000000000"));
  CHECK(refused("Tile", R"({"repeats": [1000000, 1000000]})", "[[1]]", "only constants", R"({"name": $})"));
  CHECK(refused("Tile", R"({"repeats": [1, 4611686018427387904]})", "$", "at most"));
}

TEST_CASE("many short nodes cannot claim a vast number of outputs") {
  const Input x({None});
  Tensor y = x;
  for (int i = 0; i < 20; ++i) y = ops::split(y, 7, 1)[0];
  std::string text = to_json(serialize_layer(Model(x, y)));
  const std::string key = R"("indices_or_sections":)";
  for (std::size_t at = text.find(key); at != std::string::npos; at = text.find(key, at + 1))
    text.replace(at + key.size(), 1, "65536");
  CHECK(refuses([&] { deserialize_model(parse_json(text), spool_metadata()); }, {"at most 100000"}));
}

TEST_CASE("what a file cannot hold runs between layers, but is not saved") {
  const Input x({4, 6, 3});
  const Tensor data = waves({2, 4, 6, 3});
  const Model warped(x, ops::image::warp(x, {{.x0 = 1}}));
  CHECK(same(warped.clone()(data), ops::image::warp(data, {{.x0 = 1}})));
  CHECK(refuses([&] { saved_and_loaded(warped); }, {"warp", "Keras has no node"}));
  const Input steps({5, 3});
  CHECK(refuses(
      [&] {
        saved_and_loaded(Model(steps, ops::conv(steps, waves({2, 3, 1}), 1, "causal")));
      },
      {"conv", "causal"}));
}

TEST_CASE("a mistake between layers names the op") {
  const Input x({4, 3});
  CHECK(refuses([&] { x + ops::ones({2}); }, {"add", "(None, 4, 3)"}));
  CHECK(refuses([&] { x* Tensor(); }, {"multiply", "undefined"}));
  CHECK(refuses([&] { x* Variable(ops::ones({3})); }, {"multiply", "Variable"}));
  CHECK(refuses([&] { ops::sum(x, 3); }, {"sum", "axis 3"}));
  CHECK(refuses([&] { ops::argmax(x, {1, 2}); }, {"argmax", "one axis"}));
  CHECK(refuses([&] { ops::matmul(x, ops::ones({4, 2})); }, {"matmul", "(4, 2)"}));
  CHECK(refuses([&] { ops::stack({x, ops::sum(x, 1)}); }, {"stack", "(None, 3)"}));
  CHECK(refuses([&] { ops::swapaxes(x, 0, 3); }, {"swapaxes", "axis 3"}));
  CHECK(refuses([&] { ops::get_item(x, {ops::Slice{}, 4}); }, {"get_item", "index 4"}));
  CHECK(refuses([&] { ops::take(x, x, 1); }, {"take", "float32"}));
  CHECK(refuses([&] { ops::depthwise_conv(x, ops::ones({2, 2, 1})); }, {"depthwise_conv", "(2, 2, 1)"}));
  const Input open({None});
  CHECK(refuses(
      [&] {
        Model(open, ops::get_item(open, {ops::ellipsis, 2}))(ops::ones({1, 2}));
      },
      {"get_item", "index 2"}));
}

TEST_CASE("Dot multiplies each sample's inputs along their axes") {
  const auto dot = [](const Layer& layer, const Tensor& a, const Tensor& b) {
    const Input x1(Shape::filled(a.rank() - 1, None));
    const Input x2(Shape::filled(b.rank() - 1, None));
    return saved_and_loaded(Model({x1, x2}, layer({x1, x2})))({a, b});
  };
  const Tensor matrix = tensor({1, 2, 3}, {1, 2, 3, 4, 5, 6});
  const Tensor cube = tensor({1, 2, 1, 2}, {1, 2, 3, 4});
  CHECK(close(dot(Dot(1), row({3, 4}), row({1, 2})), row({11})));
  CHECK(close(dot(Dot(-1, {.normalize = true}), row({3, 4}), row({0, 2})), row({0.8})));
  CHECK(close(dot(Dot(1), row({1, 10}), matrix), row({41, 52, 63})));
  CHECK(close(dot(Dot({2, 1}), matrix, row({1, 0, -1})), row({-2, -2})));
  CHECK(close(dot(Dot(1), matrix, cube), tensor({1, 3, 1, 2}, {13, 18, 17, 24, 21, 30})));
  CHECK(close(dot(Dot(1), cube, matrix), tensor({1, 1, 2, 3}, {13, 17, 21, 18, 24, 30})));
  CHECK(refuses([&] { Dot(0)({matrix, matrix}); }, {"Dot", "batch axis"}));
  CHECK(refuses([&] { Dot({1, 2})({matrix, matrix}); }, {"Dot", "(1, 2)", "(1, 2, 3)"}));
  CHECK(refuses([&] { Dot({1, 2, 1}); }, {"Dot", "one integer or two"}));
}
