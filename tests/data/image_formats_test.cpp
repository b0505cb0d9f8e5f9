// BMP, TIFF and WebP. make_format_fixtures.py writes the files, and what they should read as.

#include <map>

#include "spool/autograd/ops.hpp"
#include "spool/data/image.hpp"
#include "spool/data/image_dataset.hpp"
#include "spool/data/npy.hpp"
#include "support/check.hpp"
#include "support/own_process.hpp"
#include "support/scratch.hpp"

namespace spool::test {
namespace {

class FormatSamples {
 public:
  std::string bytes(const std::string& name) const {
    const Tensor& file = arrays_.at(name);
    return {file.data<std::uint8_t>(), file.data<std::uint8_t>() + file.size()};
  }
  std::filesystem::path path(const std::string& name) const { return folder.write(name, bytes(name)); }

  /// The files whose names end in `suffix`, which ends in the kind of their expected values, and those
  /// values.
  std::map<std::string, Tensor> expected(std::string_view suffix) const {
    std::map<std::string, Tensor> found;
    for (const auto& [key, values] : arrays_) {
      if (key.ends_with(suffix))
        found.emplace(key.substr(0, key.find(':')), ops::cast(values, DType::float32));
    }
    return found;
  }

  /// `slack` is in levels, for a file whose reading the format leaves some rounding to.
  void check_as_pillow(const std::string& extension, std::size_t count,
                       const std::map<std::string, int>& slack) const {
    const auto files = expected(extension + ":rgba");
    CHECK(files.size() == count);
    for (const auto& file : files) {
      INFO(file.first);
      const Tensor read = load_image(path(file.first), {.color_mode = "rgba"});
      REQUIRE(read.shape() == file.second.shape());
      CHECK(read.dtype() == DType::uint8);
      CHECK(ops::max(ops::abs(ops::cast(read, DType::float32) - file.second)).item() <=
            (slack.contains(file.first) ? slack.at(file.first) : 0));
    }
  }

  /// No cut may give other pixels than the whole file has.
  void check_cuts(const std::string& name) const {
    const std::string whole = bytes(name);
    const Tensor pixels = load_image(path(name));
    for (std::size_t size = 0; size < whole.size(); size += 7) {
      INFO(name, " cut to ", size);
      const auto load = [&] { return load_image(folder.write("cut", whole.substr(0, size))); };
      if (!refuses(load, {"cut: "})) CHECK(close(load(), pixels, 0));
    }
  }

  Verdict is_refused(const std::string& content, const std::string& why) const {
    return refuses([&] { load_image(folder.write("odd", content)); }, {"odd: ", why});
  }

  const ScratchFolder folder;

 private:
  const NamedArrays loaded_ = load_npz("data/fixtures/formats.npz");
  const std::map<std::string, Tensor> arrays_{loaded_.begin(), loaded_.end()};
};

TEST_CASE_FIXTURE(FormatSamples, "BMP files read as Pillow reads them") {
  check_as_pillow(".bmp", 12, {{"555.bmp", 1}, {"565.bmp", 1}});
  CHECK(close(load_mask(path("palette.bmp")), expected(":mask").at("palette.bmp"), 0));
  for (const char* name : {"RGB.bmp", "os2.bmp", "alpha_v5.bmp"}) check_cuts(name);
  CHECK(is_refused(bytes("rle.bmp"), "RLE"));
  CHECK(is_refused(bytes("RGB.bmp").replace(18, 2, "\x01\x30"), "17 by 12289"));
  CHECK(is_refused(bytes("RGB.bmp").replace(18, 8, "\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x7F"), "limit"));
}

TEST_CASE_FIXTURE(FormatSamples, "TIFF files read as Pillow reads them") {
  check_as_pillow(".tif", 26, {{"jpeg.tif", 2}, {"jpeg_ycbcr.tif", 2}});
  for (const auto& file : expected(":deep")) {
    INFO(file.first);
    CHECK(close(load_image(path(file.first), {.color_mode = "rgba"}), file.second / 257));
  }
  for (const auto& file : expected(".tif:mask")) {
    INFO(file.first);
    CHECK(close(load_mask(path(file.first)), file.second, 0));
  }
}

TEST_CASE_FIXTURE(FormatSamples, "a TIFF that is no single picture is refused with the cause") {
  CHECK(is_refused(bytes("pages.tif"), "several pages"));
  CHECK(is_refused(bytes("float.tif"), "32-bit float"));
  CHECK(is_refused(bytes("signed.tif"), "16-bit signed"));
  CHECK(is_refused(bytes("bands.tif"), "5 channels"));
  CHECK(is_refused(bytes("ink.tif"), "\"rgba\""));
  constexpr std::size_t width_at = 18;  // in the first entry of a directory that follows the header
  CHECK(is_refused(bytes("plain.tif").replace(width_at, 2, "\x01\x30"), "17 by 12289"));
  CHECK(is_refused(bytes("plain.tif").replace(width_at, 4, "\x01\x01\x01\x01"), "limit"));
}

TEST_CASE_FIXTURE(FormatSamples, "WebP files read as Pillow reads them") { check_as_pillow(".webp", 6, {}); }

TEST_CASE_FIXTURE(FormatSamples, "a damaged TIFF or WebP is named and its library prints nothing") {
  in_own_process([&] {
    for (const char* name : {"plain.tif", "RGB.tif", "tiles.tif", "lossy.webp", "animated.webp"})
      check_cuts(name);
    for (const char* name : {"RGB.tif", "fax.tif", "jpeg.tif"}) {
      INFO(name);
      CHECK(is_refused(bytes(name).replace(50, 8, "\xFF\xD9\0\0\0\0\0\0", 8), "damaged"));
    }
  });
}

TEST_CASE_FIXTURE(FormatSamples, "an image folder may mix formats") {
  folder.write("a/1.TIFF", bytes("plain.tif"));
  folder.write("a/2", bytes("tiles.tif"));
  folder.write("b/1.webp", bytes("lossless.webp"));
  folder.write("b/BMW", "BMW 320i, photographed in March\n");
  const Batch batch =
      *image_dataset_from_directory(folder.path(), {.image_size = {17, 19}, .shuffle = false}).epoch().next();
  const Tensor rgb = ops::slice(expected(":rgba").at("plain.tif"), {0, 0, 0}, {-1, -1, 3});
  CHECK(close(batch.x[0], ops::stack({rgb, rgb, rgb}), 0));
  CHECK(close(batch.y[0], {0, 0, 1}));
}

}  // namespace
}  // namespace spool::test
