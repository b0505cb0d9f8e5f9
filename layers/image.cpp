#include "spool/layers/image.hpp"

#include <cmath>
#include <numbers>

#include "spool/autograd/ops/image.hpp"
#include "spool/autograd/ops/shape.hpp"
#include "spool/autograd/record.hpp"
#include "spool/layers/families.hpp"
#include "spool/tensor/names.hpp"

namespace spool::layers {
namespace {

using ops::image::Affine;

class ImageLayer : public BuiltinLayer {
 public:
  /// `size` is {height, width} of the result, or empty for that of the input.
  ImageLayer(std::string class_name, const LayerOptions& options, const Shape& size = {})
      : BuiltinLayer(std::move(class_name), options), size_(size) {}

  void fields(Fields& field) override {
    if (!size_.empty()) {
      field.required("height", size_[0]);
      field.required("width", size_[1]);
    }
    channels_last(field);
    field.ignore("bounding_box_format");
  }
  void validate() override {
    for (const Index side : size_) expect_positive("each of height and width", side);
  }
  Shape output_shape(const Shape& input) const override {
    if (input.rank() != 3) expect_spatial_rank(input, 2);
    return size_.empty() ? input : input.with(-3, size_[0]).with(-2, size_[1]);
  }

 protected:
  const Shape& size() const { return size_; }
  bool covers_size(const Tensor& x) const {
    output_shape(x.shape());
    return x.shape()[-3] >= size_[0] && x.shape()[-2] >= size_[1];
  }
  Tensor fit_to_size(const Tensor& x) const {
    return ops::image::resize(x, size_, {.crop_to_aspect_ratio = true});
  }

 private:
  Shape size_;
};

class ResizingLayer final : public ImageLayer {
 public:
  ResizingLayer(Index height, Index width, const ResizingOptions& options)
      : ImageLayer("Resizing", {options.name}, {height, width}), options_(options) {}

  void fields(Fields& field) override {
    ImageLayer::fields(field);
    field("interpolation", options_.interpolation);
    field("crop_to_aspect_ratio", options_.crop_to_aspect_ratio);
    field("pad_to_aspect_ratio", options_.pad_to_aspect_ratio);
    field.only("fill_mode", "constant");
    field("fill_value", options_.fill_value);
    field.only("antialias", false);
  }
  void validate() override {
    ImageLayer::validate();
    options_.interpolation = lower_case(options_.interpolation);
    ops::image::parse_interpolation("interpolation", options_.interpolation);
    if (options_.crop_to_aspect_ratio && options_.pad_to_aspect_ratio) {
      fail("only one of crop_to_aspect_ratio and pad_to_aspect_ratio can be true");
    }
  }
  Tensor call(const Tensor& x, bool /*training*/) const override {
    return ops::image::resize(x, size(),
                              {options_.interpolation, options_.crop_to_aspect_ratio,
                               options_.pad_to_aspect_ratio, options_.fill_value});
  }

 private:
  ResizingOptions options_;
};

class CenterCropLayer final : public ImageLayer {
 public:
  CenterCropLayer(Index height, Index width, const LayerOptions& options)
      : ImageLayer("CenterCrop", options, {height, width}) {}

  Tensor call(const Tensor& x, bool /*training*/) const override {
    if (!covers_size(x)) return fit_to_size(x);
    const Shape start = Shape::filled(x.rank(), 0).with(-3, (x.shape()[-3] - size()[0]) / 2);
    return ops::slice(x, start.with(-2, (x.shape()[-2] - size()[1]) / 2), output_shape(x.shape()));
  }
};

/// What chance gave one image, and that image's size.
struct Draw {
  double down;  ///< from 0 up to 1, as is `across`
  double across;
  double height;
  double width;

  /// The transform that leaves the image's centre where it is.
  Affine centred(double xx, double xy, double yx, double yy) const {
    const double x = (width - 1) / 2;
    const double y = (height - 1) / 2;
    return {xx, xy, x - xx * x - xy * y, yx, yy, y - yx * x - yy * y};
  }
};

class RandomLayer : public ImageLayer {
 public:
  RandomLayer(std::string class_name, const RandomImageOptions& options, const Shape& size = {})
      : ImageLayer(std::move(class_name), {options.name}, size), seed_(options.seed) {}

  void fields(Fields& field) override {
    ImageLayer::fields(field);
    field("seed", seed_);
  }
  void build(const Shape& /*input*/) override { seeds_ = add_seed_generator(seed_.value_or(spare_seed_)); }

