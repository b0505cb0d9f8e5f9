#pragma once

// A convolution streams through its batch in chunks, a few samples or a strip of a large one, so that all
// the passes over a chunk, its own and the fused ones, meet it in one core's cache.

#include "spool/kernels/cpu/conv/algorithms.hpp"
#include "spool/kernels/cpu/product/lookahead.hpp"
#include "spool/kernels/threads.hpp"

namespace spool::kernels::cpu {

/// A range of a tensor's elements.
struct Extent {
  Index first = 0;
  Index size = 0;

  /// That part of `tensor`, which may be undefined.
  Lookahead::Range in(const Tensor& tensor) const;
  /// The same cells of a `tensor` that may be narrower than the value, which has `channels`.
  Lookahead::Range in(const Tensor& tensor, Index channels) const;
};

/// Part of a convolution, which is a convolution itself.
struct Chunk {
  Geometry conv{};
  Extent x{};
  Extent y{};
};

/// The chunks are nearly equal, and depend on the shape alone.
class Chunks {
 public:
  /// With `whole_samples`, no sample is cut.
  Chunks(const Geometry& conv, bool whole_samples);

  Index count() const { return groups_ * strips_; }
  /// Chunk i's own outputs, and the inputs that they read. Past the last chunk it is empty.
  Chunk by_outputs(Index i) const { return cut(i, false); }
  /// Chunk i's own inputs, with its own outputs and all others that read them.
  Chunk by_inputs(Index i) const { return cut(i, true); }

  /// The chunk that the thread doing number i will likely do next, or count() if that is another thread's.
  Index after(Index i) const { return (i + 1) * num_threads() % count() == 0 ? count() : i + 1; }

 private:
  Chunk cut(Index i, bool owns_inputs) const;

  Geometry conv_;
  Index groups_ = 0;  // of samples
  Index strips_ = 1;  // in each sample
  std::size_t axis_ = 0;
  Index unit_ = 1;  // a strip has a multiple of this many outputs along the axis
};

/// Room for a value of this shape that only this back end's batch norm will read. Where the precision allows
/// it and the value will not stay in the cache, it is folded along its channels.
template <class T>
Tensor room_for_norm(const Shape& shape, Precision precision) {
  const bool folds = takes_pairs<T>(precision) && shape[-1] % 2 == 0 &&
                     shape.size() * Index{sizeof(T)} > 2 * simd::target().cache_bytes;
  return Tensor::uninitialized(folds ? shape.with(-1, shape[-1] / 2) : shape, dtype_of<T>);
}

/// Multiplications and additions, as the direct method counts them.
inline double operations(const Geometry& conv) {
  return 2 * static_cast<double>(conv.batch * output_of(conv).cells()) *
         static_cast<double>(kernel_of(conv).size());
}

}  // namespace spool::kernels::cpu
