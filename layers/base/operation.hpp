#pragma once

// The nodes that arithmetic on symbolic tensors leaves in a graph: keras.ops's, which are not layers to
// Keras.

#include <string>
#include <vector>

#include "spool/layers/layer.hpp"

namespace spool::detail {

/// `class_name` is Keras's, such as "TrueDivide". `arguments` has each constant operand, and null for each
/// that is an input.
Layer make_operation(const std::string& class_name, const std::vector<Config>& arguments,
                     const std::string& name = {});

/// The same list, as a file holds it.
std::vector<Config> operation_arguments(const Layer& operation);

}  // namespace spool::detail
