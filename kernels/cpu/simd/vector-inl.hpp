// What every per-target file shares. Include it after <hwy/foreach_target.h>, which compiles the
// including file once for each instruction set; the guard lets it in once for each.
#if defined(SPOOL_SIMD_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_SIMD_VECTOR_INL
#undef SPOOL_SIMD_VECTOR_INL
#else
#define SPOOL_SIMD_VECTOR_INL
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

#include "spool/tensor/shape.hpp"

/// Marks a lambda that handles vectors, so that it is compiled for the target and inlined.
#define SPOOL_INLINE HWY_ATTR __attribute__((always_inline))

/// A loop of `i` from 0 up to a constant, fully unrolled so that arrays of vectors stay in registers.
/// The targets without vectors gain too little from that for their size.
#undef SPOOL_UNROLL
#if defined(SPOOL_KEEP_LOOPS) || HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
#define SPOOL_UNROLL(i, count) for (int i = 0; i < (count); ++i)
#else
#define SPOOL_UNROLL(i, count) _Pragma("GCC unroll 20") for (int i = 0; i < (count); ++i)
#endif

HWY_BEFORE_NAMESPACE();
namespace spool::kernels::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vec = hn::Vec<Tag<T>>;
template <class T>
inline constexpr Index lanes = static_cast<Index>(hn::MaxLanes(Tag<T>()));

inline constexpr Index registers = HWY_ARCH_ARM_A64 || HWY_MAX_BYTES == 64 ? 32 : 16;

/// The lane count of a full vector, as a type: loads and stores that are given it need no test.
template <class T>
using Whole = std::integral_constant<Index, lanes<T>>;

template <class T>
HWY_INLINE Vec<T> splat(T value) {
  return hn::Set(Tag<T>(), value);
}

// A partial vector moves under a mask where the processor does that quickly, and else by halves.
// The ops on halves are found by their arguments, since the scalar target does not declare them.

inline constexpr bool has_masked_load = HWY_ARCH_X86 && HWY_MAX_BYTES >= 32;
inline constexpr bool has_masked_store = HWY_ARCH_X86 && !HWY_MEM_OPS_MIGHT_FAULT;

/// A masked load may fault on a lane that it leaves out, but only if that lies in another page.
HWY_INLINE bool may_fault(const void* vector) {
  constexpr std::uintptr_t page = 4096;
  return HWY_MEM_OPS_MIGHT_FAULT && reinterpret_cast<std::uintptr_t>(vector) % page > page - HWY_MAX_BYTES;
}

template <class D>
HWY_INLINE hn::Vec<D> load_halves(D d, const hn::TFromD<D>* from, Index count) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::Zero(d);
  } else {
    const hn::Half<D> half;
    constexpr auto size = static_cast<Index>(hn::MaxLanes(hn::Half<D>()));
    if (count < size) return ZeroExtendVector(d, load_halves(half, from, count));
    return Combine(d, load_halves(half, from + size, count - size), hn::LoadU(half, from));
  }
}

/// `count` is at least 1.
template <class D>
HWY_INLINE hn::Vec<D> load_part(D d, const hn::TFromD<D>* from, Index count) {
  if constexpr (has_masked_load && sizeof(*from) >= 4) {
    if (HWY_LIKELY(!may_fault(from)))
      return hn::MaskedLoad(hn::FirstN(d, static_cast<std::size_t>(count)), d, from);
  }
  return load_halves(d, from, count);
}

template <class D>
HWY_INLINE void store_part([[maybe_unused]] D d, hn::Vec<D> value, hn::TFromD<D>* to, Index count) {
  if constexpr (has_masked_store) {
    hn::BlendedStore(value, hn::FirstN(d, static_cast<std::size_t>(count)), d, to);
  } else if constexpr (hn::MaxLanes(D()) > 1) {
    const hn::Half<D> half;
    constexpr auto size = static_cast<Index>(hn::MaxLanes(hn::Half<D>()));
    if (count < size) return store_part(half, hn::LowerHalf(half, value), to, count);
    hn::StoreU(hn::LowerHalf(half, value), half, to);
    store_part(half, UpperHalf(half, value), to + size, count - size);
  }
}

/// Loads `count` elements, at most a vector's worth, and touches no others. The other lanes are zero.
template <class T, class Count = Whole<T>>
HWY_INLINE Vec<T> load(const T* from, Count count = {}) {
  return count == lanes<T> ? hn::LoadU(Tag<T>(), from) : load_part(Tag<T>(), from, count);
}

/// Stores the first `count` lanes.
template <class T, class Count = Whole<T>>
HWY_INLINE void store(Vec<T> value, T* to, Count count = {}) {
  if (count == lanes<T>) return hn::StoreU(value, Tag<T>(), to);
  store_part(Tag<T>(), value, to, count);
}

/// Calls `step(offset, count)` for each vector of `size` elements; only the last count can be partial.
template <class T, class Step>
HWY_INLINE void for_each_vector(Index size, const Step& step) {
  Index offset = 0;
  for (; offset + lanes<T> <= size; offset += lanes<T>) step(offset, Whole<T>());
  if (offset < size) step(offset, size - offset);
}

}  // namespace spool::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
