#include "spool/data/files/zip.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <unistd.h>
#include <zip.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <limits>

#include "spool/data/files/atomic_file.hpp"
#include "spool/tensor/locks.hpp"

namespace spool {
namespace {

std::string describe(int code) {
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  std::string text = zip_error_strerror(&error);
  zip_error_fini(&error);
  return text;
}

bool add(zip_t* archive, const ZipEntry& entry) {
  zip_source_t* source = zip_source_buffer(archive, entry.bytes.data(), entry.bytes.size(), 0);
  if (source == nullptr) return false;
  const zip_int64_t index = zip_file_add(archive, entry.name.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) {
    zip_source_free(source);
    return false;
  }
  constexpr zip_uint32_t zlib_default_level = 6;
  return zip_set_file_compression(archive, static_cast<zip_uint64_t>(index),
                                  entry.compress ? ZIP_CM_DEFLATE : ZIP_CM_STORE, zlib_default_level) == 0;
}

/// The archive in `source`, which it takes over. Null on failure, with the reason in `code`.
zip_t* open_in(zip_source_t* source, int flags, int& code) {
  if (source == nullptr) throw std::bad_alloc();
  zip_error_t error;
  zip_error_init(&error);
  zip_t* archive = zip_open_from_source(source, flags, &error);
  if (archive == nullptr) zip_source_free(source);
  code = zip_error_code_zip(&error);
  zip_error_fini(&error);
  return archive;
}

/// Likewise, and gives the size of what it opened.
zip_t* open_archive(const Source& source, int flags, int& code, Index& size) {
  if (!source.path()) {
    std::string unused;
    const std::string_view bytes = source.view(unused, std::numeric_limits<Index>::max());
    size = std::ssize(bytes);
    return open_in(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr), flags, code);
  }
  size_of_file(*source.path());  // refuses a folder or a pipe
  // Given a name, libzip would take the size of one file and, if a save came between, the bytes of another.
  const int file = ::open(source.path()->c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) fail("{}: cannot read: {}", source.name(), std::generic_category().message(errno));
  size = ::lseek(file, 0, SEEK_END);
  zip_t* archive = zip_fdopen(file, flags, &code);
  if (archive == nullptr) ::close(file);
  return archive;
}

/// An archiver that streams, as bit 3 of an entry's flags says, leaves the first header incomplete.
bool has_whole_headers(const Source& source) {
  std::array<char, 7> start{};
  return source.open().read(start.data(), std::ssize(start)) == std::ssize(start) && (start[6] & 8) == 0;
}

/// An empty file that libzip writes into a vector. Its own buffer would have to be copied out afterwards.
struct VectorFile {
  std::vector<std::byte>& bytes;
  std::size_t position = 0;

  static zip_int64_t serve(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    auto& [bytes, position] = *static_cast<VectorFile*>(self);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_STAT: return sizeof(zip_stat_t);
      case ZIP_SOURCE_TELL_WRITE: return static_cast<zip_int64_t>(position);
      case ZIP_SOURCE_SEEK_WRITE: {
        const zip_int64_t target =
            zip_source_seek_compute_offset(position, bytes.size(), data, size, nullptr);
        if (target < 0) return -1;
        position = static_cast<std::size_t>(target);
        return 0;
      }
      case ZIP_SOURCE_WRITE: try { bytes.resize(std::max<std::size_t>(bytes.size(), position + size));
        } catch (const std::bad_alloc&) {  // which must not pass through libzip
          return -1;
        }
        std::copy_n(static_cast<const std::byte*>(data), size, bytes.data() + position);
        position += size;
        return static_cast<zip_int64_t>(size);
      case ZIP_SOURCE_ERROR: {
        const zip_error_t error{ZIP_ER_MEMORY, 0, nullptr};
        return zip_error_to_data(&error, data, size);
      }
      default: return 0;
    }
  }
};

}  // namespace

