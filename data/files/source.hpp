#pragma once

// The two places that a file's bytes may be in, so that each reader and writer is written once.

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "spool/data/files/read_file.hpp"

namespace spool {

/// Borrows `bytes`.
ByteStream stream_of(std::string_view bytes);

/// A file to read, or its bytes, which are borrowed.
class Source {
 public:
  Source(std::filesystem::path path) : path_(std::move(path)) {}
  Source(std::span<const std::byte> bytes)
      : bytes_(reinterpret_cast<const char*>(bytes.data()), bytes.size()) {}

  /// Nothing for bytes in memory.
  const std::optional<std::filesystem::path>& path() const { return path_; }
  /// What errors call it.
  std::string name() const;

  ByteStream open() const;
  /// All the bytes: in place if they are in memory, and else in `buffer`. More than `limit` is refused
  /// unread.
  std::string_view view(std::string& buffer, Index limit = max_file_bytes) const;

 private:
  std::optional<std::filesystem::path> path_;
  std::string_view bytes_;
};

/// A file to replace, or a vector to fill, which is borrowed.
class Destination {
 public:
  Destination(std::filesystem::path path) : path_(std::move(path)) {}
  Destination(std::vector<std::byte>& bytes) : bytes_(&bytes) {}

  /// Nothing for a vector.
  const std::optional<std::filesystem::path>& path() const { return path_; }
  /// Null for a file.
  std::vector<std::byte>* bytes() const { return bytes_; }
  /// What errors call it.
  std::string name() const;

  /// An earlier file stays whole until the new one is.
  void write(std::string_view content) const;
  /// The same, and a vector takes `content` over.
  void write(std::vector<std::byte>&& content) const;

 private:
  std::optional<std::filesystem::path> path_;
  std::vector<std::byte>* bytes_ = nullptr;
};

}  // namespace spool
