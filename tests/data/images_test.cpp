#include <fcntl.h>
#include <unistd.h>

#include <map>

#include "spool/autograd/ops.hpp"
#include "spool/data/files/read_file.hpp"
#include "spool/data/image.hpp"
#include "spool/data/image_dataset.hpp"
#include "spool/data/npy.hpp"
#include "support/check.hpp"
#include "support/scratch.hpp"

using namespace spool;
using namespace spool::test;
namespace fs = std::filesystem;

namespace {

const fs::path fixtures = "data/fixtures";

double largest_difference(const Tensor& a, const Tensor& b) {
  REQUIRE(a.shape() == b.shape());
  return ops::max(ops::abs(ops::cast(a, DType::float32) - ops::cast(b, DType::float32))).item();
}

/// Saves a flat grey picture, whose brightness then tells which file a sample came from.
void add_image(const ScratchFolder& folder, std::string_view name, double brightness,
               const Shape& size = {6, 6}) {
  save_image(folder.write(name, ""), ops::full(size, brightness, DType::uint8));
}

using Samples = std::vector<std::pair<double, double>>;

Samples brightness_and_label(const Dataset& data, int epoch = 0) {
  Samples samples;
  for (const Batch& batch : data.batch(1).epoch(epoch)) {
    samples.emplace_back(ops::round(ops::mean(batch.x[0])).item(), batch.y[0].item());
  }
  return samples;
}

}  // namespace

TEST_CASE("images in every form read as Pillow reads them") {
  const NamedArrays expected = load_npz(fixtures / "images.npz");
  CHECK(expected.size() == 38);
  for (const auto& entry : expected) {
    INFO(entry.first);
    const fs::path path = fixtures / entry.first;
    const Tensor rgb = ops::slice(entry.second, {0, 0, 0}, {-1, -1, 3});
    const Tensor grey =
        ops::sum(ops::cast(rgb, DType::float32) * tensor({3}, {0.299, 0.587, 0.114}), {-1, true});
    const double rounding = path.extension() == ".jpg" ? 2 : 0;
    CHECK(largest_difference(load_image(path), rgb) <= rounding);
    CHECK(largest_difference(load_image(path, {.color_mode = "rgba"}), entry.second) <= rounding);
    CHECK(largest_difference(load_image(path, {.color_mode = "grayscale"}), grey) <= 0.51 + rounding);
  }
}

TEST_CASE("16 bits read as float32 from 0 to 255 with nothing lost") {
  const NamedArrays samples = load_npz(fixtures / "sixteen_bit.npz");
  CHECK(samples.size() == 5);
  for (const auto& entry : samples) {
    INFO(entry.first);
    const fs::path path = fixtures / entry.first;
    const Tensor rgba = ops::cast(entry.second, DType::float32) / 257;
    const Tensor rgb = ops::slice(rgba, {0, 0, 0}, {-1, -1, 3});
    const Tensor grey = ops::sum(rgb * tensor({3}, {0.299, 0.587, 0.114}), {-1, true});
    const Shape size = rgb.shape().slice(0, 2);
    CHECK(load_image(path).dtype() == DType::float32);
    CHECK(close(load_image(path), rgb));
    CHECK(close(load_image(path, {.color_mode = "rgba"}), rgba));
    CHECK(largest_difference(load_image(path, {.color_mode = "grayscale"}), grey) < 0.002);
    CHECK(close(load_image(path, {.target_size = size}), rgb));

    const ScratchFolder folder;
    folder.write("scans/a.png", read_file(path));
    const Batch batch = *image_dataset_from_directory(folder.path(), {.image_size = size}).epoch().next();
    CHECK(close(batch.x[0], ops::expand_dims(rgb, 0)));
  }
}

TEST_CASE("a picture that lies in its transparency is read only with its alpha") {
  const ScratchFolder folder;
  const auto check = [&](const std::string& bytes) {
    const fs::path path = folder.write("signatures/ink.png", bytes);
    CHECK(refuses([&] { load_image(path); }, {"ink.png", "\"rgba\""}));
    CHECK(refuses([&] { load_image(path, {.color_mode = "grayscale"}); }, {"ink.png", "\"rgba\""}));
    CHECK(refuses([&] { image_dataset_from_directory(folder.path()).epoch().next(); },
                  {"ink.png", "\"rgba\""}));
    return ops::slice(load_image(path, {.color_mode = "rgba"}), {0, 0, 3}, {-1, -1, 1});
  };
  for (const char* name : {"ink_grey.png", "ink_palette.png", "ink_sixteen_bit.png"}) {
    INFO(name);
    CHECK(close(check(read_file(fixtures / name)), {255, 0, 0, 0, 0, 255, 0, 0, 0, 0, 255, 0, 0, 0, 0, 255}));
  }
  const std::map<std::string, std::vector<double>> drawings{
      {"white ink", {255, 255, 255, 0, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 90}},
      {"a ground that is almost clear", {0, 0, 9, 5, 0, 0, 9, 5, 0, 0, 9, 5, 0, 0, 9, 255}},
      {"a red mark beside black ink", {200, 0, 0, 255, 0, 0, 0, 255, 0, 0, 0, 0, 0, 0, 0, 0}},
      {"a ground that is black only near the ink", {255, 255, 255, 0, 0, 0, 0, 0, 0, 0, 0, 255, 0, 0, 0, 0}}};
  for (const auto& drawing : drawings) {
    INFO(drawing.first);
    save_image(folder / ".drawing.png", tensor({2, 2, 4}, drawing.second, DType::uint8));
    check(read_file(folder / ".drawing.png"));
  }
}

