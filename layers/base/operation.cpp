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

class Operation final : public layers::BuiltinLayer {
 public:
  Operation(const Function& function, std::vector<Tensor> constants, const std::string& name)
      : BuiltinLayer(std::string(function.class_name), LayerOptions{name}),
        function_(function),
        given_(std::move(constants)) {
    state().role = detail::Role::operation;
  }

  std::string keras_module() const override { return "keras.src.ops.numpy"; }
  void validate() override {
    const std::size_t count = function_.binary != nullptr ? 2 : 1;
    if (given_.size() != count) fail("takes {} operands; received {}", count, given_.size());
  }
  const std::vector<Tensor>& constants() const { return given_; }

  void build_all(std::span<const Shape> inputs) override {
    cast_ = given_;
    for (Tensor& constant : cast_) {
      if (constant.defined()) constant = ops::cast(constant, dtype());
    }
    // NumPy lines up the last axes, so the batch axis of the highest rank may meet some other axis.
    const int rank = output_shapes(inputs).front().rank();
    samplewise_ =
        std::ranges::all_of(inputs, [&](const Shape& input) { return input.rank() == rank; }) &&
        std::ranges::all_of(given_, [&](const Tensor& x) { return x.rank() < rank || x.shape()[0] == 1; });
  }
  bool is_samplewise() const override { return samplewise_; }
  std::optional<BlockPart> block_part() const override {
    if (function_.binary != ops::add) return {};
    return BlockPart{BlockPart::Stage::residual};
  }

  std::vector<Shape> output_shapes(std::span<const Shape> inputs) const override {
    const auto count = std::ranges::count(given_, false, &Tensor::defined);
    if (std::ssize(inputs) != count) fail("takes {} inputs; received {}", count, inputs.size());
    Shape shape;
    for (const Shape& input : inputs) shape = broadcast_shapes("its operands", shape, input);
    for (const Tensor& constant : given_) shape = broadcast_shapes("its operands", shape, constant.shape());
    return {shape};
  }
  std::vector<Tensor> call_all(std::span<const Tensor> inputs, bool /*training*/) const override {
    if (function_.unary != nullptr) return {function_.unary(inputs.front())};
    return {function_.binary(cast_[0].defined() ? cast_[0] : inputs.front(),
                             cast_[1].defined() ? cast_[1] : inputs.back())};
  }

 private:
  Function function_;
  std::vector<Tensor> given_;  // undefined for an input
  std::vector<Tensor> cast_;
  bool samplewise_ = false;
};

SymbolicTensor apply(const char* class_name, std::initializer_list<SymbolicOperand> operands) {
  std::vector<Config> constants;
  std::vector<SymbolicTensor> inputs;
  for (const SymbolicOperand& operand : operands) {
    constants.push_back(operand.tensor ? Config() : Config(operand.number));
    if (operand.tensor) inputs.push_back(*operand.tensor);
  }
  return detail::make_operation(class_name, constants)(inputs);
}

}  // namespace

Layer detail::make_operation(const std::string& class_name, const std::vector<Config>& arguments,
                             const std::string& name) {
  std::vector<std::string_view> names;
  for (const Function& function : functions) names.push_back(function.class_name);
  const Function& function = functions.at(find_name("a keras.ops node", class_name, names));
  std::vector<Tensor> constants;
  for (const Config& argument : arguments) from_config(argument, constants.emplace_back());
  return Operation(function, std::move(constants), name);
}

std::vector<Config> detail::operation_arguments(const Layer& operation) {
  std::vector<Config> arguments;
  for (const Tensor& constant : operation.as<Operation>()->constants()) {
    Config value = to_config(constant);
    if (value.is_list()) {
      const Config array = Config::dict({{"value", value}, {"dtype", to_config(operation.dtype())}});
      value = Config::dict({{"class_name", "__numpy__"}, {"config", array}});
    }
    arguments.push_back(std::move(value));
  }
  return arguments;
}

SymbolicTensor operator+(const SymbolicOperand& x1, const SymbolicOperand& x2) {
  return apply("Add", {x1, x2});
}
SymbolicTensor operator-(const SymbolicOperand& x1, const SymbolicOperand& x2) {
  return apply("Subtract", {x1, x2});
}
SymbolicTensor operator*(const SymbolicOperand& x1, const SymbolicOperand& x2) {
  return apply("Multiply", {x1, x2});
}
SymbolicTensor operator/(const SymbolicOperand& x1, const SymbolicOperand& x2) {
  return apply("TrueDivide", {x1, x2});
}
SymbolicTensor operator-(const SymbolicTensor& x) { return apply("Negative", {x}); }

}  // namespace spool
