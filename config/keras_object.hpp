#pragma once

// Tells Keras's own classes and functions from a user's, which may have the same names.

#include <string>

#include "spool/config/config.hpp"

namespace spool {

/// Whether the object's module is one of Keras's. Keras 3.0 names those under `keras.src`.
inline bool is_from_keras(const Config& object) {
  const Config& module = object["module"];
  return module.is_text() && (module == "keras" || module.text().starts_with("keras."));
}

/// The name of the object's class or function. One from another Python module is refused.
inline const std::string& keras_name(const Config& object) {
  const bool is_function = object.at("class_name") == "function";
  const std::string& name = object.at(is_function ? "config" : "class_name").text();
  // Before 3.16, Keras puts every function in "builtins".
  const bool may_be_keras = !object.contains("module") || (is_function && object["module"] == "builtins");
  if (may_be_keras || is_from_keras(object)) return name;
  fail(R"("{}" is not Keras's own but Python code, which spool never runs)", name);
}

}  // namespace spool
