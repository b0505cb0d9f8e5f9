// IDX, .npy and .npz files, and the ZIP archives and atomic writes beneath them.

#include <cmath>
#include <stdexcept>

#include "spool/autograd/ops/create.hpp"
#include "spool/data/datasets.hpp"
#include "spool/data/files/atomic_file.hpp"
#include "spool/data/files/zip.hpp"
#include "spool/data/npy.hpp"
#include "support/check.hpp"
#include "support/scratch.hpp"

using namespace spool;
using namespace spool::test;
using namespace std::string_literals;
namespace fs = std::filesystem;

namespace {

const fs::path arrays_folder = "data/fixtures";

Tensor counting() { return ops::arange(0, 24).view({2, 3, 4}); }

Tensor form(const std::string& name) { return load_npz(arrays_folder / "forms.npz", {name})[name]; }

std::string idx(char type, const Shape& shape, const std::string& values) {
  std::string file{0, 0, type, static_cast<char>(shape.rank())};
  for (const Index size : shape) {
    for (const int shift : {24, 16, 8, 0}) file += static_cast<char>(size >> shift);
  }
  return file + values;
}

std::string npy(const std::string& dictionary, const std::string& values) {
  return "\x93NUMPY\1\0"s + static_cast<char>(dictionary.size()) + '\0' + dictionary + values;
}

}  // namespace

TEST_CASE("every real type that NumPy writes loads, in both byte orders") {
  const NamedArrays arrays = load_npz(arrays_folder / "types.npz");
  CHECK(arrays.size() == 20);
  for (const auto& entry : arrays) {
    INFO(entry.first);
    CHECK(close(entry.second, counting(), 0));
  }
  CHECK(arrays["u1"].dtype() == DType::uint8);
  CHECK(arrays["big_i8"].dtype() == DType::int32);
  CHECK(arrays["little_f2"].dtype() == DType::float32);
  CHECK(arrays["big_f8"].dtype() == DType::float64);
}

TEST_CASE("NumPy's other forms load") {
  CHECK(close(load_npy(arrays_folder / "version3.npy"), counting(), 0));
  CHECK(close(load_npz(arrays_folder / "repacked.npz")["plain"], counting(), 0));
  CHECK(close(form("fortran"), counting(), 0));
  CHECK(close(form("truth"), {1, 0}));
  CHECK(close(form("scalar"), tensor({}, {2.5})));
  CHECK(form("empty").shape() == Shape{0, 3});
  CHECK(close(form("half"), {-1.5, 65504, 0x1p-24, INFINITY, NAN}, 0));
  CHECK(close(form("negative"), {-0x1p31, -1}, 0));
}

TEST_CASE("arrays that would lose values are refused by name") {
  CHECK(refuses([] { form("huge"); }, {"forms.npz", "huge", "2147483648", "int32"}));
  CHECK(refuses([] { form("complex"); }, {"<c16"}));
  CHECK(refuses([] { form("text"); }, {"<U3"}));
  CHECK(refuses([] { form("objects"); }, {"pickled"}));
  CHECK(refuses([] { form("records"); }, {"holds records"}));
  CHECK(refuses([] { form("absent"); }, {"forms.npz", "absent", "fortran"}));
  CHECK(refuses([] { load_npy(arrays_folder / "forms.npz"); }, {"load_npz"}));
}

TEST_CASE("save_npy writes the bytes that NumPy does") {
  const ScratchFolder folder;
  save_npy(folder / "a.npy", counting());
  CHECK(read_file(folder / "a.npy") == read_file(arrays_folder / "plain.npy"));
}

TEST_CASE("an .npz file keeps names, order, dtypes and values") {
  const ScratchFolder folder;
  const NamedArrays saved{{"größe", noise({3, 2}, 1, DType::float64)},
                          {"a", tensor({}, {-7}, DType::int32)},
                          {"b", tensor({2}, {0, 255}, DType::uint8)}};
  for (const bool compress : {false, true}) {
    save_npz(folder / "a.npz", saved, {.compress = compress});
    const NamedArrays loaded = load_npz(folder / "a.npz");
    REQUIRE(loaded.size() == 3);
    CHECK(loaded.front().first == "größe");
    for (const auto& entry : saved) {
      CHECK(loaded[entry.first].dtype() == entry.second.dtype());
      CHECK(close(loaded[entry.first], entry.second, 0));
    }
  }
}

TEST_CASE("IDX files load, plain or gzip") {
  const ScratchFolder folder;
  CHECK(close(load_idx(arrays_folder / "plain.idx.gz"), counting(), 0));
  CHECK(close(load_idx(folder.write("shorts", idx(0x0B, {2}, "\1\2\xFF\xFE"))), {258, -2}));
  CHECK(close(load_idx(folder.write("floats", idx(0x0D, {1}, "\x3F\xC0\0\0"s))), {1.5}));
  CHECK(refuses([&] { load_idx(folder.write("page", "<html>")); }, {"page", "not an IDX file"}));
}