ZipReader::ZipReader(const Source& source, ZipReaderOptions options) : name_(source.name()) {
  const bool compares = options.compare_headers && has_whole_headers(source);
  int code = 0;
  const auto no_fork = detail::delay_forks();  // libzip converts dates
  zip_t* archive = open_archive(source, compares ? ZIP_CHECKCONS : 0, code, size_);
  if (archive == nullptr)
    fail("{}: is not a ZIP archive, or is cut short or damaged ({})", name_, describe(code));
  archive_.reset(archive, zip_discard);

  // Entries that shared their bytes, or claimed too many, could fill the memory from a small file.
  auto room = static_cast<zip_uint64_t>(size_);
  while (std::ssize(names_) < zip_get_num_entries(archive, 0)) {
    zip_stat_t entry;
    if (zip_stat_index(archive, names_.size(), 0, &entry) != 0)
      fail("{}: is damaged ({})", name_, zip_strerror(archive));
    const zip_uint64_t ratio = entry.comp_method == ZIP_CM_STORE ? 1 : max_deflate_ratio;
    if (entry.comp_size > room || entry.size / ratio > entry.comp_size) {
      fail("{}: is damaged: \"{}\" claims more bytes than the archive can hold", name_, entry.name);
    }
    room -= entry.comp_size;
    names_.emplace_back(entry.name);
  }
}

ByteStream ZipReader::open(const std::string& name) const {
  const auto no_fork = detail::delay_forks();
  zip_stat_t entry;
  if (zip_stat(archive_.get(), name.c_str(), 0, &entry) != 0)
    fail("is not in the archive, which has {}", names_);
  zip_file_t* opened = zip_fopen_index(archive_.get(), entry.index, 0);
  if (opened == nullptr) fail("is damaged ({})", zip_strerror(archive_.get()));
  const auto read = [file = std::shared_ptr<zip_file_t>(opened, zip_fclose)](void* buffer, Index capacity) {
    const Index count = zip_fread(file.get(), buffer, static_cast<zip_uint64_t>(capacity));
    if (count < 0) fail("is damaged ({})", zip_file_strerror(file.get()));
    return count;
  };
  return {read, static_cast<Index>(entry.size)};
}

std::string ZipReader::read(const std::string& name, Index limit) const try {
  return open(name).read_all(limit);
} catch (...) {
  rethrow_naming(fmt::format("{}: \"{}\"", name_, name));
}

void write_zip(const Destination& destination, const std::vector<ZipEntry>& entries) {
  if (entries.empty()) fail("{}: there is nothing to save", destination.name());
  const auto refuse = [&](std::string_view why) { fail("{}: cannot save: {}", destination.name(), why); };
  const auto write_to = [&](const auto& open_new) {
    int code = 0;
    const auto no_fork = detail::delay_forks();
    zip_t* archive = open_new(code);
    if (archive == nullptr) return refuse(describe(code));
    const auto is_added = [&](const ZipEntry& entry) { return add(archive, entry); };
    if (std::all_of(entries.begin(), entries.end(), is_added) && zip_close(archive) == 0) return;
    const std::string why = zip_strerror(archive);
    zip_discard(archive);
    refuse(why);
  };
  if (destination.path()) {
    return replace_file(*destination.path(), [&](const std::filesystem::path& temporary) {
      write_to([&](int& code) { return zip_open(temporary.c_str(), ZIP_CREATE | ZIP_TRUNCATE, &code); });
    });
  }
  std::size_t size = 0;
  for (const ZipEntry& entry : entries) size += entry.bytes.size() + 2 * entry.name.size() + 256;
  VectorFile file{*destination.bytes()};
  file.bytes.clear();
  file.bytes.reserve(size);
  write_to([&](int& code) {
    return open_in(zip_source_function_create(VectorFile::serve, &file, nullptr), ZIP_TRUNCATE, code);
  });
}

}  // namespace spool
