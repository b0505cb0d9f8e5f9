#include <numeric>

#include "spool/kernels/cpu/conv/algorithms.hpp"
#include "spool/kernels/cpu/simd/target.hpp"
#include "spool/kernels/cpu/simd/window/winograd.hpp"
#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool::kernels::cpu {
namespace {

constexpr Index points = simd::winograd_size;
constexpr Index cache_line = 64;

bool can_transform(const WindowAxis& axis) {
  return axis.size >= 3 && axis.size <= 5 && axis.stride == 1 && axis.dilation == 1;
}

/// The cells of one side of a convolution, cut into tiles. A *stack* is the tiles at one place in all slices.
struct TiledImage {
  Volume volume;
  int tile_size;
  Index slices;  ///< with their padding
  std::array<Index, 3> before;
};

/// The width is transformed, and perhaps the height too. The taps of the remaining *slice* axis add
/// depth to the products, as in a direct convolution.
class Tiling {
 public:
  /// With `both`, the height is transformed too.
  Tiling(const Geometry& conv, bool both) : window(conv.window), square(both) {
    const bool flat = window[0].input == 1 && window[0].size == 1 && window[0].output == 1;
    if (!square && flat) std::swap(window[0], window[1]);
    possible = conv.groups == 1 && can_transform(window[2]) &&
               (square ? can_transform(window[1]) && window[1].size == window[2].size : flat);
    if (!possible) return;

    const auto& [slice, height, width] = window;
    step = points + 1 - width.size;
    down = ceil_div(height.output, step);
    across = ceil_div(width.output, step);
    planes = square ? points * points : points;
    taps = height.size * width.size;
    input = {{{slice.input, height.input, width.input}, conv.channels},
             points,
             slice.reach(),
             {slice.before, height.before, width.before}};
    output = {{{slice.output, height.output, width.output}, conv.filters},
              static_cast<int>(step),
              slice.output,
              {}};
  }

  Index stacks(Index samples) const { return samples * down * across; }

  /// Appends the tiles of `count` stacks from number `first`.
  void list(const TiledImage& image, Index first, Index count, simd::Tile* tiles) const {
    const auto inside = [&](Index cell) {
      return static_cast<std::int8_t>(std::clamp<Index>(cell, 0, image.tile_size));
    };
    const Volume& volume = image.volume;
    Index sample = first / (down * across);
    Index row = first / across % down;
    Index column = first % across;
    for (Index i = 0; i < count; ++i) {
      const Index y = row * step - image.before[1];
      const Index x = column * step - image.before[2];
      const simd::Tile tile{sample * volume.size() + y * volume.step(1) + x * volume.channels, inside(-y),
                            inside(volume.extents[1] - y), inside(-x), inside(volume.extents[2] - x)};
      for (Index z = -image.before[0]; z < image.slices - image.before[0]; ++z, ++tiles) {
        *tiles = z >= 0 && z < volume.extents[0] ? tile : simd::Tile{};
        tiles->offset += z * volume.step(0);
      }
      if (++column < across) continue;
      column = 0;
      if (++row == down) row = 0, ++sample;
    }
  }

  /// The outputs of some stacks, as offsets in a plane of inputs.
  Grid positions(Index stacks, Index tile_step) const {
    return {{stacks, input.slices * tile_step}, {output.slices, window[0].stride * tile_step}};
  }
  /// The offsets in that plane that one output sums over.
  Grid depth(Index tile_step) const {
    return {{window[0].size, window[0].dilation * tile_step}, {input.volume.channels, 1}};
  }

  Window window;
  bool square;
  bool possible = false;
  Index step = 0;  ///< outputs across a tile
  Index down = 0;
  Index across = 0;
  Index planes = 0;
  Index taps = 0;  ///< in one transform of the kernel
  TiledImage input{};
  TiledImage output{};
};

/// `size` elements rounded up to an odd number of cache lines: steps of this size visit every cache set.
template <class T>
Index skewed(Index size) {
  constexpr Index line = cache_line / Index{sizeof(T)};
  return (ceil_div(size, line) | 1) * line;
}

/// The transformed tiles of a block of stacks.
template <class T>
class TransformedTiles {
 public:
  TransformedTiles(const Tiling& tiling, const TiledImage& image, Index stacks)
      : tiling_(tiling), image_(image), tile_step_(round_up(image.volume.channels, simd::lane_count<T>())) {
    if (tile_step_ >= 64) tile_step_ = skewed<T>(tile_step_);
    plane_step_ = skewed<T>(stacks * image.slices * tile_step_);
    values_ = Buffer<T>(tiling.planes * plane_step_);
    tiles_ = Buffer<simd::Tile>(stacks * image.slices);
  }

