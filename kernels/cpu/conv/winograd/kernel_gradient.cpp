#include "spool/kernels/cpu/conv/winograd/planes.hpp"

namespace spool::kernels::cpu {
namespace {

using namespace winograd;

/// Runs the products of a kernel's gradient block by block, and takes each back from the planes while it is
/// in the cache. So `whole.c` is the gradient itself.
template <class T>
void add_by_blocks(const Tiling& tiling, const Multiplication<T>& whole, const TransformedTiles<T>& in,
                   const TransformedTiles<T>& out) {
  const Index height = in.group();
  const Index width = out.group();
  const Index channels = tiling.input.volume.channels;
  const Index filters = whole.columns;
  const Index down = ceil_div(channels, height);
  const Index slices = tiling.window[0].size;
  const Index plane_step = skewed<T>(height * width);
  for_each_large(ceil_div(filters, width) * slices * down, [&](Index begin, Index end) {
    const Buffer<T> planes(tiling.planes * plane_step);
    Multiplication<T> task = whole;
    task.c = planes.data();
    task.planes.c_step = plane_step;
    task.accumulate = false;
    for (Index i = begin; i < end; ++i) {
      const Index channel = i % down * height;
      const Index slice = i / down % slices;
      const Index filter = i / down / slices * width;
      const Index rows = std::min(height, channels - channel);
      task.a = in.data(channel) + slice * tiling.window[0].dilation * in.tile_step();
      task.rows = {{rows, 1}};
      task.b.data = out.data(filter);
      task.columns = std::min(width, filters - filter);
      task.outputs = {{rows, width}};
      multiply(task);
      simd::run(simd::KernelFromPlanes<T>{
          tiling.kernel_planes(rows, task.columns, width, plane_step), planes.data(),
          whole.c + (slice * tiling.taps * channels + channel) * filters + filter, channels * filters,
          filters, whole.accumulate});
    }
  });
}

template <class T>
Pairing pairing_for(const Geometry& conv) {
  return may_round<T>(conv) && !reads_raw_signal(conv) ? Pairing::tiles : Pairing::none;
}

}  // namespace

template <class T>
double Winograd<T>::kernel_gradient_cycles(const Geometry& conv) {
  return cycles_of<T>(conv, pairing_for<T>(conv));
}

template <class T>
KernelPass<T> Winograd<T>::kernel_gradient(const Geometry& whole) {
  const Tiling tiles = cheapest_tiling<T>(whole, pairing_for<T>(whole));
  const Index filters = whole.filters;
  const Index matrix = whole.channels * filters;
  const Index plane_step = skewed<T>(tiles.window[0].size * matrix);

  const bool is_large = has_large_kernel(tiles);

  const auto add = [=, zeros = row_of_zeros<T>(tiles)](const Geometry& chunk, const T* x, const T* dy,
                                                       T* sums, bool accumulate) {
    const Tiling tiling(chunk, tiles.square, tiles.input.pairing);
    const Index stacks = tiling.stacks(chunk.batch);
    // The tiles are the depth of these products, so they want more of them.
    const Index block = block_stacks<T>(tiling, stacks, 64, 192 << 10);
    const TransformedTiles<T> in(tiling, tiling.input, block, is_large ? 32 : 0);
    const TransformedTiles<T> out(tiling, tiling.output, block,
                                  is_large ? std::max<Index>(32, panel_width<T>()) : 0);
    const Grid rows = tiling.depth(in.tile_step());
    for (Index first = 0; first < stacks; first += block) {
      const Index count = std::min(block, stacks - first);
      in.read(x, chunk.batch, zeros.data(), first, count);
      out.read(dy, chunk.batch, zeros.data(), first, count);
      const Multiplication<T> task{.a = in.data(),
                                   .rows = rows,
                                   .depth = tiling.positions(tiling.input.rows(count), in.tile_step()),
                                   .b = unpacked<T>(out.data(), out.tile_step()),
                                   .columns = filters,
                                   .c = sums,
                                   .outputs = {{rows.size(), filters}},
                                   .planes = {tiling.planes, in.plane_step(), out.plane_step(), plane_step},
                                   .accumulate = accumulate || first > 0,
                                   .pairs = tiling.input.pairing != Pairing::none};
      is_large ? add_by_blocks(tiling, task, in, out) : multiply_planes(task);
    }
  };
  if (is_large) return {kernel_of(whole).size(), add};
  const auto conclude = [=](const T* sums, T* gradient) {
    for (Index slice = 0; slice < tiles.window[0].size; ++slice) {
      for_blocks(matrix, 64, 8 * tiles.planes, [&](Index begin, Index end) {
        simd::run(simd::KernelFromPlanes<T>{
            tiles.kernel_planes(1, end - begin, 0, plane_step), sums + slice * matrix + begin,
            gradient + slice * tiles.taps * matrix + begin, matrix, 0, false});
      });
    }
  };
  return {tiles.planes * plane_step, add, conclude};
}

template double Winograd<float>::kernel_gradient_cycles(const Geometry&);
template KernelPass<float> Winograd<float>::kernel_gradient(const Geometry&);
template double Winograd<double>::kernel_gradient_cycles(const Geometry&);
template KernelPass<double> Winograd<double>::kernel_gradient(const Geometry&);

}  // namespace spool::kernels::cpu
