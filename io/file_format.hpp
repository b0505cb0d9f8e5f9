#pragma once

#include "spool/data/files/source.hpp"

namespace spool {

enum class FileFormat { keras, hdf5, safetensors, onnx };

/// What a file is, by its content; ONNX has no signature, so its extension tells, or in memory its first
/// field. Any other file is an error that says what it seems to be.
FileFormat format_of(const Source& source);

}  // namespace spool