  T* data() const { return values_.data(); }
  Index tile_step() const { return tile_step_; }
  Index plane_step() const { return plane_step_; }

  void read(const T* image, Index samples, const T* zeros, Index first, Index stacks) const {
    for_tiles(first, stacks, [&](const simd::Tiles& tiles, T* planes) {
      simd::run(simd::ToPlanes<T>{tiles, image, samples * image_.volume.size(), zeros, planes});
    });
  }
  void write(T* image, const Finish<T>& finish, Index first, Index stacks) const {
    for_tiles(first, stacks, [&](const simd::Tiles& tiles, T* planes) {
      simd::run(simd::FromPlanes<T>{tiles, planes, image, finish});
    });
  }

 private:
  template <class Job>
  void for_tiles(Index first, Index stacks, const Job& job) const {
    tiling_.list(image_, first, stacks, tiles_.data());
    parallel_for(stacks * image_.slices, tiling_.planes * tile_step_ / 3, [&](Index begin, Index end) {
      job(simd::Tiles{{tiles_.data() + begin, tiles_.data() + end},
                      image_.tile_size,
                      tiling_.square,
                      image_.volume.channels,
                      image_.volume.step(1),
                      tile_step_,
                      plane_step_},
          data() + begin * tile_step_);
    });
  }

  const Tiling& tiling_;
  const TiledImage& image_;
  Index tile_step_;
  Index plane_step_ = 0;
  Buffer<T> values_;
  Buffer<simd::Tile> tiles_;
};

/// The matrix, planes by taps, that takes a kernel to the planes: evaluation at each point, over the
/// product of that point's distances from the others.
template <class T>
std::vector<T> kernel_transform(const Tiling& tiling) {
  constexpr std::array<double, points - 1> finite{0, simd::near_point, -simd::near_point, simd::far_point,
                                                  -simd::far_point};
  const Index size = tiling.window[2].size;
  const auto entry = [&](Index point, Index tap) {
    if (point == points - 1) return tap == size - 1 ? 1.0 : 0.0;
    const double at = finite[static_cast<std::size_t>(point)];
    double value = 1;
    for (Index power = 0; power < tap; ++power) value *= at;
    for (const double other : finite) value /= other == at ? 1 : at - other;
    return value;
  };
  std::vector<double> line;
  for (Index i = 0; i < points * size; ++i) line.push_back(entry(i / size, i % size));
  if (!tiling.square) return {line.begin(), line.end()};

  std::vector<T> matrix;
  for (Index plane = 0; plane < tiling.planes; ++plane) {
    const double* down = line.data() + plane / points * size;
    const double* across = line.data() + plane % points * size;
    for (Index tap = 0; tap < tiling.taps; ++tap)
      matrix.push_back(static_cast<T>(down[tap / size] * across[tap % size]));
  }
  return matrix;
}

/// A packed matrix, slice taps and channels by filters, in each plane.
template <class T>
struct TransformedKernel {
  /// With `adjoint`, the kernel is flipped, and its channels are the filters of `tiling`.
  TransformedKernel(const Tiling& tiling, const T* kernel, bool adjoint)
      : layout(tiling.depth(0).size(), tiling.output.volume.channels),
        plane_step(skewed<T>(layout.size)),
        values(tiling.planes * plane_step) {
    const Index channels = tiling.input.volume.channels;
    const Index filters = tiling.output.volume.channels;
    const Index tap_step = adjoint ? -channels * filters : channels * filters;
    if (adjoint) kernel -= (tiling.window[0].size * tiling.taps - 1) * tap_step;
    const Grid rows{{tiling.window[0].size, tiling.taps * tap_step}, {channels, adjoint ? 1 : filters}};
    const Buffer<T> taps(tiling.taps * plane_step);
    parallel_for(tiling.taps, layout.size / 2, [&](Index begin, Index end) {
      for (Index tap = begin; tap < end; ++tap) {
        pack(kernel + tap * tap_step, rows, {{filters, adjoint ? channels : 1}},
             taps.data() + tap * plane_step);
      }
    });
    multiply<T>({.a = kernel_transform<T>(tiling).data(),
                 .rows = {{tiling.planes, tiling.taps}},
                 .depth = {{tiling.taps, 1}},
                 .b = unpacked<T>(taps.data(), plane_step),
                 .columns = layout.size,
                 .c = values.data(),
                 .outputs = {{tiling.planes, plane_step}}});
  }

