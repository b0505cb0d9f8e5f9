#include "spool/layers/activations.hpp"

#include <array>
#include <cmath>

#include "spool/autograd/ops/pointwise.hpp"
#include "spool/autograd/ops/reduce.hpp"
#include "spool/layers/keras_object.hpp"
#include "spool/layers/registry.hpp"
#include "spool/tensor/names.hpp"

namespace spool {
namespace {

using kernels::Function;

struct Named {
  std::string_view name;
  kernels::Pointwise function{};
};

constexpr std::array named{
    Named{"linear"},
    Named{"relu", {Function::relu}},
    Named{"relu6", {Function::relu, 0, 6}},
    Named{"leaky_relu", {Function::relu, 0.2}},
    Named{"elu", {Function::elu, 1}},
    Named{"selu", {Function::selu}},
    Named{"gelu", {Function::gelu}},
    Named{"silu", {Function::silu}},
    Named{"swish", {Function::silu}},
    Named{"tanh", {Function::tanh}},
    Named{"sigmoid", {Function::sigmoid}},
    Named{"hard_sigmoid", {Function::hard_sigmoid}},
    Named{"hard_silu", {Function::hard_silu}},
    Named{"hard_swish", {Function::hard_silu}},
    Named{"softplus", {Function::softplus}},
    Named{"softsign", {Function::softsign}},
    Named{"mish", {Function::mish}},
    Named{"exponential", {Function::exp}},
    Named{"softmax"},
    Named{"log_softmax"},
};

ActivationFunction read_function(const Config& object) {
  const std::string& name = keras_name(object);
  if (name == "exp") return "exponential";
  // Unlike the activation of that name, keras.ops.gelu approximates.
  if (name == "gelu" && object["module"] == "keras.ops")
    return ActivationFunction(kernels::Pointwise{Function::gelu_tanh});
  return name;
}

}  // namespace

ActivationFunction::ActivationFunction(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Named& entry : named) names.push_back(entry.name);
  const Named& found = named.at(find_name("activation", name, names));
  name_ = found.name;
  pointwise_ = found.function;
  if (name_ == "softmax") kind_ = Kind::softmax;
  if (name_ == "log_softmax") kind_ = Kind::log_softmax;
}

Tensor ActivationFunction::operator()(const Tensor& x) const {
  if (kind_ == Kind::softmax) return ops::softmax(x);
  if (kind_ == Kind::log_softmax) return ops::log_softmax(x);
  return is_linear() ? x : ops::map(pointwise_, x);
}

// Keras gives an activation parameters by passing a layer in its place: `activation=LeakyReLU(0.1)`.

Config to_config(const ActivationFunction& activation) {
  if (!activation.name().empty()) return activation.name();
  const auto& [function, alpha, limit] = activation.pointwise();
  if (function == Function::elu) return keras_object("keras.layers", "ELU", Config::dict({{"alpha", alpha}}));
  if (function == Function::gelu_tanh) return keras_object("keras.ops", "function", "gelu");
  if (function != Function::relu) fail("an activation without a name cannot be saved");
  return keras_object(
      "keras.layers", "ReLU",
      Config::dict({{"negative_slope", alpha}, {"max_value", std::isinf(limit) ? Config() : limit}}));
}

void from_config(const Config& config, ActivationFunction& activation) {
  if (config.is_null() || config.is_text()) {
    activation = config.is_null() ? ActivationFunction() : ActivationFunction(config.text());
    return;
  }
  if (config["class_name"] == "function") {
    activation = read_function(config);
    return;
  }
  const std::optional<BlockPart> part =
      is_from_keras(config) ? deserialize_layer(config).base().block_part() : std::nullopt;
  if (!part || part->stage != BlockPart::Stage::none) {
    fail("spool does not support {}; make it a layer of its own, or use one of Keras's named activations",
         config);
  }
  activation = part->activation;
}

}  // namespace spool
