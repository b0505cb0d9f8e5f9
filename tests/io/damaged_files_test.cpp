// Every reader, on files that are cut short or have a changed byte, and configs that ask for too much.

#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include <fstream>

#include "file_kinds.hpp"
#include "spool/data/csv.hpp"
#include "spool/data/datasets.hpp"
#include "spool/data/files/zip.hpp"
#include "spool/data/image.hpp"
#include "spool/io/keras/hdf5.hpp"
#include "spool/io/safetensors/safetensors.hpp"
#include "spool/layers/base/registry.hpp"
#include "support/own_process.hpp"
#include "support/training.hpp"

using namespace spool;
using namespace spool::layers;
using namespace spool::test;
namespace fs = std::filesystem;

namespace {

#if defined(__SANITIZE_ADDRESS__) || defined(__clang__) || !defined(NDEBUG)
constexpr int seconds_allowed = 30;  // for builds that may be unoptimized
#else
constexpr int seconds_allowed = 1;
#endif

/// In a process of its own that may map 1 GiB more than it starts with.
void under_memory_cap(const std::function<void()>& body, const std::string& environment = {}) {
  in_own_process(
      [&] {
        rlim_t pages = 0;
        std::ifstream("/proc/self/statm") >> pages;
        const rlim_t bytes = pages * static_cast<rlim_t>(::getpagesize()) + (rlim_t{1} << 30);
        const rlimit cap{bytes, bytes};
        REQUIRE(::setrlimit(RLIMIT_AS, &cap) == 0);
        body();
      },
      environment);
}

/// The message of the Error that `read` throws, if any. A loop ends the process: the limit is on the
/// processor's time, so a busy machine does not reach it.
std::string error_of(const std::function<void()>& read) {
  itimerval limit{{}, {seconds_allowed, 0}};
  ::setitimer(ITIMER_VIRTUAL, &limit, nullptr);
  std::string message;
  try {
    read();
  } catch (const Error& error) {
    message = error.what();
  }
  limit = {};
  ::setitimer(ITIMER_VIRTUAL, &limit, nullptr);
  CHECK_MESSAGE(message.find("not enough memory") == std::string::npos, message);
  return message;
}

/// What a damaged file may give instead of an error, beside the content of the whole file.
enum class Unseen { nothing, changes, changes_and_cuts };

/// Cuts the file at, and changes, each byte; of a longer file, some 300 unless the run is thorough.
void sweep(const fs::path& original, const ReadFile& read, Unseen unseen) {
  const ScratchFolder folder;
  const std::string name = original.filename();
  const std::string whole = read_file(original);
  const std::vector<Tensor> expected = read(folder.write(name, whole));
  const auto check = [&](const std::string& bytes, bool may_differ) {
    const fs::path path = folder.write(name, bytes);
    std::vector<Tensor> content;
    const std::string error = error_of([&] { content = read(path); });
    if (!error.empty()) CHECK_MESSAGE(error.find(path.string()) != std::string::npos, error);
    if (error.empty() && !may_differ) CHECK(identical(content, expected));
    return !error.empty();
  };
  const std::size_t stride = is_thorough() ? 1 : (whole.size() / 300) | 1;
  for (std::size_t at = 0; at < whole.size(); at += stride) {
    INFO(name, " at byte ", at);
    const bool is_refused = check(whole.substr(0, at), unseen == Unseen::changes_and_cuts);
    const bool lacks_only_last_crc = name.ends_with(".png") && at + 4 >= whole.size();  // of an empty chunk
    CHECK((is_refused || lacks_only_last_crc || unseen == Unseen::changes_and_cuts));
    for (const int bits : is_thorough() ? std::vector{0x01, 0x10, 0x80, 0xFF} : std::vector{1 << at % 8}) {
      std::string changed = whole;
      changed[at] = static_cast<char>(changed[at] ^ bits);
      check(changed, unseen != Unseen::nothing);
    }
  }
}

std::string chain_json(const std::string& layers, int id = 0) {
  return fmt::format(
      R"({{"module": "keras", "class_name": "Sequential", "shared_object_id": {}, "config": {{"layers": [{}]}}}})",
      id, layers);
}
std::string again(int id) {
  return fmt::format(R"({{"module": "", "class_name": "", "shared_object_id": {}}})", id);
}
std::string layer_json(const std::string& class_name, const std::string& options = "") {
  return fmt::format(R"({{"module": "keras.layers", "class_name": "{}", "config": {{{}}}}})", class_name,
                     options);
}
std::string input(const std::string& sizes) {
  return layer_json("InputLayer", R"("batch_shape": [null, )" + sizes + "]");
}
std::string repeated(const std::string& item, int count) {
  return fmt::to_string(fmt::join(std::vector(static_cast<std::size_t>(count), item), ", "));
}

void check_refused(const std::string& config, const std::string& why) {
  const ScratchFolder folder;
  const fs::path path = folder / "greedy.keras";
  write_zip(path, {{"config.json", config}, {"model.weights.h5", hdf5::write({})}});
  const std::string error = error_of([&] { load_model(path); });
  CHECK_MESSAGE((error.starts_with(path.string()) && error.find(why) != std::string::npos), why,
                " in: ", error);
}

/// Its output's shape is found by calling it on zeros.
struct Doubler : LayerBase {
  Tensor call(const Tensor& x, bool /*training*/) const override { return 2 * x; }
};

}  // namespace

