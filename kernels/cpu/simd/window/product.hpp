#pragma once

#include "spool/kernels/cpu/simd/jobs.hpp"
#include "spool/kernels/cpu/simd/window/finish.hpp"

namespace spool::kernels::cpu::simd {

/// The vectors across a full register tile, and so across a panel.
constexpr Index panel_vectors(Index registers) { return registers / 8; }

/// A matrix cut into panels of columns. Each row of a panel can be read in whole vectors.
template <class T>
struct Panels {
  const T* data = nullptr;
  Index row_step = 0;
  Index panel_step = 0;
};

/// Several products that share their tables: how many, and the elements from one to the next.
struct Planes {
  Index count = 1;
  Index a_step = 0;
  Index b_step = 0;
  Index c_step = 0;
};

/// The one microkernel: c[outputs[m] + n] = finish(sum over k of a[rows[m] + depth[k]] * b(k, n)).
template <class T>
struct Product {
  const T* a;
  Panels<T> b;
  T* c;
  const Index* rows;
  const Index* outputs;
  const Index* depth;
  Index row_count;
  Index depth_count;
  Index columns;
  Planes planes;
  bool accumulate;  ///< the sum starts from what c holds
  Finish<T> finish;
  /// Null if `b` is in the cache. Else each panel is fetched while the one before is used, and this one last.
  const T* next_b = nullptr;
  /// Whether each element of `a` and `b` is a pair of bfloat16, whose two products are both added.
  bool pairs = false;
};

/// Copies element (k, n), at `from[rows[k] + columns[n]]`, into the panels at `to`, and fills their last
/// vectors. Null `columns` stands for 0, 1, 2 and so on.
template <class T>
struct Pack {
  const T* from;
  const Index* rows;
  const Index* columns;
  Index row_count;
  Index column_count;
  T* to;
  Index row_step;
  Index panel_step;
};

// Two ways to make pairs of bfloat16, each in the room of one float32. They are only for float32.

/// Pairs the neighbours in each of `count` runs of `size` elements. An odd last one is paired with zero.
template <class T>
struct PairNeighbours {
  const T* from;
  Index count;
  Index step;  ///< from one run to the next
  Index size;
  T* to;
};

/// Pairs each of `width` elements with its like in a second row, for `count` such couples of rows.
template <class T>
struct PairRows {
  const T* first;
  const T* second;  ///< null for zeros
  Index count;
  Index step;  ///< from one couple to the next
  Index width;
  T* to;
};

using ProductJob = AnyOf<Product, Pack, PairNeighbours, PairRows>;
void run(const ProductJob& job);

}  // namespace spool::kernels::cpu::simd
