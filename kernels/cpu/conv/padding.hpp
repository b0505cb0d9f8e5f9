#pragma once

#include "spool/kernels/cpu/buffer.hpp"
#include "spool/kernels/cpu/product/grid.hpp"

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

/// Samples with their margins: a copy if they have any, or if their last cell must be readable in
/// `whole_vectors`.
template <class T>
class Readable {
 public:
  Readable(const Margins& margins, const T* from, Index samples, bool whole_vectors) : data_(from) {
    if (!margins.any() && !whole_vectors) return;
    copy_ = Buffer<T>(samples * margins.outer.size());
    pad(margins, from, samples, copy_.data());
    data_ = copy_.data();
  }
  const T* data() const { return data_; }

 private:
  Buffer<T> copy_;
  const T* data_;
};

/// The reverse: `add` adds to samples of zeros with margins, whose inner parts end up at `to`.
template <class T, class Add>
void add_through_margins(const Margins& margins, Index samples, T* to, bool whole_vectors, const Add& add) {
  const Buffer<T> copy(margins.any() || whole_vectors ? samples * margins.outer.size() : 0);
  T* sums = copy.data() ? copy.data() : to;
  std::fill_n(sums, samples * margins.outer.size(), T{0});
  add(sums);
  if (sums != to) crop(margins, sums, samples, to);
}

}  // namespace spool::kernels::cpu