TEST_CASE("damage to a file that spool saved gives an error that names it") {
  under_memory_cap([] {
    const ScratchFolder folder;
    for (const FileKind& kind : file_kinds()) {
      if (kind.name.ends_with(".svg")) continue;
      kind.write(folder / kind.name, 1);
      sweep(folder / kind.name, kind.read, kind.has_checksums ? Unseen::nothing : Unseen::changes);
    }
  });
}

TEST_CASE("damage to a backup never resumes another run") {
  under_memory_cap([] {
    const auto resume = [](const fs::path& backup) {
      const Model model = line(1, optim::Adam(0.1));
      const callbacks::BackupAndRestore keeper(backup.parent_path(), {.delete_checkpoint = false});
      const History history =
          model.fit(column({1, 2}), column({3, 5}), {.verbose = 0, .callbacks = {keeper}});
      std::vector<Tensor> state{model.get_weights()[0], column(history["loss"])};
      for (const Variable& slot : model.optimizer().variables(model.weights())) state.push_back(slot.value());
      return state;
    };
    const ScratchFolder folder;
    resume(folder / "backup.npz");
    sweep(folder / "backup.npz", resume, Unseen::nothing);
  });
}

TEST_CASE("damage to the data of other programs gives an error that names it") {
  under_memory_cap([] {
    const fs::path fixtures = "data/fixtures";
    const ScratchFolder folder;
    const auto idx = [](const fs::path& path) { return std::vector{load_idx(path)}; };
    sweep(fixtures / "plain.idx.gz", idx, Unseen::nothing);
    sweep(folder.write("plain.idx", {"\0\0\x0B\2\0\0\0\1\0\0\0\2abcd", 16}), idx, Unseen::changes);

    const auto image = [](const fs::path& path) {
      return std::vector{load_image(path, {.color_mode = "rgba"})};
    };
    for (const char* name : {"palette.png", "turned.png", "sixteen_bit.png"})
      sweep(fixtures / name, image, Unseen::nothing);
    for (const char* name : {"progressive.jpg", "cmyk.jpg", "turned6.jpg"})
      sweep(fixtures / name, image, Unseen::changes);

    const auto weights = [](const fs::path& path) { return load_model(path).get_weights(); };
    for (const char* name : {"residual.onnx", "tokens.onnx", "windows.onnx"})
      sweep(fs::path("io/fixtures/onnx") / name, weights, Unseen::changes);

    const auto table = [](const fs::path& path) {
      const Table cells = load_csv(path);
      return std::vector{cells.numbers({"x", "y"}), cells.labels("state").y};
    };
    sweep(folder.write("table.csv", "Log\r\nx,y,state\r\n1.5,\"-2,000.5\",café\r\n0.25,3,sit\r\n"), table,
          Unseen::changes_and_cuts);
  });
}

TEST_CASE("damage to the files of Keras gives an error that names them") {
  // Without checksums, HDF5 may ask for any amount of memory, which it does not touch.
  const std::string sanitizer = "ASAN_OPTIONS=allocator_may_return_null=1";
  under_memory_cap(
      [] {
        const fs::path fixtures = "io/fixtures/keras-3.15";
        const Model model = load_model(fixtures / "convnet.keras");
        const auto weights = [&](const fs::path& path) {
          model.load_weights(path);
          return model.get_weights();
        };
        sweep(fixtures / "convnet.keras", weights, Unseen::nothing);
        sweep(fixtures / "convnet.weights.h5", weights, Unseen::changes);
      },
      sanitizer);
}

