#pragma once

#include <bit>

#include "spool/kernels/cuda/loops/launch.hpp"

namespace spool::kernels::cuda {

/// A size that a kernel divides by. A GPU has no instruction for that, so this multiplies by the reciprocal,
/// in fixed point. It is exact for every dividend that is not negative.
class Divisor {
 public:
  Divisor() = default;
  Divisor(Index size) : size_(size) {
    const auto positive = static_cast<std::uint64_t>(std::max<Index>(size, 1));
    shift_ = std::bit_width(positive - 1);
    reciprocal_ = static_cast<std::uint64_t>((Wide{1} << (63 + shift_)) / positive + 1);
  }

  constexpr operator Index() const { return size_; }
  friend constexpr Index operator/(Index n, const Divisor& d) {
    const Wide product = Wide{2 * static_cast<std::uint64_t>(n)} * d.reciprocal_;
    return static_cast<Index>(static_cast<std::uint64_t>(product >> 64) >> d.shift_);
  }
  friend constexpr Index operator%(Index n, const Divisor& d) { return n - n / d * d.size_; }

 private:
  using Wide = __uint128_t;

  Index size_ = 1;
  std::uint64_t reciprocal_ = (std::uint64_t{1} << 63) + 1;
  std::uint64_t shift_ = 0;
};

/// Takes the innermost coordinate, along an axis of `size`, off a flat position.
constexpr Index peel(Index& position, const Divisor& size) {
  const Index coordinate = position % size;
  position = position / size;
  return coordinate;
}

}  // namespace spool::kernels::cuda
