#include "spool/layers/base/registry.hpp"

#include <map>
#include <typeindex>

#include "spool/config/keras_object.hpp"
#include "spool/layers/base/builtin.hpp"
#include "spool/layers/base/layer_state.hpp"

namespace spool {
namespace {

struct Registered {
  std::map<std::string, std::function<Layer()>> makers;
  std::map<std::type_index, std::string> names;
};

/// The caller holds `table_mutex`.
Registered& registered() {
  static Registered layers;
  return layers;
}

std::function<Layer()> find_builtin(const std::string& class_name) {
  using namespace layers;
  const auto no_fork = detail::delay_forks();
  static const auto builtins = [] {
    std::map<std::string, std::function<Layer()>> all;
    for (const Family& family :
         {activation_family(), attention_family(), convolution_family(), core_family(), einsum_family(),
          embedding_family(), image_family(), input_family(), merging_family(), normalization_family(),
          pooling_family(), recurrent_family(), regularization_family(), reshaping_family()}) {
      for (const Prototype& each : family) all.emplace(each.class_name, each.make);
    }
    return all;
  }();
  const auto found = builtins.find(class_name);
  return found == builtins.end() ? nullptr : found->second;
}

std::function<Layer()> find_registered(const Config& name) {
  const std::scoped_lock lock(detail::table_mutex);
  const auto found = registered().makers.find(name.is_text() ? name.text() : "");
  return found == registered().makers.end() ? nullptr : found->second;
}

/// That of the deserialize_layer which is running on this thread.
thread_local const std::function<Layer(const Config&)>* wrapped_reader = nullptr;

Layer new_layer(const Config& object) {
  const std::string& class_name = object["class_name"].text();
  // A Python class of the user's own may have the name of one of Keras's, and must not pass for it.
  std::function<Layer()> make = is_from_keras(object) ? find_builtin(class_name) : nullptr;
  if (!make) make = find_registered(object["registered_name"]);
  if (!make) make = find_registered(class_name);
  if (make) return make();
  if (class_name == "Lambda") return layers::unread_lambda();
  fail(R"(spool has no such layer. Write it as a LayerBase, and call spool::register_layer<YourClass>("{}") )"
       "before loading",
       class_name);
}

}  // namespace

void detail::register_layer(const std::string& name, const std::type_info& type,
                            std::function<Layer()> make) {
  if (name.empty() || name.back() == '>')
    fail(R"(register_layer: needs a class's name; received "{}")", name);
  const std::scoped_lock lock(detail::table_mutex);
  registered().makers[name].swap(make);
  registered().names[type] = name;
}

std::string detail::registered_name(const LayerBase& layer) {
  const std::type_info& type = layer.state().own_class->id();
  const std::scoped_lock lock(detail::table_mutex);
  const auto found = registered().names.find(type);
  return found == registered().names.end() ? "" : found->second;
}

Config serialize_layer(const Layer& layer) {
  const LayerBase& base = layer.base();
  const std::string module = base.keras_module();
  Config object = keras_object(module, layer.class_name(), layer.get_config());
  if (module.empty()) {
    const std::string name = detail::registered_name(base);
    object.set("module", {});
    object.set("registered_name", name.empty() ? layer.class_name() : name);
  }
  if (layer.built() && detail::role_of(layer) == detail::Role::model && layer.class_name() == "Sequential") {
    // Keras 3.16 leaves a Sequential unbuilt without this, even one that starts with an Input.
    const Config& input = object["config"]["layers"].items().front();
    object.set("build_config", Config::dict({{"input_shape", input["config"]["batch_shape"]}}));
  }
  return object;
}

Layer detail::read_wrapped(const Config& object) {
  return wrapped_reader != nullptr && *wrapped_reader ? (*wrapped_reader)(object) : deserialize_layer(object);
}

Layer deserialize_layer(const Config& object, const std::function<Layer(const Config&)>& read_wrapped) {
  const auto restore = [outer = wrapped_reader](auto*) { wrapped_reader = outer; };
  const std::unique_ptr<const std::function<Layer(const Config&)>, decltype(restore)> scope(
      wrapped_reader = &read_wrapped, restore);
  const std::string& class_name = object.at("class_name").text();
  const Config& config = object.at("config");
  const auto read = [&] {
    Layer made = new_layer(object);
    Fields::read(config, [&](Fields& field) { detail::all_fields(made.base(), field); });
    return made;
  };
  Layer layer = in_context([&] { return fmt::format("{} {}", class_name, config["name"]); }, read);
  layer.base().state().name_is_automatic = !config.contains("name");
  detail::validate(layer.base());
  return layer;
}

}  // namespace spool
