#pragma once

// A model's graph in the form of a .keras file's config.json.

#include "spool/models/model.hpp"

namespace spool {

/// What a file's metadata.json must say for a config of spool's to be read as it was meant.
Config spool_metadata();

/// The part of the model's config that describes its layers and how they connect.
Config graph_config(const Network& network);

/// A new model, with new weights, from what serialize_layer gave for one. `metadata` is the file's
/// metadata.json, which says what a call's mode means, or null if the file has none.
Model deserialize_model(const Config& object, const Config& metadata);

}  // namespace spool
