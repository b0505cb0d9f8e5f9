#include "spool/io/keras/files.hpp"

#include <fmt/chrono.h>

#include <algorithm>
#include <array>
#include <bit>
#include <ctime>
#include <unordered_set>

#include "spool/data/files/zip.hpp"
#include "spool/io/keras/legacy/config.hpp"
#include "spool/io/keras/legacy/weights.hpp"
#include "spool/io/keras/optimizer_state.hpp"
#include "spool/io/keras/weight_paths.hpp"
#include "spool/layers/base/layer_state.hpp"
#include "spool/layers/base/rebuilding.hpp"
#include "spool/layers/base/registry.hpp"
#include "spool/models/model_config.hpp"
#include "spool/models/weight_update.hpp"
#include "spool/tensor/locks.hpp"
#include "spool/tensor/output.hpp"

namespace spool::keras {
namespace {

namespace fs = std::filesystem;

constexpr const char* config_entry = "config.json";
constexpr const char* metadata_entry = "metadata.json";
constexpr const char* weights_entry = "model.weights.h5";
constexpr Index max_config_bytes = Index{1} << 25;

/// The bits of a random::Seed, in a dtype that a tensor has.
using SeedWords = std::array<std::int32_t, 4>;

/// A layer, and the prefix of its arrays.
struct Group {
  std::string prefix;
  const LayerBase* layer;
};

/// A layer has a group in each model that holds it, for a reader that does not see that it is shared.
void add_groups(const std::string& prefix, const LayerBase& layer, std::vector<Group>& groups) {
  if (!layer.state().built) return;
  groups.push_back({prefix, &layer});
  std::unordered_set<const LayerBase*> seen;
  for (const auto& [path, part] : layer.state().parts) {
    if (seen.insert(&part.base()).second) add_groups(prefix + path + "/", part.base(), groups);
  }
}

std::vector<Group> groups_of(const Model& model) {
  std::vector<Group> groups;
  add_groups("", model.base(), groups);
  return groups;
}

/// Keras saves no random state, and passes over this.
std::string seed_path(std::string_view prefix, std::size_t index) {
  return fmt::format("{}spool_seeds/{}", prefix, index);
}

std::string weights_file(const Model& model) {
  hdf5::Arrays arrays;
  for (const auto& [prefix, layer] : groups_of(model)) {
    const LayerBase::State& state = layer->state();
    for (std::size_t i = 0; i < state.weights.size(); ++i)
      arrays[weight_path(prefix, i)] = state.weights[i].variable.value();
    for (std::size_t i = 0; i < state.generators.size(); ++i) {
      const auto words = std::bit_cast<SeedWords>(state.generators[i].state());
      arrays[seed_path(prefix, i)] = Tensor({4}, std::vector(words.begin(), words.end()));
    }
  }
  if (model.compiled()) write_optimizer_state(model, arrays);
  return hdf5::write(arrays);
}

/// Gives the layers their weights and random states. After an error, none has changed.
WeightsReport restore_layers(const Model& model, hdf5::Arrays& arrays, bool skip_mismatch = false) {
  detail::WeightUpdate update(model);
  std::vector<std::pair<random::SeedGenerator, random::Seed>> seeds;
  std::unordered_set<const LayerBase*> restored;
  for (const auto& [prefix, layer] : groups_of(model)) {
    const LayerBase::State& state = layer->state();
    const std::vector<Tensor> values = take_weights(arrays, prefix);
    if (!restored.insert(layer).second) continue;
    if (values.size() != state.weights.size() && !skip_mismatch) {
      fail(R"({}: has {} weights; the file has {} in "{}vars")", layer->title(), state.weights.size(),
           values.size(), prefix);
    }
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (values.size() != state.weights.size()) {
        update.add_unexpected(weight_path(prefix, i));
        continue;
      }
      const Variable& weight = state.weights[i].variable;
      if (values[i].shape() != weight.shape() && !skip_mismatch) {
        fail(R"({}: the weight "{}" has the shape {}; the file's has {})", layer->title(), weight.name(),
             weight.shape(), values[i].shape());
      }
      update.add(weight, values[i]);
    }
    for (std::size_t i = 0; i < state.generators.size() && arrays.contains(seed_path(prefix, i)); ++i) {
      const Tensor& saved = arrays[seed_path(prefix, i)];
      if (saved.shape() != Shape{4} || saved.dtype() != DType::int32)
        fail("{}: its random state is damaged", layer->title());
      SeedWords words{};
      std::copy_n(saved.data<std::int32_t>(), words.size(), words.begin());
      seeds.emplace_back(state.generators[i], std::bit_cast<random::Seed>(words));
    }
  }
  for (const auto& entry : arrays) {
    const fs::path vars = fs::path(entry.first).parent_path();
    if (vars.filename() != "vars" || vars.parent_path().parent_path().filename() != "layers") continue;
    if (!skip_mismatch)
      fail(R"(has weights in "{}", for which the model has no layer)", vars.parent_path().string());
    update.add_unexpected(entry.first);
  }
  WeightsReport report = update.apply({.skip_mismatch = skip_mismatch});
  for (const auto& [generator, seed] : seeds) generator.set_state(seed);
  return report;
}

void warn(const Source& source, std::string_view message) {
  detail::warn(fmt::format("{}: {}", source.name(), message));
}

void restore_training(const Source& source, const Model& model, const Config& compile_config,
                      hdf5::Arrays& arrays, bool is_keras_2) try {
  if (compile_config.is_null() || compile_config == Config::dict()) return;
  model.compile_from_config(compile_config);
  const OptimizerState state(arrays, {});
  if (is_keras_2 && !state.is_fresh())
    return warn(source, "the optimizer's state is in the form of Keras 2, so the optimizer starts afresh");
  const bool names_optimizer = !compile_config["optimizer"].is_null();
  if (names_optimizer && !is_keras_2 && state.fits(model)) return state.restore(model);
  if (!names_optimizer) return warn(source, "names no optimizer, so the model has a fresh RMSprop");
  if (!state.is_fresh())
    warn(source, "the optimizer's state does not fit the trainable weights, so the optimizer starts afresh");
} catch (const Error& error) {
  fail("{}. To open the model without its compile settings, pass {{.compile = false}}", error.what());
}

Config read_json(const ZipReader& archive, const char* entry) {
  return parse_json(archive.read(entry, max_config_bytes));
}

hdf5::Arrays read_weights(const ZipReader& archive) {
  // Keras does not compress weights, and they hardly shrink if someone else does.
  return legacy::with_current_paths(hdf5::read(
      archive.read(weights_entry, std::min(max_file_bytes, (Index{1} << 26) + 16 * archive.size()))));
}

/// Its weights are zeros, and can hardly be more than `arrays` holds.
Model placeholder_model(const Config& config, const Config& metadata, const hdf5::Arrays& arrays) {
  Index elements = Index{1} << 20;  // to spare, so that a small misfit is reported with both shapes
  for (const auto& entry : arrays) elements += entry.second.size();
  const detail::PlaceholderWeights zeros(elements);
  return deserialize_model(config, metadata);
}

void check_custom_layers(const Layer& layer) {
  if (detail::is_custom(layer.base())) return detail::check_rebuilds(layer);
  for (const LayerBase::State::Part& part : layer.base().state().parts) check_custom_layers(part.layer);
}

std::string metadata() {
  const std::string date = [] {
    const auto no_fork = detail::delay_forks();
    return fmt::format("{:%Y-%m-%d@%H:%M:%S}", fmt::gmtime(std::time(nullptr)));
  }();
  Config entries = spool_metadata();
  entries.set("date_saved", date);
  return to_json(entries);
}

Config metadata_of(const ZipReader& archive) {
  return std::ranges::count(archive.names(), metadata_entry) > 0 ? read_json(archive, metadata_entry)
                                                                 : Config();
}

/// `settings` are those of the file's optimizer, if it names them.
WeightsReport restore(const Source& source, const Model& model, hdf5::Arrays arrays,
                      const std::function<Config()>& settings, const LoadWeightsOptions& options) {
  if (options.by_name) {
    fail(
        "pairs layers by their class and order, so by_name cannot be used. Save the weights as .safetensors, "
        "or pass {{.skip_mismatch = true}}");
  }
  if (!options.optimizer.value_or(model.compiled() != nullptr && !options.skip_mismatch))
    return restore_layers(model, arrays, options.skip_mismatch);

  const OptimizerState state(arrays, settings());
  const bool is_demanded = options.optimizer.has_value();
  const bool fits = state.fits(model);
  if (is_demanded && !fits)
    fail("has no optimizer's state that fits the compiled optimizer and the trainable weights");
  const std::string objection = fits && !is_demanded ? state.objection(model) : "";
  WeightsReport report = restore_layers(model, arrays, options.skip_mismatch);
  if (fits && objection.empty()) state.restore(model);
  if (!objection.empty() && !state.is_fresh())
    warn(source,
         fmt::format("the optimizer's state was left out, since {}. To take it, pass {{.optimizer = true}}",
                     objection));
  return report;
}

}  // namespace

