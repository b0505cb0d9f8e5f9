// Convolutions, put in the terms of cuDNN or of cuBLAS.

#include "spool/kernels/cuda/cudnn.hpp"
#include "spool/kernels/cuda/gpu.hpp"

namespace spool::kernels::cuda {
namespace {

/// A dense layer, or a kernel of one cell that visits every cell.
bool is_product(const Conv& conv) {
  return conv.groups == 1 && std::ranges::all_of(conv.window, [](const WindowAxis& axis) {
           return axis.size == 1 && axis.stride == 1 && axis.before == 0 && axis.input == axis.output;
         });
}

bool is_strided(const Conv& conv) {
  return std::ranges::any_of(conv.window, [](const WindowAxis& axis) { return axis.stride > 1; });
}

/// A matrix with a column for each entry of the last axis.
Tensor as_rows(const Tensor& x) { return x.view({x.size() / x.shape()[-1], x.shape()[-1]}); }

Tensor flipped_matrix(const Tensor& x) { return cuda::transpose(x, {1, 0}); }

/// Keras's kernel has its filters last, and cuDNN's first.
Tensor filters_first(const Tensor& kernel) {
  return *kernel.cached({}, [&] { return flipped_matrix(as_rows(kernel)); });
}

Shape input_of(const Geometry& conv) {
  return {conv.batch, conv.window[0].input, conv.window[1].input, conv.window[2].input, conv.channels};
}

/// Zeros of `shape`, with as much of `x` as fits when its first cell is at `start`, which may be negative.
Tensor shifted(const Tensor& x, const Shape& start, const Shape& shape) {
  if (x.shape() == shape && start == Shape::filled(shape.rank(), 0)) return x;
  Shape from, to, kept;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    from.push_back(std::max<Index>(-start[axis], 0));
    to.push_back(std::max<Index>(start[axis], 0));
    kept.push_back(std::max<Index>(std::min(x.shape()[axis] - from[axis], shape[axis] - to[axis]), 0));
  }
  const Tensor part = kept == x.shape() ? x : cuda::slice(x, from, kept);
  return kept == shape ? part : cuda::pad(part, to, shape, 0);
}

/// Any convolution, as a product for each group with a copy of every window.
class Unfolded {
 public:
  explicit Unfolded(const Conv& conv) : conv_(conv) {}

  Tensor output(const Tensor& x, const Tensor& kernel) const {
    return swapped(cuda::matmul(windows(x), by_group(kernel), {}, conv_.precision));
  }
  Tensor input_gradient(const Tensor& dy, const Tensor& kernel) const {
    const Tensor shares = cuda::matmul(by_group(dy), by_group(kernel), {.b = true}, conv_.precision);
    return is_product(conv_) ? shares : patches_adjoint(conv_, shares);
  }
  Tensor kernel_gradient(const Tensor& x, const Tensor& dy) const {
    return swapped(cuda::matmul(windows(x), by_group(dy), {.a = true}, conv_.precision));
  }

 private:
  static Tensor swapped(const Tensor& x) {
    const Shape& shape = x.shape();
    return shape[0] == 1 || shape[1] == 1 ? x.view({shape[1], shape[0], shape[2]})
                                          : cuda::transpose(x, {1, 0, 2});
  }
  /// Of a tensor whose last axis is the filters, a matrix for each group.
  Tensor by_group(const Tensor& x) const {
    return swapped(x.view({x.size() / conv_.filters, conv_.groups, conv_.filters / conv_.groups}));
  }
  Tensor windows(const Tensor& x) const {
    return is_product(conv_) ? x.view({1, x.size() / conv_.channels, conv_.channels}) : patches(conv_, x);
  }

  const Conv& conv_;
};

/// The same convolution with equal padding at both ends of each axis, as cuDNN wants it. Where there is no
/// such padding, as for "causal" and often for "same", it has none and reads a padded copy.
class EvenlyPadded {
 public:
  explicit EvenlyPadded(const Conv& conv) : given_(conv), even_(conv) {
    for (WindowAxis& axis : even_.window) {
      const Index slack = axis.input + 2 * axis.before - axis.span();
      if (axis.before < 0 || slack < 0 || slack / axis.stride + 1 != axis.output) {
        axis.input = axis.reach();
        axis.before = 0;
      }
      // A step that is never taken could overflow cuDNN's 32-bit offsets.
      axis.stride = std::min(axis.stride, axis.input + 2 * axis.before);
      if (axis.size == 1) axis.dilation = 1;
    }
  }

  Tensor output(const Tensor& x, const Tensor& kernel) const {
    Tensor y = empty_like(x, given_.output);
    if (run_cudnn(Pass::output, even_, padded(x), filters_first(kernel), y)) return y;
    return Unfolded(given_).output(x, kernel);
  }

  Tensor input_gradient(const Tensor& dy, const Tensor& kernel) const {
    const Tensor dx = empty_like(dy, input_of(even_));
    if (!run_cudnn(Pass::input, even_, dx, filters_first(kernel), dy))
      return Unfolded(given_).input_gradient(dy, kernel);
    return shifted(dx, start_of(even_, given_), input_of(given_));
  }

  Tensor kernel_gradient(const Tensor& x, const Tensor& dy) const {
    const Tensor gradient = empty_like(dy, {given_.filters, given_.kernel.size() / given_.filters});
    if (run_cudnn(Pass::kernel, even_, padded(x), gradient, dy)) return flipped_matrix(gradient);
    return Unfolded(given_).kernel_gradient(x, dy);
  }

