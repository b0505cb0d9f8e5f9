#include "spool/kernels/cpu/product/product.hpp"

#include <memory>

#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool::kernels::cpu {
namespace {

// Multiples of every tile's height.
constexpr Index max_block_rows = 192;
constexpr Index block_rows_step = 24;

/// The size of the fewest equal blocks that cover `total` and are at most `limit`.
Index even_block(Index total, Index limit) {
  return total <= limit ? total : ceil_div(total, ceil_div(total, limit));
}

/// Part of a grid, as a table. Where the grid has an even step, one filling serves all its parts.
template <Index Capacity>
class Table {
 public:
  explicit Table(const Grid& grid) : grid_(grid), step_(grid.even_step()) {}

  /// Covers `count` offsets from number `first`, and returns what to add to each entry.
  Index cover(Index first, Index count) {
    const Index start = step_ ? 0 : first;
    if (start != start_ || count > count_) grid_.fill(start_ = start, count_ = count, offsets_);
    return step_ ? first * *step_ : 0;
  }
  const Index* data() const { return offsets_; }

 private:
  const Grid& grid_;
  std::optional<Index> step_;
  Index start_ = 0;
  Index count_ = 0;
  Index offsets_[Capacity];
};

struct Tables {
  Table<max_block_rows> rows;
  Table<max_block_rows> outputs;
  Table<max_block_depth> depth;
};

/// The part of a multiplication that one thread does at a time.
struct Block {
  Index first_row;
  Index rows;
  Index first_panel;
  Index first_column;
  Index columns;
};

/// A copy of a block of a transposed `a`. In place, each step of depth would read another cache line, and
/// those far apart fall into few sets of the cache.
template <class T>
class PackedA {
 public:
  static bool pays(const Multiplication<T>& task, Index columns) {
    return columns >= 128 && task.planes.count == 1 && task.rows.inner_step() == 1 &&
           task.depth.inner_step() >= 64 && task.depth.size() >= 32;
  }

  PackedA(const Grid& all_rows, Index rows, Index depth)
      : are_adjacent_(all_rows.even_step() == 1),
        panel_step_(skewed<T>(depth * width_)),
        values_(ceil_div(rows, width_) * panel_step_) {
    Grid{{ceil_div(rows, width_), panel_step_}, {width_, 1}}.fill(0, rows, rows_);
    Grid{{depth, width_}}.fill(0, depth, depth_);
  }

  /// Makes `job` read the copy.
  void replace_in(simd::Product<T>& job) const {
    simd::run(simd::Pack<T>{job.a, job.depth, are_adjacent_ ? nullptr : job.rows, job.depth_count,
                            job.row_count, values_.data(), width_, panel_step_});
    job.a = values_.data();
    job.rows = rows_;
    job.depth = depth_;
  }

 private:
  Index width_ = panel_width<T>();
  bool are_adjacent_;
  Index panel_step_;
  Buffer<T> values_;
  Index rows_[max_block_rows];
  Index depth_[max_block_depth];
};

template <class T>
void multiply_block(const Multiplication<T>& task, const Block& block, Tables& tables) {
  const T* a = task.a + tables.rows.cover(block.first_row, block.rows);
  const Index output = tables.outputs.cover(block.first_row, block.rows) + block.first_column;
  const Index total = task.depth.size();
  const Index step = even_block(total, max_block_depth);
  const T* const first_b = task.b.data + block.first_panel * task.b.panel_step;
  const bool b_is_far =
      task.b.row_step <= panel_width<T>() &&
      total * task.columns * task.planes.count * Index{sizeof(T)} > simd::target().cache_bytes / 2;
  const auto packed = PackedA<T>::pays(task, block.columns)
                          ? std::make_unique<PackedA<T>>(task.rows, block.rows, step)
                          : nullptr;
  Index first = 0;
  do {
    const Index count = std::min(step, total - first);
    const bool is_last = first + count == total;
    simd::Product<T> job{.a = a + tables.depth.cover(first, count),
                         .b = {first_b + first * task.b.row_step, task.b.row_step, task.b.panel_step},
                         .c = task.c + output,
                         .rows = tables.rows.data(),
                         .outputs = tables.outputs.data(),
                         .depth = tables.depth.data(),
                         .row_count = block.rows,
                         .depth_count = count,
                         .columns = block.columns,
                         .planes = task.planes,
                         .accumulate = task.accumulate || first > 0,
                         .finish = is_last ? task.finish.at(output, block.first_column) : Finish<T>{},
                         .pairs = task.pairs};
    if (b_is_far)
      job.next_b = first_b + (is_last ? ceil_div(block.columns, panel_width<T>()) * task.b.panel_step
                                      : (first + count) * task.b.row_step);
    if (packed) packed->replace_in(job);
    simd::run(job);
    first += count;
  } while (first < total);
}

}  // namespace

