#include "spool/io/keras/legacy/config.hpp"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "spool/autograd/ops/arithmetic.hpp"
#include "spool/autograd/ops/create.hpp"
#include "spool/config/edit.hpp"
#include "spool/config/keras_object.hpp"
#include "spool/io/keras/legacy/tf_ops.hpp"
#include "spool/layers/base/keras_ops.hpp"
#include "spool/layers/base/layer_state.hpp"

namespace spool::keras::legacy {
namespace {

constexpr double hard_sigmoid_gain = 1.2;

bool is_model(const Config& object) {
  const Config& kind = object["class_name"];
  return kind == "Sequential" || kind == "Functional" || kind == "Model";
}

Config layer_object(std::string_view class_name, const std::string& name, Config options) {
  options.set("name", name);
  Config object = keras_object("keras.layers", class_name, std::move(options));
  object.set("name", name);
  return object;
}

// Layers

Config upgrade_layer(const Config& object, bool is_keras_2);

/// The same recurrent layer in the other direction, which Keras 2 leaves out of a Bidirectional.
Config reversed(Config layer) {
  Config options = layer.at("config");
  options.set("name", "backward_" + options.at("name").text());
  options.set("go_backwards", options["go_backwards"] != true);
  layer.set("config", std::move(options));
  return layer;
}

Config upgrade_options(const std::string& kind, Config options, bool is_keras_2) {
  if (options["name"].is_text()) options.set("name", upgrade_name(options["name"].text()));
  if (kind == "InputLayer") return renamed(options, "batch_input_shape", "batch_shape");
  options = without(options, {"batch_input_shape"});
  if (kind == "LeakyReLU") return renamed(options, "alpha", "negative_slope");
  if (kind == "Embedding") return without(options, {"input_length"});
  if (kind == "MultiHeadAttention") return without(options, {"query_shape", "key_shape", "value_shape"});
  if (kind.starts_with("DepthwiseConv") || kind.starts_with("SeparableConv")) {
    if (options["groups"] == 1) options = without(options, {"groups"});
    return without(options, {"kernel_initializer", "kernel_regularizer", "kernel_constraint"});  // never used
  }
  if (kind == "BatchNormalization" && options["axis"].is_list() && options["axis"].items().size() == 1)
    options.set("axis", options["axis"].items()[0]);
  if (kind == "ReLU" && options["max_value"]["type"] == "ndarray")
    options.set("max_value", options["max_value"]["value"]);
  if (kind == "GRU" && !options.contains("reset_after")) options.set("reset_after", false);
  if (options["time_major"] == false) options = without(options, {"time_major"});
  for (const char* key : {"layer", "backward_layer"}) {
    if (options[key].is_dict()) options.set(key, upgrade_layer(options[key], is_keras_2));
  }
  if (kind == "Bidirectional" && options["backward_layer"].is_null())
    options.set("backward_layer", reversed(options.at("layer")));
  return options;
}

/// Keras 2 lets an initializer have a dtype, which the weight's overrides.
Config without_initializer_dtypes(const Config& options) {
  return map_items(options, [](const Config& value) {
    if (!value["config"].contains("dtype") || value["config"].contains("name")) return value;
    Config initializer = value;
    initializer.set("config", without(value["config"], {"dtype"}));
    return initializer;
  });
}

/// The Rescaling that must go before this layer, or null.
Config gain_for(const Config& entry) {
  if (entry["class_name"] != "Activation" || entry["config"]["activation"] != "hard_sigmoid") return {};
  return layer_object("Rescaling", entry["config"].at("name").text() + "_gain",
                      Config::dict({{"scale", hard_sigmoid_gain}, {"dtype", entry["config"]["dtype"]}}));
}

// Graphs

/// Keras 2 names a tensor [layer, use, output]. In a node, the call's other arguments follow.
bool is_reference(const Config& value) {
  return value.is_list() && (value.items().size() == 3 || value.items().size() == 4) &&
         value.items()[0].is_text() && value.items()[1].is_number();
}

Config tensor_object(Config reference) {
  return Config::dict({{"class_name", "__keras_tensor__"},
                       {"config", Config::dict({{"keras_history", std::move(reference)}})}});
}

Config node_object(Config argument, Config keywords = Config::dict()) {
  return Config::dict({{"args", Config::list({std::move(argument)})}, {"kwargs", std::move(keywords)}});
}

/// Rewrites the connections in a functional model of Keras 2.
class Connections {
 public:
  explicit Connections(const Config& graph) {
    for (const Config& entry : graph.at("layers").items()) {
      if (is_model(entry))
        models_[entry.at("name").text()].is_functional = entry["class_name"] != "Sequential";
    }
    for (const Config& entry : graph["layers"].items()) find_first_uses(entry["inbound_nodes"]);
    find_first_uses(graph["output_layers"]);
  }

