#pragma once

#include <cstdint>
#include <variant>

#include "spool/tensor/shape.hpp"

namespace spool::kernels::cpu::simd {

/// One block of a key's random words, by Threefry-2x32 with 20 rounds (Salmon et al., 2011). Words i and
/// `size / 2 + i` are the two halves of the cipher of the counter (i, block), at any vector width.
struct RandomBlock {
  static constexpr Index size = 256;
  std::uint64_t key;
  std::uint32_t block;
  std::uint32_t* words;
};

using RandomJob = std::variant<RandomBlock>;
void run(const RandomJob& job);

}  // namespace spool::kernels::cpu::simd
