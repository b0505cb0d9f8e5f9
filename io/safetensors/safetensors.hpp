#pragma once

// The safetensors format, in which Hugging Face's hub keeps weights: a JSON header, then plain arrays.

#include <cstddef>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "spool/tensor/tensor.hpp"

namespace spool {

/// The file's arrays by name. float16 and bfloat16 become float32, bool becomes uint8, and other integers
/// become int32 if every value fits. Any other type is refused.
std::map<std::string, Tensor> load_safetensors(const std::filesystem::path& path);
/// The same from the bytes of a file. The arrays are copies.
std::map<std::string, Tensor> load_safetensors(std::span<const std::byte> bytes);

/// The notes in the file's header, such as {"format", "pt"}.
std::map<std::string, std::string> load_safetensors_metadata(const std::filesystem::path& path);
std::map<std::string, std::string> load_safetensors_metadata(std::span<const std::byte> bytes);

struct SaveSafetensorsOptions {
  /// "float16", "bfloat16" or "float32" rounds the floats to that type; one too large for it is an error.
  std::string dtype{};
  std::map<std::string, std::string> metadata{};
};

/// An earlier file stays whole until the new one is.
void save_safetensors(const std::filesystem::path& path, const std::map<std::string, Tensor>& arrays,
                      const SaveSafetensorsOptions& options = {});
/// The bytes of that file.
std::vector<std::byte> save_safetensors_to_memory(const std::map<std::string, Tensor>& arrays,
                                                  const SaveSafetensorsOptions& options = {});

}  // namespace spool