template <class T>
Index panel_width() {
  return simd::panel_vectors(simd::target().registers) * simd::lane_count<T>();
}

template <class T>
PanelLayout<T>::PanelLayout(Index rows, Index columns)
    : row_step(std::min(panel_width<T>(), round_up(columns, simd::lane_count<T>()))),
      panel_step(rows * row_step),
      size(ceil_div(columns, panel_width<T>()) * panel_step) {}

template <class T>
void pack(const T* from, const Grid& rows, const Grid& columns, T* to, Index spacing) {
  constexpr Index block = 256;
  const PanelLayout<T> layout(rows.size() * spacing, columns.size());
  const auto pack_part = [&](Index first_row, Index end_row, Index first_column, Index end_column) {
    Index row_offsets[block];
    Index column_offsets[block];
    for (Index row = first_row; row < end_row; row += block) {
      const Index height = std::min(block, end_row - row);
      rows.fill(row, height, row_offsets);
      for (Index column = first_column; column < end_column; column += block) {
        const Index width = std::min(block, end_column - column);
        const bool copies = columns.even_step() == 1;
        if (!copies) columns.fill(column, width, column_offsets);
        simd::run(simd::Pack<T>{
            from + (copies ? column : 0), row_offsets, copies ? nullptr : column_offsets, height, width,
            to + row * spacing * layout.row_step + column / layout.row_step * layout.panel_step,
            spacing * layout.row_step, layout.panel_step});
      }
    }
  };
  // Each thread packs the panels that a product will give it, where there are enough.
  const Index threads = available_threads();
  const Index share = round_up(ceil_div(columns.size(), threads), layout.row_step);
  if (columns.size() >= 2 * threads * layout.row_step) {
    for_blocks(columns.size(), share, rows.size() * share / 3,
               [&](Index begin, Index end) { pack_part(0, rows.size(), begin, end); });
  } else {
    parallel_for(rows.size(), layout.row_step,
                 [&](Index begin, Index end) { pack_part(begin, end, 0, columns.size()); });
  }
}

template <class T>
Packed<T>::Packed(const T* from, const Grid& rows, const Grid& columns) {
  const PanelLayout<T> layout(rows.size(), columns.size());
  buffer = Buffer<T>(layout.size);
  panels = layout.at(buffer.data());
  pack(from, rows, columns, buffer.data());
}

template <class T>
Panels<T> unpacked(const T* data, Index row_step) {
  return {data, row_step, panel_width<T>()};
}

template <class T>
RowMajor<T>::RowMajor(const T* data, Grid::Loop rows, Index columns, Index uses)
    : panels(unpacked(data, rows.step)) {
  // Rows far apart fall into few sets of the cache, and so do not stay in it from one use to the next.
  if (rows.step > 2 * panel_width<T>() && uses > 48)
    panels = packed.emplace(data, Grid{rows}, Grid{{columns, 1}}).panels;
}

