#include "spool/data/files/zip.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <unistd.h>
#include <zip.h>

#include <algorithm>
#include <cerrno>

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

}  // namespace

ZipReader::ZipReader(const std::filesystem::path& path, ZipReaderOptions options) : path_(path.string()) {
  size_of_file(path);  // refuses a folder or a pipe
  // Given a name, libzip would take the size of one file and, if a save came between, the bytes of another.
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) fail("{}: cannot read: {}", path_, std::generic_category().message(errno));
  size_ = ::lseek(file, 0, SEEK_END);
  // An archiver that streams, as bit 3 of an entry's flags says, leaves the first header incomplete.
  char flags = 0;
  const bool compares = options.compare_headers && ::pread(file, &flags, 1, 6) == 1 && (flags & 8) == 0;
  int code = 0;
  const auto no_fork = detail::delay_forks();  // libzip converts dates
  zip_t* archive = zip_fdopen(file, compares ? ZIP_CHECKCONS : 0, &code);
  if (archive == nullptr) {
    ::close(file);
    fail("{}: is not a ZIP archive, or is cut short or damaged ({})", path_, describe(code));
  }
  archive_.reset(archive, zip_discard);

  // Entries that shared their bytes, or claimed too many, could fill the memory from a small file.
  auto room = static_cast<zip_uint64_t>(size_);
  while (std::ssize(names_) < zip_get_num_entries(archive, 0)) {
    zip_stat_t entry;
    if (zip_stat_index(archive, names_.size(), 0, &entry) != 0)
      fail("{}: is damaged ({})", path_, zip_strerror(archive));
    const zip_uint64_t ratio = entry.comp_method == ZIP_CM_STORE ? 1 : max_deflate_ratio;
    if (entry.comp_size > room || entry.size / ratio > entry.comp_size) {
      fail("{}: is damaged: \"{}\" claims more bytes than the archive can hold", path_, entry.name);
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
  rethrow_naming(fmt::format("{}: \"{}\"", path_, name));
}

void write_zip(const std::filesystem::path& path, const std::vector<ZipEntry>& entries) {
  if (entries.empty()) fail("{}: there is nothing to save", path.string());
  replace_file(path, [&](const std::filesystem::path& temporary) {
    int code = 0;
    const auto no_fork = detail::delay_forks();
    zip_t* archive = zip_open(temporary.c_str(), ZIP_CREATE | ZIP_TRUNCATE, &code);
    if (archive == nullptr) fail("{}: cannot save: {}", path.string(), describe(code));
    const auto is_added = [&](const ZipEntry& entry) { return add(archive, entry); };
    if (std::all_of(entries.begin(), entries.end(), is_added) && zip_close(archive) == 0) return;
    const std::string why = zip_strerror(archive);
    zip_discard(archive);
    fail("{}: cannot save: {}", path.string(), why);
  });
}

}  // namespace spool
