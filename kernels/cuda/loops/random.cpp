#include "spool/kernels/cpu/simd/elementwise/random.hpp"

#include "spool/kernels/cuda/loops/launch.hpp"

namespace spool::kernels::cuda {
namespace {

using Word = std::uint32_t;

template <int... Rotations>
SPOOL_GPU void mix(Word& a, Word& b) {
  ((a += b, b = (b << Rotations | b >> (32 - Rotations)) ^ a), ...);
}

/// Word i of a key's stream, as the CPU's RandomBlock defines it.
SPOOL_GPU Word random_word(std::uint64_t key, Index i) {
  constexpr Index block_size = cpu::simd::RandomBlock::size;
  const auto low = static_cast<Word>(key);
  const auto high = static_cast<Word>(key >> 32);
  const std::array<Word, 3> keys{low, high, low ^ high ^ 0x1BD11BDA};
  Word a = static_cast<Word>(i % (block_size / 2)) + low;
  Word b = static_cast<Word>(i / block_size) + high;
  for (Word step = 1; step <= 5; ++step) {
    step % 2 == 1 ? mix<13, 15, 26, 6>(a, b) : mix<17, 29, 16, 24>(a, b);
    a += keys[step % 3];
    b += keys[(step + 1) % 3] + step;
  }
  return i % block_size < block_size / 2 ? a : b;
}

template <class T>
void draw_uniform_as(std::uint64_t key, double low, double high, Tensor& result) {
  const std::uint64_t steps = std::uint64_t{1} << std::numeric_limits<T>::digits;
  const auto start = static_cast<T>(low);
  const auto span = static_cast<T>(high - low);
  const T last = std::nextafter(static_cast<T>(high), start);
  const DeviceArray<std::uint64_t> stored(result.device(), std::vector{key});
  const std::uint64_t* own = stored.data();
  const Writable<T> y = writable<T>(result);
  for_each(result.device(), result.size(), [=] SPOOL_GPU(Index i) {
    const std::uint64_t bits = sizeof(T) == sizeof(Word)
                                   ? random_word(*own, i)
                                   : random_word(*own, 2 * i) | std::uint64_t{random_word(*own, 2 * i + 1)}
                                                                    << 32;
    y[i] = std::min(start + static_cast<T>(bits & (steps - 1)) / static_cast<T>(steps) * span, last);
  });
}

template <class T>
void draw_mask_as(std::uint64_t key, double rate, Tensor& result) {
  const auto threshold = static_cast<Word>(std::lround(std::ldexp(rate, 16)));
  const auto scale = static_cast<T>(1 / (1 - rate));
  const DeviceArray<std::uint64_t> stored(result.device(), std::vector{key});
  const std::uint64_t* own = stored.data();
  const Writable<T> y = writable<T>(result);
  for_each(result.device(), result.size(), [=] SPOOL_GPU(Index i) {
    const Word half = random_word(*own, i / 2) >> (i % 2 * 16) & 0xFFFF;
    y[i] = half < threshold ? 0 : scale;
  });
}

}  // namespace

Tensor random_uniform(std::uint64_t key, const Shape& shape, DType dtype, double low, double high,
                      Device device) {
  Tensor values = Tensor::uninitialized(shape, dtype, device);
  SPOOL_FOR_FLOAT(dtype, draw_uniform_as)(key, low, high, values);
  return values;
}

Tensor dropout_mask(std::uint64_t key, const Shape& shape, DType dtype, double rate, Device device) {
  Tensor mask = Tensor::uninitialized(shape, dtype, device);
  SPOOL_FOR_FLOAT(dtype, draw_mask_as)(key, rate, mask);
  return mask;
}

}  // namespace spool::kernels::cuda
