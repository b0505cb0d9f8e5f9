#pragma once

// Keras's files. A .keras file is a ZIP archive of config.json, metadata.json and a .weights.h5 file. The
// older .h5 holds all three in one HDF5 file. Errors leave naming the file to the caller.

#include "spool/data/files/source.hpp"
#include "spool/models/model.hpp"

namespace spool::keras {

void save(const Model& model, const Destination& destination);
void save_weights(const Model& model, const Destination& destination);

Model load_archive(const Source& source, const LoadOptions& options);
Model load_h5(const Source& source, const LoadOptions& options);

WeightsReport load_archive_weights(const Model& model, const Source& source,
                                   const LoadWeightsOptions& options);
/// From a .weights.h5 file, or an older .h5 file with or without its model.
WeightsReport load_h5_weights(const Model& model, const Source& source, const LoadWeightsOptions& options);

}  // namespace spool::keras
