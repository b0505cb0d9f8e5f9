#include "spool/data/files/source.hpp"

#include "spool/data/files/atomic_file.hpp"

namespace spool {
namespace {

constexpr const char* name_in_memory = "the file in memory";

}  // namespace

ByteStream stream_of(std::string_view bytes) {
  return {[bytes](void* buffer, Index capacity) mutable {
            const std::size_t count =
                bytes.copy(static_cast<char*>(buffer), static_cast<std::size_t>(capacity));
            bytes.remove_prefix(count);
            return static_cast<Index>(count);
          },
          std::ssize(bytes)};
}

std::string Source::name() const { return path_ ? path_->string() : name_in_memory; }

ByteStream Source::open() const { return path_ ? open_file(*path_) : stream_of(bytes_); }

std::string_view Source::view(std::string& buffer, Index limit) const {
  if (!path_ && std::ssize(bytes_) <= limit) return bytes_;
  return buffer = open().read_all(limit);
}

std::string Destination::name() const { return path_ ? path_->string() : name_in_memory; }

void Destination::write(std::string_view content) const {
  if (path_) return write_file(*path_, content);
  const std::span<const std::byte> bytes = std::as_bytes(std::span(content));
  bytes_->assign(bytes.begin(), bytes.end());
}

void Destination::write(std::vector<std::byte>&& content) const {
  if (path_) return write_file(*path_, {reinterpret_cast<const char*>(content.data()), content.size()});
  *bytes_ = std::move(content);
}

}  // namespace spool
