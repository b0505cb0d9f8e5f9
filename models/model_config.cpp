// A Functional model lists each layer once, with an "inbound node" for each use. A tensor is named by its
// layer, the number of the use and the number of the output: ["dense", 0, 0].

#include "spool/models/model_config.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <sstream>
#include <unordered_map>
#include <unordered_set>

#include "spool/config/edit.hpp"
#include "spool/config/keras_object.hpp"
#include "spool/layers/base/layer_state.hpp"
#include "spool/layers/base/operation.hpp"
#include "spool/layers/base/registry.hpp"
#include "spool/models/network.hpp"

namespace spool {
namespace {

using detail::Role;
using detail::role_of;

bool is_reference(const Config& config) {
  return config.is_list() && !config.items().empty() && config.items()[0].is_text();
}
bool is_tensor(const Config& config) { return config["class_name"] == "__keras_tensor__"; }

/// Among a model's outputs, and nowhere else, Keras counts the uses of a nested Functional model from 1.
Index first_use(const Layer& layer) {
  return layer.class_name() == "Functional" && role_of(layer) == Role::model ? 1 : 0;
}

/// `layout` with `replace(reference)` in place of each tensor that it names.
template <class Replace>
Config map_references(const Config& layout, const Replace& replace) {
  if (is_reference(layout)) return replace(layout);
  if (!layout.is_list() && !layout.is_dict())
    fail("expected a tensor, or a list or dict of them; received {}", layout);
  return map_items(layout, [&](const Config& item) { return map_references(item, replace); });
}

// Entries with the same number are one layer. Keras can follow that between chains, but loses track of the
// uses of a layer that a Functional model shares with another model. Under a key that it does not know, it
// makes a copy instead, which predicts the same.
constexpr const char* chain_id = "shared_object_id";
constexpr const char* graph_id = "spool_shared_id";

/// The layers of a chain that is not built have no uses yet, so any of them may be shared.
Config entry_of(const Layer& layer, const char* id_key, bool is_built = true) {
  Config entry = serialize_layer(layer);
  if (!is_built || layer.base().state().calls.size() > 1) {
    entry.set(id_key, reinterpret_cast<std::uintptr_t>(&layer.base()));
  }
  return entry;
}

/// "dense" for "dense_12".
std::string without_number(const std::string& name) {
  const std::size_t last = name.find_last_not_of("0123456789");
  return last != std::string::npos && name[last] == '_' ? name.substr(0, last) : name;
}

class GraphWriter {
 public:
  explicit GraphWriter(const Graph& graph) : graph_(graph) {
    for (const Graph::Node& node : graph.nodes) {
      std::vector<const Graph::Node*>& uses = uses_[&node.layer.base()];
      use_numbers_.push_back(std::ssize(uses));
      uses.push_back(&node);
      if (role_of(node.layer) != Role::operation) name_stems_.insert(without_number(node.layer.name()));
    }
  }

  Config layers() const {
    Config entries = Config::list();
    for (const Layer& layer : graph_.layers) {
      if (role_of(layer) == Role::operation) {
        // Keras calls an op that has no name "sum", "sum_1" and so on, which may be a layer's name.
        const bool needs_name = name_stems_.contains(detail::snake_case(layer.class_name()));
        entries.push_back(detail::write_operation(layer, tensors(*uses_.at(&layer.base())[0]), needs_name));
        continue;
      }
      Config nodes = Config::list();
      for (const Graph::Node* node : uses_.at(&layer.base())) {
        if (node->inputs.empty()) continue;
        nodes.push_back(Config::dict({{"args", arguments(*node)}, {"kwargs", keywords(*node)}}));
      }
      Config entry = entry_of(layer, graph_id);
      entry.set("name", layer.name());
      entry.set("inbound_nodes", std::move(nodes));
      entries.push_back(std::move(entry));
    }
    return entries;
  }

  /// The model's inputs or outputs.
  Config ends(const std::vector<std::size_t>& ids, Config layout) const {
    const Config placeholder = Config::list({""});
    if (layout.is_null())
      layout = ids.size() == 1 ? placeholder : Config::list(std::vector(ids.size(), placeholder));
    auto next = ids.begin();
    return map_references(layout, [&](const Config&) { return reference(*next++, true); });
  }

