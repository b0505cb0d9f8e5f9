// Winograd's forward pass, and the input's gradient, which is one too.

#include "spool/kernels/cpu/conv/winograd/planes.hpp"
#include "spool/kernels/cpu/product/lookahead.hpp"

namespace spool::kernels::cpu {
namespace {

using namespace winograd;

/// A packed matrix, slice taps and channels by filters, in each plane.
template <class T>
class TransformedKernel {
 public:
  /// With `adjoint`, the kernel is flipped, and its channels are the filters of `tiling`.
  TransformedKernel(const Tiling& tiling, const T* kernel, bool adjoint)
      : layout_(tiling.depth(0).size(), tiling.output.volume.channels),
        plane_step_(skewed<T>(layout_.size)),
        pairs_(tiling.input.pairing != Pairing::none) {
    const Index channels = tiling.input.volume.channels;
    const Index filters = tiling.output.volume.channels;
    const Index tap_step = adjoint ? -channels * filters : channels * filters;
    if (adjoint) kernel -= (tiling.window[0].size * tiling.taps - 1) * tap_step;
    const Grid rows{{tiling.window[0].size, tiling.taps * tap_step}, {channels, adjoint ? 1 : filters}};
    taps_ = Buffer<T>(tiling.taps * layout_.size * (pairs_ ? 2 : 1));
    parallel_for(tiling.taps, layout_.size / 2, [&](Index begin, Index end) {
      for (Index tap = begin; tap < end; ++tap) {
        pack(kernel + tap * tap_step, rows, {{filters, adjoint ? channels : 1}},
             taps_.data() + tap * layout_.row_step, tiling.taps);
      }
    });
    if (has_large_kernel(tiling)) return;
    planes_ = Buffer<T>(tiling.planes * plane_step_);
    parallel_for(
        layout_.size / layout_.row_step, tiling.planes * layout_.row_step / 4, [&](Index begin, Index end) {
          transform(tiling, begin, end - begin, planes_.data() + begin * layout_.row_step, plane_step_);
        });
    taps_ = {};
  }

  /// The groups of channels that `multiply` wants of its input and its output.
  Index input_group(const Tiling& tiling) const {
    if (!has_large_kernel(tiling)) return 0;
    return std::max<Index>(32, (tiling.square ? 1 << 10 : 1 << 11) / panel_width<T>());
  }
  Index output_group(const Tiling& tiling) const { return has_large_kernel(tiling) ? panel_width<T>() : 0; }

  /// Multiplies the first `stacks` of `in` into `out`.
  void multiply(const Tiling& tiling, const TransformedTiles<T>& in, const TransformedTiles<T>& out,
                Index stacks) const {
    const Multiplication<T> task{.a = in.data(),
                                 .rows = tiling.positions(stacks, in.tile_step()),
                                 .depth = tiling.depth(in.tile_step()),
                                 .b = layout_.at(planes_.data()),
                                 .columns = round_up(tiling.output.volume.channels, simd::lane_count<T>()),
                                 .c = out.data(),
                                 .outputs = {{stacks * tiling.output.slices, out.tile_step()}},
                                 .planes = {tiling.planes, in.plane_step(), plane_step_, out.plane_step()},
                                 .pairs = pairs_};
    has_large_kernel(tiling) ? multiply_by_blocks(tiling, task, in, out) : multiply_planes(task);
  }

 private:
  /// The rows are counted through all panels.
  void transform(const Tiling& tiling, Index first_row, Index rows, T* planes, Index plane_step) const {
    simd::run(
        simd::KernelToPlanes<T>{tiling.kernel_planes(rows, layout_.row_step, layout_.row_step, plane_step),
                                taps_of(tiling, first_row), planes, pairs_});
  }
  const T* taps_of(const Tiling& tiling, Index row) const {
    return taps_.data() + row * (pairs_ ? 2 : 1) * tiling.taps * layout_.row_step;
  }

