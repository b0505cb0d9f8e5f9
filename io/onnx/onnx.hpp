#pragma once

// What load_model and Model::save do with a .onnx file. The errors leave naming the file to the caller.

#include <vector>

#include "spool/data/files/source.hpp"
#include "spool/models/model.hpp"

namespace spool::onnx {

/// A model of ordinary layers and ops, with the file's layout at its ends and the channels last inside.
/// `input_shapes`, if given, has a shape for each input, and fixes sizes that the file leaves open.
Model load(const Source& source, const std::vector<Shape>& input_shapes = {});

/// Writes what a built model computes at inference, with its batch size open.
void save(const Model& model, const Destination& destination);

}  // namespace spool::onnx
