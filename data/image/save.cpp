// Apart from load_image, so that a program that only draws links no decoder of BMP, TIFF or WebP.

#include <cmath>

#include "spool/data/files/atomic_file.hpp"
#include "spool/data/files/read_file.hpp"
#include "spool/data/image.hpp"
#include "spool/data/image/codecs.hpp"
#include "spool/tensor/names.hpp"

namespace spool {

Tensor detail::to_bytes(const Tensor& image, bool stretch) {
  if (image.dtype() == DType::uint8) return image.to("cpu");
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

std::string encode_image(const Tensor& image, std::string_view extension, SaveImageOptions options) {
  const Shape shape = image.rank() == 2 ? image.shape() + Shape{1} : image.shape();
  if (shape.rank() != 3 || shape[2] == 2 || shape[2] > 4 || image.size() == 0 ||
      image.size() / shape[2] > max_image_pixels) {
    fail("an image is (height, width) or has 1, 3 or 4 channels after those; received the shape {}",
         image.shape());
  }
  const bool is_png = find_name("the extension", extension, {".png", ".jpg", ".jpeg"}) == 0;
  const Tensor pixels = detail::to_bytes(image.view(shape), options.scale);
  return is_png ? detail::encode_png(pixels) : detail::encode_jpeg(pixels, options.quality);
}

void save_image(const std::filesystem::path& path, const Tensor& image, SaveImageOptions options) try {
  write_file(path, encode_image(image, path.extension().string(), options));
} catch (...) {
  rethrow_naming(path);
}

}  // namespace spool
