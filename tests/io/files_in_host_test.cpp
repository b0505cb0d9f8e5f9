// Reading and writing files inside a program that has a locale, handlers and threads of its own.

#include <hdf5.h>

#include <clocale>
#include <csignal>
#include <cstdlib>
#include <future>
#include <locale>

#include "file_kinds.hpp"
#include "spool/data/csv.hpp"
#include "spool/data/datasets.hpp"
#include "spool/data/files/read_file.hpp"
#include "support/own_process.hpp"
#include "support/training.hpp"

using namespace spool;
using namespace spool::test;
namespace fs = std::filesystem;

namespace {

/// What each kind of file holds once it is written, after a read that fails.
std::vector<Tensor> write_and_read_all(const ScratchFolder& folder) {
  std::vector<Tensor> all;
  for (const FileKind& kind : file_kinds()) {
    const fs::path path = folder / kind.name;
    kind.write(path, 1);
    for (const Tensor& part : kind.read(path)) all.push_back(part);
    const fs::path cut = folder.write(kind.name, read_file(path).substr(0, 60));
    if (!kind.name.ends_with(".svg")) CHECK(refuses([&] { kind.read(cut); }, {kind.name}));
  }
  return all;
}

std::vector<void (*)(int)> signal_handlers() {
  std::vector<void (*)(int)> handlers;
  for (int number = 1; number < SIGSYS; ++number) {
    struct sigaction action {};
    ::sigaction(number, nullptr, &action);
    handlers.push_back(action.sa_handler);
  }
  return handlers;
}

}  // namespace

TEST_CASE("files are the same where a comma marks decimals") {
  const ScratchFolder folder;
  // glibc never frees the list that it makes of LOCPATH.
  in_own_process(
      [&] {
        const std::vector<Tensor> plain = write_and_read_all(folder);
        const std::string make =
            fmt::format("localedef -i de_DE -f ISO-8859-1 '{}'", (folder / "comma").string());
        REQUIRE_MESSAGE(std::system(make.c_str()) == 0,
                        "needs the package 'locales'");  // NOLINT(cert-env33-c)
        ::setenv("LOCPATH", folder.path().c_str(), 1);
        std::locale::global(std::locale("comma"));  // sets C's too
        REQUIRE(std::strtod("1,5", nullptr) == 1.5);

        CHECK(identical(write_and_read_all(folder), plain));
        CHECK(load_idx("data/fixtures/plain.idx.gz").shape() == Shape{2, 3, 4});
        CHECK(close(load_csv(folder.write("a.csv", "a,b\n1.5,\"2,000.25\"\n")).numbers({"a", "b"}),
                    {1.5, 2000.25}));
        CHECK(load_model("io/fixtures/keras-3.15/convnet.keras").layers()[1].get_config()["momentum"] ==
              0.99);
        line(1).fit(column({1}), column({101.5}),
                    {.verbose = 0,
                     .callbacks = {callbacks::CSVLogger(folder / "log.csv"),
                                   callbacks::ModelCheckpoint(folder / "{loss:.2f}.keras")}});
        CHECK(read_file(folder / "log.csv") == "epoch,loss,mae\n0,10100.25,100.5\n");
        CHECK(fs::exists(folder / "10100.25.keras"));

        CHECK(std::locale().name() == "comma");
        CHECK(std::string(std::setlocale(LC_ALL, nullptr)) == "comma");
      },
      "ASAN_OPTIONS=detect_leaks=0");
}

TEST_CASE("files leave the handlers of signals and of HDF5 errors alone") {
  in_own_process([] {
    int calls = 0;
    const H5E_auto2_t count_call = [](hid_t /*stack*/, void* count) {
      return herr_t{++*static_cast<int*>(count)};
    };
    H5Eset_auto2(H5E_DEFAULT, count_call, &calls);
    const auto before = signal_handlers();

    write_and_read_all(ScratchFolder());
    CHECK((signal_handlers() == before));
    CHECK(H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_ALL) == 0);
    CHECK(calls == 0);
    CHECK(H5Fclose(-1) < 0);
    CHECK(calls == 1);
  });
}

TEST_CASE("several threads may save and load at once, even one file") {
  const ScratchFolder folder;
  for (const FileKind& kind : file_kinds()) {
    INFO(kind.name);
    const fs::path path = folder / kind.name;
    std::vector<std::vector<Tensor>> versions;
    for (const int version : {1, 2}) {
      kind.write(path, version);
      versions.push_back(kind.read(path));
    }
    const auto save_and_load = [&](int version) {
      bool are_whole = true;
      for (int round = 0; round < (is_thorough() ? 100 : 3); ++round) {
        kind.write(path, version);
        const std::vector<Tensor> found = kind.read(path);
        are_whole = are_whole && (identical(found, versions[0]) || identical(found, versions[1]));
      }
      return are_whole;
    };
    std::vector<std::future<bool>> threads;
    for (const int version : {1, 2, 1, 2})
      threads.push_back(std::async(std::launch::async, save_and_load, version));
    for (auto& thread : threads) CHECK(thread.get());
  }
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == std::ssize(file_kinds()));
}
