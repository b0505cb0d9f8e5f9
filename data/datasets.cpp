#include "spool/data/datasets.hpp"

#include <fmt/ranges.h>
#include <zlib.h>

#include <array>
#include <cerrno>
#include <cstdlib>

#include "spool/data/files/raw_array.hpp"
#include "spool/data/files/read_file.hpp"

namespace spool {
namespace {

namespace fs = std::filesystem;

detail::NumberFormat idx_format(const std::array<std::uint8_t, 4>& magic) {
  switch (magic[0] == 0 && magic[1] == 0 ? magic[2] : 0) {
    case 0x08: return {'u', 1, std::endian::big};
    case 0x09: return {'i', 1, std::endian::big};
    case 0x0B: return {'i', 2, std::endian::big};
    case 0x0C: return {'i', 4, std::endian::big};
    case 0x0D: return {'f', 4, std::endian::big};
    case 0x0E: return {'f', 8, std::endian::big};
    default: fail("is not an IDX file: it starts with the bytes {}", magic);
  }
}

Tensor read_idx(const ByteStream& stream) {
  std::array<std::uint8_t, 4> word{};
  stream.read_exactly(word.data(), 4);
  const detail::NumberFormat format = idx_format(word);
  const int rank = word[3];
  if (rank > max_rank) fail("has {} axes; the limit is {}", rank, max_rank);
  Shape shape;
  while (shape.rank() < rank) {
    stream.read_exactly(word.data(), 4);
    shape.push_back(Index{word[0]} << 24 | word[1] << 16 | word[2] << 8 | word[3]);
  }
  return detail::read_array(stream, shape, format);
}

fs::path find_folder(std::string_view name) {
  std::vector<std::string> places;
  if (const char* root = std::getenv("SPOOL_DATA")) places.push_back(fmt::format("{}/{}", root, name));
  places.push_back(fmt::format("/usr/share/datasets/{}", name));
  if (const char* home = std::getenv("HOME")) places.push_back(fmt::format("{}/.cache/spool/{}", home, name));
  for (const std::string& place : places) {
    if (std::error_code unreadable; fs::is_directory(place, unreadable)) return place;
  }
  fail("the data set is in none of the folders {}", places);
}

/// Unpacking tools and mirrors turn train-images-idx3-ubyte.gz into several names.
fs::path find_file(const fs::path& folder, std::string_view part, std::string_view content, int rank) {
  const auto spelled = [&](char dash, std::string_view extension) {
    return folder / fmt::format("{}-{}{}idx{}-ubyte{}", part, content, dash, rank, extension);
  };
  for (const fs::path& path : {spelled('-', ""), spelled('.', ""), spelled('.', ".gz")}) {
    if (std::error_code unreadable; fs::is_regular_file(path, unreadable)) return path;
  }
  return spelled('-', ".gz");
}

datasets::Samples load_part(const fs::path& folder, std::string_view part) {
  const fs::path image_path = find_file(folder, part, "images", 3);
  const Tensor images = load_idx(image_path);
  if (images.dtype() != DType::uint8 || images.rank() != 3 || images.shape().slice(1) != Shape{28, 28}) {
    fail("{}: must hold uint8 images of 28 by 28; it holds {} {}", image_path.string(), images.dtype(),
         images.shape());
  }

  const fs::path label_path = find_file(folder, part, "labels", 1);
  const Tensor labels = load_idx(label_path);
  if (labels.dtype() != DType::uint8 || labels.shape() != images.shape().slice(0, 1)) {
    fail("{}: must hold a uint8 label for each of {} images; it holds {} {}", label_path.string(),
         images.shape()[0], labels.dtype(), labels.shape());
  }
  const auto classes = labels.to_vector<std::int32_t>();
  for (const std::int32_t label : classes) {
    if (label > 9) fail("{}: labels must be from 0 to 9; it holds {}", label_path.string(), label);
  }
  return {images.view(images.shape() + Shape{1}), Tensor(labels.shape(), classes)};
}

datasets::TrainAndTest load_both(std::string_view name, const fs::path& directory) try {
  const fs::path folder = directory.empty() ? find_folder(name) : directory;
  return {load_part(folder, "train"), load_part(folder, "t10k")};
} catch (const Error& error) {
  fail("{}. Get {} with spool's `scripts/fetch-data {}`, or name a folder that has its four IDX files",
       error.what(), name, name);
}

}  // namespace

Tensor load_idx(const fs::path& path) try {
  const Index file_size = size_of_file(path);
  // zlib reads a file that is not gzip as it is.
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) fail("cannot read: {}", std::generic_category().message(errno));

  const auto read = [&](void* buffer, Index capacity) {
    const z_size_t count = gzfread(buffer, 1, static_cast<z_size_t>(capacity), file.get());
    int status = Z_OK;
    gzerror(file.get(), &status);
    if (status != Z_OK) fail("is {}", status == Z_BUF_ERROR ? "cut short" : "damaged");
    return static_cast<Index>(count);
  };
  return read_idx({read, gzdirect(file.get()) != 0 ? file_size : file_size * max_deflate_ratio});
} catch (...) {
  rethrow_naming(path);
}

datasets::TrainAndTest datasets::mnist(const fs::path& directory) { return load_both("mnist", directory); }

datasets::TrainAndTest datasets::fashion_mnist(const fs::path& directory) {
  return load_both("fashion-mnist", directory);
}

}  // namespace spool
