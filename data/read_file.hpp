#pragma once

#include <algorithm>
#include <filesystem>
#include <iosfwd>
#include <string>

#include "spool/tensor/shape.hpp"

namespace spool {

/// The most that a file, or one entry of an archive, may hold once decompressed: 16 GiB.
inline constexpr Index max_file_bytes = Index{1} << 34;

/// Deflate cannot shrink data by more than this, so a file that claims more is damaged.
inline constexpr Index max_deflate_ratio = 1032;

/// The size of a file in bytes. A missing file or a folder is an Error that names it.
Index size_of_file(const std::filesystem::path& path);

/// A file, open for reading bytes. One that cannot be opened is an Error that names it.
std::ifstream open_file(const std::filesystem::path& path);

/// The whole of a file of up to max_file_bytes.
std::string read_file(const std::filesystem::path& path);

/// Everything that `read(buffer, capacity)` gives until it returns 0, or `expected` bytes and one more if it
/// gives too much. Memory grows with what arrives, so a false `expected` costs nothing.
template <class Read>
std::string read_up_to(Index expected, const Read& read) {
  constexpr Index first_capacity = Index{1} << 26;
  std::string bytes;
  Index size = 0;
  for (Index count = 1; count > 0 && size <= expected; size += count) {
    const Index capacity = std::min(expected + 1, std::max(first_capacity, 2 * size));
    if (size == std::ssize(bytes)) bytes.resize(static_cast<std::size_t>(capacity));
    count = read(bytes.data() + size, std::ssize(bytes) - size);
  }
  bytes.resize(static_cast<std::size_t>(size));
  return bytes;
}

}  // namespace spool
