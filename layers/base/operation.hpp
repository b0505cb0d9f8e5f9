#pragma once

// Ops between a model's layers. Keras lists each as it lists a layer, so each is wrapped in one.

#include <string>
#include <vector>

#include "spool/autograd/symbolic.hpp"
#include "spool/layers/layer.hpp"

namespace spool::detail {

/// The layer that runs a node's op on its symbolic inputs, and holds the constant ones.
Layer operation_of(const Node& node);

/// The keras.ops node of that class. In `arguments`, null stands for a tensor of the graph.
Layer make_operation(const std::string& class_name, const std::vector<Config>& arguments,
                     const std::string& name);
/// The arguments in that form.
std::vector<Config> operation_arguments(const Layer& operation);

}  // namespace spool::detail
