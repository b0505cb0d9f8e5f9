#pragma once

// Matrix products of any size on the microkernel: packing, cache blocking and threads.

#include <optional>

#include "spool/kernels/cpu/buffer.hpp"
#include "spool/kernels/cpu/product/grid.hpp"
#include "spool/kernels/cpu/simd/target.hpp"
#include "spool/kernels/cpu/simd/window/product.hpp"
#include "spool/kernels/precision.hpp"
#include "spool/tensor/tensor.hpp"

namespace spool::kernels::cpu {

using simd::Finish;
using simd::Panels;

/// Deeper sums are taken in blocks, so that a panel of b stays in the cache while the rows of a stream past
/// it.
inline constexpr Index max_block_depth = 288;

/// The columns in a full panel, which the instruction set decides.
template <class T>
Index panel_width();

/// `size` elements rounded up to an odd number of cache lines: steps of this size visit every cache set.
template <class T>
Index skewed(Index size) {
  constexpr Index line = 64 / Index{sizeof(T)};
  return (ceil_div(size, line) | 1) * line;
}

/// The ways in which kernels pack a weight tensor.
enum class Packing {
  matrix,
  transposed_matrix,
  direct,
  abreast,
  folded,
  folded_adjoint,
  taps,
  transposed_taps,
  phases,
  scatter,
  winograd,
  winograd_adjoint
};

/// What `make` gives, cached with the weights (see Tensor::cached). `details` holds whatever else the result
/// depends on.
template <class T, class Make>
auto prepared(const Tensor& weights, Packing packing, CacheKey details, const Make& make) {
  details.insert(details.end(), {static_cast<Index>(packing), panel_width<T>()});
  return weights.cached(details, make);
}

/// How a packed matrix lies in memory: panel after panel, each with its rows side by side.
template <class T>
struct PanelLayout {
  PanelLayout(Index rows, Index columns);
  Panels<T> at(const T* data) const { return {data, row_step, panel_step}; }

  Index row_step;
  Index panel_step;
  Index size;
};

/// Packs the matrix whose element (k, n) is `from[rows(k) + columns(n)]`. With a `spacing` above 1, it
/// fills every such row of a matrix that is so many times taller.
template <class T>
void pack(const T* from, const Grid& rows, const Grid& columns, T* to, Index spacing = 1);

/// A packed matrix that owns its memory.
template <class T>
struct Packed {
  Packed(const T* from, const Grid& rows, const Grid& columns);

  Buffer<T> buffer;
  Panels<T> panels;
};

/// A row-major matrix, used in place. Its last row must be readable in whole vectors.
template <class T>
Panels<T> unpacked(const T* data, Index row_step);

/// A row-major matrix that is used once, by `uses` rows of a product: packed only if that pays. Its last
/// row must be readable in whole vectors.
template <class T>
struct RowMajor {
  RowMajor(const T* data, Grid::Loop rows, Index columns, Index uses);

  std::optional<Packed<T>> packed;
  Panels<T> panels;
};

/// c[outputs(m) + n] = finish(sum over k of a[rows(m) + depth(k)] * b(k, n)); see simd::Product. The rows
/// of c must not overlap. Each sum runs in an order that only the depth decides.
template <class T>
struct Multiplication {
  const T* a = nullptr;
  Grid rows{};
  Grid depth{};
  Panels<T> b{};
  Index columns = 0;
  T* c = nullptr;
  Grid outputs{};
  simd::Planes planes{};
  bool accumulate = false;
  Finish<T> finish{};
  bool pairs = false;
};

template <class T>
void multiply(const Multiplication<T>& task);

/// Whether a product in this precision should multiply pairs of bfloat16.
template <class T>
bool takes_pairs(Precision precision) {
  return std::is_same_v<T, float> && precision == Precision::bfloat16 && simd::target().has_bfloat16;
}

/// Halves an axis of `size`, between `outer` and `inner` elements, by making pairs of bfloat16 of its
/// neighbours. An odd last one is paired with zero. A product of two operands that are folded along its depth
/// has half the depth, and the same sums.
template <class T>
void fold(const T* from, Index outer, Index size, Index inner, T* to);

/// About how many cycles a multiplication takes, for choosing between algorithms.
template <class T>
double product_cycles(Index rows, Index depth, Index columns);

}  // namespace spool::kernels::cpu