void save(const Model& model, const Destination& destination) {
  check_custom_layers(model);
  Config config = serialize_layer(model);
  if (model.compiled()) config.set("compile_config", model.get_compile_config());
  const std::string text = to_json(config);
  // A model past the limits must fail now, and not when it is loaded.
  if (std::ssize(text) > max_config_bytes)
    fail("the config takes {} bytes; the limit is {}", text.size(), max_config_bytes);
  write_zip(destination,
            {{metadata_entry, metadata()}, {config_entry, text}, {weights_entry, weights_file(model)}});
}

void save_weights(const Model& model, const Destination& destination) {
  destination.write(weights_file(model));
}

WeightsReport load_archive_weights(const Model& model, const Source& source,
                                   const LoadWeightsOptions& options) {
  const ZipReader archive(source);
  const auto settings = [&] { return read_json(archive, config_entry)["compile_config"]["optimizer"]; };
  return restore(source, model, read_weights(archive), settings, options);
}

WeightsReport load_h5_weights(const Model& model, const Source& source, const LoadWeightsOptions& options) {
  legacy::H5File file(source.open().read_all());
  if (!file.is_legacy())
    return restore(
        source, model, legacy::with_current_paths(std::move(file.arrays())), [] { return Config(); },
        options);
  if (options.optimizer == true)
    fail("is in the older .h5 format, from which load_weights takes no optimizer's state");
  return file.restore_layers(model, options);
}

