#include "spool/layers/convolution.hpp"

#include "spool/autograd/ops.hpp"
#include "spool/layers/families.hpp"

namespace spool::layers {
namespace {

/// What the four kinds share: the window, the bias and the activation.
template <class Options>
class Convolution : public BuiltinLayer {
 public:
  Convolution(std::string class_name, int rank, const Ints& kernel_size, const Options& options)
      : BuiltinLayer(std::move(class_name), {options.name, options.trainable}),
        rank_(rank),
        kernel_size_(kernel_size),
        options_(options) {}

  void fields(Fields& field) override {
    field.required("kernel_size", kernel_size_);
    field("strides", options_.strides);
    field("padding", options_.padding);
    channels_last(field);
    field("dilation_rate", options_.dilation_rate);
    field("activation", options_.activation);
    field("use_bias", options_.use_bias);
    field("bias_initializer", options_.bias_initializer);
    field("bias_regularizer", options_.bias_regularizer);
  }

  void validate() override {
    kernel_size_ = kernel_size_.per_axis("kernel_size", rank_);
    options_.strides = options_.strides.per_axis("strides", rank_);
    options_.dilation_rate = options_.dilation_rate.per_axis("dilation_rate", rank_);
    if (options_.strides != ones() && options_.dilation_rate != ones()) {
      fail("strides and dilation_rate cannot both be above 1; received {} and {}", options_.strides,
           options_.dilation_rate);
    }
    if (options_.padding == Padding::causal && class_name() != "Conv1D") {
      fail(R"(padding must be "valid" or "same"; received "causal", which only Conv1D takes)");
    }
  }

  void build(const Shape& input) final {
    if (input.rank() < rank_ + 2) expect_spatial_rank(input, rank_);
    channels_ = known_size(input, -1);
    const Index outputs = build_kernels();
    if (options_.use_bias)
      bias_ = weight("bias", {outputs}, options_.bias_initializer, options_.bias_regularizer);
  }

  Shape output_shape(const Shape& input) const final {
    expect_spatial_rank(input, rank_);
    known_size(input, -1, channels_);
    return convolved_shape(input);
  }

  Tensor call(const Tensor& x, bool training) const final {
    if (x.rank() <= rank_ + 2) return LayerBase::call(x, training);
    const Shape batch = x.shape().slice(0, -rank_ - 1);
    const Tensor y =
        LayerBase::call(ops::reshape(x, Shape{batch.size()} + x.shape().slice(-rank_ - 1)), training);
    return ops::reshape(y, batch + y.shape().slice(1));
  }

  std::optional<BlockPart> block_part() const final {
    return BlockPart{BlockPart::Stage::linear, options_.activation, works_on_input()};
  }
  virtual bool works_on_input() const { return false; }

 protected:
  /// Returns the number of output channels.
  virtual Index build_kernels() = 0;
  virtual Shape convolved_shape(const Shape& input) const = 0;

  Variable weight(const char* name, const Shape& shape, const Initializer& initializer,
                  const Regularizer& regularizer) {
    return add_weight(name, shape, {.initializer = initializer, .regularizer = regularizer});
  }
  Shape ones() const { return Shape::filled(rank_, 1); }
  ops::ConvOptions window() const { return {options_.strides, options_.padding, options_.dilation_rate}; }

  int rank_;
  Ints kernel_size_;
  Options options_;
  Index channels_ = None;
  Variable kernel_;
  Variable bias_;
};

/// A depthwise kernel is a grouped one with a group for each channel.
Shape grouped_shape(const Shape& depthwise) {
  return depthwise.slice(0, -2) + Shape{1, depthwise[-2] * depthwise[-1]};
}

class ConvLayer final : public Convolution<ConvOptions> {
 public:
  ConvLayer(int rank, Index filters, const Ints& kernel_size, const ConvOptions& options)
      : Convolution(fmt::format("Conv{}D", rank), rank, kernel_size, options), filters_(filters) {}

