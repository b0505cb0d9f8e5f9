#include "spool/autograd/ops/window/geometry.hpp"

namespace spool::ops {
namespace detail {
namespace {

using kernels::WindowAxis;

/// Runs `make`, and puts `prefix` before its error.
template <class Make>
auto prefixed(std::string_view prefix, const Make& make) try {
  return make();
} catch (const Error& error) {
  fail("{}{}", prefix, error.what());
}

int spatial_rank(const Shape& inputs) {
  if (inputs.rank() < 3 || inputs.rank() > 5) {
    fail("the input must be (batch, spatial..., channels) with 1 to 3 spatial axes; received {}", inputs);
  }
  return inputs.rank() - 2;
}

/// One value for each spatial axis, from Keras's spelling or TensorFlow's.
Shape spatial(std::string_view name, const Ints& values, int rank) {
  if (values.rank() != rank + 2) return values.per_axis(name, rank);
  if (values[0] != 1 || values[-1] != 1) {
    fail("{} must be 1 on the batch and channel axes, its first and last entries; received {}", name, values);
  }
  return Ints(values.slice(1, -1)).per_axis(name, rank);
}

WindowAxis& axis_of(kernels::Window& window, int rank, int axis) { return *(window.end() - rank + axis); }

/// Refuses a product of sizes that no tensor could have, before it overflows.
void check_extent(std::string_view name, Index step, Index count) {
  if (count > max_elements / step)
    fail("{} {} over {} cells passes the limit of {} cells", name, step, count, max_elements);
}

/// Far enough apart, all taps but one read only the padding around `cells`. This dilation does the same as
/// any larger one, without the memory.
Index useful_dilation(Index dilation, Index cells) { return std::min(dilation, 4 * cells + dilation % 2); }

/// Slides a window of `sizes`, which errors call `name`, over `inputs`.
kernels::Window slide(const Shape& inputs, std::string_view name, const Shape& sizes,
                      const ConvOptions& options, const Ints& margins) {
  const int rank = sizes.rank();
  const Shape strides = spatial("strides", options.strides, rank);
  const Shape dilations = spatial("dilation_rate", options.dilation_rate, rank);
  kernels::Window window;
  for (int i = 0; i < rank; ++i) {
    WindowAxis& axis = axis_of(window, rank, i) = {inputs[i + 1], None, sizes[i], strides[i], dilations[i]};
    if (axis.input == None) continue;
    if (axis.input == 0) fail("the input {} has an empty spatial axis", inputs);
    check_extent("dilation_rate", axis.dilation, axis.size);
    const Index padded = axis.input + (margins.empty() ? 0 : margins[2 * i] + margins[2 * i + 1]);
    if (options.padding != Padding::valid) {
      axis.dilation = useful_dilation(axis.dilation, std::min(axis.input, max_elements));
      axis.output = ceil_div(axis.input, axis.stride);
      axis.before = options.padding == Padding::causal ? axis.span() - 1
                                                       : std::max<Index>(axis.reach() - axis.input, 0) / 2;
    } else if (axis.span() <= padded) {
      axis.before = margins.empty() ? 0 : margins[2 * i];
      axis.output = (padded - axis.span()) / axis.stride + 1;
    } else {
      fail(
          R"({}_size {}{} does not fit the input {} with padding "valid"; use padding "same" or a smaller {})",
          name, Ints(sizes), axis.dilation > 1 ? fmt::format(" at dilation_rate {}", Ints(dilations)) : "",
          inputs, name);
    }
  }
  return window;
}

Shape output_shape(const Shape& inputs, const kernels::Window& window, Index channels) {
  Shape shape{inputs[0]};
  for (auto axis = window.end() - (inputs.rank() - 2); axis != window.end(); ++axis)
    shape.push_back(axis->output);
  shape.push_back(channels);
  return shape;
}

void check_kernel(const Shape& inputs, const Shape& kernel) {
  if (kernel.rank() != spatial_rank(inputs) + 2) {
    fail("a kernel of shape {} needs an input of rank {}, (batch, spatial..., channels); received {}", kernel,
         kernel.rank(), inputs);
  }
  if (kernel.size() == 0) fail("the kernel must not be empty; its shape is {}", kernel);
}

kernels::Conv dense_geometry(const Shape& inputs, const Shape& kernel) {
  if (inputs.empty() || inputs[-1] != kernel[0] || kernel.size() == 0) {
    fail("the input's last axis must have size {}, as the kernel {} has; received {}", kernel[0], kernel,
         inputs);
  }
  return {{{}, inputs.slice(0, -1).size_if_known(), kernel[0], kernel[1], 1},
          inputs,
          kernel,
          inputs.with(-1, kernel[1])};
}

kernels::Window pool_window(const Shape& inputs, const Ints& pool_size, const PoolOptions& options,
                            const Ints& margins) {
  if (options.padding == Padding::causal) fail(R"(padding must be "valid" or "same"; received "causal")");
  const Shape sizes = spatial("pool_size", pool_size, spatial_rank(inputs));
  return slide(inputs, "pool", sizes,
               {options.strides.empty() ? Ints(sizes) : options.strides, options.padding}, margins);
}

kernels::Pool pool_of(bool is_max, const Shape& inputs, const kernels::Window& window, bool adaptive) {
  kernels::Pool pool{.is_max = is_max, .input = inputs, .output = output_shape(inputs, window, inputs[-1])};
  // This also refuses a size past the limit, before its windows are listed.
  if (pool.output.size_if_known() == None || inputs.size_if_known() == None) return pool;
  Index cells = 1;
  for (std::size_t i = 0; i < 3; ++i) {
    const WindowAxis& axis = window[i];
    pool.axes[i] =
        adaptive ? kernels::PoolAxis::adaptive(axis.input, axis.output) : kernels::PoolAxis::sliding(axis);
    cells *= std::min(axis.size, axis.input);
  }
  // Winners are numbered in floats.
  if (is_max && cells > Index{1} << 24)
    fail("a window holds at most 2^24 cells; this one has {}. Use ops::max", cells);
  return pool;
}

}  // namespace

kernels::Conv conv_geometry(std::string_view prefix, const Shape& inputs, const Shape& kernel,
                            const ConvOptions& options, const Ints& margins) {
  return prefixed(prefix, [&]() -> kernels::Conv {
    if (kernel.rank() == 2) return dense_geometry(inputs, kernel);
    check_kernel(inputs, kernel);
    const Index channels = inputs[-1] == None ? kernel[-2] : inputs[-1];
    const Index groups = channels / kernel[-2];
    if (groups == 0 || channels % kernel[-2] != 0 || kernel[-1] % groups != 0) {
      fail(
          "the kernel {} needs {} channels in the input's last axis, or a multiple that splits its {} "
          "filters into equal groups; received {}",
          kernel, kernel[-2], kernel[-1], inputs);
    }
    const kernels::Window window = slide(inputs, "kernel", kernel.slice(0, -2), options, margins);
    return {{window, inputs[0], channels, kernel[-1], groups},
            inputs,
            kernel,
            output_shape(inputs, window, kernel[-1])};
  });
}

kernels::Conv conv_transpose_geometry(std::string_view prefix, const Shape& inputs, const Shape& kernel,
                                      const ConvTransposeOptions& options) {
  return prefixed(prefix, [&] {
    check_kernel(inputs, kernel);
    if (inputs[-1] != kernel[-1] && inputs[-1] != None) {
      fail("the kernel {} needs {} channels in the input's last axis; received {}", kernel, kernel[-1],
           inputs);
    }
    if (options.padding == Padding::causal) fail(R"(padding must be "valid" or "same"; received "causal")");
    const int rank = kernel.rank() - 2;
    const Shape strides = spatial("strides", options.strides, rank);
    const Shape dilations = spatial("dilation_rate", options.dilation_rate, rank);
    const Ints& extra = options.output_padding;
    if (extra.rank() > 1 && extra.rank() != rank)
      fail("output_padding must be one integer or {}; received {}", rank, extra);

    kernels::Conv conv{
        {{}, inputs[0], kernel[-2], kernel[-1], 1}, inputs.with(-1, kernel[-2]), kernel, inputs};
    for (int i = 0; i < rank; ++i) {
      WindowAxis& axis =
          axis_of(conv.window, rank, i) = {None, inputs[i + 1], kernel[i], strides[i], dilations[i]};
      const Index added = extra.empty() ? 0 : extra[extra.rank() == 1 ? 0 : i];
      if (added < 0 || added >= axis.stride) {
        fail("output_padding must be from 0 to below the strides {}; received {}", Ints(strides), extra);
      }
      if (axis.output == None) continue;
      if (axis.output == 0) fail("the input {} has an empty spatial axis", inputs);
      check_extent("strides", axis.stride, axis.output);
      check_extent("dilation_rate", axis.dilation, axis.size);
      const bool same = options.padding == Padding::same;
      if (same) axis.dilation = useful_dilation(axis.dilation, (axis.output + 1) * axis.stride);
      // How many cells shorter than its windows' reach the result is; a negative number adds cells.
      const Index overhang = axis.span() - axis.stride;
      const Index cut = extra.empty() ? (same ? overhang : std::min<Index>(overhang, 0))
                                      : (same ? axis.span() / 2 * 2 : 0) - added;
      axis.before = std::max<Index>(cut, 0) / 2;
      conv.input[i + 1] = axis.input = axis.reach() - cut;
      if (axis.input == 0)
        fail("the input {} gives an empty result with output_padding {}; use a larger one", inputs, extra);
    }
    return conv;
  });
}

kernels::Pool pool_geometry(std::string_view prefix, const Pool& pool, const Shape& inputs) {
  return prefixed(prefix, [&] {
    return pool_of(pool.is_max, inputs, pool_window(inputs, pool.pool_size, pool.options, pool.margins),
                   false);
  });
}

kernels::Pool adaptive_pool_geometry(std::string_view prefix, bool is_max, const Shape& inputs,
                                     const Ints& output_size) {
  return prefixed(prefix, [&] {
    const int rank = spatial_rank(inputs);
    const Shape sizes = output_size.per_axis("output_size", rank);
    kernels::Window window;
    for (int i = 0; i < rank; ++i) {
      if (inputs[i + 1] == 0) fail("the input {} has an empty spatial axis", inputs);
      axis_of(window, rank, i) = {inputs[i + 1], sizes[i], ceil_div(inputs[i + 1], sizes[i]) + 1};
    }
    return pool_of(is_max, inputs, window, true);
  });
}

void check_dtype(std::string_view prefix, std::string_view name, const Tensor& weight, const Tensor& inputs) {
  if (!weight.defined() || (weight.dtype() == inputs.dtype() && is_float(inputs.dtype()))) return;
  fail(
      "{}the input and the {} must both be float32 or both float64; received {} and {}. Convert one with "
      "ops::cast",
      prefix, name, inputs.dtype(), weight.dtype());
}

}  // namespace detail

Shape conv_shape(const Shape& inputs, const Shape& kernel, const ConvOptions& options) {
  return detail::conv_geometry("", inputs, kernel, options).output;
}

Shape conv_transpose_shape(const Shape& inputs, const Shape& kernel, const ConvTransposeOptions& options) {
  return detail::conv_transpose_geometry("", inputs, kernel, options).input;
}

}  // namespace spool::ops