TEST_CASE("EXIF may follow a JPEG's pixels") {
  const ScratchFolder folder;
  std::string jpeg = read_file(fixtures / "turned6.jpg");
  const std::size_t start = jpeg.find("\xFF\xE1");
  const std::string exif = jpeg.substr(start, jpeg.find("\xFF\xDB") - start);
  jpeg.insert(jpeg.size() - 2, exif).erase(start, exif.size());
  CHECK(close(load_image(folder.write("a.jpg", jpeg)), load_image(fixtures / "turned6.jpg"), 0));
}

TEST_CASE("a PNG may have a side of more than a million pixels") {
  const ScratchFolder folder;
  const Tensor line = ops::full({1, 1'000'001, 1}, 7, DType::uint8);
  save_image(folder / "a.png", line);
  CHECK(close(load_image(folder / "a.png", {.color_mode = "grayscale"}), line, 0));
}

TEST_CASE("load_image resizes") {
  const ScratchFolder folder;
  save_image(folder / "a.png", tensor({2, 4}, {0, 10, 30, 70, 0, 10, 30, 70}, DType::uint8));
  const auto load = [&](const Ints& size, bool keep) {
    return load_image(folder / "a.png",
                      {.color_mode = "grayscale", .target_size = size, .keep_aspect_ratio = keep});
  };
  CHECK(close(load({1, 2}, false), tensor({1, 2, 1}, {5, 50})));
  CHECK(close(load(2, true), tensor({2, 2, 1}, {10, 30, 10, 30})));
  CHECK(load(2, false).dtype() == DType::uint8);
}

TEST_CASE("saved images read back") {
  const ScratchFolder folder;
  const Tensor rgba = load_image(fixtures / "rgba.png", {.color_mode = "rgba"});
  save_image(folder / "a.PNG", rgba);
  CHECK(close(load_image(folder / "a.PNG", {.color_mode = "rgba"}), rgba, 0));
  const Tensor rgb = load_image(fixtures / "rgb.png");
  save_image(folder / "a.jpg", rgb);
  CHECK(largest_difference(load_image(folder / "a.jpg"), rgb) < 16);

  save_image(folder / "b.png", tensor({1, 3}, {-1, 0, 4}));
  CHECK(close(load_image(folder / "b.png", {.color_mode = "grayscale"}), {0, 51, 255}));
  CHECK(refuses(
      [&] {
        save_image(folder / "c.png", tensor({1, 1}, {256}), {.scale = false});
      },
      {"c.png", "256"}));
  CHECK(refuses([&] { save_image(folder / "c.png", ops::zeros({3, 8, 8})); }, {"c.png", "(3, 8, 8)"}));
  CHECK(refuses([&] { save_image(folder / "c.jpg", rgba); }, {"c.jpg", "alpha"}));
  CHECK(refuses([&] { save_image(folder / "c.gif", rgb); }, {"c.gif", ".png"}));
}

TEST_CASE("a damaged image is named") {
  const ScratchFolder folder;
  const auto is_refused = [&](const std::string& bytes, const std::string& why = "") {
    return refuses([&] { load_image(folder.write("broken.jpg", bytes)); }, {"broken.jpg", why});
  };
  for (const char* name : {"rgb.png", "baseline.jpg", "progressive.jpg"}) {
    const std::string whole = read_file(fixtures / name);
    constexpr std::size_t after_the_pixels = 20;
    for (std::size_t size = 0; size + after_the_pixels < whole.size(); size += 3) {
      INFO(name, " cut to ", size);
      CHECK(is_refused(whole.substr(0, size)));
    }
  }
  std::string png = read_file(fixtures / "rgb.png");
  png[png.find("IDAT") + 20] ^= 1;
  CHECK(is_refused(png, "damaged"));
  std::string jpeg = read_file(fixtures / "baseline.jpg");
  CHECK(is_refused(jpeg.replace(jpeg.find("\xFF\xC0") + 5, 4, "\x30\x01\x30\x01"), "12289 by 12289"));
  CHECK(is_refused("<html>", "is no PNG, JPEG"));
}

