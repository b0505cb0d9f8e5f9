#include "spool/data/read_file.hpp"

#include <fstream>

namespace spool {

Index size_of_file(const std::filesystem::path& path) {
  std::error_code error;
  const auto size = std::filesystem::file_size(path, error);
  if (error) fail("{}: cannot read: {}", path.string(), error.message());
  return static_cast<Index>(size);
}

std::ifstream open_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("{}: cannot read: {}", path.string(), std::generic_category().message(errno));
  return file;
}

std::string read_file(const std::filesystem::path& path) {
  const Index size = size_of_file(path);
  if (size > max_file_bytes) fail("{}: holds {} bytes; the limit is {}", path.string(), size, max_file_bytes);
  std::string bytes(static_cast<std::size_t>(size), '\0');
  if (!open_file(path).read(bytes.data(), size)) fail("{}: could not be read to its end", path.string());
  return bytes;
}

}  // namespace spool
