#include <cmath>
#include <cstring>
#include <limits>

#include "spool/kernels/cpu/backend.hpp"
#include "spool/kernels/cpu/simd/elementwise/random.hpp"
#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool::kernels::cpu {
namespace {

using simd::RandomBlock;

/// A tensor of `convert(bits)`, with new random `Bits` for each element.
template <class T, class Bits, class Convert>
Tensor generate(std::uint64_t key, const Shape& shape, Convert convert) {
  constexpr Index per_block = RandomBlock::size * sizeof(std::uint32_t) / sizeof(Bits);
  Tensor result = Tensor::uninitialized(shape, dtype_of<T>);
  parallel_for(ceil_div(result.size(), per_block), 2 * RandomBlock::size, [&](Index begin, Index end) {
    const Convert local = convert;  // which the stores below cannot alias
    for (Index block = begin; block < end; ++block) {
      std::array<std::uint32_t, RandomBlock::size> words;
      simd::run(RandomBlock{key, static_cast<std::uint32_t>(block), words.data()});
      std::array<Bits, per_block> bits;
      std::memcpy(bits.data(), words.data(), sizeof words);
      std::transform(bits.begin(), bits.begin() + std::min(per_block, result.size() - block * per_block),
                     result.mutable_data<T>() + block * per_block, local);
    }
  });
  return result;
}

}  // namespace

Tensor random_uniform(std::uint64_t key, const Shape& shape, DType dtype, double low, double high,
                      Device /*device*/) {
  return visit_float("random", dtype, [&]<class T>(T) {
    using Bits = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
    constexpr Bits steps = Bits{1} << std::numeric_limits<T>::digits;
    const auto start = static_cast<T>(low);
    const auto span = static_cast<T>(high - low);
    const T last = std::nextafter(static_cast<T>(high), start);  // rounding could reach `high`
    return generate<T, Bits>(key, shape, [=](Bits bits) {
      return std::min(start + static_cast<T>(bits & (steps - 1)) / static_cast<T>(steps) * span, last);
    });
  });
}

Tensor dropout_mask(std::uint64_t key, const Shape& shape, DType dtype, double rate, Device /*device*/) {
  return visit_float("dropout", dtype, [&]<class T>(T) {
    const auto threshold = static_cast<int>(std::lround(std::ldexp(rate, 16)));
    const auto scale = static_cast<T>(1 / (1 - rate));
    return generate<T, std::uint16_t>(key, shape, [=](int bits) { return bits < threshold ? T{0} : scale; });
  });
}

}  // namespace spool::kernels::cpu
