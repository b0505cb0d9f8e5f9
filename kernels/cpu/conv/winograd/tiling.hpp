#pragma once

// How Winograd's algorithm cuts a convolution into tiles, and what that costs.

#include "spool/kernels/cpu/conv/algorithms.hpp"
#include "spool/kernels/cpu/simd/window/winograd.hpp"

namespace spool::kernels::cpu::winograd {

using simd::Pairing;

/// The cells of one side of a convolution, cut into tiles. A *stack* is the tiles at one place in all slices.
struct TiledImage {
  Volume volume;
  int tile_size;
  Index slices;  ///< with their padding
  std::array<Index, 3> before;
  Pairing pairing;

  /// The elements of a tile in one plane.
  Index width() const { return pairing == Pairing::channels ? volume.channels / 2 : volume.channels; }
  /// The room that so many stacks take in a plane, in stacks.
  Index rows(Index stacks) const { return pairing == Pairing::tiles ? ceil_div(stacks, 2) : stacks; }
};

/// The width is transformed, and perhaps the height too. The taps of the remaining *slice* axis add
/// depth to the products, as in a direct convolution.
class Tiling {
 public:
  /// With `both`, the height is transformed too. Channels can be paired only if their number is even.
  Tiling(const Geometry& conv, bool both, Pairing pairing = Pairing::none);

  Index stacks(Index samples) const { return samples * down * across; }

  /// Writes the tiles of `count` stacks from number `first`. Those that make a pair become neighbours.
  void list(const TiledImage& image, Index first, Index count, simd::Tile* tiles) const;

  /// The outputs of some stacks, as offsets in a plane of inputs.
  Grid positions(Index stacks, Index tile_step) const {
    return {{stacks, input.slices * tile_step}, {output.slices, window[0].stride * tile_step}};
  }
  /// The offsets in that plane that one output sums over.
  Grid depth(Index tile_step) const {
    return {{window[0].size, window[0].dilation * tile_step}, {input.width(), 1}};
  }

  simd::KernelPlanes kernel_planes(Index rows, Index columns, Index row_step, Index plane_step) const {
    return {static_cast<int>(window[2].size), square, rows, columns, row_step, plane_step};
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

/// The elements of the kernel's planes, which are up to four times those of the kernel.
inline Index planes_size(const Tiling& tiling) {
  return tiling.planes * tiling.depth(0).size() * tiling.output.volume.channels;
}

/// Whether those are too many to store. They are then transformed block by block, in the cache, at each use.
inline bool has_large_kernel(const Tiling& tiling) { return planes_size(tiling) > 768 << 10; }

/// The cycles for one sample with the cheapest tiling, or `never`.
template <class T>
double cycles_of(const Geometry& conv, Pairing pairing);
template <class T>
Tiling cheapest_tiling(const Geometry& conv, Pairing pairing);

/// The stacks to take at a time: as many as keep their planes in the cache, and more if the planes of the
/// kernel do not fit there either, since each block reads those again.
template <class T>
Index block_stacks(const Tiling& tiling, Index stacks, Index min_tiles, Index cache_bytes);

}  // namespace spool::kernels::cpu::winograd