TEST_CASE("damage to the files of Keras 2 and PyTorch gives an error that names them") {
  under_memory_cap(
      [] {
        const auto weights = [](const fs::path& path) {
          return load_model(path, {.compile = false}).get_weights();
        };
        sweep("io/fixtures/older.h5", weights, Unseen::changes);
        sweep("io/fixtures/keras-2/chain.h5", weights, Unseen::changes);
        const auto arrays = [](const fs::path& path) {
          return std::vector{load_safetensors(path).begin()->second};
        };
        sweep("io/fixtures/pytorch/types.safetensors", arrays, Unseen::changes);
      },
      "ASAN_OPTIONS=allocator_may_return_null=1");
}

TEST_CASE("a list in an HDF5 file that leads back to itself is refused") {
  under_memory_cap([] {
    const std::string whole = read_file("io/fixtures/keras-3.15/convnet.weights.h5");
    const auto check_ring = [&](const std::string& bytes) {
      CHECK(error_of([&] { hdf5::read(bytes); }).find("never ends") != std::string::npos);
    };
    // The first heap's names follow its header of 32 bytes, and each free block starts with the next one's
    // place.
    std::string heap = whole;
    const char first_free = heap[heap.find("HEAP") + 16];
    heap[heap.find("HEAP") + 32 + static_cast<std::size_t>(first_free)] = first_free;
    check_ring(heap);

    std::string names = whole;
    const auto heap_size = static_cast<std::size_t>(names[names.find("HEAP") + 8]);
    names[names.find("HEAP") + 32 + heap_size - 1] = 'x';
    check_ring(names);

    std::string types = read_file("io/fixtures/older.h5");
    types[types.find("layer_names") + 16] = 0x18;  // an enumeration
    CHECK(refuses([&] { hdf5::read(types, {"layer_names"}); }, {"layer_names", "not text"}));

    std::string tree = whole;
    const std::size_t node = tree.find("TREE");
    tree[node + 5] = 1;  // its level
    tree.replace(node + 32, 2, {static_cast<char>(node), 0});
    check_ring(tree);
  });
}

TEST_CASE("an archive whose entries claim more than it holds is refused unread") {
  const ScratchFolder folder;
  write_zip(folder / "a.zip", {{"a", std::string(1000, 'a')}, {"b", "b"}});
  const std::string whole = read_file(folder / "a.zip");
  const std::size_t sizes_of_b = whole.rfind("PK\1\2") + 20;
  for (const std::string_view sizes :
       {std::string_view("\1\0\0\0\0\0\0\x70", 8), {"\xE8\3\0\0\xE8\3\0\0", 8}}) {
    const fs::path path = folder.write("liar.zip", std::string(whole).replace(sizes_of_b, 8, sizes));
    CHECK(refuses([&] { ZipReader(path).names(); }, {"liar.zip", "claims more"}));
  }
}

TEST_CASE("a config that asks for vast memory or work is refused before it takes them") {
  under_memory_cap([] {
    check_refused(chain_json(input("100000") + "," + layer_json("Dense", R"("units": 100000)")),
                  "more than the file holds");
    check_refused(chain_json(input("1000") + "," + repeated(layer_json("Dense", R"("units": 1000)"), 1000)),
                  "more than the file holds");
    check_refused(std::string(100'000, '[') + std::string(100'000, ']'), "nest");

    register_layer<Doubler>("Doubler");
    check_refused(chain_json(input("100000, 100000") + "," + layer_json("Doubler")), "output_shape");

    // Each model holds the one before it: twice, or once.
    std::string doubling = input("1") + "," + chain_json(layer_json("Identity"), 1);
    for (int id = 2; id <= 15; ++id) doubling += "," + chain_json(repeated(again(id - 1), 2), id);
    check_refused(chain_json(doubling + "," + repeated(again(15), 10'000)), "at most");
    std::string deep = chain_json(layer_json("Identity"), 1);
    for (int id = 2; id <= 20'000; ++id) deep += "," + chain_json(again(id - 1), id);
    check_refused(chain_json(deep), "nest");

    const auto with_metrics = [](const std::string& metric, int count) {
      return R"({"compile_config": {"loss": "mse", "metrics": [)" + repeated(metric, count) + "]}, " +
             chain_json(input("1") + "," + layer_json("Identity")).substr(1);
    };
    check_refused(with_metrics(R"("mae")", 50'000), "metrics");
    check_refused(
        with_metrics(
            R"({"class_name": "AUC", "module": "keras.metrics", "config": {"num_thresholds": 1000000}})",
            1000),
        "metrics");
  });
}
