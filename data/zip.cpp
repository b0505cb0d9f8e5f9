#include "spool/data/zip.hpp"

#include <zip.h>

#include "spool/data/atomic_file.hpp"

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

ZipReader::ZipReader(const std::filesystem::path& path)
    : path_(path.string()), file_size_(size_of_file(path)) {
  int code = 0;
  zip_t* archive = zip_open(path_.c_str(), ZIP_RDONLY, &code);
  if (archive == nullptr)
    fail("{}: is not a ZIP archive, or is cut short or damaged ({})", path_, describe(code));
  archive_.reset(archive, zip_discard);
}

std::vector<std::string> ZipReader::names() const {
  std::vector<std::string> names;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive_.get(), 0); ++i) {
    const char* name = zip_get_name(archive_.get(), static_cast<zip_uint64_t>(i), 0);
    if (name == nullptr) fail("{}: is damaged ({})", path_, zip_strerror(archive_.get()));
    names.emplace_back(name);
  }
  return names;
}

bool ZipReader::contains(const std::string& name) const {
  return zip_name_locate(archive_.get(), name.c_str(), 0) >= 0;
}

std::string ZipReader::read(const std::string& name, Index limit) const {
  zip_stat_t stated;
  if (zip_stat(archive_.get(), name.c_str(), 0, &stated) != 0) fail("{}: has no entry \"{}\"", path_, name);
  if (stated.size > static_cast<zip_uint64_t>(limit)) {
    fail("{}: \"{}\" holds {} bytes; the limit is {}", path_, name, stated.size, limit);
  }
  const auto size = static_cast<Index>(stated.size);
  const auto refuse = [&](std::string_view why) { fail("{}: \"{}\" is damaged ({})", path_, name, why); };
  if (size / max_deflate_ratio > file_size_) refuse("it claims more bytes than the archive can hold");

  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
      zip_fopen_index(archive_.get(), stated.index, 0), zip_fclose);
  if (!file) refuse(zip_strerror(archive_.get()));
  // libzip checks the CRC on the read that finds the end.
  std::string bytes = read_up_to(size, [&](char* buffer, Index capacity) {
    const Index count = zip_fread(file.get(), buffer, static_cast<zip_uint64_t>(capacity));
    if (count < 0) refuse(zip_file_strerror(file.get()));
    return count;
  });
  if (std::ssize(bytes) != size) refuse("its size is not the stated one");
  return bytes;
}

void write_zip(const std::filesystem::path& path, const std::vector<ZipEntry>& entries) {
  if (entries.empty()) fail("{}: there is nothing to save", path.string());
  replace_file(path, [&](const std::filesystem::path& temporary) {
    int code = 0;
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