 private:
  Config reference(std::size_t id, bool is_end) const {
    const std::size_t index = graph_.values[id].node;
    const Graph::Node& node = graph_.nodes[index];
    return Config::list({node.layer.name(), use_numbers_[index] + (is_end ? first_use(node.layer) : 0),
                         id - node.outputs[0]});
  }

  std::vector<Config> tensors(const Graph::Node& node) const {
    std::vector<Config> inputs;
    for (const std::size_t id : node.inputs) {
      const Config tensor = Config::dict({{"shape", to_config(graph_.values[id].shape)},
                                          {"dtype", to_config(graph_.values[id].dtype)},
                                          {"keras_history", reference(id, false)}});
      inputs.push_back(Config::dict({{"class_name", "__keras_tensor__"}, {"config", tensor}}));
    }
    return inputs;
  }

  Config keywords(const Graph::Node& node) const {
    const auto& [training, names, flags] = node.keywords;
    Config written = Config::dict();
    if (training.has_value()) written.set("training", *training);
    for (const std::string& flag : flags) written.set(flag, true);
    const std::vector<Config> all = tensors(node);
    for (auto next = all.end() - std::ssize(names); const std::string& name : names) {
      Config list = written.contains(name) ? written[name] : Config::list();
      list.push_back(*next++);
      written.set(name, name == "initial_state" ? list : list.items()[0]);
    }
    return written;
  }

  Config arguments(const Graph::Node& node) const {
    std::vector<Config> inputs = tensors(node);
    inputs.resize(inputs.size() - node.keywords.tensors.size());
    if (!detail::positional_parameters(node.layer.base()).empty()) return Config::list(std::move(inputs));
    if (const Network* nested = node.layer.as<Network>();
        nested != nullptr && nested->input_layout.is_dict()) {
      auto next = inputs.begin();
      return Config::list({map_references(nested->input_layout, [&](const Config&) { return *next++; })});
    }
    const bool takes_list = inputs.size() > 1 || role_of(node.layer) == Role::merge;
    return Config::list({takes_list ? Config::list(std::move(inputs)) : inputs[0]});
  }

