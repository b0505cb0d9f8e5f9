#pragma once

// The transforms of Winograd's algorithm. A tile of cells becomes one value in each of 6 planes (or 36,
// if its height is transformed too), in which a convolution is a plain product.

#include <array>
#include <cstdint>
#include <span>

#include "spool/kernels/cpu/simd/jobs.hpp"
#include "spool/kernels/cpu/simd/window/finish.hpp"

namespace spool::kernels::cpu::simd {

inline constexpr int winograd_size = 6;

/// The points at which a tile is evaluated are 0, ±near, ±far and infinity. These have about a quarter of
/// the rounding error of the usual 1 and 2.
inline constexpr double near_point = 0.625;
inline constexpr double far_point = 1.5;

/// Where a tile's first cell lies, which may be outside the image, and its rows and columns inside it.
struct Tile {
  Index offset;
  std::int8_t first_row;
  std::int8_t end_row;
  std::int8_t first_column;
  std::int8_t end_column;
};

/// Which neighbours in a plane share one float32 as a pair of bfloat16, and so halve that axis.
enum class Pairing { none, channels, tiles };

/// The channels come in groups, each with planes of its own. Channel c of a group's tile i is at
/// `i * tile_step + c` in each, with room for a last whole vector.
struct Tiles {
  Index offset_of(Index channel) const { return channel + (channel >> group_bits) * group_gap; }

  std::span<const Tile> tiles;
  int size;     ///< cells across: 6 for inputs, and 7 less the kernel's size for outputs
  bool square;  ///< whether a tile has as many rows, or just one
  Index channels;
  Index row_step;  ///< in the image
  Index tile_step;
  Index plane_step;
  int group_bits;   ///< a group has 2 to this power channels
  Index group_gap;  ///< the elements from one group to the next, less its channels
  Pairing pairing;  ///< only for ToPlanes. With pairs of channels, a group counts pairs
};

/// Transforms input tiles, or tiles of the output's gradient. `zeros` is as long as a tile's row and a
/// vector.
template <class T>
struct ToPlanes {
  Tiles tiles;
  const T* image;
  Index image_size;
  const T* zeros;
  T* planes;
};

/// Transforms products into output tiles.
template <class T>
struct FromPlanes {
  Tiles tiles;
  const T* planes;
  T* image;
  Finish<T> finish;
};

/// A matrix of kernels in each plane. Element (row, column) is at `row * row_step + column`, with room for a
/// last whole vector.
struct KernelPlanes {
  int size;     ///< taps across: 3 to 5
  bool square;  ///< whether a kernel has as many rows of taps, or just one
  Index rows;
  Index columns;
  Index row_step;
  Index plane_step;
};

/// Transforms kernels. `taps` is laid out as one plane, but with a row for each tap of each of its rows.
template <class T>
struct KernelToPlanes {
  KernelPlanes layout;
  const T* taps;
  T* planes;
  bool pairs;  ///< whether `taps` has twice the rows, whose neighbours make pairs of bfloat16
};

/// The adjoint, which gives element (tap, row, column) at `tap * tap_step + row * row_step + column`.
template <class T>
struct KernelFromPlanes {
  KernelPlanes layout;
  const T* planes;
  T* taps;
  Index tap_step;
  Index row_step;
  bool accumulate;
};

/// The greatest magnitude in each group of elements; infinity if one is not finite.
template <class T>
struct Magnitudes {
  static constexpr Index group = 64;
  const T* x;
  Index size;
  T* greatest;
};

template <class T>
struct AreFinite {
  const T* x;
  Index size;
  bool* result;
};

/// Sets bit a of a cell's flags if all its channels equal those of the cell `lags[a]` before it, and the bit
/// `zero` if all are zero. A lag of 0 is passed over.
template <class T>
struct Repeats {
  static constexpr unsigned zero = 8;
  const T* x;
  Index cells;
  Index channels;
  std::array<Index, 3> lags;
  std::uint8_t* flags;
};

using WinogradJob =
    AnyOf<ToPlanes, FromPlanes, KernelToPlanes, KernelFromPlanes, Magnitudes, AreFinite, Repeats>;
void run(const WinogradJob& job);

}  // namespace spool::kernels::cpu::simd