  Config node(const Config& old) const {
    Config keywords = Config::dict();
    Config argument = tensors(old, keywords);
    if (argument.is_list() && argument.items().size() == 1) argument = argument.items()[0];
    return node_object(std::move(argument), std::move(keywords));
  }

  /// The model's inputs or outputs.
  Config ends(const Config& layout) const {
    if (is_reference(layout)) return reference(layout, true);
    return map_items(layout, [&](const Config& item) { return ends(item); });
  }

 private:
  /// The uses of a nested model count from 0 or from 1, by the release and by how the model was built.
  struct Nested {
    bool is_functional = false;
    Index first_use = 1;
  };

  void find_first_uses(const Config& value) {
    if (!value.is_list() && !value.is_dict()) return;
    if (is_reference(value) && value.items()[1] == 0 && models_.contains(value.items()[0].text()))
      models_[value.items()[0].text()].first_use = 0;
    for (const Config& item : value.items()) find_first_uses(item);
  }

  Config reference(const Config& old, bool is_end) const {
    const std::string& name = old.items()[0].text();
    int use = 0;
    from_config(old.items()[1], use);
    Index shift = 0;
    if (const auto nested = models_.find(name); nested != models_.end())
      shift = (is_end && nested->second.is_functional ? 1 : 0) - nested->second.first_use;
    return Config::list({upgrade_name(name), use + shift, old.items()[2]});
  }

  Config tensors(const Config& value, Config& keywords) const {
    if (!is_reference(value))
      return map_items(value, [&](const Config& item) { return tensors(item, keywords); });
    if (value.items().size() == 4 && value.items()[3].is_dict()) {
      Config unused;
      keywords = tensors(value.items()[3], unused);
    }
    return value.items()[0] == "_CONSTANT_VALUE" ? value.items()[2] : tensor_object(reference(value, false));
  }