 private:
  /// Where the first cell of one input lies in the other.
  static Shape start_of(const Geometry& one, const Geometry& other) {
    const auto gap = [&](std::size_t axis) { return one.window[axis].before - other.window[axis].before; };
    return {0, gap(0), gap(1), gap(2), 0};
  }
  Tensor padded(const Tensor& x) const {
    return shifted(x.view(input_of(given_)), start_of(given_, even_), input_of(even_));
  }

  const Conv& given_;
  Geometry even_;
};

/// Whether a pass goes to cuBLAS. It follows from the shape, so that runs repeat, and was tuned on an H200.
bool unfolds(Pass pass, const Conv& conv, DType dtype) {
  // cuDNN is not dependable in float64 with the channels last.
  if (dtype == DType::float64 || is_product(conv)) return true;
  constexpr Index max_patches = 1 << 26;  // elements
  const Index windows = conv.output.size() / conv.filters;
  const Index patch = conv.kernel.size() / conv.filters;
  if (conv.groups > 1 || windows > max_patches / patch) return false;
  if (spool::cuda::tf32_is_allowed() || conv.precision == Precision::bfloat16)
    return windows <= 1024 || (pass == Pass::kernel && patch <= 64);
  // Of cuDNN's deterministic engines for this pass, only that for 3 x 3 at stride 1 is fast.
  if (pass == Pass::kernel)
    return is_strided(conv) || conv.channels < 64 || conv.kernel.slice(0, -2) != Shape{3, 3};
  // The others need many windows to fill a GPU, and are slow at a stride. Few channels favour it only
  // forward.
  if (windows <= 8192) return true;
  return pass == Pass::input ? is_strided(conv) || conv.channels < 8 : is_strided(conv) && conv.channels >= 8;
}

Tensor output_of(const Conv& conv, const Tensor& x, const Tensor& kernel) {
  if (x.size() == 0) return empty_like(x, conv.output);
  if (unfolds(Pass::output, conv, x.dtype())) return Unfolded(conv).output(x, kernel).view(conv.output);
  return EvenlyPadded(conv).output(x, kernel).view(conv.output);
}

/// At stride 1 the input's gradient is a convolution too, of `dy` with the kernel turned round.
Tensor reversed_output(const Conv& conv, const Tensor& dy, const Tensor& kernel) {
  Conv reversed = conv;
  std::swap(reversed.input, reversed.output);
  std::swap(reversed.channels, reversed.filters);
  std::swap(reversed.kernel[-2], reversed.kernel[-1]);
  for (WindowAxis& axis : reversed.window) {
    std::swap(axis.input, axis.output);
    axis.before = axis.span() - 1 - axis.before;
  }
  const Tensor taps = kernel.view({conv.kernel.slice(0, -2).size(), conv.channels, conv.filters});
  return output_of(reversed, dy, cuda::transpose(cuda::flip(taps, {0}), {0, 2, 1}));
}

Tensor kernel_gradient(const Conv& conv, const Tensor& x, const Tensor& dy) {
  if (dy.size() == 0) return filled(conv.kernel, 0, dy.dtype(), dy.device());
  if (unfolds(Pass::kernel, conv, dy.dtype())) return Unfolded(conv).kernel_gradient(x, dy).view(conv.kernel);
  return EvenlyPadded(conv).kernel_gradient(x, dy).view(conv.kernel);
}

}  // namespace

ConvResult conv(const Conv& conv, const ConvInput& x, const Tensor& kernel, const ConvEpilogue& epilogue) {
  require_listed(std::holds_alternative<Tensor>(x) && !epilogue.moments && !epilogue.pool);
  ConvResult result{output_of(conv, std::get<Tensor>(x), kernel)};
  finish(epilogue, result.y);
  if (epilogue.for_backward && epilogue.activation.function != Function::identity)
    result.backward = {.activation = epilogue.activation, .activated = result.y};
  return result;
}

ConvGradients conv_backward(const Conv& conv, const ConvInput& x, const Tensor& kernel, const Tensor& dy,
                            ConvParts<bool> wanted, const ConvPrologue& prologue, const Tensor& addend) {
  const auto* after = std::get_if<ActivationGradient>(&prologue);
  require_listed(std::holds_alternative<Tensor>(x) && after != nullptr && !after->pool);
  const bool is_activated = after->activation.function != Function::identity;
  const Tensor passed = is_activated ? cuda::map_gradient(after->activation, after->activated, dy) : dy;
  ConvGradients gradients;
  if (wanted.x) {
    gradients.x = cuda::conv_transpose(conv, passed, kernel);
    finish({.residual = addend}, gradients.x);
  }
  if (wanted.kernel) gradients.kernel = kernel_gradient(conv, std::get<Tensor>(x), passed);
  if (wanted.bias)
    gradients.bias = cuda::reduce(Reduction::sum, as_rows(passed), {1, conv.filters}).view({conv.filters});
  return gradients;
}

Tensor conv_transpose(const Conv& conv, const Tensor& dy, const Tensor& kernel) {
  if (dy.size() == 0) return empty_like(dy, conv.input);
  if (unfolds(Pass::input, conv, dy.dtype()))
    return Unfolded(conv).input_gradient(dy, kernel).view(conv.input);
  // cuDNN's forward engines are faster than those for this pass, which repays turning a kernel of some size.
  if (conv.groups == 1 && !is_strided(conv) && conv.channels >= 32) return reversed_output(conv, dy, kernel);
  return EvenlyPadded(conv).input_gradient(dy, kernel).view(conv.input);
}

}  // namespace spool::kernels::cuda
