#include "spool/layers/base/builtin.hpp"

#include <algorithm>
#include <array>

#include "spool/layers/base/layer_state.hpp"
#include "spool/tensor/names.hpp"

namespace spool::layers {

void BuiltinLayer::validate() {
  Fields::check([this](Fields& field) { fields(field); });
}

std::vector<Shape> BuiltinLayer::output_shapes(std::span<const Shape> inputs) const {
  return {output_shape(detail::only_input(inputs))};
}

std::vector<Tensor> BuiltinLayer::call_all(std::span<const Tensor> inputs, bool training) const {
  output_shape(detail::only_input(inputs).shape());
  return LayerBase::call_all(inputs, training);
}

void AcrossAxes::fields(Fields& field) { field("axis", axis_, not_empty); }

Shape AcrossAxes::output_shape(const Shape& input) const {
  expect_same_axes(input, axis_, rank_);
  return input;
}

bool AcrossAxes::is_samplewise() const {
  return std::ranges::none_of(axis_, [&](Index axis) { return axis == 0 || axis == -rank_; });
}

void positive(std::string_view option, Index value) {
  if (value <= 0 || value > INT32_MAX) fail("{} must be positive and below 2^31; received {}", option, value);
}

void not_negative(std::string_view option, double value) {
  if (!(value >= 0)) fail("{} must not be negative; received {}", option, value);
}

void not_empty(std::string_view option, const Ints& values) {
  if (values.empty()) fail("{} needs at least one entry", option);
}

void in_lower_case(std::string_view /*option*/, std::string& name) { name = lower_case(name); }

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

void expect_same_axes(const Shape& input, const Ints& axes, int built_rank) {
  for (const Index axis : axes) {
    const int place = normalize_axis("axis", axis, input.rank());
    if (axis == -1 || input.rank() == built_rank) continue;
    // Whether the layer works on the last axis, or mixes samples, is settled when it is built.
    if (axis == built_rank - 1 || axis == -built_rank || (axis < 0 && place == 0)) {
      fail(
          "was built for {} axes, where axis {} has another role than in the shape {}. Write the last axis "
          "as -1, or make a new layer",
          built_rank, axis, input);
    }
  }
}

Index known_size(const Shape& input, int axis, Index built_for) {
  if (axis < -input.rank() || axis >= input.rank()) fail("the input {} has no axis {}", input, axis);
  if (input[axis] == None) {
    fail(
        "the size of axis {} must be known; received the shape {}. Give the Input that size, or pool "
        "globally "
        "in place of Flatten",
        axis, input);
  }
  if (built_for != None && input[axis] != built_for) {
    fail("was built for size {} on axis {}; received the shape {}. Make a new layer for another size",
         built_for, axis, input);
  }
  return input[axis];
}

}  // namespace spool::layers
