#include "spool/data/image.hpp"

#include <unordered_map>
#include <utility>

#include "spool/autograd/ops/arithmetic.hpp"
#include "spool/autograd/ops/create.hpp"
#include "spool/autograd/ops/image.hpp"
#include "spool/data/files/read_file.hpp"
#include "spool/data/image/codecs.hpp"
#include "spool/tensor/names.hpp"

namespace spool {
namespace {

detail::DecodedImage decode(std::string_view file, bool as_stored = false) {
  using enum detail::ImageFormat;
  if (file.empty()) fail("is empty");
  const auto format = detail::image_format_of(file);
  if (format == png) return detail::decode_png(file, as_stored);
  if (format == jpeg) return detail::decode_jpeg(file);
  if (format == bmp) return detail::decode_bmp(file, as_stored);
  if (format == tiff) return detail::decode_tiff(file, as_stored);
  if (format == webp) return detail::decode_webp(file);
  fail("is no {} image; convert it to one of those", detail::image_format_names);
}

/// Whether only alpha, the last channel, tells the picture from its ground, as with ink on a clear sheet.
template <class T>
bool is_drawn_in_alpha(const Tensor& pixels) {
  const Index channels = pixels.shape()[2];
  const Index alpha = channels - 1;
  const T* begin = pixels.data<T>();
  const T* end = begin + pixels.size();
  const T* clearest = begin;
  const T* densest = begin;
  for (const T* pixel = begin; pixel != end; pixel += channels) {
    if (pixel[alpha] < clearest[alpha]) clearest = pixel;
    if (pixel[alpha] > densest[alpha]) densest = pixel;
  }
  if (clearest == densest) return false;

  // A colour is lost if it is the only one, or if it makes half of what is seen and more of it lies unseen.
  const auto is_lost = [&](const T* color) {
    double seen = 0;
    double seen_of_others = 0;
    double unseen = 0;
    bool is_only = true;
    for (const T* pixel = begin; pixel != end; pixel += channels) {
      const bool matches = std::equal(color, color + alpha, pixel);
      (matches ? seen : seen_of_others) += pixel[alpha];
      if (matches && pixel[alpha] == 0) unseen += 255;
      is_only = is_only && matches;
    }
    return is_only || (seen >= seen_of_others && unseen >= seen);
  };
  return is_lost(clearest) || is_lost(densest);
}

/// ITU-R 601's weights in 65,536ths, so that bytes round as in Pillow.
std::uint8_t luma(const std::uint8_t* rgb) {
  return static_cast<std::uint8_t>((19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 32768) >> 16);
}
float luma(const float* rgb) { return (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2]) / 65536; }

/// Grey or RGB, with or without alpha, as grey, RGB or RGBA.
template <class T>
Tensor with_channels(const Tensor& pixels, Index channels) {
  const Index stored = pixels.shape()[2];
  if (stored == channels) return pixels;
  const bool is_grey = stored < 3;
  const bool has_alpha = stored % 2 == 0;
  if (has_alpha && channels != 4 && is_drawn_in_alpha<T>(pixels)) {
    fail(R"(has its picture in its transparency, which would be dropped; read it with color_mode "rgba")");
  }
  Tensor result = Tensor::uninitialized(pixels.shape().with(2, channels), pixels.dtype());
  T* to = result.mutable_data<T>();
  const T* end = pixels.data<T>() + pixels.size();
  for (const T* from = pixels.data<T>(); from != end; from += stored, to += channels) {
    if (channels == 1) {
      to[0] = is_grey ? from[0] : luma(from);
    } else {
      to[0] = from[0];
      to[1] = from[is_grey ? 0 : 1];
      to[2] = from[is_grey ? 0 : 2];
      if (channels == 4) to[3] = has_alpha ? from[stored - 1] : 255;
    }
  }
  return result;
}

template <class T>
Tensor upright(const Tensor& stored, int orientation) {
  if (orientation == 1) return stored;
  // Codes 5 to 8 are codes 1 to 4 after swapping the axes.
  const bool swapped = orientation > 4;
  const int flips = (orientation - 1) % 4;
  const Index channels = stored.shape()[2];
  const Index height = stored.shape()[swapped ? 1 : 0];
  const Index width = stored.shape()[swapped ? 0 : 1];
  Index down = swapped ? channels : width * channels;
  Index across = swapped ? height * channels : channels;
  const T* origin = stored.data<T>();
  const auto reverse = [&](Index& step, Index count) { origin += (count - 1) * std::exchange(step, -step); };
  if (flips == 1 || flips == 2) reverse(across, width);
  if (flips == 2 || flips == 3) reverse(down, height);

  Tensor result = Tensor::uninitialized({height, width, channels}, stored.dtype());
  T* to = result.mutable_data<T>();
  for (Index y = 0; y < height; ++y) {
    for (Index x = 0; x < width; ++x) {
      for (Index c = 0; c < channels; ++c) *to++ = origin[y * down + x * across + c];
    }
  }
  return result;
}

/// `class_of(red, green, blue)` for each pixel. A grey one has its value three times, and alpha is dropped.
Tensor classes_in(const Tensor& pixels, const auto& class_of) {
  const Tensor numbers = ops::cast(pixels, DType::int32);
  const Index channels = pixels.shape()[2];
  const Index next = channels < 3 ? 0 : 1;
  Tensor classes = Tensor::uninitialized(pixels.shape().with(2, 1), DType::int32);
  const auto* from = numbers.data<std::int32_t>();
  auto* to = classes.mutable_data<std::int32_t>();
  for (Index i = 0; i < classes.size(); ++i, from += channels)
    to[i] = class_of(from[0], from[next], from[2 * next]);
  return classes;
}

std::int32_t grey_value(int red, int green, int blue) {
  if (red == green && green == blue) return red;
  fail("has the colour ({}, {}, {}), which is no class number; list each class's colour in `colors`", red,
       green, blue);
}

Tensor classes_by_color(const Tensor& pixels, const std::vector<Color>& colors) {
  const auto key = [](int red, int green, int blue) { return red << 16 | green << 8 | blue; };
  std::unordered_map<int, std::int32_t> classes;
  for (const auto& [red, green, blue] : colors) {
    if (std::min({red, green, blue}) < 0 || std::max({red, green, blue}) > 255 ||
        !classes.emplace(key(red, green, blue), classes.size()).second)
      fail("colors must differ, and lie between 0 and 255; received ({}, {}, {})", red, green, blue);
  }
  return classes_in(pixels, [&](int red, int green, int blue) {
    const auto found = classes.find(key(red, green, blue));
    if (found == classes.end())
      fail("has the colour ({}, {}, {}), which is not in `colors`", red, green, blue);
    return found->second;
  });
}

}  // namespace

