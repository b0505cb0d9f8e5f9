#pragma once

// Ops between a model's layers. Keras lists each as it lists a layer, so each is wrapped in one.

#include <string_view>
#include <vector>

#include "spool/autograd/symbolic.hpp"
#include "spool/layers/layer.hpp"

namespace spool::detail {

/// The layer that runs a node's op on its symbolic inputs, and holds the constant ones.
Layer operation_of(const Node& node);

/// Such a layer's entry in a Functional model's config, given those of its input tensors. Keras 3.8 takes no
/// name for an op that has options, so that is left out unless it is `needed`.
Config write_operation(const Layer& operation, const std::vector<Config>& inputs, bool name_is_needed);

/// Whether the entries of that Python module are ops.
bool is_module_of_ops(std::string_view module);
/// A layer that adds the entry's op to a graph when it is called. With `casts_inputs`, it first casts them to
/// floats.
Layer read_operation(const Config& entry, bool casts_inputs);
/// The `keras_history` of each input that this layer takes, from the entry's inbound node.
std::vector<const Config*> operation_inputs(const Config& node);

}  // namespace spool::detail