  PanelLayout<T> layout;
  Index plane_step;
  Buffer<T> values;
};

/// Runs the products of all planes, sharing the planes among threads.
template <class T>
void multiply_planes(const Multiplication<T>& task) {
  const double cycles = product_cycles<T>(task.rows.size(), task.depth.size(), task.columns);
  parallel_for(task.planes.count, static_cast<Index>(cycles), [&](Index begin, Index end) {
    Multiplication<T> share = task;
    share.a += begin * task.planes.a_step;
    share.b.data += begin * task.planes.b_step;
    share.c += begin * task.planes.c_step;
    share.planes.count = end - begin;
    multiply(share);
  });
}

/// The stacks to take at a time: as many as keep their planes in the cache, and more if the planes of the
/// kernel do not fit there either, since each block reads those again.
template <class T>
Index block_stacks(const Tiling& tiling, Index stacks, Index min_tiles, Index cache_bytes) {
  const Index channels = tiling.input.volume.channels;
  const Index filters = tiling.output.volume.channels;
  const Index stack_bytes =
      tiling.planes * (tiling.input.slices * channels + tiling.output.slices * filters) * Index{sizeof(T)};
  const Index kernel_bytes = tiling.planes * tiling.window[0].size * channels * filters * Index{sizeof(T)};
  const Index wanted = std::max(std::max(cache_bytes, kernel_bytes / 2) / stack_bytes,
                                ceil_div(min_tiles, tiling.output.slices));
  const Index even = ceil_div(stacks, std::max<Index>(1, (stacks + wanted / 2) / wanted));
  return tiling.output.slices == 1 ? std::min(stacks, round_up(even, 6)) : even;
}

template <class T>
std::vector<T> row_of_zeros(const Tiling& tiling) {
  return std::vector<T>(static_cast<std::size_t>(
      points * std::max(tiling.input.volume.channels, tiling.output.volume.channels) +
      simd::lane_count<T>()));
}

template <class T>
double tiling_cycles(const Geometry& conv, bool square) {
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
         (product_cycles<T>(stacks * tiling.output.slices, depth, conv.filters) +
          transform_cycles * static_cast<double>(stacks * transformed) + fetching_kernel);
}

template <class T>
Tiling cheapest_tiling(const Geometry& conv) {
  return {conv, tiling_cycles<T>(conv, true) < tiling_cycles<T>(conv, false)};
}

template <class T>
Pass<T> convolve(const Tiling& whole, const Tensor& kernel, bool adjoint) {
  const auto weights =
      prepared<T>(kernel, adjoint ? Packing::winograd_adjoint : Packing::winograd, {whole.planes},
                  [&] { return TransformedKernel<T>(whole, kernel.data<T>(), adjoint); });
  return [weights, adjoint, square = whole.square, zeros = row_of_zeros<T>(whole)](
             const Geometry& conv, const T* x, T* y, const Finish<T>& finish) {
    const Tiling tiling(adjoint ? adjoint_of(conv) : conv, square);
    const Index stacks = tiling.stacks(conv.batch);
    const Index block = block_stacks<T>(tiling, stacks, 24, 160 << 10);
    for_each_large(ceil_div(stacks, block), [&](Index begin, Index end) {
      const TransformedTiles<T> in(tiling, tiling.input, block);
      const TransformedTiles<T> out(tiling, tiling.output, block);
      for (Index first = begin * block; first < std::min(end * block, stacks); first += block) {
        const Index count = std::min(block, stacks - first);
        in.read(x, conv.batch, zeros.data(), first, count);
        multiply_planes<T>(
            {.a = in.data(),
             .rows = tiling.positions(count, in.tile_step()),
             .depth = tiling.depth(in.tile_step()),
             .b = weights->layout.at(weights->values.data()),
             .columns = round_up(tiling.output.volume.channels, simd::lane_count<T>()),
             .c = out.data(),
             .outputs = {{count * tiling.output.slices, out.tile_step()}},
             .planes = {tiling.planes, in.plane_step(), weights->plane_step, out.plane_step()}});
        out.write(y, finish, first, count);
      }
    });
  };
}

}  // namespace

template <class T>
double Winograd<T>::cycles(const Geometry& conv) {
  return can_transform(conv.window[2]) ? std::min(tiling_cycles<T>(conv, true), tiling_cycles<T>(conv, false))
                                       : never;
}

