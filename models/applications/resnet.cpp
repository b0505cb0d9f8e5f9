#include "spool/models/applications/resnet.hpp"

#include <array>
#include <cmath>

#include "spool/autograd/ops.hpp"
#include "spool/layers/activation_layers.hpp"
#include "spool/layers/base/layer_state.hpp"
#include "spool/layers/convolution.hpp"
#include "spool/layers/core.hpp"
#include "spool/layers/merging.hpp"
#include "spool/layers/normalization.hpp"
#include "spool/layers/pooling.hpp"
#include "spool/layers/reshaping.hpp"
#include "spool/models/weight_update.hpp"
#include "spool/tensor/names.hpp"

namespace spool::applications {
namespace {

using namespace layers;

struct Window {
  Index size;
  Index stride = 1;
};

/// A convolution and its batch norm. PyTorch pads both sides alike, which "same" does only at stride 1.
Tensor conv_norm(Tensor x, Index filters, Window window, const std::string& conv_name,
                 const std::string& norm_name) {
  const bool is_padded_first = window.size > 1 && window.stride > 1;
  if (is_padded_first) x = ZeroPadding2D(window.size / 2, {.name = conv_name + "_pad"})(x);
  x = Conv2D(filters, window.size,
             {.strides = window.stride,
              .padding = is_padded_first || window.size == 1 ? "valid" : "same",
              .use_bias = false,
              .kernel_initializer = initializers::VarianceScaling({.scale = 2, .mode = "fan_out"}),
              .name = conv_name})(x);
  return BatchNormalization({.momentum = 0.9, .epsilon = 1e-5, .name = norm_name})(x);
}

/// Two 3 x 3 convolutions, or one between two of 1 x 1, of which the last makes four times the channels.
enum class Block { basic, bottleneck };

Tensor residual_block(const Tensor& input, Block kind, Index width, Index stride, const std::string& name) {
  const std::vector<Window> windows = kind == Block::basic ? std::vector<Window>{{3, stride}, {3}}
                                                           : std::vector<Window>{{1}, {3, stride}, {1}};
  const Index outputs = kind == Block::basic ? width : 4 * width;
  Tensor x = input;
  for (std::size_t i = 1; i <= windows.size(); ++i) {
    const auto part = [&](std::string_view role) { return fmt::format("{}_{}{}", name, role, i); };
    x = conv_norm(x, i < windows.size() ? width : outputs, windows[i - 1], part("conv"), part("bn"));
    if (i < windows.size()) x = ReLU({.name = part("relu")})(x);
  }
  Tensor shortcut = input;
  if (stride > 1 || input.shape()[-1] != outputs)
    shortcut = conv_norm(input, outputs, {1, stride}, name + "_downsample_0", name + "_downsample_1");
  return ReLU({.name = name + "_out"})(Add({.name = name + "_add"})({x, shortcut}));
}

Model build(const std::string& name, Block kind, const std::array<int, 4>& depths,
            const ResNetOptions& options) {
  if (options.include_top && !options.pooling.empty())
    fail(R"(pooling needs include_top = false; received "{}")", options.pooling);
  const Shape usual = options.include_top ? Shape{224, 224, 3} : Shape{None, None, 3};
  const Input image(options.input_shape.empty() ? usual : options.input_shape, {.name = "image"});
  Tensor x = ReLU({.name = "relu"})(conv_norm(image, 64, {7, 2}, "conv1", "bn1"));
  // After a ReLU, zeros serve as a max pool's padding.
  x = MaxPooling2D(3, {.strides = 2, .name = "maxpool"})(ZeroPadding2D(1, {.name = "maxpool_pad"})(x));
  for (std::size_t stage = 0; stage < depths.size(); ++stage) {
    for (int i = 0; i < depths.at(stage); ++i)
      x = residual_block(x, kind, Index{64} << stage, stage > 0 && i == 0 ? 2 : 1,
                         fmt::format("layer{}_{}", stage + 1, i));
  }
  if (options.include_top || !options.pooling.empty()) {
    const bool is_average = options.include_top || find_name("pooling", options.pooling, {"avg", "max"}) == 0;
    x = is_average ? GlobalAveragePooling2D({.name = "global_pool"})(x)
                   : GlobalMaxPooling2D({.name = "global_pool"})(x);
  }
  if (options.include_top)
    x = Dense(options.classes, {.activation = options.classifier_activation, .name = "fc"})(x);
  return {image, x, {.name = options.name.empty() ? lower_case(name) : options.name}};
}

Model make_resnet(const std::string& name, Block kind, const std::array<int, 4>& depths,
                  const ResNetOptions& options) {
  return in_context(
      [&] { return name; },
      [&] {
        if (options.weights.empty()) return build(name, kind, depths, options);
        if (options.weights == "imagenet")
          fail(R"(weights must name a file, since spool downloads nothing; received "imagenet")");
        Model model = [&] {
          const detail::PlaceholderWeights zeros(max_elements);
          return build(name, kind, depths, options);
        }();
        WeightsReport report = model.load_weights(options.weights, {.skip_mismatch = true});
        std::erase_if(report.unexpected, [](const std::string& array) {
          return array.starts_with("fc.") || array.starts_with("fc/") || array.starts_with("layers/dense/");
        });
        if (report.all_matched()) return model;
        fail(
            "{}: is for another network, or for other classes or channels. {}. For a classifier of your own, "
            "pass {{.include_top = false}}",
            options.weights.string(), detail::describe_misfits(report));
      });
}

/// Pillow resizes across and then down, and keeps bytes in between.
Tensor resize_bytes(const Tensor& images, const Shape& size, const ops::image::ResizeOptions& options) {
  const auto resize = [&](const Tensor& x, const Shape& to) {
    return ops::clip(ops::floor(ops::image::resize(x, to, options) + 0.5), 0, 255);
  };
  return resize(resize(images, {images.shape()[-3], size[1]}), size);
}

}  // namespace

Model ResNet18(const ResNetOptions& options) {
  return make_resnet("ResNet18", Block::basic, {2, 2, 2, 2}, options);
}
Model ResNet34(const ResNetOptions& options) {
  return make_resnet("ResNet34", Block::basic, {3, 4, 6, 3}, options);
}
Model ResNet50(const ResNetOptions& options) {
  return make_resnet("ResNet50", Block::bottleneck, {3, 4, 6, 3}, options);
}

Tensor resnet::preprocess_input(const Tensor& x) {
  if (x.rank() == 0 || x.shape()[-1] != 3)
    fail("preprocess_input: needs RGB along the last axis; received the shape {}", x.shape());
  const DType dtype = is_float(x.dtype()) ? x.dtype() : DType::float32;
  const auto levels = [&](double red, double green, double blue) {
    return ops::cast(Tensor({3}, std::vector{255 * red, 255 * green, 255 * blue}), dtype).to(x.device());
  };
  return (ops::cast(x, dtype) - levels(0.485, 0.456, 0.406)) / levels(0.229, 0.224, 0.225);
}

Tensor resnet::resize_and_crop(const Tensor& images, const CropOptions& options) {
  const Index side = options.crop_size;
  if (side < 1 || side > options.resize_size)
    fail("resize_and_crop: crop_size must be from 1 to resize_size, {}; received {}", options.resize_size,
         side);
  const Shape size = ops::image::size_for_shorter_side(images, options.resize_size);
  const ops::image::ResizeOptions how{.interpolation = options.interpolation, .antialias = true};
  const Tensor resized = images.dtype() == DType::uint8 ? resize_bytes(images, size, how)
                                                        : ops::image::resize(images, size, how);
  // An odd margin's half is rounded to even, as Python rounds.
  const auto middle = [&](Index length) {
    const auto start = static_cast<Index>(std::nearbyint(static_cast<double>(length - side) / 2));
    return ops::Slice{start, start + side};
  };
  return ops::get_item(resized, {ops::ellipsis, middle(size[0]), middle(size[1]), ops::Slice{}});
}

}  // namespace spool::applications
