#include "spool/kernels/cpu/conv/winograd/tiling.hpp"

namespace spool::kernels::cpu::winograd {
namespace {

bool can_transform(const WindowAxis& axis) {
  return axis.size >= 3 && axis.size <= 5 && axis.stride == 1 && axis.dilation == 1;
}

template <class T>
double tiling_cycles(const Geometry& conv, bool square, Pairing pairing) {
  const Tiling tiling(conv, square);
  if (!tiling.possible) return never;
  const Index stacks = tiling.stacks(1);
  const Index depth = tiling.window[0].size * conv.channels;
  const Index transformed = tiling.input.slices * ceil_div(conv.channels, simd::lane_count<T>()) +
                            tiling.output.slices * ceil_div(conv.filters, simd::lane_count<T>());
  const double fetching_kernel =
      0.15 * static_cast<double>(depth * conv.filters) / static_cast<double>(std::max<Index>(conv.batch, 1));
  constexpr double transform_cycles = 4;  // for one vector of one plane
  return static_cast<double>(tiling.planes) *
         (product_cycles<T>(stacks * tiling.output.slices,
                            pairing == Pairing::none ? depth : ceil_div(depth, 2), conv.filters) +
          transform_cycles * static_cast<double>(stacks * transformed) + fetching_kernel);
}

}  // namespace

Tiling::Tiling(const Geometry& conv, bool both, Pairing pairing) : window(conv.window), square(both) {
  const bool flat = window[0].input == 1 && window[0].size == 1 && window[0].output == 1;
  if (!square && flat) std::swap(window[0], window[1]);
  possible = conv.groups == 1 && can_transform(window[2]) &&
             (square ? can_transform(window[1]) && window[1].size == window[2].size : flat);
  if (!possible) return;

  const auto& [slice, height, width] = window;
  constexpr int points = simd::winograd_size;
  step = points + 1 - width.size;
  down = ceil_div(height.output, step);
  across = ceil_div(width.output, step);
  planes = square ? points * points : points;
  taps = height.size * width.size;
  input = {{{slice.input, height.input, width.input}, conv.channels},
           points,
           slice.reach(),
           {slice.before, height.before, width.before},
           pairing};
  output = {{{slice.output, height.output, width.output}, conv.filters},
            static_cast<int>(step),
            slice.output,
            {},
            pairing == Pairing::tiles ? pairing : Pairing::none};
}

void Tiling::list(const TiledImage& image, Index first, Index count, simd::Tile* tiles) const {
  const auto inside = [&](Index cell) {
    return static_cast<std::int8_t>(std::clamp<Index>(cell, 0, image.tile_size));
  };
  const Volume& volume = image.volume;
  Index sample = first / (down * across);
  Index row = first / across % down;
  Index column = first % across;
  const Index together = image.pairing == Pairing::tiles ? 2 : 1;
  if (count % together != 0) std::fill_n(tiles + (count - 1) * image.slices, 2 * image.slices, simd::Tile{});
  for (Index i = 0; i < count; ++i) {
    const Index y = row * step - image.before[1];
    const Index x = column * step - image.before[2];
    const simd::Tile tile{sample * volume.size() + y * volume.step(1) + x * volume.channels, inside(-y),
                          inside(volume.extents[1] - y), inside(-x), inside(volume.extents[2] - x)};
    const Index place = i & (together - 1);
    simd::Tile* to = tiles + (i - place) * image.slices + place;
    for (Index z = -image.before[0]; z < image.slices - image.before[0]; ++z, to += together) {
      *to = z >= 0 && z < volume.extents[0] ? tile : simd::Tile{};
      to->offset += z * volume.step(0);
    }
    if (++column < across) continue;
    column = 0;
    if (++row == down) row = 0, ++sample;
  }
}

template <class T>
double cycles_of(const Geometry& conv, Pairing pairing) {
  if (!can_transform(conv.window[2])) return never;
  return std::min(tiling_cycles<T>(conv, true, pairing), tiling_cycles<T>(conv, false, pairing));
}

template <class T>
Tiling cheapest_tiling(const Geometry& conv, Pairing pairing) {
  return {conv, tiling_cycles<T>(conv, true, pairing) < tiling_cycles<T>(conv, false, pairing), pairing};
}

template <class T>
Index block_stacks(const Tiling& tiling, Index stacks, Index min_tiles, Index cache_bytes) {
  const Index channels = tiling.input.width();
  const Index filters = tiling.output.volume.channels;
  const Index stack_bytes =
      tiling.planes * (tiling.input.slices * channels + tiling.output.slices * filters) * Index{sizeof(T)};
  const Index kernel_bytes = planes_size(tiling) * Index{sizeof(T)};
  const Index wanted = (tiling.input.pairing == Pairing::tiles ? 2 : 1) *
                       std::max(std::max(cache_bytes, kernel_bytes / 2) / stack_bytes,
                                ceil_div(min_tiles, tiling.output.slices));
  const Index even = ceil_div(stacks, std::max<Index>(1, (stacks + wanted / 2) / wanted));
  return tiling.output.slices == 1 ? std::min(stacks, round_up(even, filters < panel_width<T>() ? 8 : 6))
                                   : even;
}

#define SPOOL_INSTANTIATE(T)                                    \
  template double cycles_of<T>(const Geometry&, Pairing);       \
  template Tiling cheapest_tiling<T>(const Geometry&, Pairing); \
  template Index block_stacks<T>(const Tiling&, Index, Index, Index);
SPOOL_INSTANTIATE(float)
SPOOL_INSTANTIATE(double)

}  // namespace spool::kernels::cpu::winograd