  void fields(Fields& field) override {
    field.required("filters", filters_);
    Convolution::fields(field);
    field("groups", options_.groups);
    field("kernel_initializer", options_.kernel_initializer);
    field("kernel_regularizer", options_.kernel_regularizer);
  }
  void validate() override {
    Convolution::validate();
    expect_positive("filters", filters_);
    expect_positive("groups", options_.groups);
    if (filters_ % options_.groups != 0)
      fail("groups must divide the {} filters; received {}", filters_, options_.groups);
  }
  void fill_block(Tensor& /*x*/, ops::Block& block, bool /*training*/) const override {
    block.linear = {kernel_, bias_, window()};
  }

 private:
  Index build_kernels() override {
    if (channels_ % options_.groups != 0) {
      fail("groups must divide the input's {} channels; received {}", channels_, options_.groups);
    }
    kernel_ = weight("kernel", kernel_size_ + Shape{channels_ / options_.groups, filters_},
                     options_.kernel_initializer, options_.kernel_regularizer);
    return filters_;
  }
  Shape convolved_shape(const Shape& input) const override {
    return ops::conv_shape(input, kernel_.shape(), window());
  }

  Index filters_;
};

class ConvTransposeLayer final : public Convolution<ConvTransposeOptions> {
 public:
  ConvTransposeLayer(int rank, Index filters, const Ints& kernel_size, const ConvTransposeOptions& options)
      : Convolution(fmt::format("Conv{}DTranspose", rank), rank, kernel_size, options), filters_(filters) {}

  void fields(Fields& field) override {
    field.required("filters", filters_);
    Convolution::fields(field);
    // Keras 3.8 rejects the key.
    if (field.reading() || !options_.output_padding.empty()) field("output_padding", options_.output_padding);
    field("kernel_initializer", options_.kernel_initializer);
    field("kernel_regularizer", options_.kernel_regularizer);
    field.only("groups", 1);
  }
  void validate() override {
    Convolution::validate();
    expect_positive("filters", filters_);
    if (options_.output_padding.rank() == 1)
      options_.output_padding = Shape::filled(rank_, options_.output_padding[0]);
  }
  bool works_on_input() const override { return true; }
  void fill_block(Tensor& x, ops::Block& /*block*/, bool /*training*/) const override {
    x = ops::conv_transpose(x, kernel_, transposed_window());
    if (bias_.defined()) x += bias_;
  }

 private:
  Index build_kernels() override {
    kernel_ = weight("kernel", kernel_size_ + Shape{filters_, channels_}, options_.kernel_initializer,
                     options_.kernel_regularizer);
    return filters_;
  }
  Shape convolved_shape(const Shape& input) const override {
    return ops::conv_transpose_shape(input, kernel_.shape(), transposed_window());
  }
  ops::ConvTransposeOptions transposed_window() const {
    return {options_.strides, options_.padding, options_.output_padding, options_.dilation_rate};
  }

  Index filters_;
};

class DepthwiseConvLayer final : public Convolution<DepthwiseConvOptions> {
 public:
  DepthwiseConvLayer(int rank, const Ints& kernel_size, const DepthwiseConvOptions& options)
      : Convolution(fmt::format("DepthwiseConv{}D", rank), rank, kernel_size, options) {}

  void fields(Fields& field) override {
    Convolution::fields(field);
    field("depth_multiplier", options_.depth_multiplier);
    field("depthwise_initializer", options_.depthwise_initializer);
    field("depthwise_regularizer", options_.depthwise_regularizer);
  }
  void validate() override {
    Convolution::validate();
    expect_positive("depth_multiplier", options_.depth_multiplier);
  }
  void fill_block(Tensor& /*x*/, ops::Block& block, bool /*training*/) const override {
    block.linear = {ops::reshape(kernel_, grouped_shape(kernel_.shape())), bias_, window()};
  }

