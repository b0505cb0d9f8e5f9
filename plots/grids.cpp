#include <cmath>

#include "spool/autograd/ops/shape.hpp"
#include "spool/data/image.hpp"
#include "spool/plots/plots.hpp"
#include "spool/plots/svg.hpp"

namespace spool {
namespace {

using detail::Colour;
namespace colours = detail::colours;

constexpr Index gap = 4;

/// `value` points at one number, or three for red, green and blue. What is not finite shows black.
Colour colour_of(const double* value, Index channels, double scale) {
  if (!std::all_of(value, value + channels, [](double number) { return std::isfinite(number); })) return {};
  if (channels == 1)
    return detail::tint(*value > 0 ? colours::blue : colours::orange, std::abs(*value) / scale);
  return {127.5 * (1 + value[0] / scale), 127.5 * (1 + value[1] / scale), 127.5 * (1 + value[2] / scale)};
}

/// `tiles` is (count, height, width, 1 or 3).
void save_grid(const Tensor& tiles, const std::filesystem::path& to_file, GridOptions options) {
  const Index count = tiles.shape()[0];
  const Index channels = tiles.shape()[3];
  if (tiles.size() == 0 || options.columns < 0 || options.tile_size < 1 || options.tile_size > 4096) {
    fail(
        "{}: needs something to draw, columns of 0 or more and a tile_size from 1 to 4096; received {} "
        "values, {} and {}",
        to_file.string(), tiles.size(), options.columns, options.tile_size);
  }
  const Index zoom = std::max<Index>(1, options.tile_size / std::max(tiles.shape()[1], tiles.shape()[2]));
  const Index height = tiles.shape()[1] * zoom;
  const Index width = tiles.shape()[2] * zoom;
  const Index columns = std::min(
      count, options.columns > 0 ? options.columns : 8 * std::lround(std::ceil(std::sqrt(count) / 8)));
  const Shape shape{ceil_div(count, columns) * (height + gap) + gap, columns * (width + gap) + gap, 3};
  if (shape.size() / 3 > max_image_pixels)
    fail("{}: {} tiles make too large a picture; draw fewer, or smaller ones", to_file.string(), count);

  const std::vector<double> values = tiles.to_vector();
  double scale = 1e-30;
  for (const double value : values) scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;

  Tensor image = Tensor::full(shape, colours::faint[0], DType::uint8);
  for (Index tile = 0; tile < count; ++tile) {
    const Index top = gap + tile / columns * (height + gap);
    const Index left = gap + tile % columns * (width + gap);
    for (Index y = 0; y < height; ++y) {
      const double* row = values.data() + (tile * tiles.shape()[1] + y / zoom) * tiles.shape()[2] * channels;
      std::uint8_t* pixel = image.mutable_data<std::uint8_t>() + ((top + y) * shape[1] + left) * 3;
      for (Index x = 0; x < width; ++x) {
        for (const double level : colour_of(row + x / zoom * channels, channels, scale))
          *pixel++ = static_cast<std::uint8_t>(std::lround(level));
      }
    }
  }
  save_image(to_file, image);
}

}  // namespace

void plot_feature_maps(const Tensor& maps, const std::filesystem::path& to_file, GridOptions options) {
  if (maps.rank() != 3 && (maps.rank() != 4 || maps.shape()[0] != 1)) {
    fail(
        "plot_feature_maps: needs one sample's maps, (height, width, channels); received {}. Pick one with "
        "rows(i, 1)",
        maps.shape());
  }
  save_grid(ops::transpose(maps.view(maps.shape().slice(-3) + Shape{1}), {2, 0, 1, 3}), to_file, options);
}

void plot_filters(const Tensor& kernel, const std::filesystem::path& to_file, GridOptions options) {
  const Shape& shape = kernel.shape();
  if (shape.rank() != 4)
    fail("plot_filters: needs a kernel (height, width, inputs, filters); received {}", shape);
  if (shape[2] == 1 || shape[2] == 3)
    return save_grid(ops::transpose(kernel.detached(), {3, 0, 1, 2}), to_file, options);
  if (options.columns == 0) options.columns = shape[3];
  save_grid(ops::transpose(kernel.view({shape[0], shape[1], shape[2] * shape[3], 1}), {2, 0, 1, 3}), to_file,
            options);
}

}  // namespace spool
