#include "spool/data/atomic_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <random>
#include <system_error>
#include <utility>

#include "spool/tensor/error.hpp"

namespace spool {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void throw_errno(int code = errno) { throw std::system_error(code, std::generic_category()); }

void sync_to_disk(const fs::path& path) {
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) throw_errno();
  const int error = ::fsync(file) == 0 ? 0 : errno;
  ::close(file);
  if (error != 0 && error != EINVAL) throw_errno(error);  // EINVAL: this file system has no syncing
}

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
    if (lock_ >= 0) ::close(lock_);
    return error;
  }

  fs::path path_;
  int lock_ = -1;
  bool is_held_ = false;
};

}  // namespace

void replace_file(const fs::path& path, const std::function<void(const fs::path&)>& write) try {
  // A link stays a link: the file that it points to is replaced.
  const fs::path target = fs::weakly_canonical(fs::absolute(path));
  const fs::path folder = target.parent_path();
  const fs::file_status earlier = fs::status(target);
  if (fs::exists(earlier) && !fs::is_regular_file(earlier)) {
    fail("{}: cannot save here: it is a folder or a device, not a file", path.string());
  }
  if (!fs::is_directory(folder))
    fail("{}: cannot save: the folder {} does not exist", path.string(), folder.string());

  const TemporaryFolder hidden(
      folder / fmt::format(".spool-{}-{:x}.tmp", ::geteuid(), fs::hash_value(target.filename())));
  const fs::path temporary = hidden.new_file();
  write(temporary);
  sync_to_disk(temporary);
  if (fs::exists(earlier)) fs::permissions(temporary, earlier.permissions());
  fs::rename(temporary, target);
  sync_to_disk(folder);
} catch (const std::system_error& error) {
  fail("{}: cannot save: {}", path.string(), error.code().message());
}

void write_file(const fs::path& path, std::string_view bytes) {
  replace_file(path, [&](const fs::path& temporary) {
    std::ofstream file(temporary, std::ios::binary);
    file.write(bytes.data(), std::ssize(bytes));
    file.close();
    if (!file) throw_errno();
  });
}

}  // namespace spool
