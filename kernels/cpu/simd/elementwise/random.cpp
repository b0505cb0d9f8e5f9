#include "spool/kernels/cpu/simd/elementwise/random.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/kernels/cpu/simd/elementwise/random.cpp"
#include <hwy/foreach_target.h>

#include "spool/kernels/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

using Word = std::uint32_t;

/// Several counters go through the rounds together, since each round waits for the one before.
constexpr Index together = 4;

template <int... rotations>
HWY_INLINE void rounds(Vec<Word>& a, Vec<Word>& b) {
  ((a = a + b, b = hn::Xor(hn::RotateRight<32 - rotations>(b), a)), ...);
}

void execute(const RandomBlock& job) {
  const auto low = static_cast<Word>(job.key);
  const auto high = static_cast<Word>(job.key >> 32);
  const Word keys[3] = {low, high, low ^ high ^ 0x1BD11BDA};
  constexpr Index half = RandomBlock::size / 2;
  for (Index first = 0; first < half; first += together * lanes<Word>) {
    Vec<Word> a[together];
    Vec<Word> b[together];
    for (Index k = 0; k < together; ++k) {
      a[k] = hn::Iota(Tag<Word>(), Word{0}) + splat(static_cast<Word>(first + k * lanes<Word>) + keys[0]);
      b[k] = splat(job.block + keys[1]);
    }
    for (Word step = 1; step <= 5; ++step) {
      for (Index k = 0; k < together; ++k) {
        step % 2 == 1 ? rounds<13, 15, 26, 6>(a[k], b[k]) : rounds<17, 29, 16, 24>(a[k], b[k]);
        a[k] = a[k] + splat(keys[step % 3]);
        b[k] = b[k] + splat(keys[(step + 1) % 3] + step);
      }
    }
    for (Index k = 0; k < together; ++k) {
      store(a[k], job.words + first + k * lanes<Word>);
      store(b[k], job.words + half + first + k * lanes<Word>);
    }
  }
}

}  // namespace
}  // namespace spool::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#define SPOOL_JOBS RandomJob
#include "spool/kernels/cpu/simd/dispatch-inl.hpp"
