#pragma once

// Batch normalization of part of a batch, for the kernels that fuse it. Parts are given in elements of the
// result.

#include <vector>

#include "spool/kernels/cpu/channels.hpp"

namespace spool::kernels::cpu {

/// A Normalized value, computed part by part.
template <class T>
class NormalizedParts {
 public:
  explicit NormalizedParts(const Normalized& value);

  /// Writes a part to `y`. `residual`, which is that part's, may be null.
  void write(Index first, Index size, const T* residual, T* y) const;

  /// A part's share of the sums that `gradient` takes. If a residual was added, `y` is the part's output.
  /// `passed`, which may be `dy`, receives the gradient of the activation's input. It may be null if the
  /// activation is a clamp.
  std::vector<double> sums(Index first, Index size, const T* dy, const T* y, simd::Stored<T> passed) const;
  /// `has_passed` says whether `dy` is what `passed` received.
  BatchNormGradient gradient(const std::vector<double>& sums, const Tensor& dy, bool has_passed) const;

 protected:
  /// What one of the joined inputs gives to a part.
  struct Source {
    std::size_t index;
    Index first;    ///< of its own elements
    Index channel;  ///< where it starts in a cell of the result
    simd::Rows rows;
    simd::Stored<const T> x;
  };
  template <class Step>
  void for_each_source(Index first, Index size, const Step& step) const;
  /// Calls `step(offset, size)` for pieces of `size` elements that stay in the cache from one job to the
  /// next.
  template <class Step>
  void for_each_piece(Index size, const Step& step) const;

  /// `y` and `dy` are those of the part.
  simd::Upstream<T> upstream(const Source& source, const T* y, simd::Stored<const T> dy) const;

  const Normalized& value_;
  ChannelRows rows_;

 private:
  /// Normalizes, and applies the activation if it is a clamp.
  void write_clamped(Index first, Index size, const T* residual, T* y) const;

  std::vector<T> repeated_;  // the parameters, if a row has several cells
  const T* mean_;
  simd::Finish<T> finish_;
};

/// The gradient of a batch norm's input, computed part by part.
template <class T>
class InputGradientParts : NormalizedParts<T> {
 public:
  explicit InputGradientParts(const BatchNormGradient& gradient);
  /// Writes a part to `dx`, if no tensors were joined.
  void write(Index first, Index size, T* dx) const;
  /// As kernels::input_gradient.
  std::vector<Tensor> whole(std::span<const Tensor> addends) const;

 private:
  using typename NormalizedParts<T>::Source;
  void write(const Source& source, simd::Stored<const T> dy, const T* addend, T* dx) const;

  simd::Stored<const T> dy_;
  std::vector<T> offset_;
  std::vector<T> slope_;
};

}  // namespace spool::kernels::cpu
