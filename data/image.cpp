#include "spool/data/image.hpp"

#include <cmath>
#include <utility>

#include "spool/autograd/ops/image.hpp"
#include "spool/autograd/ops/shape.hpp"
#include "spool/data/atomic_file.hpp"
#include "spool/data/image_codecs.hpp"
#include "spool/data/read_file.hpp"
#include "spool/tensor/names.hpp"

namespace spool {
namespace {

/// Grey from RGB by ITU-R 601, as JPEG defines it; RGBA from RGB by adding full opacity.
Tensor with_channels(const Tensor& pixels, Index channels) {
  if (pixels.shape()[2] == channels) return pixels;
  if (channels == 4) return ops::pad(pixels, {{}, {}, {0, 1}}, {.constant_values = 255});
  Tensor grey = Tensor::uninitialized(pixels.shape().with(2, 1), DType::uint8);
  const auto* rgb = pixels.data<std::uint8_t>();
  for (std::uint8_t& value : std::span(grey.mutable_data<std::uint8_t>(), grey.bytes().size())) {
    value = static_cast<std::uint8_t>((299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000);
    rgb += 3;
  }
  return grey;
}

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
  const auto* origin = stored.data<std::uint8_t>();
  const auto reverse = [&](Index& step, Index count) { origin += (count - 1) * std::exchange(step, -step); };
  if (flips == 1 || flips == 2) reverse(across, width);
  if (flips == 2 || flips == 3) reverse(down, height);

  Tensor result = Tensor::uninitialized({height, width, channels}, DType::uint8);
  auto* to = result.mutable_data<std::uint8_t>();
  for (Index y = 0; y < height; ++y) {
    for (Index x = 0; x < width; ++x) {
      for (Index c = 0; c < channels; ++c) *to++ = origin[y * down + x * across + c];
    }
  }
  return result;
}

Tensor to_bytes(const Tensor& image, bool stretch) {
  if (image.dtype() == DType::uint8) return image;
  const std::vector<double> values = image.to_vector();
  const auto [least, greatest] = std::minmax_element(values.begin(), values.end());
  const double black = stretch ? *least : 0;
  const double gain = stretch && *greatest > *least ? 255 / (*greatest - *least) : 1;
  Tensor bytes = Tensor::uninitialized(image.shape(), DType::uint8);
  std::transform(values.begin(), values.end(), bytes.mutable_data<std::uint8_t>(), [&](double value) {
    const double level = std::round((value - black) * gain);
    if (!(level >= 0 && level <= 255)) {
      fail("pixels must be {}; the image holds {}", stretch ? "finite" : "from 0 to 255",
           std::isnan(level) ? level : value);
    }
    return static_cast<std::uint8_t>(level);
  });
  return bytes;
}

std::string encode(const Tensor& image, const std::string& extension, SaveImageOptions options) {
  const Shape shape = image.rank() == 2 ? image.shape() + Shape{1} : image.shape();
  if (shape.rank() != 3 || shape[2] == 2 || shape[2] > 4 || image.size() == 0 ||
      image.size() / shape[2] > max_image_pixels) {
    fail("an image is (height, width) or has 1, 3 or 4 channels after those; received the shape {}",
         image.shape());
  }
  const bool is_png = find_name("the extension", extension, {".png", ".jpg", ".jpeg"}) == 0;
  const Tensor pixels = to_bytes(image.view(shape), options.scale);
  return is_png ? detail::encode_png(pixels) : detail::encode_jpeg(pixels, options.quality);
}

}  // namespace

Index channels_of(std::string_view color_mode) {
  return parse_name<Index>("color_mode", color_mode, {{"grayscale", 1}, {"rgb", 3}, {"rgba", 4}});
}

Tensor load_image(const std::filesystem::path& path, const LoadImageOptions& options) try {
  const Index channels = channels_of(options.color_mode);
  const detail::DecodedImage decoded = detail::decode_image(read_file(path), channels);
  Tensor image = upright(with_channels(decoded.pixels, channels), decoded.orientation);
  if (options.target_size.empty()) return image;
  return to_bytes(ops::image::resize(image, options.target_size,
                                     {.interpolation = options.interpolation,
                                      .crop_to_aspect_ratio = options.keep_aspect_ratio}),
                  false);
} catch (...) {
  rethrow_naming(path);
}

void save_image(const std::filesystem::path& path, const Tensor& image, SaveImageOptions options) try {
  write_file(path, encode(image, path.extension(), options));
} catch (...) {
  rethrow_naming(path);
}

}  // namespace spool