Index channels_of(std::string_view color_mode) {
  return parse_name<Index>("color_mode", color_mode, {{"grayscale", 1}, {"rgb", 3}, {"rgba", 4}});
}

Tensor load_image(const std::filesystem::path& path, const LoadImageOptions& options) try {
  const Index channels = channels_of(options.color_mode);
  const detail::DecodedImage decoded = decode(read_file(path));
  const auto convert = [&]<class T>(T) {
    return upright<T>(with_channels<T>(decoded.pixels, channels), decoded.orientation.value_or(1));
  };
  const bool is_bytes = decoded.pixels.dtype() == DType::uint8;
  Tensor image = is_bytes ? convert(std::uint8_t{}) : convert(float{});
  if (options.target_size.empty()) return image;
  image = ops::image::resize(image, options.target_size,
                             {.interpolation = options.interpolation,
                              .antialias = options.antialias,
                              .crop_to_aspect_ratio = options.keep_aspect_ratio});
  image = ops::clip(image, 0, 255);  // bicubic and Lanczos overshoot
  return is_bytes ? detail::to_bytes(image, false) : image;
} catch (...) {
  rethrow_naming(path);
}

Tensor load_mask(const std::filesystem::path& path, const LoadMaskOptions& options) try {
  const bool as_stored = options.colors.empty();
  const auto [pixels, orientation] = decode(read_file(path), as_stored);
  const Tensor mask = upright<std::int32_t>(
      as_stored ? classes_in(pixels, grey_value) : classes_by_color(pixels, options.colors),
      orientation.value_or(1));
  if (options.target_size.empty()) return mask;
  return ops::cast(
      ops::image::resize(ops::cast(mask, DType::float32), options.target_size,
                         {.interpolation = "nearest", .crop_to_aspect_ratio = options.keep_aspect_ratio}),
      DType::int32);
} catch (...) {
  rethrow_naming(path);
}

}  // namespace spool
