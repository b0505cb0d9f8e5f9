#include "spool/data/atomic_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>

#include "spool/tensor/error.hpp"

namespace spool {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void throw_errno() { throw std::system_error(errno, std::generic_category()); }

class Descriptor {
 public:
  Descriptor(const fs::path& path, int flags) : number_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {
    if (number_ < 0) throw_errno();
  }
  ~Descriptor() { ::close(number_); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  void write(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = ::write(number_, bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) throw_errno();
      if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
    }
  }

  void sync() const {
    // EINVAL: this file system has no such thing as syncing.
    if (::fsync(number_) != 0 && errno != EINVAL) throw_errno();
  }

 private:
  int number_;
};

/// An empty file under a name that was free. It is removed unless it has been renamed.
class Temporary {
 public:
  explicit Temporary(const fs::path& folder) {
    static std::atomic<unsigned> counter{0};
    do {
      path_ = folder / fmt::format(".spool-{}-{}.tmp", ::getpid(), counter++);
    } while (fs::exists(fs::symlink_status(path_)));
    const Descriptor claim(path_, O_WRONLY | O_CREAT | O_EXCL);
  }
  ~Temporary() { ::unlink(path_.c_str()); }
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

}  // namespace

void replace_file(const fs::path& path, const std::function<void(const fs::path&)>& write) try {
  // A link stays a link: the file that it points to is replaced.
  const fs::path target = fs::weakly_canonical(fs::absolute(path));
  const fs::file_status earlier = fs::status(target);
  if (fs::exists(earlier) && !fs::is_regular_file(earlier)) {
    fail("{}: cannot save here: it is a folder or a device, not a file", path.string());
  }
  if (!fs::is_directory(target.parent_path())) {
    fail("{}: cannot save: the folder {} does not exist", path.string(), target.parent_path().string());
  }

  const Temporary temporary(target.parent_path());
  write(temporary.path());
  Descriptor(temporary.path(), O_RDONLY).sync();
  if (fs::exists(earlier)) fs::permissions(temporary.path(), earlier.permissions());
  fs::rename(temporary.path(), target);
  Descriptor(target.parent_path(), O_RDONLY).sync();
} catch (const std::system_error& error) {
  fail("{}: cannot save: {}", path.string(), error.code().message());
}

void write_file(const fs::path& path, std::string_view bytes) {
  replace_file(path, [&](const fs::path& temporary) { Descriptor(temporary, O_WRONLY).write(bytes); });
}

}  // namespace spool
