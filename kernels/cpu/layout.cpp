#include <cstdlib>

#include "spool/kernels/cpu/backend.hpp"
#include "spool/kernels/cpu/threads/parallel.hpp"
#include "spool/kernels/cpu/walk.hpp"

namespace spool::kernels::cpu {
namespace {

constexpr Index short_row = 8;

/// Where a block's elements lie in a tensor.
struct Placement {
  Strides strides;
  Index offset = 0;
};

/// The block of a tensor that begins at `start`, or at the tensor's first element.
Placement place(const Tensor& tensor, const Shape& start = {}) {
  Placement result{strides_of(tensor.shape(), tensor.rank())};
  for (int axis = 0; axis < start.rank(); ++axis) result.offset += start[axis] * result.strides[axis];
  return result;
}

template <class T>
void copy_rows(Tile tile, T* to, const T* from) {
  // A long strided row costs less than many short ones.
  if (tile.columns.size < short_row) {
    Loop& longest = tile.rows.size >= tile.planes.size ? tile.rows : tile.planes;
    if (longest.size > tile.columns.size) std::swap(longest, tile.columns);
  }
  const Index size = tile.columns.size;
  const Index to_step = tile.columns.stride[0];
  const Index from_step = tile.columns.stride[1];
  if (to_step == 1 && from_step == 1) {
    tile.for_each_row([=](const Offsets& at) { std::copy_n(from + at[1], size, to + at[0]); });
  } else if (to_step == 1 && from_step == 0) {
    tile.for_each_row([=](const Offsets& at) { std::fill_n(to + at[0], size, from[at[1]]); });
  } else if (to_step == 1 && from_step == -1) {
    tile.for_each_row(
        [=](const Offsets& at) { std::reverse_copy(from + at[1] + 1 - size, from + at[1] + 1, to + at[0]); });
  } else {
    tile.for_each_row([=](const Offsets& at) {
#pragma GCC unroll 4
      for (Index i = 0; i < size; ++i) to[at[0] + i * to_step] = from[at[1] + i * from_step];
    });
  }
}

/// A transpose reads down columns. Far apart, their elements fall in the same few cache sets and evict
/// each other, so they are first copied side by side.
template <class T>
void copy_tile(const Tile& tile, T* to, const T* from) {
  const auto& [origin, planes, rows, columns] = tile;
  const bool is_far = rows.stride[1] == 1 && std::abs(columns.stride[1]) > 2 * rows.size;
  if (!is_far || std::min(rows.size, columns.size) < 2 * short_row) return copy_rows(tile, to, from);
  std::array<T, Tile::most_elements> near;
  const Index plane = rows.size * columns.size;
  copy_rows({{0, origin[1]},
             {planes.size, {plane, planes.stride[1]}},
             {columns.size, {rows.size, columns.stride[1]}},
             {rows.size, {1, 1}}},
            near.data(), from);
  copy_rows({{origin[0], 0},
             {planes.size, {planes.stride[0], plane}},
             {rows.size, {rows.stride[0], 1}},
             {columns.size, {columns.stride[0], rows.size}}},
            to, near.data());
}

/// Copies a block of `shape` from one tensor into another.
void copy(const Shape& shape, const Tensor& source, const Placement& from, Tensor& target,
          const Placement& to) {
  visit(source.dtype(), [&]<class T>(T) {
    const auto body = [&, data = source.data<T>()](const Tile& tile) {
      copy_tile(tile, target.mutable_data<T>() + to.offset, data + from.offset);
    };
    walk(shape, {to.strides, from.strides}, 2, std::cref(body));
  });
}

Tensor extract(const Tensor& x, const Placement& from, const Shape& shape) {
  Tensor result = Tensor::uninitialized(shape, x.dtype());
  copy(shape, x, from, result, place(result));
  return result;
}

/// Calls `body(picked, source, count)` for each run of elements that a gather moves: `picked` is its offset
/// in the gathered tensor, and `source` in the one that it is gathered from.
template <class Body>
void for_each_pick(const Around& picks, Index size, const Tensor& indices, Index first_row, Index last_row,
                   const Body& body) {
  const std::int32_t* list = indices.data<std::int32_t>();
  const Index inner = picks.inner;
  const Index count = picks.size;
  const bool is_one_list = indices.rank() == 1;
  const auto from_front = [size](Index index) { return index < 0 ? index + size : index; };
  // Each case is a loop of its own, with the test outside it.
  const auto for_each_row = [&](const auto& pick) {
    Index base = first_row / count * size * inner;
    for (Index row = first_row, entry = first_row % count; row < last_row; ++row) {
      pick(row, entry, base);
      if (++entry < count) continue;
      entry = 0;
      base += size * inner;
    }
  };
  if (first_row == last_row) return;
  if (inner == 1) {
    for_each_row([=](Index row, Index entry, Index base) {
      body(row, base + from_front(list[is_one_list ? entry : row]), 1);
    });
  } else if (is_one_list) {
    for_each_row([=](Index row, Index entry, Index base) {
      body(row * inner, base + from_front(list[entry]) * inner, inner);
    });
  } else {
    for_each_row([=](Index row, Index /*entry*/, Index base) {
      for (Index i = 0; i < inner; ++i)
        body(row * inner + i, base + from_front(list[row * inner + i]) * inner + i, 1);
    });
  }
}

}  // namespace

Tensor transpose(const Tensor& x, const Shape& axes) {
  const Strides strides = place(x).strides;
  Shape shape;
  Placement from;
  for (const Index axis : axes) {
    shape.push_back(x.shape()[static_cast<int>(axis)]);
    from.strides.push_back(strides[static_cast<int>(axis)]);
  }
  return extract(x, from, shape);
}

Tensor flip(const Tensor& x, const Shape& axes) {
  Placement from = place(x);
  for (const Index axis : axes) {
    Index& stride = from.strides[static_cast<int>(axis)];
    from.offset += (x.shape()[static_cast<int>(axis)] - 1) * stride;
    stride = -stride;
  }
  return extract(x, from, x.shape());
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  return extract(x, {strides_of(x.shape(), shape.rank())}, shape);
}

Tensor slice(const Tensor& x, const Shape& start, const Shape& shape) {
  return extract(x, place(x, start), shape);
}

Tensor pad(const Tensor& x, const Shape& start, const Shape& shape, double value) {
  Tensor result = broadcast_to(Tensor::full({}, value, x.dtype()), shape);
  copy(x.shape(), x, place(x), result, place(result, start));
  return result;
}

Tensor concatenate(std::span<const Tensor> parts, int axis, const Shape& shape) {
  Tensor result = Tensor::uninitialized(shape, parts[0].dtype());
  Shape start = Shape::filled(shape.rank(), 0);
  for (const Tensor& part : parts) {
    copy(part.shape(), part, place(part), result, place(result, start));
    start[axis] += part.shape()[axis];
  }
  return result;
}

Tensor gather(const Tensor& x, const Tensor& indices, int axis) {
  const Index size = x.shape()[axis];
  const Shape shape = indices.rank() > 1 ? indices.shape() : x.shape().with(axis, indices.size());
  Tensor result = Tensor::uninitialized(shape, x.dtype());
  const Around picks(shape, axis);
  visit(x.dtype(), [&]<class T>(T) {
    const auto move = [to = result.mutable_data<T>(), from = x.data<T>()](Index picked, Index source,
                                                                          Index count) {
      if (count == 1) {
        to[picked] = from[source];
      } else {
        std::copy_n(from + source, count, to + picked);
      }
    };
    parallel_for(picks.outer * picks.size, 2 + picks.inner * Index{sizeof(T)} / 8,
                 [&](Index begin, Index end) { for_each_pick(picks, size, indices, begin, end, move); });
  });
  return result;
}

Tensor scatter(const Tensor& values, const Tensor& indices, int axis, Index size) {
  Tensor result = broadcast_to(Tensor::full({}, 0, values.dtype()), values.shape().with(axis, size));
  const Around picks(values.shape(), axis);
  visit_float("scatter", values.dtype(), [&]<class T>(T) {
    const auto add = [to = result.mutable_data<T>(), from = values.data<T>()](Index picked, Index source,
                                                                              Index count) {
      for (Index i = 0; i < count; ++i) to[source + i] += from[picked + i];
    };
    // Indices may repeat, so one thread takes all of an outer position's.
    parallel_for(picks.outer, picks.size * (2 + picks.inner), [&](Index begin, Index end) {
      for_each_pick(picks, size, indices, begin * picks.size, end * picks.size, add);
    });
  });
  return result;
}

}  // namespace spool::kernels::cpu
