#include "spool/io/keras/legacy/weights.hpp"

#include <algorithm>
#include <deque>

#include "spool/io/keras/legacy/config.hpp"
#include "spool/io/keras/weight_paths.hpp"
#include "spool/layers/base/layer_state.hpp"
#include "spool/models/weight_update.hpp"

namespace spool::keras::legacy {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;
using WeightsByLayer = std::map<std::string, std::deque<Variable>>;

bool is_model(const Layer& layer) { return detail::role_of(layer) == detail::Role::model; }

/// The format's order, which depends on what is frozen.
std::vector<Variable> trainable_first(const Layer& layer) {
  std::vector<Variable> weights = layer.trainable_weights();
  for (const Variable& weight : layer.non_trainable_weights()) weights.push_back(weight);
  return weights;
}

/// Says whether the layers with weights in `model`, however deep, all have names of their own.
bool collect_weights(const Layer& model, WeightsByLayer& by_layer) {
  return std::ranges::all_of(Model(model).layers(), [&](const Layer& layer) {
    if (is_model(layer)) return collect_weights(layer, by_layer);
    const std::vector<Variable> weights = trainable_first(layer);
    return weights.empty() || by_layer.try_emplace(layer.name(), weights.begin(), weights.end()).second;
  });
}

/// A nested model's weights in the order of `names`, such as "conv/kernel:0", or none if those do not tell.
std::vector<Variable> in_order_of_names(const Layer& model, const Names& names) {
  WeightsByLayer by_layer;
  if (!collect_weights(model, by_layer)) return {};
  std::vector<Variable> weights;
  for (const fs::path name : names) {
    auto owner = by_layer.find(upgrade_name(name.parent_path()));
    for (auto part = name.begin(); owner == by_layer.end() && part != name.end(); ++part)
      owner = by_layer.find(*part);
    if (owner == by_layer.end() || owner->second.empty()) return {};
    weights.push_back(owner->second.front());
    owner->second.pop_front();
  }
  return weights;
}

/// The layer's weights, of which there are as many as `names`, in the order of those.
std::vector<Variable> in_file_order(const Layer& layer, const Names& names) {
  if (!is_model(layer)) return trainable_first(layer);
  if (std::vector<Variable> weights = in_order_of_names(layer, names); !weights.empty()) return weights;
  std::vector<Variable> weights = trainable_first(layer);
  const auto is_statistic = [](const std::string& name) {
    return name.find("/moving_") != std::string::npos;
  };
  if (!std::ranges::equal(names, weights, {}, is_statistic,
                          [&](const Variable& weight) { return is_statistic(weight.name()); })) {
    fail(
        "{}: the file lists its weights in another order. Freeze the layers that were frozen when it was "
        "saved, or give them the names that they had",
        layer.base().title());
  }
  return weights;
}

}  // namespace

hdf5::Arrays with_current_paths(hdf5::Arrays arrays) {
  const std::map<std::string, std::string> new_names{{"_layer_checkpoint_dependencies", "layers"},
                                                     {"_query_dense", "query_dense"},
                                                     {"_key_dense", "key_dense"},
                                                     {"_value_dense", "value_dense"},
                                                     {"_output_dense", "output_dense"}};
  hdf5::Arrays current;
  for (auto& [old, values] : arrays) {
    fs::path path;
    for (const fs::path& part : fs::path(old)) {
      const bool is_keras_own = part.string().ends_with("_dependencies") ||
                                path.filename().string().starts_with("multi_head_attention");
      path /= is_keras_own && new_names.contains(part) ? fs::path(new_names.at(part)) : part;
    }
    current[path] = std::move(values);
  }
  return current;
}

struct H5File::SavedLayer {
  std::string name;
  Names weight_names{};
  std::vector<Tensor> weights{};
};

H5File::H5File(std::string bytes)
    : contents_(hdf5::read(std::move(bytes), {"model_config", "training_config", "keras_version", "backend",
                                              "layer_names", "weight_names"})),
      root_(contents_.attributes.contains("model_weights/layer_names") ? "model_weights/" : "") {
  if (version().starts_with("0.") || version().starts_with("1."))
    fail("was saved by Keras {:.20}. Open it in Keras 2, and save it again", version());
  if (text("backend") == "theano" || text("backend") == "cntk")
    fail("was saved on {}, whose kernels may be flipped. Open it in Keras 2 on TensorFlow, and save it again",
         text("backend"));
}

