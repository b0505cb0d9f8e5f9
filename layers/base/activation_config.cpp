// An activation as a layer's option.

#include <cmath>

#include "spool/config/keras_object.hpp"
#include "spool/layers/base/registry.hpp"

namespace spool {
namespace {

using kernels::Function;

ActivationFunction read_function(const Config& object) {
  const std::string& name = keras_name(object);
  if (name == "exp") return "exponential";
  // Unlike the activation of that name, keras.ops.gelu approximates.
  if (name == "gelu" && object["module"] == "keras.ops")
    return ActivationFunction(kernels::Pointwise{Function::gelu_tanh});
  return name;
}

/// The activation that a layer amounts to, if any.
std::optional<ActivationFunction> activation_of(const Layer& layer) {
  const std::string kind = layer.class_name();
  const Config options = layer.get_config();
  ActivationFunction activation;
  if (kind == "Activation") from_config(options["activation"], activation);
  if (kind == "Activation" || kind == "Identity") return activation;
  if (kind == "Softmax" && options["axis"] == Config::list({-1})) return "softmax";
  if (kind == "ELU") return ActivationFunction(kernels::Pointwise{Function::elu, options["alpha"].number()});
  if (kind != "LeakyReLU" && (kind != "ReLU" || options["threshold"] != 0)) return {};
  const double limit = options["max_value"].is_null() ? INFINITY : options["max_value"].number();
  return ActivationFunction(kernels::Pointwise{Function::relu, options["negative_slope"].number(), limit});
}

}  // namespace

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
  const std::optional<ActivationFunction> found =
      is_from_keras(config) ? activation_of(deserialize_layer(config)) : std::nullopt;
  if (!found)
    fail("spool does not support {}; make it a layer of its own, or use one of Keras's named activations",
         config);
  activation = *found;
}

}  // namespace spool