Model load_archive(const Source& source, const LoadOptions& options) {
  const ZipReader archive(source);
  const Config config = read_json(archive, config_entry);
  hdf5::Arrays arrays = read_weights(archive);
  const Config origin = metadata_of(archive);
  const bool is_keras_2 =
      origin["keras_version"].is_text() && origin["keras_version"].text().starts_with("2.");
  Model model = is_keras_2 ? placeholder_model(legacy::upgrade_model(config, true), spool_metadata(), arrays)
                           : placeholder_model(config, origin, arrays);
  restore_layers(model, arrays);
  if (is_keras_2) legacy::keep_hard_sigmoids(model);
  if (options.compile) {
    const Config& settings = config["compile_config"];
    restore_training(source, model, is_keras_2 ? legacy::upgrade_compile_config(settings) : settings, arrays,
                     is_keras_2);
  }
  return model;
}

Model load_h5(const Source& source, const LoadOptions& options) {
  legacy::H5File file(source.open().read_all());
  const Config config = file.json("model_config", max_config_bytes);
  if (config.is_null()) fail("holds only weights; build the model, then call load_weights");
  // A call's mode means in Keras 2 what it means in spool.
  const bool is_keras_2 = file.version().starts_with("2.");
  const Config origin = is_keras_2 ? spool_metadata() : Config::dict({{"keras_version", file.version()}});
  Model model = placeholder_model(legacy::upgrade_model(config, is_keras_2), origin, file.arrays());
  file.expect_same_resizing(model);
  if (!file.restore_layers(model, {.by_name = true}).all_matched())
    fail("is damaged: its weights are not those of its layers");
  if (is_keras_2) legacy::keep_hard_sigmoids(model);
  if (options.compile) {
    hdf5::Arrays state = file.take_optimizer_state();
    restore_training(source, model,
                     legacy::upgrade_compile_config(file.json("training_config", max_config_bytes)), state,
                     is_keras_2);
  }
  return model;
}

}  // namespace spool::keras