  const Graph& graph_;
  std::unordered_map<const LayerBase*, std::vector<const Graph::Node*>> uses_;
  std::vector<Index> use_numbers_;
  std::set<std::string> name_stems_;  // of the layers
};

/// Major and minor.
using Version = std::pair<int, int>;

/// A file that does not name its version is read as the first of Keras 3.
Version version_in(const Config& metadata) {
  const Config& name = metadata["keras_version"];
  if (name.is_null()) return {3, 0};
  Version version;
  char dot = 0;
  std::istringstream text(name.text());
  text.imbue(std::locale::classic());
  if (!(text >> version.first >> dot >> version.second))
    fail("keras_version must be like 3.16.0; received {}", name);
  return version;
}

/// Whether `config` is null, or holds nothing else however it is nested.
bool is_all_null(const Config& config) {
  return config.is_null() ||
         ((config.is_list() || config.is_dict()) && std::ranges::all_of(config.items(), is_all_null));
}

/// The tensors among a node's arguments, however they are nested.
void find_tensors(const Config& arguments, std::vector<const Config*>& references) {
  if (is_tensor(arguments)) return references.push_back(&arguments["config"].at("keras_history"));
  if (arguments["class_name"] == "__tuple__") return find_tensors(arguments["config"], references);
  if (!arguments.is_list() && (!arguments.is_dict() || arguments.contains("class_name"))) {
    fail("spool passes a layer only tensors; received the argument {}", arguments);
  }
  for (const Config& item : arguments.items()) find_tensors(item, references);
}

/// The references to the tensors that a use of `layer` reads. Its keywords, but for the mode, go to `given`.
std::vector<const Config*> inputs_of(const Layer& layer, const Config& node, detail::Keywords& given) {
  if (role_of(layer) == Role::operation) return detail::operation_inputs(node);
  const std::vector<std::string_view>& known = layer.base().state().keywords;
  const std::vector<std::string_view> positional = detail::positional_parameters(layer.base());
  std::vector<std::pair<std::string_view, const Config*>> arguments;
  for (const Config& argument : node.at("args").items())
    arguments.emplace_back(arguments.size() < positional.size() ? positional[arguments.size()] : "",
                           &argument);
  const Config& keywords = node.at("kwargs");
  for (const std::string& key : keywords.keys()) arguments.emplace_back(key, &keywords[key]);
  const auto place = [&](const auto& argument) { return std::ranges::find(positional, argument.first); };
  std::ranges::stable_sort(arguments, {}, place);

  std::vector<const Config*> inputs;
  std::vector<const Config*> others;
  for (const auto& [key, value] : arguments) {
    if (key == "training" || is_all_null(*value)) continue;
    if (key != "mask" && std::ranges::count(known, key) == 0) {
      // Only the Python class knows the order of several, so one alone can be taken: `layer(inputs=x)`.
      if (!inputs.empty() && !key.empty() && std::ranges::count(positional, key) == 0)
        fail("spool passes a layer its inputs as one argument; received also {}={}", key, *value);
      find_tensors(*value, inputs);
    } else if (value->kind() == Config::Kind::boolean) {
      if (value->boolean()) given.flags.emplace_back(key);
    } else {
      find_tensors(*value, others);
      given.tensors.resize(others.size(), std::string(key));
    }
  }
  inputs.insert(inputs.end(), others.begin(), others.end());
  return inputs;
}

/// A layer that has been read, and what working out its shapes takes. Models may be shared, so a short file
/// can describe a vast one.
struct Part {
  Layer layer;
  Index work = 1;                   ///< the uses of layers in it, and the tensors that they read
  std::optional<bool> last_mode{};  ///< of the last call in it that fixes one
};

/// One use of a layer in a Functional model.
struct Use {
  const Part* part;
  std::vector<const Config*> inputs{};
  detail::Keywords keywords{};
  std::vector<SymbolicTensor> outputs{};  ///< empty until it is connected
  std::vector<Use*> followers{};
  std::size_t awaited = 0;  ///< the uses that it follows and that are not connected yet
};

struct ListedLayer {
  Part part;
  std::vector<Use> uses{};
};
using ListedLayers = std::map<std::string, ListedLayer>;

[[noreturn]] void refuse_tensor(const Config& reference) {
  fail("the tensor {} does not exist, or depends on itself", reference);
}

Use& use_of(ListedLayers& layers, const Config& reference, bool is_end = false) {
  const auto found = is_reference(reference) && reference.items().size() == 3
                         ? layers.find(reference.items()[0].text())
                         : layers.end();
  if (found == layers.end()) fail("the tensor {} is of no layer in the model", reference);
  Index use = reference.items()[1].integer();
  if (is_end && use > 0) use -= first_use(found->second.part.layer);
  if (use < 0 || use >= std::ssize(found->second.uses)) refuse_tensor(reference);
  return found->second.uses.begin()[use];
}

SymbolicTensor tensor_of(ListedLayers& layers, const Config& reference, bool is_end = false) {
  const std::vector<SymbolicTensor>& outputs = use_of(layers, reference, is_end).outputs;
  const Index output = reference.items()[2].integer();
  if (output < 0 || output >= std::ssize(outputs)) refuse_tensor(reference);
  return outputs.begin()[output];
}

/// Connects each use after those that it reads, which may be listed later, and after its layer's earlier
/// ones. `count` is given the number of each one's outputs.
void connect_uses(ListedLayers& layers, const std::function<void(Index)>& count) {
  std::vector<Use*> ready;
  for (auto& [name, listed] : layers) {
    for (Use& use : listed.uses) {
      const bool is_first = &use == listed.uses.data();
      if (!is_first) (&use - 1)->followers.push_back(&use);
      for (const Config* input : use.inputs) use_of(layers, *input).followers.push_back(&use);
      use.awaited = use.inputs.size() + (is_first ? 0 : 1);
      if (use.awaited == 0) ready.push_back(&use);
    }
  }
  while (!ready.empty()) {
    Use& use = *ready.back();
    ready.pop_back();
    std::vector<SymbolicTensor> inputs;
    for (const Config* input : use.inputs) inputs.push_back(tensor_of(layers, *input));
    const Layer& layer = use.part->layer;
    const auto [tensors, options] = detail::in_layer(layer.base(), [&] {
      return detail::unpack({inputs, use.keywords});
    });
    use.outputs = role_of(layer) == Role::input ? std::vector{detail::input_tensor(layer)}
                                                : layer.call(tensors, options);
    count(std::ssize(use.outputs));
    for (Use* follower : use.followers) {
      if (--follower->awaited == 0) ready.push_back(follower);
    }
  }
}

/// The uses that `outputs` depend on, each after those that it reads, found depth first.
std::vector<Use*> uses_behind(ListedLayers& layers, const std::vector<Use*>& outputs) {
  std::vector<Use*> order;
  std::unordered_set<const Use*> seen;
  std::vector<std::pair<Use*, std::size_t>> path;  // each with the number of its inputs that were followed
  for (Use* output : outputs) {
    if (seen.insert(output).second) path.emplace_back(output, 0);
    while (!path.empty()) {
      auto& [use, followed] = path.back();
      if (followed == use->inputs.size()) {
        order.push_back(use);
        path.pop_back();
      } else if (Use* input = &use_of(layers, *use->inputs[followed++]); seen.insert(input).second) {
        path.emplace_back(input, 0);
      }
    }
  }
  return order;
}

/// The order in which Keras runs those uses: the furthest from the outputs first, and equals as it met them.
std::vector<Use*> running_order(ListedLayers& layers, const std::vector<Use*>& outputs) {
  std::vector<Use*> order;
  std::unordered_map<const Use*, Index> depths;
  std::unordered_map<const Part*, Index> layer_depths;
  const auto deepen = [&](Use* use, Index depth) {
    const auto [at, is_new] = depths.try_emplace(use, depth);
    if (is_new) order.push_back(use);
    return at->second = std::max(at->second, depth);
  };
  const std::vector<Use*> uses = uses_behind(layers, outputs);
  for (auto use = uses.rbegin(); use != uses.rend(); ++use) {
    Index& depth = layer_depths[(*use)->part];
    depth = deepen(*use, depth);
    for (const Config* input : (*use)->inputs) deepen(&use_of(layers, *input), depth + 1);
  }
  std::ranges::stable_sort(order, std::greater(), [&](const Use* use) { return depths.at(use); });
  return order;
}

/// In Keras, a call's mode also holds for all calls that run after it. Fixes theirs, and returns the last.
std::optional<bool> carry_modes_on(ListedLayers& layers, const Config& output_layout) {
  std::vector<Use*> outputs;
  map_references(output_layout, [&](const Config& reference) {
    outputs.push_back(&use_of(layers, reference, true));
    return reference;
  });
  std::optional<bool> mode;
  for (Use* use : running_order(layers, outputs)) {
    if (use->keywords.training.has_value()) mode = use->keywords.training;
    if (role_of(use->part->layer) != Role::operation) use->keywords.training = mode;
    if (use->part->last_mode.has_value()) mode = use->part->last_mode;
  }
  return mode;
}

class Reader {
 public:
  /// Before 3.16, Keras writes `training` into a node unasked, and the model's own mode overrides it.
  Reader(Version version, bool saved_by_spool)
      : nodes_fix_modes_(version >= Version{3, 16}),
        modes_carry_on_(nodes_fix_modes_ && !saved_by_spool),
        ops_take_floats_(saved_by_spool && version < Version{3, 16}) {}

