#include "spool/data/files/atomic_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <optional>
#include <random>
#include <system_error>
#include <utility>

#include "spool/data/files/attributes.hpp"
#include "spool/data/files/read_file.hpp"
#include "spool/tensor/error.hpp"

namespace spool {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void throw_errno(int code = errno) { throw std::system_error(code, std::generic_category()); }

class OpenFile {
 public:
  OpenFile(const fs::path& path, int flags) {
    while ((descriptor_ = ::open(path.c_str(), flags | O_CLOEXEC | O_NOCTTY, 0666)) < 0) {
      if (errno != EINTR) throw_errno();
    }
  }
  ~OpenFile() { ::close(descriptor_); }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  struct stat status() const {
    struct stat status {};
    if (::fstat(descriptor_, &status) != 0) throw_errno();
    return status;
  }

  void write(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
      if (count < 0 && errno != EINTR) throw_errno();
      if (count > 0) bytes.remove_prefix(static_cast<std::size_t>(count));
    }
  }

  /// Makes `bytes` the whole content. The end goes first, so that a full disk shows before anything is lost.
  void overwrite(std::string_view bytes) const {
    const struct stat earlier = status();
    if (!S_ISREG(earlier.st_mode)) return write(bytes);
    const off_t end = std::clamp<off_t>(std::ssize(bytes) - 1, 0, earlier.st_size);
    try {
      ::lseek(descriptor_, end, SEEK_SET);
      write(bytes.substr(static_cast<std::size_t>(end)));
    } catch (const std::system_error&) {
      resize(earlier.st_size);
      throw;
    }
    ::lseek(descriptor_, 0, SEEK_SET);
    write(bytes.substr(0, static_cast<std::size_t>(end)));
    resize(std::ssize(bytes));
    sync();
  }

  void sync() const {
    if (::fsync(descriptor_) != 0 && errno != EINVAL)
      throw_errno();  // EINVAL: this file system has no syncing
  }

  /// Takes on the owner, extended attributes and mode of `other`. False if this process may not give them.
  bool imitate(const OpenFile& other) const {
    const struct stat own = status();
    const struct stat wanted = other.status();
    if ((own.st_uid != wanted.st_uid || own.st_gid != wanted.st_gid) &&
        ::fchown(descriptor_, wanted.st_uid, wanted.st_gid) != 0) {
      return false;
    }
    const std::optional<FileAttributes> others = read_attributes(other.descriptor_);
    if (!others) return false;
    give_attributes(descriptor_, *others);
    ::fchmod(descriptor_, wanted.st_mode & (S_IRWXU | S_IRWXG | S_IRWXO));
    return status().st_mode == wanted.st_mode && read_attributes(descriptor_) == others;
  }

 private:
  void resize(off_t size) const {
    if (::ftruncate(descriptor_, size) != 0) throw_errno();
  }

  int descriptor_ = -1;
};

/// A new folder, locked while this lives. The system unlocks that of a killed process, and so the next
/// claim of its name knows to remove it.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(fs::path path) : path_(std::move(path)) {
    while (!claim()) {
      if (const std::error_code error = release()) throw std::system_error(error);
    }
  }
  ~TemporaryFolder() { release(); }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  /// The name is random because a lock does not reach other machines: one that takes the folder over can
  /// make this save fail, but cannot pass its half-written file off as this one's.
  fs::path new_file() const { return path_ / fmt::to_string(std::random_device()()); }

 private:
  bool claim() {
    const bool is_new = ::mkdir(path_.c_str(), 0700) == 0;
    if (!is_new && errno != EEXIST) throw_errno();
    lock_ = ::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (lock_ < 0 && errno != ENOENT) throw_errno();
    if (lock_ < 0 || (::flock(lock_, LOCK_EX) != 0 && errno == EINTR)) return false;
    // The save that this one waited for has removed the folder that it held.
    struct stat locked {};
    struct stat named {};
    is_held_ =
        ::fstat(lock_, &locked) == 0 && ::lstat(path_.c_str(), &named) == 0 && locked.st_ino == named.st_ino;
    return is_held_ && is_new;
  }

  std::error_code release() {
    std::error_code error;
    if (std::exchange(is_held_, false)) fs::remove_all(path_, error);
    if (lock_ >= 0) {
      ::flock(lock_, LOCK_UN);  // closing is not enough while a forked child has a copy
      ::close(std::exchange(lock_, -1));
    }
    return error;
  }

  fs::path path_;
  int lock_ = -1;
  bool is_held_ = false;
};

