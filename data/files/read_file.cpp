#include "spool/data/files/read_file.hpp"

#include <cerrno>
#include <fstream>
#include <memory>

#include "spool/config/class_info.hpp"

namespace spool {

void rethrow_naming(const std::filesystem::path& path) try { throw; } catch (const Error& error) {
  if (!detail::is_plain_error() || std::string_view(error.what()).starts_with(path.string() + ": ")) throw;
  fail("{}: {}", path.string(), error.what());
} catch (const std::bad_alloc&) {
  fail("{}: there is not enough memory for its content", path.string());
}

void ByteStream::read_exactly(void* buffer, Index count) const {
  if (count > 0 && read(buffer, count) != count) fail("is cut short");
}

bool ByteStream::is_at_end() const {
  char extra = 0;
  return read(&extra, 1) == 0;
}

std::string ByteStream::read_all(Index limit) const {
  if (most_bytes > limit) fail("holds {} bytes; the limit is {}", most_bytes, limit);
  std::string bytes(static_cast<std::size_t>(most_bytes), '\0');
  read_exactly(bytes.data(), most_bytes);
  if (!is_at_end()) fail("holds more than its stated {} bytes", most_bytes);
  return bytes;
}

Index size_of_file(const std::filesystem::path& path) {
  std::error_code error;
  const auto size = std::filesystem::file_size(path, error);
  if (error) fail("{}: cannot read: {}", path.string(), error.message());
  return static_cast<Index>(size);
}

ByteStream open_file(const std::filesystem::path& path) {
  size_of_file(path);  // refuses a pipe, on which opening would wait
  const auto file = std::make_shared<std::ifstream>(path, std::ios::binary | std::ios::ate);
  if (!*file) fail("{}: cannot read: {}", path.string(), std::generic_category().message(errno));
  // The size is the open file's, since a save may have replaced the one at `path` by now.
  const Index size = file->tellg();
  file->seekg(0);
  return {[file](void* buffer, Index capacity) {
            return Index{file->read(static_cast<char*>(buffer), capacity).gcount()};
          },
          size};
}

std::string read_file(const std::filesystem::path& path) try {
  return open_file(path).read_all();
} catch (...) {
  rethrow_naming(path);
}

}  // namespace spool
