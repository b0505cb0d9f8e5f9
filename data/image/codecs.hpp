#pragma once

// The image formats, each through its library. Errors do not name the file: the caller does.

#include <array>
#include <csetjmp>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>

#include "spool/tensor/tensor.hpp"

namespace spool::detail {

enum class ImageFormat { png, jpeg, bmp, tiff, webp };
inline constexpr std::string_view image_format_names = "PNG, JPEG, BMP, TIFF or WebP";

/// The format of a file that begins with `start`, which needs 18 bytes.
std::optional<ImageFormat> image_format_of(std::string_view start);

struct DecodedImage {
  /// (height, width, channels) from 0 to 255: uint8, or float32 for a file of more than 8 bits. The channels
  /// are grey or RGB, and then alpha if the file has transparency.
  Tensor pixels{};
  /// EXIF's code, from 1 (upright) to 8, if the file gives one.
  std::optional<int> orientation{};
};

/// With `as_stored`, the pixels are the file's own numbers: palette indices, or samples of 1 to 16 bits that
/// are not scaled. Those of more than 8 are int32.
DecodedImage decode_png(std::string_view file, bool as_stored = false);
DecodedImage decode_bmp(std::string_view file, bool as_stored = false);
DecodedImage decode_tiff(std::string_view file, bool as_stored = false);
DecodedImage decode_jpeg(std::string_view file);
/// Of an animation, the first frame.
DecodedImage decode_webp(std::string_view file);

/// `image` as uint8 on the host. With `stretch` its least value becomes 0 and its greatest 255, unless it is
/// uint8 already.
Tensor to_bytes(const Tensor& image, bool stretch);

/// `pixels` are uint8 (height, width, channels), with 1, 3 or 4 channels.
std::string encode_png(const Tensor& pixels);
std::string encode_jpeg(const Tensor& pixels, int quality);

// What the codecs share.

/// What starts an EXIF block in a JPEG. In a PNG it is usually left out.
inline constexpr std::string_view exif_signature{"Exif\0\0", 6};

std::optional<int> as_orientation(Index code);
std::optional<int> orientation_in_exif(std::string_view block);
std::optional<int> orientation_in_xmp(std::string_view text);

/// Refuses a size past the limit, or past `most_pixels`, which is all that the file could hold.
void check_image_size(Index height, Index width, Index most_pixels);

using Palette = std::array<std::array<std::uint8_t, 3>, 256>;
/// RGB from uint8 (height, width, 1).
Tensor colors_at(const Tensor& indices, const Palette& palette);
/// RGB from uint8 CMYK, as Pillow computes it. 255 is no ink, as in the JPEGs of Adobe's programs.
Tensor rgb_from_inks(const Tensor& inks);

/// libpng and libjpeg have their error handler leave by longjmp. This turns the jump into an Error.
class ErrorTrap {
 public:
  /// `verdict` starts the Error's message, and the library's reason ends it.
  explicit ErrorTrap(std::string_view verdict) : verdict_(verdict) {}

  /// A jump runs no destructors, so `calls` must hold no object that has one while it is in the library.
  void run(const auto& calls) {
    if (setjmp(landing_) != 0) fail("{} ({})", verdict_, reason_.data());
    calls();
  }
  [[noreturn]] void jump(const char* reason) {
    std::snprintf(reason_.data(), reason_.size(), "%s", reason);
    std::longjmp(landing_, 1);
  }

 private:
  std::string_view verdict_;
  std::array<char, 256> reason_{};
  std::jmp_buf landing_{};
};

}  // namespace spool::detail