  Tensor call(const Tensor& x, bool training) const override {
    output_shape(x.shape());
    if (!training) return x;
    const Index images = x.rank() == 4 ? x.shape()[0] : 1;
    const Tensor chance =
        pinned(random::uniform({images, 2}, {.dtype = DType::float64, .seed = seeds_.next()}));
    std::vector<Affine> transforms;
    transforms.reserve(static_cast<std::size_t>(images));
    for (const double* pair = chance.data<double>(); std::ssize(transforms) < images; pair += 2) {
      transforms.push_back(transform(
          {pair[0], pair[1], static_cast<double>(x.shape()[-3]), static_cast<double>(x.shape()[-2])}));
    }
    return ops::image::warp(x, std::move(transforms), warp_options());
  }

 private:
  virtual Affine transform(const Draw& draw) const = 0;
  virtual ops::image::WarpOptions warp_options() const {
    return {.size = size(), .interpolation = ops::image::Interpolation::nearest};
  }

  std::optional<Index> seed_;
  // Drawn at construction: in a Dataset's map, build() runs at whichever batch comes first after a resume.
  Index spare_seed_ = static_cast<Index>(random::new_seed());
  random::SeedGenerator seeds_{0};
};

class RandomCropLayer final : public RandomLayer {
 public:
  RandomCropLayer(Index height, Index width, const RandomImageOptions& options)
      : RandomLayer("RandomCrop", options, {height, width}) {}

  Tensor call(const Tensor& x, bool training) const override {
    return covers_size(x) && training ? RandomLayer::call(x, training) : fit_to_size(x);
  }

 private:
  Affine transform(const Draw& draw) const override {
    return {.x0 = std::floor(draw.across * (draw.width - static_cast<double>(size()[1]) + 1)),
            .y0 = std::floor(draw.down * (draw.height - static_cast<double>(size()[0]) + 1))};
  }
};

class RandomFlipLayer final : public RandomLayer {
 public:
  RandomFlipLayer(std::string mode, const RandomImageOptions& options)
      : RandomLayer("RandomFlip", options), mode_(std::move(mode)) {}

  void fields(Fields& field) override {
    RandomLayer::fields(field);
    field("mode", mode_);
  }
  void validate() override {
    find_name("mode", mode_, {"horizontal", "vertical", "horizontal_and_vertical"});
    mode_ = lower_case(mode_);
    horizontal_ = mode_ != "vertical";
    vertical_ = mode_ != "horizontal";
  }

 private:
  Affine transform(const Draw& draw) const override {
    return draw.centred(horizontal_ && draw.across < 0.5 ? -1 : 1, 0, 0,
                        vertical_ && draw.down < 0.5 ? -1 : 1);
  }

  std::string mode_;
  bool horizontal_ = false;
  bool vertical_ = false;
};

/// A layer whose pixels come from between and beyond those of its input.
class WarpLayer : public RandomLayer {
 public:
  WarpLayer(std::string class_name, const RandomWarpOptions& options)
      : RandomLayer(std::move(class_name), {options.seed, options.name}),
        fill_mode_(options.fill_mode),
        interpolation_(options.interpolation),
        warp_{.fill_value = options.fill_value} {}

  void fields(Fields& field) override {
    RandomLayer::fields(field);
    field("fill_mode", fill_mode_);
    field("interpolation", interpolation_);
    field("fill_value", warp_.fill_value);
  }
  void validate() override {
    warp_.fill_mode = ops::image::parse_fill_mode("fill_mode", fill_mode_);
    warp_.interpolation = ops::image::parse_interpolation("interpolation", interpolation_);
    fill_mode_ = lower_case(fill_mode_);
    interpolation_ = lower_case(interpolation_);
  }

 protected:
  static void expect_factor(std::string_view option, const Factor& factor) {
    if (factor.lower >= -1 && factor.upper <= 1) return;
    fail("{} is a fraction, from -1 to 1; received ({}, {})", option, factor.lower, factor.upper);
  }
  static double pick(const Factor& factor, double chance) {
    return std::lerp(factor.lower, factor.upper, chance);
  }

 private:
  ops::image::WarpOptions warp_options() const override { return warp_; }

  std::string fill_mode_;
  std::string interpolation_;
  ops::image::WarpOptions warp_;
};

class RandomTranslationLayer final : public WarpLayer {
 public:
  RandomTranslationLayer(Factor height_factor, Factor width_factor, const RandomWarpOptions& options)
      : WarpLayer("RandomTranslation", options), height_factor_(height_factor), width_factor_(width_factor) {}

