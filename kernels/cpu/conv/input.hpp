#pragma once

#include <optional>

#include "spool/kernels/cpu/batch_norm.hpp"
#include "spool/kernels/cpu/conv/chunks.hpp"

namespace spool::kernels::cpu {

/// A convolution's input, chunk by chunk, and the backward pass of whatever is computed as it is read.
template <class T>
class InputChunks {
 public:
  explicit InputChunks(const ConvInput& input);

  /// The elements, in place or in `scratch`.
  const T* read(Extent extent, Scratch<T>& scratch) const;
  /// Tells `ahead` of the memory that reading will need.
  void announce(Extent extent, Lookahead& ahead) const;

  /// Takes `dx`, the gradient of what was read, back as far as one chunk can. Returns its share of the sums
  /// that need all chunks. `dx` is part of `result`, unless that is folded, and then it is stored there.
  std::vector<double> backward(Extent extent, T* dx, const Tensor& result) const;
  /// Completes `result` from the shares of all the chunks.
  void conclude(const Chunks& chunks, const std::vector<std::vector<double>>& shares,
                ConvGradients& result) const;

 private:
  /// Whether `backward` leaves the gradient of a norm's output in `dx`, and not that of its activation's.
  bool passes_early(const Tensor& dx) const;
  /// Calls `step(offset, size, gate)` for the part of the extent in each sample.
  template <class Step>
  void for_each_sample(Extent extent, const Step& step) const;
  void apply_gate(Extent extent, const T* x, T* y) const;
  Index sample_size() const { return stored(input_).shape().slice(1).size(); }

  const ConvInput& input_;
  const Gated* gated_ = std::get_if<Gated>(&input_);
  std::optional<NormalizedParts<T>> normalized_;
  std::vector<T> zeros_;  // a gate is a batch norm with these as its mean
};

}  // namespace spool::kernels::cpu
