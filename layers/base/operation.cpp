#include "spool/layers/base/operation.hpp"

#include <algorithm>
#include <cmath>

#include "spool/autograd/ops/create.hpp"
#include "spool/layers/base/builtin.hpp"
#include "spool/layers/base/keras_ops.hpp"
#include "spool/layers/base/layer_state.hpp"

namespace spool {
namespace {

using detail::KerasOp;
using Entries = std::vector<std::pair<std::string, Config>>;

/// A constant, or nothing for an input of the layer.
using Argument = std::optional<Tensor>;

class Operation final : public layers::Builtin {
 public:
  Operation(std::string class_name, Op op, std::vector<Argument> arguments, const std::string& name)
      : Builtin(std::move(class_name), LayerOptions{name}),
        op_(std::move(op)),
        arguments_(std::move(arguments)) {
    state().role = detail::Role::operation;
  }

  void validate() override { state().built = true; }
  const Op& op() const { return op_; }
  const std::vector<Argument>& arguments() const { return arguments_; }

  std::vector<Tensor> call_all(Inputs inputs, bool /*training*/) const override {
    const auto count = std::count(arguments_.begin(), arguments_.end(), std::nullopt);
    if (std::ssize(inputs) != count) fail("takes {} inputs; received {}", count, inputs.size());
    std::vector<Tensor> all;
    for (auto next = inputs.begin(); const Argument& argument : arguments_)
      all.push_back(argument ? *argument : *next++);
    std::vector<Tensor> outputs;
    op_.run(all, outputs);
    // In a graph that is being copied or loaded, the new node takes this one's name.
    if (Tracing::current() == nullptr && outputs[0].is_symbolic() && node_of(outputs[0]).origin.name.empty())
      Node::of(outputs[0])->origin.name = name();
    return outputs;
  }

