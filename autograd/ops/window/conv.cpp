#include "spool/autograd/ops/window/conv.hpp"

#include "spool/autograd/ops/shape.hpp"
#include "spool/autograd/ops/window/geometry.hpp"
#include "spool/autograd/record.hpp"

namespace spool::ops {
namespace detail {
namespace {

/// A weight's gradient sums over all positions, so the rare cell that rounding moves across a kink is lost in
/// it. An input's gradient shows each cell.
kernels::Exactness exactness_for(const Tensor& inputs) {
  using enum kernels::Exactness;
  if (recording_tapes() == 0) return rounded;
  return inputs.is_trainable() || input_is_watched() ? direct : ties;
}

// A convolution and its two gradients are one trilinear form, so each one's gradients are the other two.

Tensor kernel_gradient(const kernels::Conv& conv, const Tensor& x, const Tensor& dy);

Tensor input_gradient(const kernels::Conv& conv, const Tensor& dy, const Tensor& kernel) {
  return record(kernels::conv_transpose(conv, dy, kernel), {dy, kernel}, [=](const Tensor& x, Needs needs) {
    return Gradients{needs[0] ? convolve(conv, x, kernel) : Tensor(),
                     needs[1] ? kernel_gradient(conv, x, dy) : Tensor()};
  });
}

Tensor kernel_gradient(const kernels::Conv& conv, const Tensor& x, const Tensor& dy) {
  const Tensor result = kernels::conv_backward(conv, x, {}, dy, {.kernel = true}).kernel;
  return record(result, {x, dy}, [=](const Tensor& kernel, Needs needs) {
    return Gradients{needs[0] ? input_gradient(conv, dy, kernel) : Tensor(),
                     needs[1] ? convolve(conv, x, kernel) : Tensor()};
  });
}

}  // namespace

Tensor convolve(const kernels::Conv& conv, const Tensor& x, const Tensor& kernel) {
  return record(kernels::conv(conv, x, kernel).y, {x, kernel}, [=](const Tensor& dy, Needs needs) {
    return Gradients{needs[0] ? input_gradient(conv, dy, kernel) : Tensor(),
                     needs[1] ? kernel_gradient(conv, x, dy) : Tensor()};
  });
}

PreparedConv prepare_conv(std::string_view prefix, const Tensor& inputs, const Tensor& kernel,
                          const ConvOptions& options) {
  check_dtype(prefix, "kernel", kernel, inputs);
  kernels::Conv conv = conv_geometry(prefix, inputs.shape(), kernel.shape(), options);
  conv.exactness = exactness_for(inputs);
  const Index multiplier = depth_multiplier(conv.channels, conv.kernel);
  if (multiplier == 1) return {conv, inputs};
  // With a channel for each filter, a depth multiplier runs on the depthwise kernel too.
  return prepare_conv(prefix, repeat(inputs, multiplier, -1), kernel, options);
}

}  // namespace detail

namespace {

Tensor checked_conv(std::string_view prefix, const Tensor& inputs, const Tensor& kernel,
                    const ConvOptions& options) {
  if (kernel.rank() < 3)
    fail("{}the kernel must be (spatial..., channels, filters); received {}", prefix, kernel.shape());
  const auto [geometry, x] = detail::prepare_conv(prefix, inputs, kernel, options);
  return detail::convolve(geometry, x, kernel);
}

}  // namespace

Tensor conv(const Tensor& inputs, const Tensor& kernel, const ConvOptions& options) {
  return checked_conv("conv: ", inputs, kernel, options);
}

Tensor conv(const Tensor& inputs, const Tensor& kernel, const Ints& strides, Padding padding) {
  return conv(inputs, kernel, {strides, padding});
}

Tensor depthwise_conv(const Tensor& inputs, const Tensor& kernel, const ConvOptions& options) {
  const Shape& shape = kernel.shape();
  if (kernel.rank() < 3 || inputs.rank() == 0 || shape[-2] != inputs.shape()[-1]) {
    fail(
        "depthwise_conv: the kernel must be (spatial..., channels, depth multiplier) for the input {}; "
        "received {}",
        inputs.shape(), shape);
  }
  const Tensor grouped = reshape(kernel, shape.slice(0, -2) + Shape{1, shape[-2] * shape[-1]});
  return checked_conv("depthwise_conv: ", inputs, grouped, options);
}

Tensor separable_conv(const Tensor& inputs, const Tensor& depthwise_kernel, const Tensor& pointwise_kernel,
                      const ConvOptions& options) {
  return checked_conv("separable_conv: ", depthwise_conv(inputs, depthwise_kernel, options), pointwise_kernel,
                      {});
}

Tensor conv_transpose(const Tensor& inputs, const Tensor& kernel, const ConvTransposeOptions& options) {
  constexpr std::string_view prefix = "conv_transpose: ";
  detail::check_dtype(prefix, "kernel", kernel, inputs);
  kernels::Conv conv = detail::conv_transpose_geometry(prefix, inputs.shape(), kernel.shape(), options);
  conv.exactness = detail::exactness_for(inputs);
  return detail::input_gradient(conv, inputs, kernel);
}

}  // namespace spool::ops
