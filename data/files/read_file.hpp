#pragma once

// What the readers of files share: limits, a stream of bytes, and errors that name the file.

#include <filesystem>
#include <functional>
#include <string>

#include "spool/tensor/shape.hpp"

namespace spool {

/// The most that a file, or one entry of an archive, may hold once decompressed: 16 GiB.
inline constexpr Index max_file_bytes = Index{1} << 34;

/// Deflate cannot shrink data by more than this, so a file that claims more is damaged.
inline constexpr Index max_deflate_ratio = 1032;

/// For a catch block. Throws the caught Error again with `path` in front, unless that is there already. A
/// failed allocation becomes such an Error too, and any other exception goes on as it is.
[[noreturn]] void rethrow_naming(const std::filesystem::path& path);

/// The bytes of a file, in order. Its errors leave naming the file to the caller.
struct ByteStream {
  /// Fills as much of a buffer as is left, and returns that count.
  std::function<Index(void* buffer, Index capacity)> read{};
  /// The most that the stream could hold.
  Index most_bytes = 0;

  /// Fills the whole buffer, or fails because the file is cut short.
  void read_exactly(void* buffer, Index count) const;
  /// Whether nothing is left. A format's checksum is tested only when this finds the end.
  bool is_at_end() const;
  /// The whole of a stream that holds just `most_bytes`. More than `limit` is refused unread.
  std::string read_all(Index limit = max_file_bytes) const;
};

// A missing file or a folder is an Error that names it.

Index size_of_file(const std::filesystem::path& path);
ByteStream open_file(const std::filesystem::path& path);
std::string read_file(const std::filesystem::path& path);

}  // namespace spool
