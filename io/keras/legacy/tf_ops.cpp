#include "spool/io/keras/legacy/tf_ops.hpp"

#include <map>

#include "spool/config/edit.hpp"

namespace spool::keras::legacy {
namespace {

/// A class of keras.ops, and how its arguments differ from TensorFlow's. Any other argument keeps its name,
/// so one that the op lacks is refused when the node is read.
struct Counterpart {
  std::string_view class_name;
  std::vector<std::pair<std::string_view, std::string_view>> new_names{};
  std::vector<std::pair<std::string_view, Config>> defaults{};
};

Counterpart binary(std::string_view class_name) { return {class_name, {{"y", "x2"}}}; }

/// By the function's name without its module.
std::map<std::string_view, Counterpart> counterparts() {
  // clang-format off
  return {
    {"add", binary("Add")}, {"subtract", binary("Subtract")}, {"multiply", binary("Multiply")},
    {"truediv", binary("TrueDivide")}, {"divide", binary("TrueDivide")}, {"pow", binary("Power")},
    {"maximum", binary("Maximum")}, {"minimum", binary("Minimum")}, {"bias_add", {"Add", {{"bias", "x2"}}}},
    {"matmul", {"Matmul", {{"b", "x2"}}}},
    {"clip_by_value", {"Clip", {{"clip_value_min", "x_min"}, {"clip_value_max", "x_max"}}}},

    {"negative", {"Negative"}}, {"abs", {"Absolute"}}, {"square", {"Square"}}, {"sqrt", {"Sqrt"}}, {"rsqrt", {"Rsqrt"}},
    {"exp", {"Exp"}}, {"log", {"Log"}}, {"sigmoid", {"Sigmoid"}}, {"tanh", {"Tanh"}}, {"softplus", {"Softplus"}},
    {"relu", {"Relu"}}, {"relu6", {"Relu6"}}, {"silu", {"Silu"}},
    {"leaky_relu", {"LeakyRelu", {{"alpha", "negative_slope"}}}},
    {"gelu", {"Gelu", {}, {{"approximate", false}}}},
    {"softmax", {"Softmax", {}, {{"axis", -1}}}},

    {"reduce_mean", {"Mean"}}, {"reduce_sum", {"Sum"}}, {"reduce_max", {"Max"}}, {"reduce_min", {"Min"}},

    {"reshape", {"Reshape", {{"shape", "newshape"}}}}, {"transpose", {"Transpose", {{"perm", "axes"}}}},
    {"expand_dims", {"ExpandDims"}}, {"squeeze", {"Squeeze"}}, {"concat", {"Concatenate"}},
    {"stack", {"Stack", {}, {{"axis", 0}}}}, {"pad", {"Pad", {{"paddings", "pad_width"}}}},
    {"getitem", {"GetItem", {{"slice_spec", "key"}}}}, {"cast", {"Cast"}},
  };
  // clang-format on
}

/// Keras 2 writes a slice as a bare dict.
Config with_slice_objects(const Config& key) {
  if (key.contains("start")) return Config::dict({{"class_name", "__slice__"}, {"config", key}});
  return map_items(key, with_slice_objects);
}

Config keywords_for(const Counterpart& op, Config keywords) {
  keywords = without(keywords, {"name"});
  for (const char* key : {"conjugate", "transpose_a", "transpose_b"}) {
    if (keywords[key] == false) keywords = without(keywords, {key});
  }
  if (keywords["data_format"] == "NHWC") keywords = without(keywords, {"data_format"});
  for (const auto& [from, to] : op.new_names) keywords = renamed(keywords, from, to);
  for (const auto& [key, value] : op.defaults) {
    if (keywords[key].is_null()) keywords.set(key, value);
  }
  return op.class_name == "GetItem" ? with_slice_objects(keywords) : keywords;
}

}  // namespace

bool is_tf_op(const Config& entry) {
  return entry["class_name"] == "TFOpLambda" || entry["class_name"] == "SlicingOpLambda";
}

Config as_keras_op(const Config& entry) {
  const std::string& function = entry["config"].at("function").text();
  const std::map<std::string_view, Counterpart> known = counterparts();
  // Other modules have other functions of these names, such as tf.image.transpose.
  std::string_view name = function;
  for (const std::string_view module : {"compat.v1.", "__operators__.", "math.", "nn.", "linalg."}) {
    if (name.starts_with(module)) name.remove_prefix(module.size());
  }
  const auto found = known.find(name);
  if (found == known.end()) {
    fail(
        "TFOpLambda {}: spool has no counterpart of tf.{:.100}. Make the model from layers or other "
        "functions",
        entry["name"], function);
  }
  Config op = keras_object("keras.ops", found->second.class_name, Config::dict());
  op.set("name", entry["name"]);
  op.set("inbound_nodes", map_items(entry["inbound_nodes"], [&](Config node) {
           node.set("kwargs", keywords_for(found->second, node["kwargs"]));
           return node;
         }));
  return op;
}

}  // namespace spool::keras::legacy