  void multiply_by_blocks(const Tiling& tiling, const Multiplication<T>& whole, const TransformedTiles<T>& in,
                          const TransformedTiles<T>& out) const {
    const Index width = layout_.row_step;
    const Index channels = tiling.input.width();
    const Index depth = whole.depth.size();
    const Index block = in.group();
    const Index plane_step = skewed<T>(block * width);
    for_each_large(ceil_div(whole.columns, width), [&](Index begin, Index end) {
      const Buffer<T> planes(tiling.planes * plane_step);
      Multiplication<T> task = whole;
      task.b = {planes.data(), width, 0};
      task.planes.b_step = plane_step;
      for (Index row = begin * depth, count = 0; row < end * depth; row += count) {
        const Index channel = row % channels;
        count = std::min(block, channels - channel);
        transform(tiling, row, count, planes.data(), plane_step);
        const T* next = taps_of(tiling, row + count);
        Lookahead ahead;
        ahead.add(
            std::as_bytes(std::span(next, taps_of(tiling, std::min(row + count + block, end * depth)))));
        task.a = in.data(channel) + row % depth / channels * tiling.window[0].dilation * in.tile_step();
        task.depth = {{count, 1}};
        task.c = out.data(row / depth * width);
        task.columns = std::min(width, whole.columns - row / depth * width);
        task.accumulate = row % depth > 0;
        cpu::multiply(task);
      }
    });
  }

  PanelLayout<T> layout_;
  Index plane_step_;
  bool pairs_;
  Buffer<T> taps_;    // for each channel, a row for each tap; kept only for a large kernel
  Buffer<T> planes_;  // kept only for a small one
};

template <class T>
Pass<T> convolve(const Geometry& geometry, const Tensor& kernel, bool adjoint, Pairing pairing) {
  const Tiling whole = cheapest_tiling<T>(adjoint ? adjoint_of(geometry) : geometry, pairing);
  const auto weights = prepared<T>(geometry, kernel, adjoint ? Packing::winograd_adjoint : Packing::winograd,
                                   {whole.planes, whole.input.width()},
                                   [&] { return TransformedKernel<T>(whole, kernel.data<T>(), adjoint); });
  return [weights, adjoint, pairing, square = whole.square, zeros = row_of_zeros<T>(whole)](
             const Geometry& conv, const T* x, T* y, const Finish<T>& finish) {
    const Tiling tiling(adjoint ? adjoint_of(conv) : conv, square, pairing);
    const Index stacks = tiling.stacks(conv.batch);
    const Index block = block_stacks<T>(tiling, stacks, 24, 160 << 10);
    for_each_large(ceil_div(stacks, block), [&](Index begin, Index end) {
      const TransformedTiles<T> in(tiling, tiling.input, block, weights->input_group(tiling));
      const TransformedTiles<T> out(tiling, tiling.output, block, weights->output_group(tiling));
      for (Index first = begin * block; first < std::min(end * block, stacks); first += block) {
        const Index count = std::min(block, stacks - first);
        in.read(x, conv.batch, zeros.data(), first, count);
        weights->multiply(tiling, in, out, count);
        out.write(y, finish, first, count);
      }
    });
  };
}

template <class T>
Pairing adjoint_pairing(const Geometry& conv) {
  return may_round<T>(conv) && conv.filters % 2 == 0 ? Pairing::channels : Pairing::none;
}

}  // namespace

template <class T>
double Winograd<T>::cycles(const Geometry& conv) {
  return cycles_of<T>(conv, Pairing::none);
}

template <class T>
double Winograd<T>::input_gradient_cycles(const Geometry& conv) {
  const bool strided =
      std::ranges::any_of(conv.window, [](const WindowAxis& axis) { return axis.stride > 1; });
  return strided ? never : cycles_of<T>(adjoint_of(conv), adjoint_pairing<T>(conv));
}

template <class T>
Pass<T> Winograd<T>::forward(const Geometry& whole, const Tensor& kernel) {
  return convolve<T>(whole, kernel, false, Pairing::none);
}

template <class T>
Pass<T> Winograd<T>::input_gradient(const Geometry& whole, const Tensor& kernel) {
  return convolve<T>(whole, kernel, true, adjoint_pairing<T>(whole));
}

template struct Winograd<float>;
template struct Winograd<double>;

}  // namespace spool::kernels::cpu
