#pragma once

// What the functions of safetensors.hpp do, for a file or for memory. Errors name the file.

#include "spool/data/files/source.hpp"
#include "spool/io/safetensors/safetensors.hpp"

namespace spool::safetensors {

std::map<std::string, Tensor> read(const Source& source);
std::map<std::string, std::string> read_metadata(const Source& source);
void write(const Destination& destination, const std::map<std::string, Tensor>& arrays,
           const SaveSafetensorsOptions& options);

}  // namespace spool::safetensors
