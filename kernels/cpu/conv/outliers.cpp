// The checks that keep a value's error, or a NaN, within its own windows.

#include <atomic>
#include <numeric>

#include "spool/kernels/cpu/conv/algorithms.hpp"
#include "spool/kernels/cpu/simd/window/winograd.hpp"
#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool::kernels::cpu {

template <class T>
bool would_leak(const T* sample, Index size) {
  // A value adds a rounding error of about 1e-7 of itself to every output of its tile. That matters if it is
  // far above nearly all of the sample, or very far above a fair part of it.
  constexpr T dwarfing = 100;
  constexpr T vast = 10000;
  const Index groups = ceil_div(size, simd::Magnitudes<T>::group);
  const Buffer<T> magnitudes(groups);
  simd::run(simd::Magnitudes<T>{sample, size, magnitudes.data()});
  const std::span<const T> all(magnitudes.data(), static_cast<std::size_t>(groups));
  const T greatest = std::transform_reduce(
      all.begin(), all.end(), T{0}, [](T a, T b) { return std::max(a, b); }, std::identity());
  if (greatest > std::numeric_limits<T>::max() / vast) return true;

  const auto count_below = [&](T bound) {
    return std::transform_reduce(all.begin(), all.end(), 0U, std::plus(),
                                 [&](T each) { return each > 0 && each <= bound ? 1U : 0U; });
  };
  const Index nonzero = count_below(greatest);
  if (nonzero > 0 && nonzero * 8 < groups) return true;  // among zeros, any value is an outlier
  const Index dwarfed = count_below(greatest / dwarfing);
  return dwarfed > nonzero / 8 && (dwarfed > nonzero * 7 / 8 || count_below(greatest / vast) > nonzero / 8);
}

template <class T>
bool are_finite(const T* values, Index size) {
  std::atomic<bool> finite = true;
  for_blocks(size, 64, 16, [&](Index begin, Index end) {
    bool here = false;
    simd::run(simd::AreFinite<T>{values + begin, end - begin, &here});
    if (!here) finite = false;
  });
  return finite;
}

template bool are_finite(const float*, Index);
template bool are_finite(const double*, Index);
template bool would_leak(const float*, Index);
template bool would_leak(const double*, Index);

}  // namespace spool::kernels::cpu