 private:
  Index build_kernels() override {
    kernel_ = weight("kernel", kernel_size_ + Shape{channels_, options_.depth_multiplier},
                     options_.depthwise_initializer, options_.depthwise_regularizer);
    return channels_ * options_.depth_multiplier;
  }
  Shape convolved_shape(const Shape& input) const override {
    return ops::conv_shape(input, grouped_shape(kernel_.shape()), window());
  }
};

class SeparableConvLayer final : public Convolution<SeparableConvOptions> {
 public:
  SeparableConvLayer(int rank, Index filters, const Ints& kernel_size, const SeparableConvOptions& options)
      : Convolution(fmt::format("SeparableConv{}D", rank), rank, kernel_size, options), filters_(filters) {}

  void fields(Fields& field) override {
    field.required("filters", filters_);
    Convolution::fields(field);
    field("depth_multiplier", options_.depth_multiplier);
    field("depthwise_initializer", options_.depthwise_initializer);
    field("pointwise_initializer", options_.pointwise_initializer);
    field("depthwise_regularizer", options_.depthwise_regularizer);
    field("pointwise_regularizer", options_.pointwise_regularizer);
  }
  void validate() override {
    Convolution::validate();
    expect_positive("filters", filters_);
    expect_positive("depth_multiplier", options_.depth_multiplier);
  }
  bool works_on_input() const override { return true; }
  void fill_block(Tensor& x, ops::Block& block, bool /*training*/) const override {
    x = ops::depthwise_conv(x, kernel_, window());
    block.linear = {pointwise_kernel_, bias_};
  }

 private:
  Index build_kernels() override {
    kernel_ = weight("depthwise_kernel", kernel_size_ + Shape{channels_, options_.depth_multiplier},
                     options_.depthwise_initializer, options_.depthwise_regularizer);
    pointwise_kernel_ =
        weight("pointwise_kernel", ones() + Shape{channels_ * options_.depth_multiplier, filters_},
               options_.pointwise_initializer, options_.pointwise_regularizer);
    return filters_;
  }
  Shape convolved_shape(const Shape& input) const override {
    return ops::conv_shape(input, grouped_shape(kernel_.shape()), window()).with(-1, filters_);
  }

  Index filters_;
  Variable pointwise_kernel_;
};

}  // namespace

template <int Rank>
Conv<Rank>::Conv(Index filters, const Ints& kernel_size, const ConvOptions& options)
    : Layer(ConvLayer(Rank, filters, kernel_size, options)) {}
template struct Conv<1>;
template struct Conv<2>;
template struct Conv<3>;

template <int Rank>
ConvTranspose<Rank>::ConvTranspose(Index filters, const Ints& kernel_size,
                                   const ConvTransposeOptions& options)
    : Layer(ConvTransposeLayer(Rank, filters, kernel_size, options)) {}
template struct ConvTranspose<1>;
template struct ConvTranspose<2>;
template struct ConvTranspose<3>;

template <int Rank>
DepthwiseConv<Rank>::DepthwiseConv(const Ints& kernel_size, const DepthwiseConvOptions& options)
    : Layer(DepthwiseConvLayer(Rank, kernel_size, options)) {}
template struct DepthwiseConv<1>;
template struct DepthwiseConv<2>;

template <int Rank>
SeparableConv<Rank>::SeparableConv(Index filters, const Ints& kernel_size,
                                   const SeparableConvOptions& options)
    : Layer(SeparableConvLayer(Rank, filters, kernel_size, options)) {}
template struct SeparableConv<1>;
template struct SeparableConv<2>;

Family convolution_family() {
  return {{"Conv1D", blank<Conv1D, 1, 1>},
          {"Conv2D", blank<Conv2D, 1, 1>},
          {"Conv3D", blank<Conv3D, 1, 1>},
          {"Conv1DTranspose", blank<Conv1DTranspose, 1, 1>},
          {"Conv2DTranspose", blank<Conv2DTranspose, 1, 1>},
          {"Conv3DTranspose", blank<Conv3DTranspose, 1, 1>},
          {"DepthwiseConv1D", blank<DepthwiseConv1D, 1>},
          {"DepthwiseConv2D", blank<DepthwiseConv2D, 1>},
          {"SeparableConv1D", blank<SeparableConv1D, 1, 1>},
          {"SeparableConv2D", blank<SeparableConv2D, 1, 1>}};
}

}  // namespace spool::layers
