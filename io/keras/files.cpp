// .keras and .weights.h5 files. The first is a ZIP archive of config.json, metadata.json and one of the
// second.

#include <fmt/chrono.h>

#include <algorithm>
#include <array>
#include <bit>
#include <ctime>
#include <unordered_set>

#include "spool/autograd/ops/create.hpp"
#include "spool/data/files/atomic_file.hpp"
#include "spool/data/files/zip.hpp"
#include "spool/io/keras/file_format.hpp"
#include "spool/io/keras/optimizer_state.hpp"
#include "spool/io/keras/weight_paths.hpp"
#include "spool/layers/base/layer_state.hpp"
#include "spool/layers/base/rebuilding.hpp"
#include "spool/layers/base/registry.hpp"
#include "spool/models/model_config.hpp"
#include "spool/tensor/locks.hpp"

namespace spool {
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

/// Gives the layers their weights and random states: all of them or, if any does not fit, none.
void restore_layers(const Model& model, hdf5::Arrays& arrays) {
  std::vector<std::pair<Variable, Tensor>> weights;
  std::vector<std::pair<random::SeedGenerator, random::Seed>> seeds;
  std::unordered_set<const LayerBase*> restored;
  for (const auto& [prefix, layer] : groups_of(model)) {
    const LayerBase::State& state = layer->state();
    const std::vector<Tensor> values = take_weights(arrays, prefix);
    if (!restored.insert(layer).second) continue;
    if (values.size() != state.weights.size()) {
      fail(R"({}: has {} weights; the file has {} in "{}vars")", layer->title(), state.weights.size(),
           values.size(), prefix);
    }
    for (std::size_t i = 0; i < values.size(); ++i) {
      const Variable& weight = state.weights[i].variable;
      if (values[i].shape() != weight.shape()) {
        fail(R"({}: the weight "{}" has the shape {}; the file's has {})", layer->title(), weight.name(),
             weight.shape(), values[i].shape());
      }
      weights.emplace_back(weight, ops::cast(values[i], weight.dtype()));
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
    const fs::path group = fs::path(entry.first).parent_path().parent_path();
    if (entry.first.ends_with("/vars/0") && group.parent_path().filename() == "layers") {
      fail(R"(has weights in "{}", for which the model has no layer)", group.string());
    }
  }
  for (auto& [weight, value] : weights) weight.assign(std::exchange(value, {}));
  for (const auto& [generator, seed] : seeds) generator.set_state(seed);
}

void warn(const fs::path& path, std::string_view message) {
  fmt::print(stderr, "spool: {}: {}\n", path.string(), message);
}

void restore_training(const fs::path& path, const Model& model, const Config& compile_config,
                      hdf5::Arrays& arrays) try {
  model.compile_from_config(compile_config);
  const OptimizerState state(arrays, {});
  const bool names_optimizer = !compile_config["optimizer"].is_null();
  if (names_optimizer && state.fits(model)) return state.restore(model);
  if (!names_optimizer) return warn(path, "names no optimizer, so the model has a fresh RMSprop");
  if (!state.is_fresh())
    warn(path, "the optimizer's state does not fit the trainable weights, so the optimizer starts afresh");
} catch (const Error& error) {
  fail("{}. To open the model without its compile settings, pass {{.compile = false}}", error.what());
}

Config read_json(const ZipReader& archive, const char* entry) {
  return parse_json(archive.read(entry, max_config_bytes));
}

hdf5::Arrays read_weights(const ZipReader& archive) {
  // Keras does not compress weights, and they hardly shrink if someone else does.
  return hdf5::read(
      archive.read(weights_entry, std::min(max_file_bytes, (Index{1} << 26) + 16 * archive.size())));
}

/// Its weights are zeros, and can hardly be more than `arrays` holds.
Model placeholder_model(const Config& config, const Config& metadata, const hdf5::Arrays& arrays) {
  Index elements = Index{1} << 20;  // to spare, so that a small misfit is reported with both shapes
  for (const auto& entry : arrays) elements += entry.second.size();
  const detail::PlaceholderWeights zeros(elements);
  return deserialize_model(config, metadata);
}

void expect_weights(const Model& model) {
  if (!model.built()) fail("{} has no weights until it has an Input or has seen data", model.base().title());
}

void check_custom_layers(const Layer& layer) {
  if (detail::is_custom(layer.base())) return detail::check_rebuilds(layer);
  for (const LayerBase::State::Part& part : layer.base().state().parts) check_custom_layers(part.layer);
}

void check_target(const fs::path& path, std::string_view ending, const SaveOptions& options) {
  if (!path.string().ends_with(ending))
    fail(R"(the name must end in "{}", or Keras will not open it)", ending);
  if (std::error_code unknown; !options.overwrite && fs::exists(path, unknown))
    fail("exists, and overwrite is false");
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

}  // namespace

void Model::save(const fs::path& path, const SaveOptions& options) const try {
  check_target(path, ".keras", options);
  expect_weights(*this);
  check_custom_layers(*this);
  Config config = serialize_layer(*this);
  if (compiled()) config.set("compile_config", get_compile_config());
  const std::string text = to_json(config);
  // A model past the limits must fail now, and not when it is loaded.
  if (std::ssize(text) > max_config_bytes)
    fail("the config takes {} bytes; the limit is {}", text.size(), max_config_bytes);
  write_zip(path, {{metadata_entry, metadata()}, {config_entry, text}, {weights_entry, weights_file(*this)}});
} catch (...) {
  rethrow_naming(path);
}

void Model::save_weights(const fs::path& path, const SaveOptions& options) const try {
  check_target(path, ".weights.h5", options);
  expect_weights(*this);
  write_file(path, weights_file(*this));
} catch (...) {
  rethrow_naming(path);
}

void Model::load_weights(const fs::path& path, const LoadWeightsOptions& options) const try {
  expect_weights(*this);
  std::optional<ZipReader> archive;
  if (format_of(path) == FileFormat::keras) archive.emplace(path);
  hdf5::Arrays arrays = archive ? read_weights(*archive) : hdf5::read(read_file(path));
  const auto is_current = [](const auto& entry) {
    return fs::path(entry.first).parent_path().filename() == "vars";
  };
  if (!arrays.empty() && std::ranges::none_of(arrays, is_current)) {
    fail(
        R"(is in the older .h5 format. Load it in Keras 3, then call model.save_weights("model.weights.h5"))");
  }
  if (!options.optimizer.value_or(compiled() != nullptr)) return restore_layers(*this, arrays);

  const OptimizerState state(
      arrays, archive ? read_json(*archive, config_entry)["compile_config"]["optimizer"] : Config());
  const bool is_demanded = options.optimizer.has_value();
  const bool fits = state.fits(*this);
  if (is_demanded && !fits)
    fail("has no optimizer's state that fits the compiled optimizer and the trainable weights");
  const std::string objection = fits && !is_demanded ? state.objection(*this) : "";
  restore_layers(*this, arrays);
  if (fits && objection.empty()) state.restore(*this);
  if (!objection.empty() && !state.is_fresh())
    warn(path,
         fmt::format("the optimizer's state was left out, since {}. To take it, pass {{.optimizer = true}}",
                     objection));
} catch (...) {
  rethrow_naming(path);
}

Model load_model(const fs::path& path, const LoadOptions& options) try {
  if (format_of(path) == FileFormat::hdf5) {
    if (path.string().ends_with(".weights.h5"))
      fail("holds only weights; build the model, then call load_weights");
    fail(
        R"(is in the older .h5 format. Convert it in Python: keras.models.load_model("model.h5", compile=False).save("model.keras"))");
  }
  const ZipReader archive(path);
  const Config config = read_json(archive, config_entry);
  hdf5::Arrays arrays = read_weights(archive);
  const bool has_metadata = std::ranges::count(archive.names(), metadata_entry) > 0;
  const Config origin = has_metadata ? read_json(archive, metadata_entry) : Config();
  Model model = placeholder_model(config, origin, arrays);
  restore_layers(model, arrays);
  const Config& compile_config = config["compile_config"];
  if (options.compile && !compile_config.is_null() && compile_config != Config::dict()) {
    restore_training(path, model, compile_config, arrays);
  }
  return model;
} catch (...) {
  rethrow_naming(path);
}

}  // namespace spool
