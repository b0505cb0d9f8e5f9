#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "spool/data/read_file.hpp"

struct zip;  // NOLINT(readability-identifier-naming): libzip's archive

namespace spool {

/// A ZIP archive, open for reading. Every error names the file.
class ZipReader {
 public:
  explicit ZipReader(const std::filesystem::path& path);

  /// The entries, in the archive's order.
  std::vector<std::string> names() const;
  bool contains(const std::string& name) const;
  /// An entry's content, checked against its CRC. One of more than `limit` bytes is refused unread.
  std::string read(const std::string& name, Index limit = max_file_bytes) const;

 private:
  std::string path_;
  Index file_size_;
  std::shared_ptr<::zip> archive_;
};

struct ZipEntry {
  std::string name{};
  /// Borrowed until write_zip returns.
  std::string_view bytes{};
  bool compress = false;
};

/// Replaces `path` with an archive of one or more entries, as replace_file does.
void write_zip(const std::filesystem::path& path, const std::vector<ZipEntry>& entries);

}  // namespace spool
