#pragma once

#include "spool/kernels/cpu/walk.hpp"
#include "spool/kernels/cuda/loops/rows.hpp"

namespace spool::kernels::cuda {

using cpu::Around;
using cpu::Strides;
using cpu::strides_of;

/// Finds the elements of a shape in `Count` operands, each with its own strides. It sees the shape as rows.
template <std::size_t Count>
class Strided {
 public:
  using Offsets = std::array<Index, Count>;

  /// Axes that every operand steps through evenly become one, which saves a division.
  Strided(const Shape& shape, const std::array<Strides, Count>& operands) {
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      if (shape[axis] == 1) continue;
      Axis next{shape[axis]};
      for (std::size_t k = 0; k < Count; ++k) next.strides[k] = operands[k][axis];
      if (rank_ > 0 && axes_[rank_ - 1].continues_in(next)) {
        axes_[rank_ - 1].size = axes_[rank_ - 1].size * next.size;
      } else {
        axes_[rank_++] = next;
      }
    }
  }

  constexpr Index width() const { return axes_[0].size; }
  /// From one column to the next.
  constexpr const Offsets& steps() const { return axes_[0].strides; }
  SPOOL_GPU Offsets row(Index i) const { return find<1>(i); }
  SPOOL_GPU Offsets element(Index i) const { return find<0>(i); }

 private:
  struct Axis {
    bool continues_in(const Axis& outer) const {
      return std::ranges::equal(strides, outer.strides,
                                [&](Index own, Index other) { return own * size == other; });
    }

    Divisor size;
    Offsets strides{};
  };

  template <std::size_t First>
  SPOOL_GPU Offsets find(Index i) const {
    Offsets offsets{};
    for (std::size_t axis = First; axis < rank_; ++axis) {
      const Index coordinate = axis + 1 < rank_ ? peel(i, axes_[axis].size) : i;
      for (std::size_t k = 0; k < Count; ++k) offsets[k] += coordinate * axes_[axis].strides[k];
    }
    return offsets;
  }

  std::array<Axis, max_rank> axes_{};  // from the innermost outwards
  std::size_t rank_ = 0;
};

}  // namespace spool::kernels::cuda
