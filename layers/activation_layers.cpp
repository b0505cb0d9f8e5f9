#include "spool/layers/activation_layers.hpp"

#include <algorithm>
#include <limits>

#include "spool/autograd/ops.hpp"
#include "spool/autograd/record.hpp"
#include "spool/layers/families.hpp"

namespace spool::layers {
namespace {

using kernels::Function;

class SameShape : public BuiltinLayer {
 public:
  using BuiltinLayer::BuiltinLayer;
  Shape output_shape(const Shape& input) const override { return input; }

 protected:
  static BlockPart part(const kernels::Pointwise& function) {
    return {.activation = ActivationFunction(function)};
  }
};

class ActivationLayer final : public SameShape {
 public:
  ActivationLayer(const ActivationFunction& activation, const LayerOptions& options)
      : SameShape("Activation", options), activation_(activation) {}

  void fields(Fields& field) override { field.required("activation", activation_); }
  std::optional<BlockPart> block_part() const override { return BlockPart{.activation = activation_}; }

 private:
  ActivationFunction activation_;
};

class ReLULayer final : public SameShape {
 public:
  explicit ReLULayer(const ReLUOptions& options) : SameShape("ReLU", {options.name}), options_(options) {}

  void fields(Fields& field) override {
    field("max_value", options_.max_value);
    field("negative_slope", options_.negative_slope);
    field("threshold", options_.threshold);
  }
  void validate() override {
    expect_not_negative("max_value", limit());
    expect_not_negative("negative_slope", options_.negative_slope);
    expect_not_negative("threshold", options_.threshold);
  }

  std::optional<BlockPart> block_part() const override {
    if (options_.threshold != 0) return {};
    return part({Function::relu, options_.negative_slope, limit()});
  }
  Tensor call(const Tensor& x, bool training) const override {
    if (options_.threshold == 0) return run_block_part(x, training);
    return ops::where(pinned(x <= options_.threshold), options_.negative_slope * (x - options_.threshold),
                      ops::map({Function::relu, 0, limit()}, x));
  }

 private:
  double limit() const { return options_.max_value.value_or(std::numeric_limits<double>::infinity()); }

  ReLUOptions options_;
};

/// LeakyReLU and ELU, which each have one parameter.
class SlopedLayer final : public SameShape {
 public:
  SlopedLayer(const char* class_name, const char* key, const kernels::Pointwise& function,
              const std::string& name)
      : SameShape(class_name, {name}), key_(key), function_(function) {}

  void fields(Fields& field) override { field(key_, function_.alpha); }
  void validate() override {
    if (function_.function == Function::relu) expect_not_negative(key_, function_.alpha);
  }
  std::optional<BlockPart> block_part() const override { return part(function_); }

 private:
  const char* key_;
  kernels::Pointwise function_;
};

class PReLULayer final : public BuiltinLayer {
 public:
  explicit PReLULayer(const PReLUOptions& options)
      : BuiltinLayer("PReLU", {options.name, options.trainable}), options_(options) {}

  void fields(Fields& field) override {
    field("alpha_initializer", options_.alpha_initializer);
    field("alpha_regularizer", options_.alpha_regularizer);
    field("shared_axes", options_.shared_axes);
  }

  void build(const Shape& input) override {
    alpha_ =
        add_weight("alpha", alpha_shape(input),
                   {.initializer = options_.alpha_initializer, .regularizer = options_.alpha_regularizer});
  }
  Shape output_shape(const Shape& input) const override {
    if (alpha_shape(input) != alpha_.shape())
      fail("its slopes {} do not fit the input {}", alpha_.shape(), input);
    return input;
  }
  Tensor call(const Tensor& x, bool /*training*/) const override {
    output_shape(x.shape());
    return ops::relu(x) - alpha_ * ops::relu(-x);
  }

 private:
  Shape alpha_shape(Shape input) const {
    for (const Index axis : options_.shared_axes) {
      if (axis < 1 || axis >= input.rank()) {
        fail("shared_axes must be from 1 to {} for the input {}; received {}", input.rank() - 1, input, axis);
      }
      input[static_cast<int>(axis)] = 1;
    }
    return input.slice(1);
  }

  PReLUOptions options_;
  Variable alpha_;
};

class SoftmaxLayer final : public BuiltinLayer {
 public:
  explicit SoftmaxLayer(const SoftmaxOptions& options)
      : BuiltinLayer("Softmax", {options.name}), axis_(options.axis) {}

  void fields(Fields& field) override { field("axis", axis_); }
  void validate() override {
    if (axis_.empty()) fail("needs an axis");
  }

  void build(const Shape& input) override { rank_ = input.rank(); }
  Shape output_shape(const Shape& input) const override {
    for (const Index axis : axis_) normalize_axis("axis", axis, input.rank());
    if (axis_ != Ints(-1) && input.rank() != rank_)
      fail("was built for {} axes; received the shape {}", rank_, input);
    return input;
  }
  bool is_samplewise() const override {
    return std::ranges::none_of(axis_, [&](Index axis) { return axis == 0 || axis == -rank_; });
  }

  std::optional<BlockPart> block_part() const override {
    if (axis_ != Ints(-1) && axis_ != Ints(rank_ - 1)) return {};
    return BlockPart{.activation = "softmax"};
  }
  Tensor call(const Tensor& x, bool /*training*/) const override {
    output_shape(x.shape());
    if (axis_.rank() == 1) return ops::softmax(x, static_cast<int>(axis_[0]));
    return ops::exp(x - ops::logsumexp(x, {axis_, true}));
  }

 private:
  Ints axis_;
  int rank_ = 0;
};

}  // namespace

Activation::Activation(const ActivationFunction& activation, const LayerOptions& options)
    : Layer(ActivationLayer(activation, options)) {}
ReLU::ReLU(const ReLUOptions& options) : Layer(ReLULayer(options)) {}
LeakyReLU::LeakyReLU(const LeakyReLUOptions& options)
    : Layer(SlopedLayer("LeakyReLU", "negative_slope", {Function::relu, options.negative_slope},
                        options.name)) {}
PReLU::PReLU(const PReLUOptions& options) : Layer(PReLULayer(options)) {}
ELU::ELU(const ELUOptions& options)
    : Layer(SlopedLayer("ELU", "alpha", {Function::elu, options.alpha}, options.name)) {}
Softmax::Softmax(const SoftmaxOptions& options) : Layer(SoftmaxLayer(options)) {}

Family activation_family() {
  return {{"Activation", []() -> Layer { return Activation("linear"); }},
          {"ReLU", blank<ReLU>},
          {"LeakyReLU", blank<LeakyReLU>},
          {"PReLU", blank<PReLU>},
          {"ELU", blank<ELU>},
          {"Softmax", blank<Softmax>}};
}

}  // namespace spool::layers
