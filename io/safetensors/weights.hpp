#pragma once

// A model's weights in a safetensors file, under the paths of named_weights().

#include "spool/data/files/source.hpp"
#include "spool/models/model.hpp"

namespace spool::safetensors {

void save_weights(const Model& model, const Destination& destination, const std::string& dtype);
WeightsReport load_weights(const Model& model, const Source& source, const LoadWeightsOptions& options);

}  // namespace spool::safetensors
