#pragma once

#include "spool/kernels/cpu/grid.hpp"

namespace spool::kernels::cpu {

/// A sample inside a larger one.
struct Margins {
  Volume inner;
  Volume outer;
  std::array<Index, 3> before{};

  bool any() const { return inner.extents != outer.extents; }
};

/// Copies samples into larger ones, with zeros around them.
template <class T>
void pad(const Margins& margins, const T* inner, Index samples, T* outer);

/// The inverse.
template <class T>
void crop(const Margins& margins, const T* outer, Index samples, T* inner);

}  // namespace spool::kernels::cpu
