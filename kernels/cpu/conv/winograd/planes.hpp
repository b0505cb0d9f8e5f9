#pragma once

// The planes in which Winograd's passes multiply.

#include <bit>

#include "spool/kernels/cpu/conv/winograd/tiling.hpp"
#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool::kernels::cpu::winograd {

/// The transformed tiles of a block of stacks.
template <class T>
class TransformedTiles {
 public:
  /// A `group` that is not 0 is a power of two. So many channels then have their planes together.
  TransformedTiles(const Tiling& tiling, const TiledImage& image, Index stacks, Index group)
      : tiling_(tiling),
        image_(image),
        group_(group > 0 ? group : Index{1} << 40),
        tile_step_(group > 0 ? group : round_up(image.width(), simd::lane_count<T>())) {
    if (tile_step_ >= 64 && group == 0) tile_step_ = skewed<T>(tile_step_);
    plane_step_ = skewed<T>(image.rows(stacks) * image.slices * tile_step_);
    values_ = Buffer<T>(ceil_div(image.width(), group_) * tiling.planes * plane_step_);
    tiles_ = Buffer<simd::Tile>((stacks + 1) * image.slices);
  }

  /// The first plane of the group that starts with `channel`.
  T* data(Index channel = 0) const {
    return values_.data() + channel / group_ * tiling_.planes * plane_step_;
  }
  Index group() const { return group_; }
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
    const Index together = image_.pairing == Pairing::tiles ? 2 : 1;
    parallel_for(image_.rows(stacks) * image_.slices,
                 together * tiling_.planes * (image_.volume.channels + 4) / 3, [&](Index begin, Index end) {
                   job(simd::Tiles{{tiles_.data() + begin * together, tiles_.data() + end * together},
                                   image_.tile_size,
                                   tiling_.square,
                                   image_.volume.channels,
                                   image_.volume.step(1),
                                   tile_step_,
                                   plane_step_,
                                   std::countr_zero(static_cast<std::uint64_t>(group_)),
                                   tiling_.planes * plane_step_ - group_,
                                   image_.pairing},
                       data() + begin * tile_step_);
                 });
  }

  const Tiling& tiling_;
  const TiledImage& image_;
  Index group_;
  Index tile_step_;
  Index plane_step_ = 0;
  Buffer<T> values_;
  Buffer<simd::Tile> tiles_;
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

template <class T>
std::vector<T> row_of_zeros(const Tiling& tiling) {
  return std::vector<T>(static_cast<std::size_t>(
      simd::winograd_size * std::max(tiling.input.volume.channels, tiling.output.volume.channels) +
      simd::lane_count<T>()));
}

}  // namespace spool::kernels::cpu::winograd
