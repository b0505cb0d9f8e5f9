#include "spool/layers/activation_layers.hpp"

#include <cmath>
#include <limits>

#include "spool/autograd/ops.hpp"
#include "spool/autograd/record.hpp"
#include "spool/layers/base/builtin.hpp"

namespace spool::layers {
namespace {

using kernels::Function;

BlockPart applying(const kernels::Pointwise& function) {
  return {.activation = ActivationFunction(function)};
}

class ActivationLayer final : public BuiltinLayer {
 public:
  ActivationLayer(const ActivationFunction& activation, const LayerOptions& options)
      : BuiltinLayer("Activation", options), activation_(activation) {}

  void fields(Fields& field) override { field.required("activation", activation_); }
  std::optional<BlockPart> block_part() const override { return BlockPart{.activation = activation_}; }

 private:
  ActivationFunction activation_;
};

struct ReLULayer final : Builtin<ReLUOptions> {
  explicit ReLULayer(const ReLUOptions& options = {}) : Builtin("ReLU", options) {}

  void fields(Fields& field) override {
    field("max_value", options_.max_value);
    field("negative_slope", options_.negative_slope, not_negative);
    field("threshold", options_.threshold, not_negative);
    not_negative("max_value", limit());
    if (field.reading() && std::isinf(limit())) options_.max_value.reset();  // the same, and JSON can hold it
  }
  std::optional<BlockPart> block_part() const override {
    if (options_.threshold != 0) return {};
    return applying({Function::relu, options_.negative_slope, limit()});
  }
  Tensor call(const Tensor& x, bool training) const override {
    if (options_.threshold == 0) return run_block_part(x, training);
    return ops::where(pinned(x <= options_.threshold), options_.negative_slope * (x - options_.threshold),
                      ops::map({Function::relu, 0, limit()}, x));
  }
  double limit() const { return options_.max_value.value_or(std::numeric_limits<double>::infinity()); }
};

struct LeakyReLULayer final : Builtin<LeakyReLUOptions> {
  explicit LeakyReLULayer(const LeakyReLUOptions& options = {}) : Builtin("LeakyReLU", options) {}

  void fields(Fields& field) override { field("negative_slope", options_.negative_slope, not_negative); }
  std::optional<BlockPart> block_part() const override {
    return applying({Function::relu, options_.negative_slope});
  }
};

struct ELULayer final : Builtin<ELUOptions> {
  explicit ELULayer(const ELUOptions& options = {}) : Builtin("ELU", options) {}

  void fields(Fields& field) override { field("alpha", options_.alpha); }
  std::optional<BlockPart> block_part() const override { return applying({Function::elu, options_.alpha}); }
};

class PReLULayer final : public Builtin<PReLUOptions> {
 public:
  explicit PReLULayer(const PReLUOptions& options = {}) : Builtin("PReLU", options) {}

  void fields(Fields& field) override {
    field("alpha_initializer", options_.alpha_initializer);
    field("alpha_regularizer", options_.alpha_regularizer);
    field("shared_axes", options_.shared_axes);
  }

  void build(const Shape& input) override {
    alpha_ = add_weight("alpha", alpha_shape(input),
                        {options_.alpha_initializer, true, options_.alpha_regularizer});
  }
  Shape output_shape(const Shape& input) const override {
    if (alpha_shape(input) == alpha_.shape()) return input;
    fail("its slopes {} do not fit the input {}. Make a new layer for another size", alpha_.shape(), input);
  }
  Tensor call(const Tensor& x, bool /*training*/) const override {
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

  Variable alpha_;
};

struct SoftmaxLayer final : AcrossAxes {
  explicit SoftmaxLayer(const SoftmaxOptions& options = {}) : AcrossAxes("Softmax", options) {}

  std::optional<BlockPart> block_part() const override {
    if (axis_ != Ints(-1) && axis_ != Ints(rank_ - 1)) return {};
    return BlockPart{.activation = "softmax"};
  }
  Tensor call(const Tensor& x, bool /*training*/) const override {
    if (axis_.rank() == 1) return ops::softmax(x, static_cast<int>(axis_[0]));
    return ops::exp(x - ops::logsumexp(x, {axis_, true}));
  }
};

}  // namespace

Activation::Activation(const ActivationFunction& activation, const LayerOptions& options)
    : Layer(ActivationLayer(activation, options)) {}
ReLU::ReLU(const ReLUOptions& options) : Layer(ReLULayer(options)) {}
LeakyReLU::LeakyReLU(const LeakyReLUOptions& options) : Layer(LeakyReLULayer(options)) {}
PReLU::PReLU(const PReLUOptions& options) : Layer(PReLULayer(options)) {}
ELU::ELU(const ELUOptions& options) : Layer(ELULayer(options)) {}
Softmax::Softmax(const SoftmaxOptions& options) : Layer(SoftmaxLayer(options)) {}

Family activation_family() {
  return {ActivationLayer({}, {}), ReLULayer(), LeakyReLULayer(), PReLULayer(), ELULayer(), SoftmaxLayer()};
}

}  // namespace spool::layers