fs::path folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

/// The name that `path`'s links end at, whether or not a file has it. A link in /proc, to which /dev/stdout
/// leads, stands for an open file and not for a name, so it is the end.
fs::path follow_links(fs::path path) {
  while (fs::is_symlink(path) && !fs::canonical(folder_of(path)).native().starts_with("/proc/"))
    path = path.parent_path() / fs::read_symlink(path);
  return path;
}

bool may(int access, const fs::path& path) {
  return ::faccessat(AT_FDCWD, path.c_str(), access, AT_EACCESS) == 0;
}

/// Whether a file can be made beside `target`, and no other name would keep the earlier content.
bool suits_renaming(const fs::path& target) {
  constexpr std::size_t room_for_temporary_names = 80;
  struct stat status {};
  const bool is_new = ::lstat(target.c_str(), &status) != 0;
  return (is_new || (S_ISREG(status.st_mode) && status.st_nlink <= 1)) && may(W_OK, folder_of(target)) &&
         folder_of(target).native().size() + room_for_temporary_names < PATH_MAX;
}

/// False, with `target` untouched, if `temporary` cannot stand in for the `earlier` file.
bool move_into_place(const fs::path& temporary, const fs::path& target,
                     const std::optional<OpenFile>& earlier) {
  const OpenFile file(temporary, O_RDONLY);
  if (earlier && !file.imitate(*earlier)) return false;
  file.sync();
  if (::rename(temporary.c_str(), target.c_str()) != 0) {
    if (errno == EBUSY) return false;  // a file that is mounted by itself, as into a container
    throw_errno();
  }
  if (may(R_OK, folder_of(target))) OpenFile(folder_of(target), O_RDONLY).sync();
  return true;
}

}  // namespace

void replace_file(const fs::path& path, const std::function<void(const fs::path&)>& write) try {
  if (fs::is_directory(path)) fail("{}: cannot save here: it is a folder, not a file", path.string());
  // Opening lets the system say whether this process may write the file.
  std::optional<OpenFile> file;
  if (fs::exists(path)) file.emplace(path, O_WRONLY | O_CREAT);
  const fs::path target = follow_links(path);
  const fs::path folder = folder_of(target);
  if (!fs::is_directory(folder))
    fail("{}: cannot save: the folder {} does not exist", path.string(), folder.string());

  const bool renames = suits_renaming(target);
  const std::size_t key = renames || !file ? fs::hash_value(target.filename()) : file->status().st_ino;
  const TemporaryFolder hidden((renames ? folder : fs::temp_directory_path()) /
                               fmt::format(".spool-{}-{:x}.tmp", ::geteuid(), key));
  const fs::path temporary = hidden.new_file();
  write(temporary);
  const ByteStream content = open_file(temporary);  // now, since it may be given a mode that forbids reading
  if (renames && move_into_place(temporary, target, file)) return;
  if (!file) file.emplace(path, O_WRONLY | O_CREAT);
  file->overwrite(content.read_all());
} catch (const std::system_error& error) {
  fail("{}: cannot save: {}", path.string(), error.code().message());
}

void write_file(const fs::path& path, std::string_view bytes) {
  replace_file(path,
               [&](const fs::path& temporary) { OpenFile(temporary, O_WRONLY | O_CREAT).write(bytes); });
}

}  // namespace spool
