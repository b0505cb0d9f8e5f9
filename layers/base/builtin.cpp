#include "spool/layers/base/builtin.hpp"

#include <algorithm>
#include <array>

#include "spool/autograd/ops/chain.hpp"
#include "spool/autograd/ops/shape.hpp"
#include "spool/layers/base/layer_state.hpp"
#include "spool/tensor/names.hpp"

namespace spool::layers {

void Builtin::validate() {
  Fields::check([this](Fields& field) { fields(field); });
}

void Builtin::regularize_activity(const Regularizer& regularizer) {
  state().activity_regularizer = regularizer;
}

std::vector<Tensor> Builtin::call_all(std::span<const Tensor> inputs, bool training) const {
  check_input(detail::only_input(inputs).shape());
  return LayerBase::call_all(inputs, training);
}

Tensor spread_mask(const Tensor& x) {
  Tensor mask = x.mask();
  while (mask.rank() < x.rank()) mask = ops::expand_dims(mask, -1);
  return mask;
}

Tensor activated_linear(const Tensor& x, const Tensor& kernel, const Tensor& bias,
                        const ActivationFunction& activation, const ops::ConvOptions& window) {
  const Tensor y = ops::linear(x, kernel, bias, window, activation.pointwise());
  return activation.is_pointwise() ? y : activation(y);
}

Tensor at_run_time(std::string_view op, const Tensor& x, const Shape& shape,
                   std::function<Tensor(const Tensor&)> compute, bool is_random) {
  if (!x.is_symbolic()) return compute(x);
  return defer({op, [compute = std::move(compute)](Inputs in) { return compute(in[0]); }, {}, is_random}, {x},
               {shape, x.dtype()});
}

void positive(std::string_view option, Index value) {
  if (value <= 0 || value > INT32_MAX) fail("{} must be positive and below 2^31; received {}", option, value);
}

void not_negative(std::string_view option, double value) {
  if (!(value >= 0)) fail("{} must not be negative; received {}", option, value);
}

void below_one(std::string_view option, double rate) {
  if (!(rate >= 0 && rate < 1)) fail("{} must be at least 0 and below 1; received {}", option, rate);
}

void not_empty(std::string_view option, const Ints& values) {
  if (values.empty()) fail("{} needs at least one entry", option);
}

void in_lower_case(std::string_view /*option*/, std::string& name) { name = lower_case(name); }

void weight_fields(Fields& field, const std::string& weight, Initializer& initializer,
                   Regularizer& regularizer, Constraint& constraint) {
  field(weight + "_initializer", initializer);
  field(weight + "_regularizer", regularizer);
  field(weight + "_constraint", constraint);
}

void channels_last(Fields& field) {
  // It is written, since Keras would otherwise take the default from the user's settings.
  std::string format = "channels_last";
  if (!field.reading()) return field("data_format", format);
  field.only("data_format", format,
             R"(Build the model again in Keras with "channels_last", and copy the weights with set_weights)");
}

void expect_spatial_rank(const Shape& input, int spatial_rank) {
  if (input.rank() == spatial_rank + 2) return;
  constexpr std::array axes{"steps", "height, width", "depth, height, width"};
  const char* advice = "Use the layer for that number of axes";
  if (input.rank() <= spatial_rank + 1)
    advice = "Add the axis that is missing, with ops::expand_dims or Reshape";
  if (input.rank() > 0 && input.rank() <= 2)
    advice = "Put the layer before Flatten, or add axes with Reshape";
  if (input.rank() == spatial_rank + 3 && input[0] == None) {
    advice = "Leave the batch axis out of the Input's shape, or use the layer for that number of axes";
  }
  fail("the input must have the {} axes (batch, {}, channels); received the shape {}. {}", spatial_rank + 2,
       axes.at(static_cast<std::size_t>(spatial_rank - 1)), input, advice);
}

Index known_size(const Shape& input, int axis, Index built_for) {
  if (axis < -input.rank() || axis >= input.rank()) fail("the input {} has no axis {}", input, axis);
  if (input[axis] == None) {
    fail(
        "the size of axis {} must be known; received the shape {}. Give the Input that size, or pool "
        "globally in place of Flatten",
        axis, input);
  }
  if (built_for != None && input[axis] != built_for) {
    fail("was built for size {} on axis {}; received the shape {}. Make a new layer for another size",
         built_for, axis, input);
  }
  return input[axis];
}

}  // namespace spool::layers
