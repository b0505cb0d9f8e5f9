#pragma once

// PNG through libspng and JPEG through libjpeg-turbo. Errors do not name the file: the caller does.

#include <string>
#include <string_view>

#include "spool/tensor/tensor.hpp"

namespace spool::detail {

struct DecodedImage {
  /// uint8 (height, width, channels), with 1, 3 or 4 channels.
  Tensor pixels{};
  /// EXIF's code, from 1 (upright) to 8.
  int orientation = 1;
};

/// The result has `channels` if the codec can make that many.
DecodedImage decode_image(std::string_view file, Index channels);

std::string encode_png(const Tensor& pixels);
std::string encode_jpeg(const Tensor& pixels, int quality);

}  // namespace spool::detail