TEST_CASE("stray bytes that lose no pixel are passed over, but do not hide a cut") {
  const ScratchFolder folder;
  std::string jpeg = read_file(fixtures / "baseline.jpg");
  jpeg.insert(jpeg.find("\xFF\xDB"), "abc");
  CHECK(close(load_image(folder.write("a.jpg", jpeg + "trailer")), load_image(fixtures / "baseline.jpg"), 0));
  CHECK(refuses([&] { load_image(folder.write("b.jpg", jpeg.substr(0, jpeg.size() - 30))); }, {"b.jpg"}));
}

TEST_CASE("a folder of photos as people keep them") {
  const ScratchFolder folder;
  add_image(folder, "Katzen/IMG_1.JPG", 10, {20, 9});
  add_image(folder, "Katzen/older/größer.jpeg", 20);
  add_image(folder, "犬/a b.PNG", 30, {3, 3});
  fs::rename(folder / "犬/a b.PNG", folder / "犬/really a png.jpg");
  for (const char* junk : {".DS_Store", "Katzen/._IMG_1.JPG", "Katzen/Thumbs.db", "犬/notes.txt", "README.md",
                           ".ipynb_checkpoints/a.png", "__MACOSX/Katzen/a.jpg"}) {
    folder.write(junk, "junk");
  }
  fs::create_directory_symlink(folder.path(), folder / "犬/loop");

  const ImageDataset images =
      image_dataset_from_directory(folder.path(), {.image_size = {4, 5}, .shuffle = false});
  CHECK(images.class_names() == std::vector<std::string>{"Katzen", "犬"});
  CHECK(images.file_paths().front() == folder / "Katzen/IMG_1.JPG");
  CHECK(brightness_and_label(images) == Samples{{10, 0}, {20, 0}, {30, 1}});
  const Batch batch = *images.epoch().next();
  CHECK(batch.x[0].shape() == Shape{3, 4, 5, 3});
  CHECK(batch.x[0].dtype() == DType::float32);

  const auto targets = [&](const std::string& mode, const std::vector<std::string>& classes = {}) {
    const ImageDatasetOptions options{
        .label_mode = mode, .class_names = classes, .image_size = 2, .shuffle = false};
    return image_dataset_from_directory(folder.path(), options).epoch().next()->y;
  };
  CHECK(close(targets("categorical")[0], tensor({3, 2}, {1, 0, 1, 0, 0, 1})));
  CHECK(close(targets("binary", {"犬", "Katzen"})[0], tensor({3, 1}, {0, 1, 1})));
  CHECK(targets("none").empty());
  CHECK(refuses([&] { targets("int", {"cats"}); }, {"cats", "Katzen"}));

  folder.write("犬/broken.png", "\x89PNG");
  CHECK(refuses([&] { targets("int"); }, {"犬/broken.png"}));
  folder.write("犬/phone.HEIC", "");
  CHECK(refuses([&] { targets("int"); }, {"phone.HEIC", "convert"}));
  CHECK(refuses([&] { image_dataset_from_directory(folder / "Katzen/older"); }, {"older", "each class"}));
  CHECK(refuses([&] { image_dataset_from_directory(folder / "absent"); }, {"absent"}));
}

TEST_CASE("class_names keep their labels where a folder is absent or empty") {
  const ScratchFolder folder;
  add_image(folder, "ant/1.png", 10);
  add_image(folder, "cow/1.png", 30);
  const auto open = [&](const std::vector<std::string>& names, const std::string& mode = "int") {
    return image_dataset_from_directory(
        folder.path(), {.label_mode = mode, .class_names = names, .image_size = 2, .shuffle = false});
  };
  const std::vector<std::string> names{"ant", "bee", "cow"};
  CHECK(open(names).class_names() == names);
  CHECK(brightness_and_label(open(names)) == Samples{{10, 0}, {30, 2}});
  CHECK(close(open(names, "categorical").epoch().next()->y[0], tensor({2, 3}, {1, 0, 0, 0, 0, 1})));
  CHECK(brightness_and_label(open({"cow"})) == Samples{{30, 0}});
  CHECK(refuses([&] { open({"ant", "Cow"}); }, {"\"Cow\"", "\"cow\""}));
  CHECK(refuses([&] { open({"ant", "cow", "ant"}); }, {"\"ant\"", "twice"}));
  CHECK(refuses([&] { open(names, "none"); }, {"class_names", "\"none\""}));

  folder.write("bee/notes.txt", "None yet");
  CHECK(refuses([&] { open({}); }, {"bee", "no images", "class_names"}));
  CHECK(brightness_and_label(open(names)) == Samples{{10, 0}, {30, 2}});
  CHECK(refuses([&] { open({"bee"}); }, {"no images"}));
}