TEST_CASE("a data set is four IDX files that fit together") {
  const ScratchFolder folder;
  folder.write("train-images-idx3-ubyte", idx(8, {2, 28, 28}, std::string(2 * 784, 'A')));
  folder.write("train-labels.idx1-ubyte", idx(8, {2}, "\3\x09"));
  folder.write("t10k-images-idx3-ubyte", idx(8, {1, 28, 28}, std::string(784, 'B')));
  const auto load = [&] { return datasets::mnist(folder.path()); };
  CHECK(refuses(load, {(folder / "t10k-labels-idx1-ubyte.gz").string(), "scripts/fetch-data mnist"}));
  folder.write("t10k-labels-idx1-ubyte", idx(8, {2}, "\1\1"));
  CHECK(refuses(load, {"t10k-labels", "each of 1 images"}));
  folder.write("t10k-labels-idx1-ubyte", idx(8, {1}, "\1"));

  const datasets::TrainAndTest data = load();
  CHECK(close(data.train.x, ops::full({2, 28, 28, 1}, 'A')));
  CHECK(data.train.x.dtype() == DType::uint8);
  CHECK(close(data.train.y, {3, 9}));
  CHECK(data.test.y.dtype() == DType::int32);
}

TEST_CASE("a file that is cut anywhere is refused by name") {
  const ScratchFolder folder;
  save_npz(folder / "whole.npz", {{"x", counting()}}, {.compress = true});
  const std::vector<std::pair<fs::path, std::function<void(const fs::path&)>>> readers{
      {arrays_folder / "plain.npy", load_npy},
      {arrays_folder / "plain.idx.gz", load_idx},
      {folder / "whole.npz", [](const fs::path& path) { load_npz(path); }}};
  for (const auto& reader : readers) {
    const std::string whole = read_file(reader.first);
    for (std::size_t size = 0; size < whole.size(); ++size) {
      INFO(reader.first, " cut to ", size);
      CHECK(refuses([&] { reader.second(folder.write("broken", whole.substr(0, size))); }, {"broken"}));
    }
  }
}

TEST_CASE("a changed byte in a file with a checksum is refused, or changes nothing") {
  const ScratchFolder folder;
  save_npz(folder / "stored.npz", {{"x", counting()}});
  save_npz(folder / "deflated.npz", {{"x", counting()}}, {.compress = true});
  for (const fs::path& path :
       {folder / "stored.npz", folder / "deflated.npz", arrays_folder / "plain.idx.gz"}) {
    const std::string whole = read_file(path);
    for (std::size_t place = 0; place < whole.size(); ++place) {
      INFO(path, " changed at ", place);
      std::string changed = whole;
      changed[place] ^= 0x41;
      const fs::path broken = folder.write("broken", changed);
      Tensor loaded;
      const auto load = [&] {
        loaded = path.extension() == ".gz" ? load_idx(broken) : load_npz(broken, {"x"})["x"];
      };
      CHECK((refuses(load, {"broken"}) || close(loaded, counting(), 0)));
    }
  }
}

TEST_CASE("a file that lies about its size is refused before anything is allocated") {
  const ScratchFolder folder;
  const auto load_shaped = [&](const std::string& shape) {
    return [&folder, shape] {
      load_npy(folder.write("liar",
                            npy("{'descr': '|u1', 'fortran_order': False, 'shape': " + shape + "}", "abc")));
    };
  };
  CHECK(refuses(load_shaped("(8000000000,)"), {"liar", "cut short"}));
  CHECK(refuses(load_shaped("(4294967296, 4294967296)"), {"liar", "limit"}));
  CHECK(refuses(load_shaped("(0, 4611686018427387904, 4)"), {"liar", "limit"}));
  CHECK(refuses(load_shaped("(-3,)"), {"liar", "damaged"}));
  CHECK(refuses(load_shaped("(2,)"), {"liar", "more than"}));
  CHECK(refuses(load_shaped("(1,1,1,1,1,1,1,1,1,1,3)"), {"liar", "10 axes"}));
  CHECK(refuses([&] { load_idx(folder.write("liar", idx(8, {4000000000}, "abc"))); }, {"liar", "cut short"}));

  write_zip(folder / "big.zip", {{"zeros", std::string(1000, '\0'), true}});
  CHECK(refuses([&] { ZipReader(folder / "big.zip").read("zeros", 999); }, {"big.zip", "1000", "999"}));
}

TEST_CASE("a failed save leaves the earlier file, and nothing else") {
  const ScratchFolder folder;
  const fs::path path = folder.write("model", "earlier");
  const auto half = [](const fs::path& temporary) {
    write_file(temporary, "ha");
    throw std::logic_error("interrupted");
  };
  CHECK_THROWS_AS(replace_file(path, half), std::logic_error);
  CHECK(read_file(path) == "earlier");
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
  CHECK(refuses([&] { write_file(folder / "absent/model", "x"); }, {"absent", "does not exist"}));
  CHECK(refuses([&] { write_file(folder.path(), "x"); }, {"folder"}));
}

TEST_CASE("saving keeps a file's permissions, and a link to it") {
  const ScratchFolder folder;
  const fs::path path = folder.write("model", "earlier");
  const fs::perms private_file = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(path, private_file);
  fs::create_symlink(path, folder / "latest");
  write_file(folder / "latest", "later");
  CHECK(read_file(path) == "later");
  CHECK(fs::is_symlink(folder / "latest"));
  CHECK(fs::status(path).permissions() == private_file);
}
