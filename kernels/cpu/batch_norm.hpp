#pragma once

// Batch normalization of part of a batch, for the kernels that fuse it. Parts are given in elements.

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

  /// A part's share of the sums that `gradient` takes. If a residual was added, `y` is the part's output, and
  /// `passed` receives the gradient of the activation's input.
  std::vector<double> sums(Index first, Index size, const T* dy, const T* y = nullptr,
                           T* passed = nullptr) const;
  BatchNormGradient gradient(const std::vector<double>& sums, const Tensor& dy) const;

 protected:
  simd::Upstream<T> upstream(Index offset, const T* y, const T* dy) const;

  const Normalized& value_;
  ChannelRows rows_;

 private:
  simd::Finish<T> finish(const T* residual) const;

  std::vector<T> mean_;
  std::vector<T> scale_;
  std::vector<T> beta_;
};

/// The gradient of a batch norm's input, computed part by part.
template <class T>
class InputGradientParts : NormalizedParts<T> {
 public:
  explicit InputGradientParts(const BatchNormGradient& gradient);
  void write(Index first, Index size, T* dx) const;

 private:
  const T* dy_;
  std::vector<T> offset_;
  std::vector<T> slope_;
};

}  // namespace spool::kernels::cpu
