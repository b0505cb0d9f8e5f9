// Vectors of float32 on their way to and from bfloat16. On AVX-512, rounding runs only where
// Target::has_bfloat16.
#if defined(SPOOL_SIMD_BFLOAT16_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_SIMD_BFLOAT16_INL
#undef SPOOL_SIMD_BFLOAT16_INL
#else
#define SPOOL_SIMD_BFLOAT16_INL
#endif

#include "spool/kernels/cpu/simd/jobs.hpp"
#include "spool/kernels/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::kernels::cpu::simd::HWY_NAMESPACE {

using Words = Tag<std::uint32_t>;
using Halves = hn::Rebind<Bfloat16, Words>;

/// To the nearest, and to even at a tie.
HWY_INLINE hn::Vec<Halves> rounded(Vec<float> x) {
#if HWY_TARGET == HWY_AVX3
  hn::Vec<Halves> result;
  asm("vcvtneps2bf16 %1, %0" : "=v"(result.raw) : "v"(x.raw));  // which Highway 1.0 lacks
  return result;
#else
  const auto bits = hn::BitCast(Words(), x);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(Words(), 1));
  // A NaN could carry into the sign, or lose all the bits that tell it from infinity.
  const auto nearest =
      hn::IfThenElse(hn::RebindMask(Words(), hn::IsNaN(x)), hn::Or(bits, hn::Set(Words(), 1U << 22)),
                     bits + hn::Set(Words(), 0x7FFF) + odd);
  return hn::DemoteTo(Halves(), hn::BitCast(Tag<std::int32_t>(), hn::ShiftRight<16>(nearest)));
#endif
}

HWY_INLINE Vec<float> widened(hn::Vec<Halves> x) {
  return hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(hn::PromoteTo(Words(), x)));
}

template <class Count = Whole<float>>
HWY_INLINE Vec<float> load_widened(const Bfloat16* from, Count count = {}) {
  return widened(count == lanes<float> ? hn::LoadU(Halves(), from) : load_part(Halves(), from, count));
}

/// Returns what it stored.
template <class Count = Whole<float>>
HWY_INLINE Vec<float> store_rounded(Vec<float> value, Bfloat16* to, Count count = {}) {
  const auto halves = rounded(value);
  count == lanes<float> ? hn::StoreU(halves, Halves(), to) : store_part(Halves(), halves, to, count);
  return widened(halves);
}

/// Pairs whose first halves are `value`, and whose second halves are zero.
HWY_INLINE Vec<float> begin_pairs(Vec<float> value) {
  return hn::BitCast(Tag<float>(), hn::PromoteTo(Words(), rounded(value)));
}

/// Those pairs with `value` as their second halves.
HWY_INLINE Vec<float> end_pairs(Vec<float> pairs, Vec<float> value) {
  return hn::Or(pairs, widened(rounded(value)));
}

}  // namespace spool::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
