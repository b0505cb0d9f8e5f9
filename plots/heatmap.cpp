#include <cmath>

#include "spool/autograd/ops/image.hpp"
#include "spool/data/image.hpp"
#include "spool/data/image/codecs.hpp"
#include "spool/plots/plots.hpp"

namespace spool {
namespace {

/// `x` as (height, width, channels). It may lack the channels' axis, or be a batch of one.
Tensor as_one_picture(const Tensor& x, std::string_view what, Index most_channels) {
  Shape shape = x.shape();
  // (1, height, width) is a batch, unless its last axis could hold the channels.
  if (shape.rank() > 2 && shape[0] == 1 && (shape.rank() == 4 || shape[2] > most_channels))
    shape = shape.slice(1);
  if (shape.rank() == 2) shape = shape + Shape{1};
  if (shape.rank() != 3 || shape[2] == 2 || shape[2] > most_channels || shape.size() == 0) {
    fail("overlay_heatmap: the {} must be one picture, (height, width) with {}; received the shape {}", what,
         most_channels == 1 ? "one channel" : "1, 3 or 4 channels", x.shape());
  }
  return x.detached().view(shape);
}

/// From 0, for 0 and below, to 1 for the greatest value, at the image's size.
std::vector<float> heat_at_size(const Tensor& heatmap, const Shape& size) {
  std::vector<double> values = heatmap.to_vector();
  double greatest = 0;
  for (const double value : values) {
    if (!std::isfinite(value)) fail("overlay_heatmap: the heat map must be finite; it holds {}", value);
    greatest = std::max(greatest, value);
  }
  for (double& value : values) value = value > 0 ? value / greatest : 0;
  const Tensor heat(heatmap.shape(), std::vector<float>(values.begin(), values.end()));
  return ops::image::resize(heat, size).to_vector<float>();
}

/// For 0 to 255. std::lround would be a call for each value.
std::uint8_t rounded(float level) {
  return static_cast<std::uint8_t>(level + 0.5F);  // NOLINT(bugprone-incorrect-roundings): never negative
}

/// The colour map "jet", in 256 steps: dark blue, through cyan and yellow, to dark red.
std::array<std::array<float, 3>, 256> jet_colours(double strength) {
  std::array<std::array<float, 3>, 256> colours{};
  for (double step = 0; auto& colour : colours) {
    for (double peak = 3; float& level : colour)
      level =
          static_cast<float>(255 * strength * std::clamp(1.5 - std::abs(4 * step / 255 - peak--), 0.0, 1.0));
    ++step;
  }
  return colours;
}

}  // namespace

Tensor overlay_heatmap(const Tensor& image, const Tensor& heatmap, HeatmapOptions options) {
  if (!(options.alpha >= 0 && options.alpha <= 1))
    fail("overlay_heatmap: alpha must be from 0 to 1; received {}", options.alpha);
  const Tensor picture = as_one_picture(image, "image", 4);
  const Tensor ground =
      in_context([] { return "overlay_heatmap"; }, [&] { return detail::to_bytes(picture, true); });
  const Index channels = ground.shape()[2];
  const auto colours = jet_colours(options.alpha);
  const auto showing = static_cast<float>(1 - options.alpha);

  Tensor result = Tensor::uninitialized(ground.shape().with(2, 3), DType::uint8);
  const auto* from = ground.data<std::uint8_t>();
  auto* to = result.mutable_data<std::uint8_t>();
  const Index next = channels == 1 ? 0 : 1;
  for (const float heat : heat_at_size(as_one_picture(heatmap, "heat map", 1), ground.shape().slice(0, 2))) {
    const float* colour = colours[rounded(255 * heat)].data();
    for (Index c = 0; c < 3; ++c) *to++ = rounded(showing * static_cast<float>(from[c * next]) + colour[c]);
    from += channels;
  }
  return result;
}

void plot_heatmap(const Tensor& image, const Tensor& heatmap, const std::filesystem::path& to_file,
                  HeatmapOptions options) {
  save_image(to_file, overlay_heatmap(image, heatmap, options));
}

}  // namespace spool