std::string H5File::text(const std::string& name) const {
  const auto found = contents_.attributes.find(name);
  return found == contents_.attributes.end() || found->second.empty() ? "" : found->second.front();
}

Config H5File::json(const std::string& name, Index max_bytes) const {
  const std::string json = text(name);
  if (std::ssize(json) > max_bytes)
    fail("its {} takes {} bytes; the limit is {}", name, json.size(), max_bytes);
  return json.empty() ? Config() : parse_json(json);
}

void H5File::expect_same_resizing(const Model& model) const {
  const std::string release = version().substr(0, 4);
  if ((release != "2.2." && release != "2.3.") || version().ends_with("-tf")) return;
  for (LayerBase* layer : detail::all_layers(model.base())) {
    if (layer->class_name() == "UpSampling2D" &&
        Fields::write([&](Fields& field) { layer->fields(field); })["interpolation"] == "bilinear")
      fail("{}: Keras {:.20} interpolates without centring the pixels, which spool cannot", layer->title(),
           version());
  }
}

H5File::SavedLayer H5File::take_group(const std::string& name, const std::string& path) {
  SavedLayer saved{upgrade_name(name), std::exchange(contents_.attributes[path + "/weight_names"], {})};
  for (const std::string& weight : saved.weight_names) {
    auto found = contents_.arrays.extract(fmt::format("{}/{}", path, weight));
    if (!found) fail(R"(is damaged: it lists "{:.200}" in "{:.200}", but does not hold it)", weight, path);
    if (!found.mapped().defined())
      fail(R"("{}" must be float32, float64, int32, int64 or uint8)", found.key());
    saved.weights.push_back(std::move(found.mapped()));
  }
  return saved;
}

WeightsReport H5File::restore_layers(const Model& model, const LoadWeightsOptions& options) {
  if (!is_legacy()) fail("is damaged: it has no list of its layers");
  std::vector<SavedLayer> saved;
  for (const std::string& name : contents_.attributes.at(root_ + "layer_names")) {
    if (SavedLayer group = take_group(name, root_ + name); !group.weights.empty())
      saved.push_back(std::move(group));
  }
  std::vector<Layer> layers = model.layers();
  std::erase_if(layers, [](const Layer& layer) { return layer.weights().empty(); });
  if (!options.by_name && !options.skip_mismatch && saved.size() != layers.size()) {
    fail(
        "has weights for {} layers, and the model has {} with weights. To pair them by name, pass {{.by_name "
        "= true}}",
        saved.size(), layers.size());
  }
  std::map<std::string, std::size_t> positions;
  for (const Layer& layer : layers) positions.emplace(layer.name(), positions.size());

  detail::WeightUpdate update(model);
  for (std::size_t i = 0; i < saved.size(); ++i) {
    const auto& [name, weight_names, values] = saved[i];
    const std::size_t position = !options.by_name           ? i
                                 : positions.contains(name) ? positions[name]
                                                            : layers.size();
    const std::size_t count = position < layers.size() ? layers[position].weights().size() : 0;
    if (count == values.size()) {
      const std::vector<Variable> weights = in_file_order(layers[position], weight_names);
      for (std::size_t k = 0; k < count; ++k) update.add(weights[k], values[k]);
    } else if (count == 0 || options.skip_mismatch) {
      for (const std::string& weight : weight_names) update.add_unexpected(weight);
    } else {
      fail(R"({}: has {} weights; the file has {} for "{}")", layers[position].base().title(), count,
           values.size(), name);
    }
  }
  for (const std::string& weight : take_group("", root_ + "top_level_model_weights").weight_names)
    update.add_unexpected(weight);
  return update.apply(options);
}

hdf5::Arrays H5File::take_optimizer_state() {
  hdf5::Arrays state;
  for (const Tensor& values : take_group("", "optimizer_weights").weights)
    state.emplace(weight_path("optimizer/", state.size()), values);
  return state;
}

}  // namespace spool::keras::legacy