template <class T>
void multiply(const Multiplication<T>& task) {
  const Index rows = task.rows.size();
  if (rows == 0) return;
  const Index width = panel_width<T>();
  const Index panels = ceil_div(task.columns, width);
  // Threads divide the panels of a block of rows between them, and smaller blocks if those are too few.
  const Index threads = available_threads();
  const Index limit =
      panels % threads == 0 ? max_block_rows : std::min(max_block_rows, ceil_div(rows, 2 * threads));
  const Index block_rows = round_up(even_block(rows, limit), block_rows_step);

  const double cycles = product_cycles<T>(std::clamp<Index>(rows, 2, block_rows) * task.planes.count,
                                          task.depth.size(), std::min(width, task.columns));
  // Where b is the larger operand, each thread reads only its own group of panels.
  const Index group = panels % threads == 0 && task.columns > rows ? panels / threads : panels;
  const Index blocks = ceil_div(rows, block_rows);
  parallel_for(blocks * panels, static_cast<Index>(cycles), [&](Index begin, Index end) {
    Tables tables{Table<max_block_rows>(task.rows), Table<max_block_rows>(task.outputs),
                  Table<max_block_depth>(task.depth)};
    for (Index item = begin; item < end;) {
      const Index first_row = item / group % blocks * block_rows;
      const Index first_panel = item / (group * blocks) * group + item % group;
      const Index count = std::min(group - item % group, end - item);
      const Index column = first_panel * width;
      multiply_block(task,
                     {first_row, std::min(block_rows, rows - first_row), first_panel, column,
                      std::min(count * width, task.columns - column)},
                     tables);
      item += count;
    }
  });
}

template <class T>
void fold(const T* from, Index outer, Index size, Index inner, T* to) {
  if (inner == 0) return;
  if (size % 2 == 0) size *= std::exchange(outer, 1);
  const Index half = ceil_div(size, 2);
  const auto fold_part = [&](Index run, Index begin, Index end) {
    const T* const first = from + (run * size + 2 * begin) * inner;
    T* const pairs = to + (run * half + begin) * inner;
    const Index rows = std::min(2 * end, size) - 2 * begin;
    if (inner == 1) return simd::run(simd::PairNeighbours<T>{first, 1, 0, rows, pairs});
    simd::run(simd::PairRows<T>{first, first + inner, rows / 2, 2 * inner, inner, pairs});
    if (rows % 2 == 1)
      simd::run(
          simd::PairRows<T>{first + (rows - 1) * inner, nullptr, 1, 0, inner, pairs + rows / 2 * inner});
  };
  if (outer == 1) {
    return for_blocks(half, ceil_div(64, inner), std::max<Index>(64, inner) / 4,
                      [&](Index begin, Index end) { fold_part(0, begin, end); });
  }
  parallel_for(outer, 4 + half * inner / 4, [&](Index begin, Index end) {
    if (inner == 1)
      return simd::run(
          simd::PairNeighbours<T>{from + begin * size, end - begin, size, size, to + begin * half});
    for (Index run = begin; run < end; ++run) fold_part(run, 0, half);
  });
}

template <class T>
double product_cycles(Index rows, Index depth, Index columns) {
  const Index vectors = ceil_div(columns, simd::lane_count<T>());
  const double per_step = vectors == 1 ? 0.6 : 0.5;  // a narrow tile waits for its loads
  return static_cast<double>(rows * vectors) * (static_cast<double>(depth) * per_step + 2);
}

#define SPOOL_INSTANTIATE(T)                                         \
  template struct PanelLayout<T>;                                    \
  template Index panel_width<T>();                                   \
  template struct RowMajor<T>;                                       \
  template struct Packed<T>;                                         \
  template void pack(const T*, const Grid&, const Grid&, T*, Index); \
  template Panels<T> unpacked(const T*, Index);                      \
  template void multiply(const Multiplication<T>&);                  \
  template void fold(const T*, Index, Index, Index, T*);             \
  template double product_cycles<T>(Index, Index, Index);
SPOOL_INSTANTIATE(float)
SPOOL_INSTANTIATE(double)

}  // namespace spool::kernels::cpu
