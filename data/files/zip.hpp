#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "spool/data/files/source.hpp"

struct zip;  // NOLINT(readability-identifier-naming): libzip's archive

namespace spool {

struct ZipReaderOptions {
  /// No checksum covers the entries' names, but each is stored twice. This compares the two headers,
  /// unless the archive was written as a stream.
  bool compare_headers = false;
};

/// A ZIP archive, open for reading.
class ZipReader {
 public:
  /// Bytes in memory must outlive it.
  explicit ZipReader(const Source& source, ZipReaderOptions options = {});

  /// The bytes that the archive itself takes.
  Index size() const { return size_; }
  /// The entries, in the archive's order.
  const std::vector<std::string>& names() const { return names_; }
  /// An entry's content, which is checked against its CRC at the end. The reader must outlive it.
  ByteStream open(const std::string& name) const;
  /// All of that. An entry of more than `limit` bytes is refused unread.
  std::string read(const std::string& name, Index limit = max_file_bytes) const;

 private:
  std::string name_;
  Index size_ = 0;
  std::shared_ptr<::zip> archive_;
  std::vector<std::string> names_;
};

struct ZipEntry {
  std::string name{};
  /// Borrowed until write_zip returns.
  std::string_view bytes{};
  bool compress = false;
};

/// Writes an archive of one or more entries. A file is replaced as replace_file does.
void write_zip(const Destination& destination, const std::vector<ZipEntry>& entries);

}  // namespace spool
