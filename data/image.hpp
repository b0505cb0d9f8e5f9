#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include "spool/tensor/tensor.hpp"

namespace spool {

/// A larger image is refused before it is decoded.
inline constexpr Index max_image_pixels = Index{1} << 28;

struct LoadImageOptions {
  std::string color_mode = "rgb";          ///< or "grayscale" or "rgba"
  Ints target_size{};                      ///< {height, width}; by default the file's
  std::string interpolation = "bilinear";  ///< as for ops::image::resize
  /// Whether to cut off the sides that do not fit target_size, rather than stretch the picture.
  bool keep_aspect_ratio = false;
  bool antialias = false;  ///< whether shrinking averages all the pixels that it covers, as Pillow does
};

/// A PNG, JPEG, BMP, TIFF or WebP file as (height, width, channels) from 0 to 255, turned upright as its EXIF
/// data says. The content tells the format, not the extension. Of an animation it is the first frame. A TIFF
/// of several pages is an error.
///
/// The result is uint8, or float32 for a file of 16 bits, whose samples are divided by 257. Alpha is dropped
/// unless the mode is "rgba". Where that would lose the picture, as with ink on a clear ground, it is an
/// error.
Tensor load_image(const std::filesystem::path& path, const LoadImageOptions& options = {});

/// Red, green and blue, from 0 to 255.
using Color = std::array<int, 3>;

struct LoadMaskOptions {
  Ints target_size{};  ///< {height, width}. Each pixel takes the nearest one's class
  bool keep_aspect_ratio = false;
  /// For masks that are painted: the colour of each class, in order. Any other colour is an error.
  std::vector<Color> colors{};
};

/// A picture of class numbers as int32 (height, width, 1), turned upright. They are the numbers that the file
/// stores: palette indices, or grey values of 1 to 16 bits. A file in colour needs `colors`, unless it is
/// grey.
Tensor load_mask(const std::filesystem::path& path, const LoadMaskOptions& options = {});

struct SaveImageOptions {
  /// Whether to stretch the values so that the least is black and the greatest white. Otherwise they must be
  /// from 0 to 255. uint8 is never stretched.
  bool scale = true;
  int quality = 95;  ///< of a JPEG, from 1 to 100
};

/// Writes (height, width), or (height, width, channels) with 1, 3 or 4 channels, as the extension says: .png,
/// .jpg or .jpeg.
void save_image(const std::filesystem::path& path, const Tensor& image, SaveImageOptions options = {});
/// The bytes of that file.
std::string encode_image(const Tensor& image, std::string_view extension, SaveImageOptions options = {});

/// 1 for "grayscale", 3 for "rgb" and 4 for "rgba".
Index channels_of(std::string_view color_mode);

}  // namespace spool
