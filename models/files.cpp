// .keras and .weights.h5 files. The first is a ZIP archive of config.json, metadata.json and one of the
// second.

#include <fmt/chrono.h>

#include <algorithm>
#include <array>
#include <bit>
#include <ctime>
#include <unordered_set>

#include "spool/autograd/ops/create.hpp"
#include "spool/data/atomic_file.hpp"
#include "spool/data/zip.hpp"
#include "spool/layers/layer_state.hpp"
#include "spool/layers/registry.hpp"
#include "spool/models/hdf5.hpp"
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

std::string weight_path(std::string_view prefix, std::size_t index) {
  return fmt::format("{}vars/{}", prefix, index);
}
/// Keras saves no random state, and passes over this.
std::string seed_path(std::string_view prefix, std::size_t index) {
  return fmt::format("{}spool_seeds/{}", prefix, index);
}

std::vector<Variable> optimizer_variables(const Model& model) {
  return model.compiled() ? model.optimizer().variables(model.trainable_weights()) : std::vector<Variable>();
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
  const std::vector<Variable> moments = optimizer_variables(model);
  for (std::size_t i = 0; i < moments.size(); ++i) arrays[weight_path("optimizer/", i)] = moments[i].value();
  return hdf5::write(arrays);
}

/// Removes a group's arrays from `arrays`, in their order.
std::vector<Tensor> take_weights(hdf5::Arrays& arrays, std::string_view prefix) {
  std::vector<Tensor> values;
  while (auto found = arrays.extract(weight_path(prefix, values.size()))) {
    if (!found.mapped().defined())
      fail(R"("{}" must be float32, float64, int32, int64 or uint8)", found.key());
    values.push_back(std::move(found.mapped()));
  }
  return values;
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

/// Returns whether the values fit. An optimizer that has taken no step is saved as its scalars alone.
bool restore_optimizer(const Model& model, const std::vector<Tensor>& values) {
  const std::vector<Variable> scalars = model.optimizer().variables({});
  const bool is_fresh = values.size() == scalars.size() && values[0].size() == 1 && values[0].item() == 0;
  const std::vector<Variable> variables =
      is_fresh && model.optimizer().iterations() == 0 ? scalars : optimizer_variables(model);
  if (!std::ranges::equal(values, variables, {}, &Tensor::shape, &Variable::shape)) return false;
  for (std::size_t i = 0; i < values.size(); ++i)
    variables[i].assign(ops::cast(values[i], variables[i].dtype()));
  return true;
}

void restore_training(const Model& model, const Config& compile_config, hdf5::Arrays& arrays) try {
  model.compile_from_config(compile_config);
  const std::vector<Tensor> values = take_weights(arrays, "optimizer/");
  if (!values.empty() && !restore_optimizer(model, values)) {
    fail("the optimizer's state does not fit the trainable weights, as when layers are frozen after compile");
  }
} catch (const Error& error) {
  fail("{}. To open the model without its compile settings, pass {{.compile = false}}", error.what());
}

/// What is at `path` may be a model in a format that spool does not read.
void refuse_other_formats(const fs::path& path) {
  if (std::error_code unknown; fs::is_directory(path, unknown)) {
    fail(R"(is a folder. Open it in Keras, then call model.save("model.keras"))");
  }
  std::string start(hdf5::signature.size(), '\0');
  open_file(path).read(start.data(), std::ssize(start));
  if (start != hdf5::signature) return;
  if (path.string().ends_with(".weights.h5"))
    fail("holds only weights; build the model, then call load_weights");
  fail(
      R"(is in the older .h5 format. Convert it in Python: keras.models.load_model("model.h5").save("model.keras"))");
}

hdf5::Arrays read_weights(const ZipReader& archive) {
  // Keras does not compress weights, and they hardly shrink if someone else does.
  return hdf5::read(
      archive.read(weights_entry, std::min(max_file_bytes, (Index{1} << 26) + 16 * archive.size())));
}

/// Its weights are zeros, and can hardly be more than `arrays` holds.
Model blank_model(const Config& config, const Config& metadata, const hdf5::Arrays& arrays) {
  Index elements = Index{1} << 20;  // to spare, so that a small misfit is reported with both shapes
  for (const auto& entry : arrays) elements += entry.second.size();
  const detail::BlankWeights blank(elements);
  return deserialize_model(config, metadata);
}

void expect_weights(const Model& model) {
  if (!model.built()) fail("{} has no weights until it has an Input or has seen data", model.base().title());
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
  return to_json(Config::dict({{"keras_version", "3.8.0"}, {"date_saved", date}, {"saved_by", "spool"}}));
}

}  // namespace

void Model::save(const fs::path& path, const SaveOptions& options) const try {
  check_target(path, ".keras", options);
  expect_weights(*this);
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

void Model::load_weights(const fs::path& path) const try {
  expect_weights(*this);
  hdf5::Arrays arrays =
      path.extension() == ".keras" ? read_weights(ZipReader(path)) : hdf5::read(read_file(path));
  const auto is_current = [](const auto& entry) {
    return fs::path(entry.first).parent_path().filename() == "vars";
  };
  if (!arrays.empty() && std::ranges::none_of(arrays, is_current)) {
    fail(
        R"(is in the older .h5 format. Load it in Keras 3, then call model.save_weights("model.weights.h5"))");
  }
  const std::vector<Tensor> moments = take_weights(arrays, "optimizer/");
  restore_layers(*this, arrays);
  if (compiled() && !moments.empty()) restore_optimizer(*this, moments);
} catch (...) {
  rethrow_naming(path);
}

Model load_model(const fs::path& path, const LoadOptions& options) try {
  refuse_other_formats(path);
  const ZipReader archive(path);
  const Config config = parse_json(archive.read(config_entry, max_config_bytes));
  hdf5::Arrays arrays = read_weights(archive);
  const bool has_metadata = std::ranges::count(archive.names(), metadata_entry) > 0;
  const Config origin = has_metadata ? parse_json(archive.read(metadata_entry, max_config_bytes)) : Config();
  Model model = blank_model(config, origin, arrays);
  restore_layers(model, arrays);
  const Config& compile_config = config["compile_config"];
  if (options.compile && !compile_config.is_null() && compile_config != Config::dict()) {
    restore_training(model, compile_config, arrays);
  }
  return model;
} catch (...) {
  rethrow_naming(path);
}

}  // namespace spool
