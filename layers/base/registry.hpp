#pragma once

// The layers that a file may name.

#include <functional>
#include <string>
#include <typeinfo>

#include "spool/layers/layer.hpp"

namespace spool {

namespace detail {
void register_layer(const std::string& name, const std::type_info& type, std::function<Layer()> make);
/// Makes the layer that a wrapper's options hold, for its fields().
Layer read_wrapped(const Config& object);
/// The name that the layer's class was registered under, or "".
std::string registered_name(const LayerBase& layer);
}  // namespace detail

/// Lets save and load_model handle a layer of your own. Loading makes a `T` from `arguments`, then reads
/// its fields(). For a Python class registered with Keras, `name` is "Package>Class" or just "Class".
template <std::derived_from<LayerBase> T, class... Args>
void register_layer(const std::string& name, Args... arguments) {
  detail::register_layer(name, detail::class_id<T>(), [=] { return Layer(T(arguments...)); });
}

/// A layer as Keras writes it: its class and its options.
Config serialize_layer(const Layer& layer);
/// A new layer from that form. It runs no code but that of built-in and registered layers.
/// `read_wrapped` makes the layer inside a TimeDistributed, which may be a model.
Layer deserialize_layer(const Config& object, const std::function<Layer(const Config&)>& read_wrapped = {});

}  // namespace spool
