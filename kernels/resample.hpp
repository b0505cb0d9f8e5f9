#pragma once

#include <vector>

#include "spool/tensor/tensor.hpp"

namespace spool::kernels {

enum class Interpolation { nearest, bilinear };

/// What lies beyond an image's edge.
enum class Fill {
  constant,  ///< k k k | a b c | k k k
  nearest,   ///< a a a | a b c | c c c
  wrap,      ///< a b c | a b c | a b c
  reflect,   ///< c b a | a b c | c b a
};

/// The output pixel in column x and row y shows the input at (xx x + xy y + x0, yx x + yy y + y0).
/// Pixels' centres have whole coordinates.
struct Affine {
  double xx = 1, xy = 0, x0 = 0;
  double yx = 0, yy = 1, y0 = 0;
};

struct ImageSize {
  Index height = 0;
  Index width = 0;
};

struct Resampling {
  ImageSize input{};
  ImageSize output{};
  /// One for each image, or one for all.
  std::vector<Affine> transforms{};
  Interpolation interpolation = Interpolation::bilinear;
  Fill fill = Fill::nearest;
  double fill_value = 0;
};

/// (batch, height, width, channels) at the output size. uint8 images give float32.
Tensor resample(const Tensor& images, const Resampling& resampling);

/// The adjoint of resample: each output pixel is spread back over the input pixels that it was made from.
Tensor resample_adjoint(const Tensor& pixels, const Resampling& resampling);

}  // namespace spool::kernels
