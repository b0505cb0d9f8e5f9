#include "spool/data/image/codecs.hpp"

#include "spool/data/image.hpp"

namespace spool::detail {

std::optional<ImageFormat> image_format_of(std::string_view start) {
  using namespace std::string_view_literals;
  if (start.starts_with("\x89PNG")) return ImageFormat::png;
  if (start.starts_with("\xFF\xD8")) return ImageFormat::jpeg;
  // Each byte order, of TIFF and of BigTIFF.
  for (const std::string_view signature : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (start.starts_with(signature)) return ImageFormat::tiff;
  }
  if (start.size() < 18) return std::nullopt;
  if (start.starts_with("RIFF") && start.substr(8, 4) == "WEBP") return ImageFormat::webp;
  // Two letters could start any file, so the size of the header must be small too.
  if (start.starts_with("BM") && start.substr(15, 3) == "\0\0\0"sv) return ImageFormat::bmp;
  return std::nullopt;
}

std::optional<int> as_orientation(Index code) {
  return code >= 1 && code <= 8 ? std::optional(static_cast<int>(code)) : std::nullopt;
}

std::optional<int> orientation_in_xmp(std::string_view text) {
  for (const std::string_view key : {"tiff:Orientation=\"", "tiff:Orientation='", "tiff:Orientation>"}) {
    const std::size_t at = text.find(key);
    if (at != std::string_view::npos && at + key.size() < text.size())
      return as_orientation(text[at + key.size()] - '0');
  }
  return std::nullopt;
}

void check_image_size(Index height, Index width, Index most_pixels) {
  if (height < 1 || width < 1) fail("is damaged: it has {} by {} pixels", height, width);
  if (height > max_image_pixels / width)
    fail("has {} by {} pixels; the limit is {} in all", height, width, max_image_pixels);
  if (height * width > most_pixels)
    fail("is damaged or cut short: it cannot hold {} by {} pixels", height, width);
}

Tensor colors_at(const Tensor& indices, const Palette& palette) {
  Tensor rgb = Tensor::uninitialized(indices.shape().with(2, 3), DType::uint8);
  auto* to = rgb.mutable_data<std::uint8_t>();
  for (const std::uint8_t index :
       std::span(indices.data<std::uint8_t>(), static_cast<std::size_t>(indices.size())))
    to = std::copy_n(palette[index].begin(), 3, to);
  return rgb;
}

Tensor rgb_from_inks(const Tensor& inks) {
  Tensor rgb = Tensor::uninitialized(inks.shape().with(2, 3), DType::uint8);
  const auto* ink = inks.data<std::uint8_t>();
  auto* light = rgb.mutable_data<std::uint8_t>();
  for (Index i = 0; i < inks.size(); i += 4) {
    for (Index c = 0; c < 3; ++c) *light++ = static_cast<std::uint8_t>((ink[i + c] * ink[i + 3] + 127) / 255);
  }
  return rgb;
}

}  // namespace spool::detail
