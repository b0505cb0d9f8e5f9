// Every writer, in a process that is killed or whose disk is full.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <random>

#include "file_kinds.hpp"
#include "spool/data/csv.hpp"
#include "spool/data/files/atomic_file.hpp"
#include "spool/data/files/read_file.hpp"
#include "spool/kernels/threads.hpp"
#include "support/own_process.hpp"
#include "support/training.hpp"

using namespace spool;
using namespace spool::test;
namespace fs = std::filesystem;

namespace {

int kills() { return is_thorough() ? 200 : 4; }

/// Forks a process that runs `work`, and kills it up to `microseconds` after it has called `started`. This
/// process must have no other threads.
void kill_during(const std::function<void(const std::function<void()>& started)>& work,
                 unsigned microseconds) {
  static std::minstd_rand random;
  std::array<int, 2> ends{};
  REQUIRE(::pipe(ends.data()) == 0);
  const pid_t child = ::fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    try {
      work([&] { ::close(std::exchange(ends[1], -1)); });
    } catch (const std::exception& error) {
      fmt::print(stderr, "{}\n", error.what());
    }
    ::_exit(1);
  }
  ::close(ends[1]);
  char nothing = 0;
  CHECK(::read(ends[0], &nothing, 1) == 0);
  ::close(ends[0]);
  ::usleep(static_cast<unsigned>(random() % microseconds));
  ::kill(child, SIGKILL);
  int status = 0;
  ::waitpid(child, &status, 0);
  REQUIRE((WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
}

Index entries_below(const fs::path& folder) {
  return std::distance(fs::recursive_directory_iterator(folder), {});
}

/// Whether `action` fails, naming `path`, while no file may grow past `bytes`.
Verdict refuses_beyond(std::size_t bytes, const fs::path& path, const std::function<void()>& action) {
  std::signal(SIGXFSZ, SIG_IGN);
  rlimit usual{};
  ::getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{bytes, usual.rlim_max};
  ::setrlimit(RLIMIT_FSIZE, &small);
  Verdict verdict = refuses(action, {path.string()});
  ::setrlimit(RLIMIT_FSIZE, &usual);
  return verdict;
}

/// Trains the same model on to `epochs`, with every callback that writes.
std::vector<Tensor> train(
    const fs::path& folder, int epochs, const std::function<void()>& started = [] {}) {
  using namespace callbacks;
  set_random_seed(1);
  const Model model = classifier();
  model.fit(images(6), labels(6),
            {.batch_size = 2,
             .epochs = epochs,
             .verbose = 0,
             .callbacks = {LambdaCallback({.on_train_batch_begin = [&](Index) { started(); }}),
                           CSVLogger(folder / "log.csv"), ModelCheckpoint(folder / "last.keras"),
                           BackupAndRestore(folder, {.save_freq = 1, .delete_checkpoint = false})}});
  return model.get_weights();
}

}  // namespace

TEST_CASE("a process that is killed while it saves leaves the earlier file or the new one") {
  in_own_process([] {
    set_num_threads(1);
    for (const FileKind& kind : file_kinds()) {
      INFO(kind.name);
      const ScratchFolder folder;
      const fs::path path = folder / kind.name;
      std::vector<std::vector<Tensor>> versions;
      for (const int version : {1, 2}) {
        kind.write(path, version);
        versions.push_back(kind.read(path));
      }
      for (int kill = 0; kill < kills(); ++kill) {
        kill_during(
            [&](const auto& started) {
              started();
              for (int save = 0;; ++save) kind.write(path, 1 + save % 2);
            },
            8000);
        const std::vector<Tensor> found = kind.read(path);
        CHECK((identical(found, versions[0]) || identical(found, versions[1])));
        CHECK(entries_below(folder.path()) <= 3);  // the file, and a hidden folder with a part of the next
      }
      kind.write(path, 1);
      CHECK(entries_below(folder.path()) == 1);
    }
  });
}

TEST_CASE("the next save removes what a killed one left") {
  in_own_process([] {
    const ScratchFolder folder;
    const fs::path path = folder.write("model", "earlier");
    for (int kill = 0; kill < 3; ++kill) {
      kill_during(
          [&](const auto& started) {
            replace_file(path, [&](const fs::path& temporary) {
              write_file(temporary, "ha");
              started();
              ::pause();
            });
          },
          1);
      CHECK(read_file(path) == "earlier");
      CHECK(entries_below(folder.path()) == 3);
    }
    write_file(path, "later");
    CHECK(entries_below(folder.path()) == 1);
  });
}

TEST_CASE("a run that is killed again and again while it checkpoints ends as an unbroken one") {
  in_own_process([] {
    set_num_threads(1);
    const ScratchFolder killed;
    train(killed.path(), 1);
    for (int kill = 0; kill < kills(); ++kill) {
      kill_during([&](const auto& started) { train(killed.path(), INT32_MAX, started); }, 20'000);
      CHECK(load_model(killed / "last.keras").optimizer().iterations() % 3 == 0);
      CHECK(load_csv(killed / "log.csv").numbers({"epoch", "accuracy", "loss"}).size() > 0);
      CHECK(entries_below(killed.path()) <= 3 + 2 * 2);
    }
    const int epochs = static_cast<int>(load_csv(killed / "log.csv").rows()) + 2;
    const ScratchFolder unbroken;
    CHECK(identical(train(killed.path(), epochs), train(unbroken.path(), epochs)));
    CHECK(read_file(killed / "log.csv") == read_file(unbroken / "log.csv"));
    CHECK(entries_below(killed.path()) == 3);
  });
}

TEST_CASE("a full disk leaves the earlier file and nothing else") {
  in_own_process([] {
    for (const FileKind& kind : file_kinds()) {
      const ScratchFolder folder;
      const fs::path path = folder / kind.name;
      kind.write(path, 2);
      const std::size_t needed = fs::file_size(path);
      kind.write(path, 1);
      const std::string earlier = read_file(path);
      for (const std::size_t room : {std::size_t{0}, needed / 2, needed - 1}) {
        INFO(kind.name, " with room for ", room);
        CHECK(refuses_beyond(room, path, [&] { kind.write(path, 2); }));
        CHECK(read_file(path) == earlier);
        CHECK(entries_below(folder.path()) == 1);
      }
    }
  });
}

TEST_CASE("a full disk leaves a backup and a log as they were") {
  in_own_process([] {
    const ScratchFolder folder;
    const auto fit = [](int epochs, const CallbackHandle& callback) {
      line(1).fit(column({1}), column({3}), {.epochs = epochs, .verbose = 0, .callbacks = {callback}});
    };
    callbacks::BackupAndRestore backup(folder.path(), {.delete_checkpoint = false});
    fit(1, backup);
    const std::string saved = read_file(folder / "backup.npz");
    CHECK(refuses_beyond(saved.size() / 2, folder / "backup.npz", [&] { fit(2, backup); }));
    CHECK(read_file(folder / "backup.npz") == saved);

    const fs::path log = folder / "log.csv";
    fit(1, callbacks::CSVLogger(log));
    const std::string rows = read_file(log);
    for (const bool append : {true, false}) {
      CHECK(refuses_beyond(append ? rows.size() + 3 : 3, log,
                           [&] { fit(1, callbacks::CSVLogger(log, {.append = append})); }));
      CHECK(read_file(log) == rows);
    }
    CHECK(entries_below(folder.path()) == 2);
  });
}