  void fields(Fields& field) override {
    field.required("height_factor", height_factor_);
    field.required("width_factor", width_factor_);
    WarpLayer::fields(field);
  }
  void validate() override {
    WarpLayer::validate();
    expect_factor("height_factor", height_factor_);
    expect_factor("width_factor", width_factor_);
  }

 private:
  Affine transform(const Draw& draw) const override {
    return {.x0 = -pick(width_factor_, draw.across) * draw.width,
            .y0 = -pick(height_factor_, draw.down) * draw.height};
  }

  Factor height_factor_;
  Factor width_factor_;
};

class RandomRotationLayer final : public WarpLayer {
 public:
  RandomRotationLayer(Factor factor, const RandomWarpOptions& options)
      : WarpLayer("RandomRotation", options), factor_(factor) {}

  void fields(Fields& field) override {
    field.required("factor", factor_);
    WarpLayer::fields(field);
  }
  void validate() override {
    WarpLayer::validate();
    expect_factor("factor", factor_);
  }

 private:
  Affine transform(const Draw& draw) const override {
    const double angle = 2 * std::numbers::pi * pick(factor_, draw.down);
    return draw.centred(std::cos(angle), -std::sin(angle), std::sin(angle), std::cos(angle));
  }

  Factor factor_;
};

class RandomZoomLayer final : public WarpLayer {
 public:
  RandomZoomLayer(Factor height_factor, const RandomZoomOptions& options)
      : WarpLayer("RandomZoom",
                  {options.fill_mode, options.interpolation, options.seed, options.fill_value, options.name}),
        height_factor_(height_factor),
        width_factor_(options.width_factor) {}

  void fields(Fields& field) override {
    field.required("height_factor", height_factor_);
    field("width_factor", width_factor_);
    WarpLayer::fields(field);
  }
  void validate() override {
    WarpLayer::validate();
    expect_factor("height_factor", height_factor_);
    if (width_factor_) expect_factor("width_factor", *width_factor_);
    if (height_factor_.lower == -1 || (width_factor_ && width_factor_->lower == -1)) {
      fail("a factor must be above -1, which would zoom in on a single point");
    }
  }

 private:
  Affine transform(const Draw& draw) const override {
    const double down = 1 + pick(height_factor_, draw.down);
    return draw.centred(width_factor_ ? 1 + pick(*width_factor_, draw.across) : down, 0, 0, down);
  }

  Factor height_factor_;
  std::optional<Factor> width_factor_;
};

}  // namespace

Config to_config(const Factor& factor) { return Config::list({factor.lower, factor.upper}); }

void from_config(const Config& config, Factor& factor) {
  if (config.is_list() && config.items().size() != 2) fail("must be a number or two; received {}", config);
  factor = config.is_list() ? Factor(config.items()[0].number(), config.items()[1].number())
                            : Factor(config.number());
}

Resizing::Resizing(Index height, Index width, const ResizingOptions& options)
    : Layer(ResizingLayer(height, width, options)) {}
CenterCrop::CenterCrop(Index height, Index width, const LayerOptions& options)
    : Layer(CenterCropLayer(height, width, options)) {}
RandomCrop::RandomCrop(Index height, Index width, const RandomImageOptions& options)
    : Layer(RandomCropLayer(height, width, options)) {}
RandomFlip::RandomFlip(const std::string& mode, const RandomImageOptions& options)
    : Layer(RandomFlipLayer(mode, options)) {}
RandomTranslation::RandomTranslation(Factor height_factor, Factor width_factor,
                                     const RandomWarpOptions& options)
    : Layer(RandomTranslationLayer(height_factor, width_factor, options)) {}
RandomRotation::RandomRotation(Factor factor, const RandomWarpOptions& options)
    : Layer(RandomRotationLayer(factor, options)) {}
RandomZoom::RandomZoom(Factor height_factor, const RandomZoomOptions& options)
    : Layer(RandomZoomLayer(height_factor, options)) {}

Family image_family() {
  return {{"Resizing", blank<Resizing, 1, 1>},
          {"CenterCrop", blank<CenterCrop, 1, 1>},
          {"RandomCrop", blank<RandomCrop, 1, 1>},
          {"RandomFlip", blank<RandomFlip>},
          {"RandomTranslation", blank<RandomTranslation, 0, 0>},
          {"RandomRotation", blank<RandomRotation, 0>},
          {"RandomZoom", blank<RandomZoom, 0>}};
}

}  // namespace spool::layers