  Part read(const Config& entry) {
    const std::string& class_name = entry.at("class_name").text();
    const std::string module = entry["module"].is_null() ? "" : entry["module"].text();
    if (detail::is_module_of_ops(module)) return {detail::read_operation(entry, ops_take_floats_)};

    const Config& id = entry[entry.contains(graph_id) ? graph_id : chain_id];
    if (!id.is_null() && shared_.contains(id.integer())) return shared_.at(id.integer());
    const bool is_model = is_from_keras(entry) && (class_name == "Sequential" || class_name == "Functional");
    Part part = is_model ? read_model(entry.at("config"), class_name == "Sequential") : read_layer(entry);
    if (!id.is_null()) shared_.emplace(id.integer(), part);
    return part;
  }

 private:
  Part read_layer(const Config& entry) {
    Index work = 1;
    const Layer layer = deserialize_layer(entry, [&](const Config& wrapped) {
      const Part part = read(wrapped);
      work += part.work;
      return part.layer;
    });
    return {layer, work};
  }

  Part read_model(const Config& config, bool sequential) {
    Part model{Network(sequential, {config["name"].is_null() ? "" : config["name"].text()})};
    Network& network = *model.layer.as<Network>();
    // Each layer has its own flag, so this one is not passed down.
    if (config.contains("trainable")) network.state().trainable = config["trainable"].boolean();
    sequential ? read_chain(config, model) : read_graph(config, model);
    return model;
  }