TEST_CASE("a file that may be a sample is read or named") {
  const ScratchFolder folder;
  add_image(folder, "a/1.png", 10);
  add_image(folder, "a/2.jpg", 20);
  add_image(folder, "a/3.png", 30);
  fs::rename(folder / "a/2.jpg", folder / "a/2");
  fs::rename(folder / "a/3.png", folder / "a/3.png?size=large");
  for (const char* notes : {"a/LICENSE", "a/1.xml", "a/labels.JSON", "a/desktop.ini"})
    folder.write(notes, "Größe\n");
  const auto open = [&] {
    return image_dataset_from_directory(folder.path(), {.image_size = 2, .shuffle = false});
  };
  CHECK(brightness_and_label(open()) == Samples{{10, 0}, {20, 0}, {30, 0}});

  const std::map<std::string, std::string> others{
      {"a/4.jp2", "junk"},   {"a/4.tga", {"\0\0\2", 3}},  {"a/deeper/4.dcm", ""},
      {"a/4.svg", "<svg/>"}, {"a/binary", {"BM\0\0", 4}}, {"a/netpbm", "P2 1 1 255 7"},
      {"a/empty", ""}};
  for (const auto& other : others) {
    const fs::path path = folder.write(other.first, other.second);
    CHECK(refuses(open, {other.first, "convert"}));
    CHECK(
        refuses([&] { image_dataset_from_directory(folder.path(), {.label_mode = "none"}); }, {other.first}));
    fs::remove(path);
  }
  fs::create_directory_symlink(folder / "unmounted", folder / "b");
  CHECK(refuses(open, {(folder / "b").string(), "link"}));
}

TEST_CASE("an image beside the class folders is announced") {
  const ScratchFolder folder;
  add_image(folder, "a/1.png", 10);
  add_image(folder, "cover.png", 20);
  const int usual = ::dup(STDERR_FILENO);
  const int log = ::creat((folder / "log.txt").c_str(), 0600);
  ::dup2(log, STDERR_FILENO);
  CHECK_NOTHROW(image_dataset_from_directory(folder.path()));
  ::dup2(usual, STDERR_FILENO);
  ::close(usual);
  ::close(log);
  CHECK(read_file(folder / "log.txt").find("cover.png") != std::string::npos);
}

TEST_CASE("the subsets of a folder share no image and mix the classes") {
  const ScratchFolder folder;
  Samples all;
  for (int i = 0; i < 40; ++i) {
    add_image(folder, fmt::format("{}/{}.png", i / 20, i), i);
    all.emplace_back(i, i < 20 ? 0 : 1);
  }
  const auto subset = [&](const std::string& name) {
    return image_dataset_from_directory(folder.path(),
                                        {.image_size = 2, .validation_split = 0.25, .subset = name});
  };
  const auto by_split = image_dataset_from_directory(folder.path(), {.image_size = 2}).split(0.25);
  for (const auto& parts :
       {by_split, std::pair<Dataset, Dataset>(subset("training"), subset("validation"))}) {
    Samples seen = brightness_and_label(parts.second);
    std::sort(seen.begin(), seen.end());
    CHECK(seen.size() == 10);
    CHECK(seen.front().second != seen.back().second);
    for (const auto& sample : brightness_and_label(parts.first, 3)) seen.push_back(sample);
    std::sort(seen.begin(), seen.end());
    CHECK(seen == all);
  }
  CHECK(refuses([&] { subset(""); }, {"subset", "validation"}));
}

TEST_CASE("pictures are resized with any filter, and with antialiasing on request") {
  const ScratchFolder folder;
  std::filesystem::create_directory(folder / "a");
  const std::filesystem::path path = folder / "a/line.png";
  save_image(path, tensor({1, 4}, {0, 0, 0, 240}, DType::uint8));
  const auto load = [&](const std::string& interpolation, bool antialias) {
    return load_image(path, {"grayscale", {1, 1}, interpolation, false, antialias});
  };
  // Over four pixels, the triangle's weights are 5, 7, 7 and 5 parts in 24. The cubic's last is -1/16.
  CHECK(close(load("bilinear", false), {0}));
  CHECK(close(load("bilinear", true), {50}));
  CHECK(close(load("bicubic", false), {0}));
  const auto images = image_dataset_from_directory(
      folder.path(), {.color_mode = "grayscale", .image_size = 1, .antialias = true});
  CHECK(close(images.epoch().next()->x[0], {50}));
}
