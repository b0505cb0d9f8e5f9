#pragma once

// A model's graph in the form of a .keras file's config.json.

#include "spool/models/model.hpp"

namespace spool {

/// The part of the model's config that describes its layers and how they connect.
Config graph_config(const Network& network);

/// A new model, with new weights, from what serialize_layer gave for one.
Model deserialize_model(const Config& object, const Config& metadata);

}  // namespace spool