template <class T>
double Winograd<T>::input_gradient_cycles(const Geometry& conv) {
  const bool strided =
      std::ranges::any_of(conv.window, [](const WindowAxis& axis) { return axis.stride > 1; });
  return strided ? never : cycles(adjoint_of(conv));
}

template <class T>
Pass<T> Winograd<T>::forward(const Geometry& whole, const Tensor& kernel) {
  return convolve<T>(cheapest_tiling<T>(whole), kernel, false);
}

template <class T>
Pass<T> Winograd<T>::input_gradient(const Geometry& whole, const Tensor& kernel) {
  return convolve<T>(cheapest_tiling<T>(adjoint_of(whole)), kernel, true);
}

template <class T>
KernelPass<T> Winograd<T>::kernel_gradient(const Geometry& whole) {
  const Tiling tiles = cheapest_tiling<T>(whole);
  const Index filters = whole.filters;
  const Index matrix = whole.channels * filters;
  const Index plane_step = skewed<T>(tiles.window[0].size * matrix);

  const auto add = [=, zeros = row_of_zeros<T>(tiles)](const Geometry& chunk, const T* x, const T* dy,
                                                       T* sums, bool accumulate) {
    const Tiling tiling(chunk, tiles.square);
    const Index stacks = tiling.stacks(chunk.batch);
    // The tiles are the depth of these products, so they want more of them.
    const Index block = block_stacks<T>(tiling, stacks, 64, 192 << 10);
    const TransformedTiles<T> in(tiling, tiling.input, block);
    const TransformedTiles<T> out(tiling, tiling.output, block);
    const Grid rows = tiling.depth(in.tile_step());
    for (Index first = 0; first < stacks; first += block) {
      const Index count = std::min(block, stacks - first);
      in.read(x, chunk.batch, zeros.data(), first, count);
      out.read(dy, chunk.batch, zeros.data(), first, count);
      multiply_planes<T>({.a = in.data(),
                          .rows = rows,
                          .depth = tiling.positions(count, in.tile_step()),
                          .b = unpacked<T>(out.data(), out.tile_step()),
                          .columns = filters,
                          .c = sums,
                          .outputs = {{rows.size(), filters}},
                          .planes = {tiling.planes, in.plane_step(), out.plane_step(), plane_step},
                          .accumulate = accumulate || first > 0});
    }
  };
  const auto conclude = [=](const T* sums, T* gradient) {
    multiply<T>({.a = kernel_transform<T>(tiles).data(),
                 .rows = {{tiles.taps, 1}},
                 .depth = {{tiles.planes, tiles.taps}},
                 .b = unpacked(sums, plane_step),
                 .columns = matrix,
                 .c = gradient,
                 .outputs = {{tiles.taps, matrix}},
                 .planes = {tiles.window[0].size, 0, matrix, tiles.taps * matrix}});
  };
  return {tiles.planes * plane_step, add, conclude};
}

template <class T>
bool Winograd<T>::would_leak(const T* sample, Index size) {
  // A value adds a rounding error of about 1e-7 of itself to every output of its tile. That matters if it is
  // far above nearly all of the sample, or very far above a fair part of it.
  constexpr T dwarfing = 100;
  constexpr T vast = 10000;
  const Index groups = ceil_div(size, simd::Magnitudes<T>::group);
  const Buffer<T> magnitudes(groups);
  simd::run(simd::Magnitudes<T>{sample, size, magnitudes.data()});
  const std::span<const T> all(magnitudes.data(), static_cast<std::size_t>(groups));
  const T greatest = std::transform_reduce(
      all.begin(), all.end(), T{0}, [](T a, T b) { return std::max(a, b); }, std::identity());
  if (greatest > std::numeric_limits<T>::max() / vast) return true;

  const auto count_below = [&](T bound) {
    return std::transform_reduce(all.begin(), all.end(), 0U, std::plus(),
                                 [&](T each) { return each > 0 && each <= bound ? 1U : 0U; });
  };
  const Index nonzero = count_below(greatest);
  if (nonzero > 0 && nonzero * 8 < groups) return true;  // among zeros, any value is an outlier
  const Index dwarfed = count_below(greatest / dwarfing);
  return dwarfed > nonzero / 8 && (dwarfed > nonzero * 7 / 8 || count_below(greatest / vast) > nonzero / 8);
}

template struct Winograd<float>;
template struct Winograd<double>;

}  // namespace spool::kernels::cpu
