// The windows of a convolution, as the rows of a matrix.

#include "spool/kernels/cuda/loops/rows.hpp"

namespace spool::kernels::cuda {
namespace {

/// A WindowAxis, as a kernel reads it.
struct Slide {
  explicit Slide(const WindowAxis& axis)
      : input(axis.input),
        output(axis.output),
        size(axis.size),
        stride(axis.stride),
        dilation(axis.dilation),
        before(axis.before) {}

  /// The input cell that a tap of an output reads. Padding lies outside the input.
  SPOOL_GPU Index cell_read(Index window, Index tap) const {
    return window * stride + tap * dilation - before;
  }
  SPOOL_GPU bool holds(Index cell) const { return cell >= 0 && cell < input; }

  /// Calls `visit(window, tap)` for each tap that reads an input cell.
  template <class Visit>
  SPOOL_GPU void for_each_reader(Index cell, const Visit& visit_reader) const {
    for (Index tap = 0, start = cell + before; tap < size && start >= 0; ++tap, start -= dilation) {
      if (start % stride == 0 && start / stride < output) visit_reader(start / stride, tap);
    }
  }

  Divisor input, output, size, stride;
  Index dilation, before;
};

/// The axes of the input and of its patches.
struct Patches {
  explicit Patches(const Conv& conv)
      : depth(conv.window[0]),
        height(conv.window[1]),
        width(conv.window[2]),
        batch(conv.batch),
        groups(conv.groups),
        channels(conv.channels / conv.groups) {}

  Slide depth, height, width;
  Divisor batch, groups;
  Divisor channels;  ///< of one group
};

template <class T>
Tensor patches_as(const Conv& conv, const Tensor& input) {
  const Patches p(conv);
  Tensor result =
      empty_like(input, {conv.groups, conv.output.size() / conv.filters, conv.kernel.size() / conv.filters});
  const T* x = elements<T>(input);
  const Writable<T> y = writable<T>(result);
  const Index line = p.width.size * p.channels;  // of a window
  for_rows(result.device(), result.size() / line, line, [=] SPOOL_GPU(Index row, Columns columns) {
    Index group = row;
    const Index tap_h = peel(group, p.height.size);
    const Index tap_d = peel(group, p.depth.size);
    const Index window = peel(group, p.width.output);
    const Index h = p.height.cell_read(peel(group, p.height.output), tap_h);
    const Index d = p.depth.cell_read(peel(group, p.depth.output), tap_d);
    const Index first_cell =
        ((peel(group, p.batch) * p.depth.input + d) * p.height.input + h) * p.width.input;
    const bool is_inside = p.depth.holds(d) && p.height.holds(h);
    columns.store(&y[row * line], columns.map([&](Index tap) {
      const Index channel = peel(tap, p.channels);
      const Index w = p.width.cell_read(window, tap);
      return is_inside && p.width.holds(w) ? x[((first_cell + w) * p.groups + group) * p.channels + channel]
                                           : 0;
    }));
  });
  return result;
}

template <class T>
Tensor patches_adjoint_as(const Conv& conv, const Tensor& matrices) {
  const Patches p(conv);
  Tensor result = empty_like(matrices, conv.input);
  const Index patch = matrices.shape()[-1];
  const T* dy = elements<T>(matrices);
  const Writable<T> dx = writable<T>(result);
  for_rows(
      result.device(), result.size() / p.channels, p.channels, [=] SPOOL_GPU(Index row, Columns channels) {
        Index sample = row;
        const Index group = peel(sample, p.groups);
        const Index cell_w = peel(sample, p.width.input);
        const Index cell_h = peel(sample, p.height.input);
        const Index cell_d = peel(sample, p.depth.input);
        Quad<T> sums{};
        p.depth.for_each_reader(cell_d, [&](Index d, Index tap_d) {
          p.height.for_each_reader(cell_h, [&](Index h, Index tap_h) {
            const Index windows =
                (((group * p.batch + sample) * p.depth.output + d) * p.height.output + h) * p.width.output;
            const Index taps = (tap_d * p.height.size + tap_h) * p.width.size;
            p.width.for_each_reader(cell_w, [&](Index w, Index tap_w) {
              const T* entries = dy + (windows + w) * patch + (taps + tap_w) * p.channels;
              channels.add(sums, [&](Index c) { return entries[c]; });
            });
          });
        });
        channels.store(&dx[row * p.channels], sums);
      });
  return result;
}

}  // namespace

Tensor patches(const Conv& conv, const Tensor& x) { return SPOOL_FOR_FLOAT(x.dtype(), patches_as)(conv, x); }

Tensor patches_adjoint(const Conv& conv, const Tensor& matrices) {
  return SPOOL_FOR_FLOAT(matrices.dtype(), patches_adjoint_as)(conv, matrices);
}

}  // namespace spool::kernels::cuda
