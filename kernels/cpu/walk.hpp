#pragma once

// The loop nest behind broadcasting, transposing and slicing: it visits every element of a shape in up to
// four operands, each with its own strides.

#include <array>
#include <functional>
#include <initializer_list>

#include "spool/tensor/shape.hpp"

namespace spool::kernels::cpu {

/// Elements to step for each axis. 0 repeats an element, and a negative stride runs backwards.
using Strides = Shape;

/// The strides of a contiguous tensor of `shape`, broadcast to `rank` axes.
Strides strides_of(const Shape& shape, int rank);

/// One number for each operand. The output comes first.
using Offsets = std::array<Index, 4>;

struct Loop {
  Index size;
  Offsets stride;
};

/// A block of the three innermost loops, small enough for the cache.
struct Tile {
  static constexpr Index most_elements = 4096;

  Offsets origin;
  Loop planes;
  Loop rows;
  Loop columns;

  /// Calls `body` with the offsets of each row's first element.
  template <class Body>
  [[gnu::always_inline]] void for_each_row(const Body& body) const {
    const Loop inner = rows;  // a local, which the body's stores cannot alias
    for (Index plane = 0; plane < planes.size; ++plane) {
      Offsets at{};
      for (std::size_t k = 0; k < at.size(); ++k) at[k] = origin[k] + plane * planes.stride[k];
      for (Index row = 0; row < inner.size; ++row) {
        body(at);
        for (std::size_t k = 0; k < at.size(); ++k) at[k] += inner.stride[k];
      }
    }
  }
};

/// Covers `shape` with tiles, in parallel. Axes that every operand steps through evenly become one, so
/// rows are as long as they can be. `cycles_each` is the rough cost of four elements.
void walk(const Shape& shape, std::initializer_list<std::reference_wrapper<const Strides>> operands,
          Index cycles_each, const std::function<void(const Tile&)>& body);

/// A shape seen as three axes: all before one axis, that axis, and all after it.
struct Around {
  Around(const Shape& shape, int axis)
      : outer(shape.slice(0, axis).size()), size(shape[axis]), inner(shape.slice(axis + 1).size()) {}
  Index outer;
  Index size;
  Index inner;
};

}  // namespace spool::kernels::cpu
