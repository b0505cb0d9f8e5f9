#include "spool/layers/base/operation.hpp"

#include <algorithm>
#include <array>

#include "spool/autograd/ops.hpp"
#include "spool/layers/base/builtin.hpp"
#include "spool/layers/base/layer_state.hpp"
#include "spool/tensor/names.hpp"

namespace spool {
namespace {

struct Function {
  std::string_view class_name;
  Tensor (*binary)(const Operand&, const Operand&) = nullptr;
  Tensor (*unary)(const Tensor&) = nullptr;
};

constexpr std::array functions{
    Function{"Add", ops::add},
    Function{"Subtract", ops::subtract},
    Function{"Multiply", ops::multiply},
    Function{"TrueDivide", ops::divide},
    Function{"Divide", ops::divide},
    Function{"Power", ops::power},
    Function{"Maximum", ops::maximum},
    Function{"Minimum", ops::minimum},
    Function{"Negative", nullptr, ops::negative},
    Function{"Absolute", nullptr, ops::abs},
    Function{"Abs", nullptr, ops::abs},
    Function{"Square", nullptr, ops::square},
    Function{"Sqrt", nullptr, ops::sqrt},
    Function{"Exp", nullptr, ops::exp},
    Function{"Log", nullptr, ops::log},
    Function{"Tanh", nullptr, ops::tanh},
};

/// "hard_sigmoid" gives "HardSigmoid".
std::string class_of(std::string_view op) {
  std::string name;
  for (std::size_t i = 0; i < op.size(); ++i) {
    const bool starts_word = i == 0 || op[i - 1] == '_';
    if (op[i] != '_') name += starts_word ? static_cast<char>(op[i] - 'a' + 'A') : op[i];
  }
  return name;
}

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

  std::string keras_module() const override { return "keras.src.ops.numpy"; }
  void validate() override { state().built = true; }
  const std::vector<Argument>& arguments() const { return arguments_; }

  std::vector<Tensor> call_all(Inputs inputs, bool /*training*/) const override {
    const auto count = std::ranges::count(arguments_, false, &Argument::has_value);
    if (std::ssize(inputs) != count) fail("takes {} inputs; received {}", count, inputs.size());
    std::vector<Tensor> all;
    for (auto next = inputs.begin(); const Argument& argument : arguments_)
      all.push_back(argument ? *argument : *next++);
    std::vector<Tensor> outputs;
    op_.run(all, outputs);
    // In a graph that is being copied or loaded, the new node takes this one's name.
    if (Tracing::current() == nullptr && outputs[0].is_symbolic() && outputs[0].call().origin.name.empty())
      Node::of(outputs[0])->origin.name = name();
    return outputs;
  }

 private:
  Op op_;
  std::vector<Argument> arguments_;
};

const Function& find_function(const std::string& class_name) {
  std::vector<std::string_view> names;
  for (const Function& function : functions) names.push_back(function.class_name);
  return functions.at(find_name("a keras.ops node", class_name, names));
}

}  // namespace

Layer detail::operation_of(const Node& node) {
  std::vector<Argument> arguments;
  for (const Tensor& x : node.inputs) arguments.push_back(x.is_symbolic() ? Argument() : x);
  return Operation(class_of(node.op.name), node.op, std::move(arguments), node.origin.name);
}

Layer detail::make_operation(const std::string& class_name, const std::vector<Config>& arguments,
                             const std::string& name) {
  const Function& function = find_function(class_name);
  const std::size_t count = function.binary != nullptr ? 2 : 1;
  if (arguments.size() != count) fail("takes {} operands; received {}", count, arguments.size());
  std::vector<Argument> constants(count);
  for (std::size_t i = 0; i < count; ++i) from_config(arguments[i], constants[i]);
  const auto run = [&function](Inputs in) {
    const auto operand = [](const Tensor& x) {
      return !x.is_symbolic() && x.rank() == 0 ? Operand(x.item()) : Operand(x);
    };
    return function.unary != nullptr ? function.unary(in[0])
                                     : function.binary(operand(in[0]), operand(in[1]));
  };
  return Operation(class_name, {{}, run}, std::move(constants), name);
}

std::vector<Config> detail::operation_arguments(const Layer& operation) {
  std::vector<Config> arguments;
  find_function(operation.class_name());
  for (const Argument& constant : operation.as<Operation>()->arguments()) {
    Config value = to_config(constant);
    if (value.is_list()) {
      const Config array = Config::dict({{"value", value}, {"dtype", to_config(constant->dtype())}});
      value = Config::dict({{"class_name", "__numpy__"}, {"config", array}});
    }
    arguments.push_back(std::move(value));
  }
  return arguments;
}

}  // namespace spool