 private:
  Op op_;
  std::vector<Argument> arguments_;
};

bool is_infinite(const Config& value) { return value.is_number() && std::isinf(value.number()); }

/// JSON has no infinity, such as an attention mask holds, but NumPy takes its name for one.
Config with_infinities_named(const Config& values) {
  if (!values.is_list()) return !is_infinite(values) ? values : values.number() > 0 ? "inf" : "-inf";
  Config list = Config::list();
  for (const Config& item : values.items()) list.push_back(with_infinities_named(item));
  return list;
}

/// A number, or else a NumPy array. Keras takes the dtype of a number from how it is written.
Config constant_config(const Tensor& x) {
  const bool is_number = x.rank() == 0;
  if (is_number && !std::isinf(x.item()))
    return is_float(x.dtype()) ? Config(x.item()) : Config(x.item<Index>());
  const Config array = Config::dict({{"value", with_infinities_named(to_config(x))},
                                     {"dtype", to_config(is_number ? DType::float32 : x.dtype())}});
  return Config::dict({{"class_name", "__numpy__"}, {"config", array}});
}

/// `value` with lists for its tuples, and with an "input" number in each tensor of the graph. Those go into
/// `inputs`.
Config with_numbered_inputs(const Config& value, std::vector<const Config*>& inputs) {
  if (value["class_name"] == "__keras_tensor__") {
    inputs.push_back(&value["config"].at("keras_history"));
    return Config::dict({{"input", inputs.size() - 1}, {"dtype", value["config"]["dtype"]}});
  }
  if (value["class_name"] == "__tuple__") {
    const Config& items = value["config"];
    return with_numbered_inputs(items.is_dict() ? items["value"] : items, inputs);
  }
  if (!value.is_list()) return value;
  Config list = Config::list();
  for (const Config& item : value.items()) list.push_back(with_numbered_inputs(item, inputs));
  return list;
}

bool holds_input(const Config& value) {
  return value.is_list() ? std::ranges::any_of(value.items(), holds_input) : value.contains("input");
}

/// The arguments of a node's call. Those that it gives by position have an empty name.
Entries call_arguments(const Config& node, std::vector<const Config*>& inputs) {
  Entries arguments;
  for (const Config& value : node.at("args").items())
    arguments.emplace_back("", with_numbered_inputs(value, inputs));
  const Config& keywords = node.at("kwargs");
  for (std::size_t i = 0; i < keywords.keys().size(); ++i)
    arguments.emplace_back(keywords.keys()[i], with_numbered_inputs(keywords.items()[i], inputs));
  return arguments;
}

Layer operation_in(const Config& entry, bool casts_inputs) {
  const std::string& class_name = entry["class_name"].text();
  const KerasOp* keras = detail::find_keras_op(class_name);
  if (keras == nullptr)
    fail("spool has no such op of keras.ops. Make the model from other ops, or from layers");
  const std::vector<Config>& nodes = entry.at("inbound_nodes").items();
  if (nodes.size() != 1) fail("a keras.ops node must be used once; this one is used {} times", nodes.size());

  std::vector<const Config*> inputs;
  Entries arguments = call_arguments(nodes[0], inputs);
  const std::size_t by_position = nodes[0]["args"].items().size();
  if (by_position > keras->parameters.size())
    fail("takes at most {} arguments; received {}", keras->parameters.size(), by_position);
  for (std::size_t i = 0; i < by_position; ++i) arguments[i].first = keras->parameters[i];
  const Config& config = entry.at("config");
  std::vector<const Config*> in_config;
  for (std::size_t i = 0; i < config.keys().size(); ++i)
    arguments.emplace_back(config.keys()[i], with_numbered_inputs(config.items()[i], in_config));
  if (!in_config.empty()) fail("its options must be constants; received the tensor {}", *in_config[0]);

  // On constants alone the op would run at once, at whatever cost the file asks.
  const Config all = Config::dict(std::move(arguments));
  if (std::ranges::none_of(keras->parameters, [&](std::string_view key) { return holds_input(all[key]); }))
    fail("one of its operands must be a tensor of the model; received only constants");

  const auto run = [keras, casts_inputs, all](Inputs given) {
    std::vector<Tensor> tensors(given.begin(), given.end());
    const DType dtype = is_float(given[0].dtype()) ? given[0].dtype() : DType::float32;
    for (Tensor& x : tensors) x = casts_inputs ? ops::cast(x, dtype) : x;
    return keras->call(all, tensors);
  };
  return Operation(class_name, {{}, run}, std::vector<Argument>(inputs.size()), entry.at("name").text());
}

}  // namespace

Layer detail::operation_of(const Node& node) {
  std::vector<Argument> arguments;
  for (const Tensor& x : node.inputs) arguments.push_back(x.is_symbolic() ? Argument() : x);
  return Operation(keras_class_of(node.op), node.op, std::move(arguments), node.origin.name);
}

Config detail::write_operation(const Layer& operation, const std::vector<Config>& inputs,
                               bool name_is_needed) {
  const Op& op = operation.as<Operation>()->op();
  const KerasOp* keras = find_keras_op(operation.class_name());
  Config config = Config::dict();
  for (const auto& [key, value] : op.options) config.set(key, value);
  if (keras == nullptr || config["padding"] == "causal") {
    fail(
        "{}: Keras has no node for the op {}{}, so it cannot be saved between layers. Call it in a layer of "
        "your own",
        operation.base().title(), op.name, keras == nullptr ? "" : R"( with padding "causal")");
  }

  std::vector<Config> arguments;
  for (auto next = inputs.begin(); const Argument& constant : operation.as<Operation>()->arguments())
    arguments.push_back(constant ? constant_config(*constant) : *next++);
  if (keras->parameters[0] == "xs") arguments = {Config::list(std::move(arguments))};
  Entries options;
  for (const auto& [key, value] : op.options) {
    // Keras 3.8 has a slice's shape in the call, but 3.16 has it in the config.
    const bool is_in_call = std::ranges::count(keras->parameters, key) > 0 && key != "shape";
    if (!is_in_call) options.emplace_back(key, value);
    if (is_in_call)
      arguments.push_back(is_infinite(value) ? constant_config(Tensor::full({}, value.number())) : value);
  }
  // Keras would otherwise take the layout from the user's settings.
  if (keras->has_data_format) options.emplace_back("data_format", "channels_last");
  if (name_is_needed || (options.empty() && op.name != "stop_gradient"))
    options.emplace_back("name", operation.name());

  Config entry = keras_object(keras->module, operation.class_name(), Config::dict(std::move(options)));
  entry.set("name", operation.name());
  const Config node =
      Config::dict({{"args", Config::list(std::move(arguments))}, {"kwargs", Config::dict()}});
  entry.set("inbound_nodes", Config::list({node}));
  return entry;
}

bool detail::is_module_of_ops(std::string_view module) {
  return module.starts_with("keras.src.ops.") || module.starts_with("keras.ops") ||
         module.starts_with("keras.src.activations");
}

Layer detail::read_operation(const Config& entry, bool casts_inputs) {
  return in_context([&] { return fmt::format("{} {}", entry["class_name"].text(), entry["name"]); },
                    [&] { return operation_in(entry, casts_inputs); });
}

std::vector<const Config*> detail::operation_inputs(const Config& node) {
  std::vector<const Config*> inputs;
  call_arguments(node, inputs);
  return inputs;
}

}  // namespace spool
