// Every writer does to a path what opening it for writing would do.

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <climits>
#include <csignal>

#include "file_kinds.hpp"
#include "spool/data/files/atomic_file.hpp"
#include "spool/data/files/read_file.hpp"
#include "support/own_process.hpp"
#include "support/training.hpp"

using namespace spool;
using namespace spool::test;
namespace fs = std::filesystem;

namespace {

constexpr uid_t nobody = 65534;

/// Root may write anything, so it runs `body` as another user.
void as_ordinary_user(const std::function<void()>& body) {
  if (::geteuid() != 0) return body();
  REQUIRE(::seteuid(nobody) == 0);
  CHECK_NOTHROW(body());
  REQUIRE(::seteuid(0) == 0);
  ::prctl(PR_SET_DUMPABLE, 1);  // the change of user cleared this, and LeakSanitizer needs it
}

struct stat status_of(const fs::path& path) {
  struct stat status {};
  REQUIRE(::stat(path.c_str(), &status) == 0);
  return status;
}

void set_mode(const fs::path& path, int mode) { fs::permissions(path, fs::perms(mode)); }

Index entries_in(const fs::path& folder) { return std::distance(fs::directory_iterator(folder), {}); }

/// Whether `path` holds what a plain save of that version does.
Verdict holds(const FileKind& kind, const fs::path& path, int version) {
  const ScratchFolder folder;
  kind.write(folder / kind.name, version);
  return identical(kind.read(path), kind.read(folder / kind.name));
}

void for_each_kind(const std::function<void(const FileKind&, const ScratchFolder&)>& check) {
  for (const FileKind& kind : file_kinds()) {
    INFO(kind.name);
    check(kind, ScratchFolder());
  }
}

}  // namespace

TEST_CASE("a save leaves a read-only file alone") {
  in_own_process([] {
    as_ordinary_user([] {
      for_each_kind([](const FileKind& kind, const ScratchFolder& folder) {
        const fs::path path = folder.write(kind.name, "earlier");
        set_mode(path, 0444);
        CHECK(refuses([&] { kind.write(path, 1); }, {kind.name, "Permission denied"}));
        CHECK(read_file(path) == "earlier");
        CHECK(entries_in(folder.path()) == 1);
      });
    });
  });
}

