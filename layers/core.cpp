#include "spool/layers/core.hpp"

#include "spool/autograd/ops.hpp"
#include "spool/layers/families.hpp"

namespace spool::layers {
namespace {

class DenseLayer final : public BuiltinLayer {
 public:
  DenseLayer(Index units, const DenseOptions& options)
      : BuiltinLayer("Dense", {options.name, options.trainable}), units_(units), options_(options) {}

  void fields(Fields& field) override {
    field.required("units", units_);
    field("activation", options_.activation);
    field("use_bias", options_.use_bias);
    field("kernel_initializer", options_.kernel_initializer);
    field("bias_initializer", options_.bias_initializer);
    field("kernel_regularizer", options_.kernel_regularizer);
    field("bias_regularizer", options_.bias_regularizer);
  }
  void validate() override { expect_positive("units", units_); }

  void build(const Shape& input) override {
    kernel_ =
        add_weight("kernel", {features(input, None), units_},
                   {.initializer = options_.kernel_initializer, .regularizer = options_.kernel_regularizer});
    if (!options_.use_bias) return;
    bias_ = add_weight("bias", {units_},
                       {.initializer = options_.bias_initializer, .regularizer = options_.bias_regularizer});
  }
  Shape output_shape(const Shape& input) const override {
    features(input, kernel_.shape()[0]);
    return input.with(-1, units_);
  }

  std::optional<BlockPart> block_part() const override {
    return BlockPart{BlockPart::Stage::linear, options_.activation};
  }
  void fill_block(Tensor& /*x*/, ops::Block& block, bool /*training*/) const override {
    block.linear = {kernel_, bias_};
  }

 private:
  static Index features(const Shape& input, Index built_for) {
    if (input.rank() < 2)
      fail("the input needs a batch axis and one of features; received the shape {}", input);
    return known_size(input, -1, built_for);
  }

  Index units_;
  DenseOptions options_;
  Variable kernel_;
  Variable bias_;
};

class IdentityLayer final : public BuiltinLayer {
 public:
  explicit IdentityLayer(const LayerOptions& options) : BuiltinLayer("Identity", options) {}

  Shape output_shape(const Shape& input) const override { return input; }
  std::optional<BlockPart> block_part() const override { return BlockPart{}; }
};

class RescalingLayer final : public BuiltinLayer {
 public:
  RescalingLayer(const Numbers& scale, const RescalingOptions& options)
      : BuiltinLayer("Rescaling", {options.name}), scale_(scale), offset_(options.offset) {}

  void fields(Fields& field) override {
    field.required("scale", scale_);
    field("offset", offset_);
  }
  void validate() override {
    if (!scale_.defined() || !offset_.defined()) fail("scale and offset must be numbers");
  }

  void build(const Shape& /*input*/) override {
    factor_ = ops::cast(scale_, dtype());
    term_ = offset_.rank() == 0 && offset_.item() == 0 ? Tensor() : ops::cast(offset_, dtype());
  }
  Shape output_shape(const Shape& input) const override {
    return broadcast_shapes("offset", broadcast_shapes("scale", input, scale_.shape()), offset_.shape());
  }
  Tensor call(const Tensor& x, bool /*training*/) const override {
    return term_.defined() ? x * factor_ + term_ : x * factor_;
  }

 private:
  Tensor scale_;
  Tensor offset_;
  Tensor factor_;  // the same two in the layer's dtype
  Tensor term_;
};

class DropoutLayer final : public BuiltinLayer {
 public:
  /// `spatial_rank` is 0 for plain dropout.
  DropoutLayer(int spatial_rank, double rate, const DropoutOptions& options)
      : BuiltinLayer(spatial_rank == 0 ? "Dropout" : fmt::format("SpatialDropout{}D", spatial_rank),
                     {options.name}),
        spatial_rank_(spatial_rank),
        rate_(rate),
        options_(options) {
    if (spatial_rank > 0) options_.noise_shape = Shape{None} + Shape::filled(spatial_rank, 1) + Shape{None};
  }

  void fields(Fields& field) override {
    field.required("rate", rate_);
    field("seed", options_.seed);
    if (spatial_rank_ > 0) field.ignore("trainable");  // Keras's SpatialDropout rejects it
    if (spatial_rank_ > 1) channels_last(field);
    if (spatial_rank_ == 0 && (field.reading() || !options_.noise_shape.empty())) {
      field("noise_shape", options_.noise_shape);
    }
  }
  void validate() override {
    if (!(rate_ >= 0 && rate_ < 1)) fail("rate must be at least 0 and below 1; received {}", rate_);
  }

  void build(const Shape& /*input*/) override { seeds_ = add_seed_generator(options_.seed); }
  Shape output_shape(const Shape& input) const override {
    if (spatial_rank_ > 0) expect_spatial_rank(input, spatial_rank_);
    if (broadcast_shapes("noise_shape", input, options_.noise_shape).rank() != input.rank()) {
      fail("noise_shape {} has more axes than the input {}", options_.noise_shape, input);
    }
    return input;
  }
  Tensor call(const Tensor& x, bool training) const override {
    if (spatial_rank_ > 0) expect_spatial_rank(x.shape(), spatial_rank_);
    return training && rate_ > 0 ? random::dropout(x, rate_, {options_.noise_shape, seeds_.next()}) : x;
  }

 private:
  int spatial_rank_;
  double rate_;
  DropoutOptions options_;
  random::SeedGenerator seeds_{0};
};

}  // namespace

Dense::Dense(Index units, const DenseOptions& options) : Layer(DenseLayer(units, options)) {}
Identity::Identity(const LayerOptions& options) : Layer(IdentityLayer(options)) {}
Rescaling::Rescaling(const Numbers& scale, const RescalingOptions& options)
    : Layer(RescalingLayer(scale, options)) {}
Dropout::Dropout(double rate, const DropoutOptions& options) : Layer(DropoutLayer(0, rate, options)) {}

template <int Rank>
SpatialDropout<Rank>::SpatialDropout(double rate, const SpatialDropoutOptions& options)
    : Layer(DropoutLayer(Rank, rate, {.seed = options.seed, .name = options.name})) {}
template struct SpatialDropout<1>;
template struct SpatialDropout<2>;
template struct SpatialDropout<3>;

Family core_family() {
  return {{"Dense", blank<Dense, 1>},
          {"Identity", blank<Identity>},
          {"Rescaling", blank<Rescaling, 1>},
          {"Dropout", blank<Dropout, 0>},
          {"SpatialDropout1D", blank<SpatialDropout1D, 0>},
          {"SpatialDropout2D", blank<SpatialDropout2D, 0>},
          {"SpatialDropout3D", blank<SpatialDropout3D, 0>}};
}

}  // namespace spool::layers