  std::map<std::string, Nested> models_;
};

/// An .h5 file gives no modules, and Keras 3 has both a layer and an op named "Add". Only a layer has a
/// dtype.
bool is_keras_op(const Config& entry) {
  return entry.contains("inbound_nodes") && !entry["config"].contains("dtype") &&
         !entry["config"].contains("trainable") &&
         detail::find_keras_op(entry["class_name"].text()) != nullptr;
}

Config upgrade_graph(const Config& graph, bool is_keras_2) {
  const Connections connections(graph);
  Config entries = Config::list();
  for (const Config& old : graph["layers"].items()) {
    Config entry = upgrade_layer(old, is_keras_2);
    if (!is_keras_2) {
      entries.push_back(std::move(entry));
      continue;
    }
    entry.set("name", upgrade_name(old.at("name").text()));
    Config nodes =
        map_items(old.at("inbound_nodes"), [&](const Config& node) { return connections.node(node); });
    if (Config gain = gain_for(entry); !gain.is_null()) {
      gain.set("inbound_nodes", nodes);
      Index use = 0;
      nodes = map_items(nodes, [&](const Config&) {
        return node_object(tensor_object(Config::list({gain["name"], use++, 0})));
      });
      entries.push_back(std::move(gain));
    }
    entry.set("inbound_nodes", std::move(nodes));
    entries.push_back(is_tf_op(entry) ? as_keras_op(entry) : std::move(entry));
  }
  Config upgraded = without(graph, {"layers"});
  upgraded.set("layers", std::move(entries));
  for (const char* key : {"input_layers", "output_layers"}) {
    if (is_keras_2) upgraded.set(key, connections.ends(graph.at(key)));
  }
  return upgraded;
}

/// Before Keras 2.2.3, a chain's config is the bare list. Its input's shape may be given in three places.
Config upgrade_chain(const Config& object, bool is_keras_2) {
  const Config& chain = object.at("config");
  const std::vector<Config>& layers = (chain.is_list() ? chain : chain.at("layers")).items();
  const Config first = layers.empty() ? Config() : layers.front()["config"];
  Config entries = Config::list();
  for (const Config* shape :
       {&first["batch_input_shape"], &chain["build_input_shape"], &object["build_config"]["input_shape"]}) {
    if (layers.empty() || layers.front()["class_name"] == "InputLayer" || !shape->is_list()) continue;
    entries.push_back(keras_object("keras.layers", "InputLayer", Config::dict({{"batch_shape", *shape}})));
    break;
  }
  for (const Config& old : layers) {
    Config entry = upgrade_layer(old, is_keras_2);
    if (is_keras_2 && !gain_for(entry).is_null()) entries.push_back(gain_for(entry));
    entries.push_back(std::move(entry));
  }
  Config upgraded = chain.is_list() ? Config::dict() : without(chain, {"layers"});
  upgraded.set("layers", std::move(entries));
  return upgraded;
}

Config upgrade_layer(const Config& object, bool is_keras_2) {
  std::string kind = object.at("class_name").text();
  if (kind == "Model") kind = "Functional";
  if (kind == "BatchNormalizationV1" || kind == "SyncBatchNormalization") kind = "BatchNormalization";
  const bool is_own = !object.contains("module") || is_from_keras(object);
  Config upgraded = without(object, {"config"});
  upgraded.set("class_name", kind);
  if (!object.contains("module"))
    upgraded.set("module", !is_keras_2 && is_keras_op(object) ? "keras.ops" : "keras.layers");
  Config options = kind == "Sequential"   ? upgrade_chain(object, is_keras_2)
                   : kind == "Functional" ? upgrade_graph(object.at("config"), is_keras_2)
                                          : without_initializer_dtypes(object.at("config"));
  upgraded.set("config", upgrade_options(is_own ? kind : "", std::move(options), is_keras_2));
  return upgraded;
}

// Compile settings

/// A loss or a metric, or a list or dict of them.
Config upgrade_figures(const Config& value) {
  if (!value.contains("class_name")) return map_items(value, upgrade_figures);
  const Config& options = value["config"];
  if (!options.is_dict() || value["class_name"] == "__tuple__") return value;
  // A metric that was given by name is saved in a wrapper of that name.
  if (value["class_name"] == "MeanMetricWrapper") return options["name"];
  Config upgraded = value;
  upgraded.set("config", without(options, {"fn"}));
  if (options["reduction"] == "auto") upgraded.set("config", without(options, {"fn", "reduction"}));
  return upgraded;
}

Config upgrade_optimizer(const Config& object) {
  if (!object.is_dict()) return object;
  Config options =
      without(renamed(object.at("config"), "lr", "learning_rate"), {"jit_compile", "is_legacy_optimizer"});
  if (options["decay"] == 0) options = without(options, {"decay"});
  Config upgraded = object;
  upgraded.set("config", std::move(options));
  const std::string& kind = object.at("class_name").text();
  if (kind.starts_with("Custom>"))
    upgraded.set("class_name", kind.substr(kind.find('>') + 1));  // so Keras 2.11 names its own
  return upgraded;
}

// Weights

/// Scales the parts of each weight's last axis that `parts` marks with 'x'.
void scale_parts(const std::vector<Variable>& weights, std::string_view parts) {
  for (const Variable& weight : weights) {
    const Index size = weight.shape()[-1];
    std::vector<double> gains;
    for (Index i = 0; i < size; ++i)
      gains.push_back(parts.begin()[i * std::ssize(parts) / size] == 'x' ? hard_sigmoid_gain : 1);
    weight.assign(weight.value() * ops::cast(Tensor({size}, gains), weight.dtype()).to(weight.device()));
  }
}

void keep_hard_sigmoids(const Layer& layer, bool is_wrapped, std::unordered_set<const LayerBase*>& seen) {
  if (!seen.insert(&layer.base()).second || detail::is_custom(layer.base())) return;
  const bool is_model = detail::role_of(layer) == detail::Role::model;
  const Config options = is_model ? Config() : layer.get_config();
  const std::string kind = layer.class_name();
  std::vector<Variable> weights = layer.weights();
  if (options["activation"] == "hard_sigmoid") {
    if (kind == "LSTM" || (kind == "Activation" && is_wrapped))
      fail("{}: spool cannot give it the hard_sigmoid of Keras 2 as its activation", layer.base().title());
    if (kind.starts_with("SeparableConv") && !weights.empty()) weights.erase(weights.begin());
    scale_parts(weights, kind == "GRU" ? "--x" : "x");
  }
  if (options["recurrent_activation"] == "hard_sigmoid") scale_parts(weights, kind == "GRU" ? "xx-" : "xx-x");
  if (options.contains("activation")) return;  // its parts, such as a cell, have been dealt with
  for (const auto& part : layer.base().state().parts) keep_hard_sigmoids(part.layer, !is_model, seen);
}

}  // namespace

std::string upgrade_name(std::string name) {
  std::ranges::replace(name, '/', '_');
  return name;
}

Config upgrade_model(const Config& object, bool is_keras_2) { return upgrade_layer(object, is_keras_2); }

Config upgrade_compile_config(const Config& settings) {
  if (settings.is_null() || settings == Config::dict()) return {};
  Config upgraded = renamed(settings, "optimizer_config", "optimizer");
  upgraded.set("optimizer", upgrade_optimizer(upgraded["optimizer"]));
  for (const char* key : {"loss", "metrics", "weighted_metrics"})
    upgraded.set(key, upgrade_figures(settings[key]));
  return upgraded;
}

void keep_hard_sigmoids(const Model& model) {
  std::unordered_set<const LayerBase*> seen;
  keep_hard_sigmoids(model, false, seen);
}

}  // namespace spool::keras::legacy