TEST_CASE("a save needs no more of a folder than opening a file does") {
  in_own_process([] {
    as_ordinary_user([] {
      for_each_kind([](const FileKind& kind, const ScratchFolder& folder) {
        const fs::path path = folder.write(kind.name, std::string(100'000, 'x'));
        const fs::path fresh = folder / ("new." + kind.name);
        set_mode(folder.path(), 0500);
        CHECK_NOTHROW(kind.write(path, 1));
        CHECK(refuses([&] { kind.write(fresh, 1); }, {kind.name, "Permission denied"}));
        set_mode(folder.path(), 0300);
        CHECK_NOTHROW(kind.write(fresh, 2));
        set_mode(folder.path(), 0700);
        CHECK(holds(kind, path, 1));
        CHECK(holds(kind, fresh, 2));
      });
    });
  });
}

TEST_CASE("a save follows links to a file that does not exist yet") {
  for_each_kind([](const FileKind& kind, const ScratchFolder& folder) {
    fs::create_directory(folder / "runs");
    fs::create_symlink("runs/latest", folder / kind.name);
    fs::create_symlink(kind.name, folder / "runs/latest");
    kind.write(folder / kind.name, 1);
    CHECK(fs::is_symlink(folder / kind.name));
    CHECK(holds(kind, folder / "runs" / kind.name, 1));
  });
  const ScratchFolder folder;
  fs::create_symlink("ring", folder / "ring");
  CHECK(refuses([&] { write_file(folder / "ring", "x"); }, {"ring", "symbolic links"}));
}

TEST_CASE("a save reaches every hard link of a file") {
  for_each_kind([](const FileKind& kind, const ScratchFolder& folder) {
    const fs::path other = folder.write("other." + kind.name, "earlier");
    fs::create_hard_link(other, folder / kind.name);
    kind.write(folder / kind.name, 1);
    REQUIRE(fs::equivalent(other, folder / kind.name));
    CHECK(holds(kind, other, 1));
  });
}

TEST_CASE("a full disk leaves a file with hard links as it was") {
  in_own_process([] {
    std::signal(SIGXFSZ, SIG_IGN);
    const ScratchFolder folder;
    const fs::path path = folder.write("model", "earlier");
    fs::create_hard_link(path, folder / "other");
    rlimit usual{};
    ::getrlimit(RLIMIT_FSIZE, &usual);
    const auto then_fill_the_disk = [&](const fs::path& temporary) {
      write_file(temporary, "later, and longer");
      const rlimit small{10, usual.rlim_max};
      ::setrlimit(RLIMIT_FSIZE, &small);
    };
    const Verdict verdict = refuses([&] { replace_file(path, then_fill_the_disk); }, {"model"});
    ::setrlimit(RLIMIT_FSIZE, &usual);
    CHECK(verdict);
    CHECK(read_file(path) == "earlier");
  });
}

TEST_CASE("a save writes into a pipe or an open file") {
  for_each_kind([](const FileKind& kind, const ScratchFolder& folder) {
    const fs::path pipe = folder / kind.name;
    REQUIRE(::mkfifo(pipe.c_str(), 0600) == 0);
    const int reader = ::open(pipe.c_str(), O_RDONLY | O_NONBLOCK);
    std::string bytes(1 << 16, '\0');  // what a pipe holds unread, and more than any of these files
    kind.write(pipe, 1);
    bytes.resize(static_cast<std::size_t>(::read(reader, bytes.data(), bytes.size())));
    ::close(reader);
    CHECK(fs::is_fifo(pipe));
    CHECK(holds(kind, folder.write("received." + kind.name, bytes), 1));
  });

  const ScratchFolder folder;
  const int file = ::open(folder.write("output", "earlier").c_str(), O_RDWR);
  write_file(fmt::format("/proc/self/fd/{}", file), "later");
  CHECK(::lseek(file, 0, SEEK_END) == 5);
  ::close(file);
}

TEST_CASE("a save writes into a device") {
  in_own_process([] {
    as_ordinary_user([] {  // who could not replace the device if this went wrong
      const ScratchFolder folder;
      fs::create_symlink("/dev/null", folder / "discarded");
      fs::create_symlink("/dev/full", folder / "full");
      CHECK_NOTHROW(write_file(folder / "discarded", "x"));
      CHECK(refuses([&] { write_file(folder / "full", "x"); }, {"full", "No space"}));
    });
  });
}

TEST_CASE("a save keeps the owner and mode and attributes of a file and still renames") {
  for_each_kind([](const FileKind& kind, const ScratchFolder& folder) {
    const fs::path path = folder.write(kind.name, "earlier");
    set_mode(path, 0646);
    if (::geteuid() == 0) REQUIRE(::chown(path.c_str(), nobody, nobody) == 0);
    const bool has_attributes = ::setxattr(path.c_str(), "user.origin", "lab", 3, 0) == 0;
    const struct stat before = status_of(path);
    kind.write(path, 1);
    const struct stat after = status_of(path);
    CHECK(after.st_mode == before.st_mode);
    CHECK(after.st_uid == before.st_uid);
    CHECK(after.st_gid == before.st_gid);
    CHECK(after.st_ino != before.st_ino);
    CHECK(::getxattr(path.c_str(), "user.origin", nullptr, 0) == (has_attributes ? 3 : -1));
  });
}

TEST_CASE("a save into the writable file of another user leaves it theirs") {
  in_own_process([] {
    for (const int folder_mode : {0777, 0755}) {
      const ScratchFolder folder;
      const fs::path path = folder.write("model", "earlier");
      set_mode(folder.path(), folder_mode);
      set_mode(path, 0666);
      as_ordinary_user([&] { write_file(path, "later"); });
      CHECK(read_file(path) == "later");
      CHECK(status_of(path).st_uid == ::geteuid());
      CHECK(entries_in(folder.path()) == 1);
    }
  });
}

TEST_CASE("a save takes the longest names and paths") {
  const ScratchFolder folder;
  fs::path deep = folder.path();
  while (deep.native().size() + 120 < PATH_MAX) deep /= std::string(100, 'd');
  deep /= std::string(PATH_MAX - 19 - deep.native().size(), 'd');
  fs::create_directories(deep);
  for (const FileKind& kind : file_kinds()) {
    INFO(kind.name);
    const fs::path longest_name = folder / (std::string(NAME_MAX - kind.name.size(), 'n') + kind.name);
    for (const fs::path& path : {longest_name, deep / kind.name}) {
      kind.write(path, 1);
      kind.write(path, 2);
      CHECK(holds(kind, path, 2));
    }
  }
}