  void read_chain(const Config& config, Part& model) {
    std::vector<Layer> chain;
    for (const Config& entry : config.at("layers").items()) {
      const Part part = read(entry);
      count(model, part.work + 1);
      chain.push_back(part.layer);
      if (part.last_mode.has_value()) model.last_mode = part.last_mode;
    }
    model.layer.as<Network>()->append(chain);
  }

  void read_graph(const Config& config, Part& model) {
    ListedLayers layers;
    for (const Config& entry : config.at("layers").items()) {
      const std::string& name = entry.at("name").text();
      const auto [at, is_new] = layers.emplace(name, ListedLayer{read(entry)});
      if (!is_new) fail(R"(each layer needs its own name; "{}" is used twice)", name);
      const Part& part = at->second.part;
      std::vector<Use>& uses = at->second.uses;
      if (role_of(part.layer) == Role::input) uses.push_back({&part});
      for (const Config& node : entry.at("inbound_nodes").items()) {
        Use& use = uses.emplace_back(Use{&part});
        use.inputs =
            detail::in_layer(part.layer.base(), [&] { return inputs_of(part.layer, node, use.keywords); });
        const Config& training = node["kwargs"]["training"];
        if (nodes_fix_modes_ && !training.is_null()) use.keywords.training = training.boolean();
        count(model, part.work + std::ssize(use.inputs));
      }
    }
    if (modes_carry_on_) model.last_mode = carry_modes_on(layers, config.at("output_layers"));
    connect_uses(layers, [&](Index outputs) { count(model, outputs - 1); });
    const auto ends = [&](const char* key, Config& layout) {
      std::vector<SymbolicTensor> tensors;
      layout = map_references(config.at(key), [&](const Config& reference) {
        count(model, 1);
        tensors.push_back(tensor_of(layers, reference, true));
        return reference;
      });
      return tensors;
    };
    Network& network = *model.layer.as<Network>();
    network.connect(ends("input_layers", network.input_layout), ends("output_layers", network.output_layout));
  }

  /// Counts work before it is done.
  void count(Part& model, Index work) {
    model.work += work;
    if ((work_ += work) > 8 * max_layer_calls)
      fail("a model may use layers at most {} times", max_layer_calls);
  }

  bool nodes_fix_modes_;
  bool modes_carry_on_;
  bool ops_take_floats_;  // as they did up to spool 0.2.0
  std::map<Index, Part> shared_;
  Index work_ = 0;
};

}  // namespace

Config graph_config(const Network& network) {
  if (network.is_sequential()) {
    Config entries = Config::list();
    for (const Layer& layer : network.chain())
      entries.push_back(entry_of(layer, chain_id, network.state().built));
    return Config::dict({{"layers", std::move(entries)}});
  }
  const Graph& graph = network.graph();
  const GraphWriter writer(graph);
  std::vector<std::size_t> inputs;
  while (inputs.size() < graph.input_count) inputs.push_back(inputs.size());
  return Config::dict({{"layers", writer.layers()},
                       {"input_layers", writer.ends(inputs, network.input_layout)},
                       {"output_layers", writer.ends(graph.outputs, network.output_layout)}});
}

Config spool_metadata() { return Config::dict({{"keras_version", "3.16.0"}, {"saved_by", "spool"}}); }

Model deserialize_model(const Config& object, const Config& metadata) {
  const Version version = version_in(metadata);
  const Config& class_name = object["class_name"];
  if (class_name != "Sequential" && class_name != "Functional") {
    fail(
        "holds a model of the class {}, which is Python code. Only Sequential and Functional models "
        "describe their layers: rebuild it as one of those in Keras",
        class_name);
  }
  return Model(Reader(version, metadata["saved_by"] == "spool").read(object).layer);
}

Model clone_model(const Model& model) { return deserialize_model(serialize_layer(model), spool_metadata()); }

}  // namespace spool
