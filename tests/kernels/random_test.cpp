#include "spool/kernels/cpu/simd/elementwise/random.hpp"

#include <array>

#include "spool/kernels/cpu/simd/target.hpp"
#include "support/check.hpp"

namespace simd = spool::kernels::cpu::simd;

// The expected words come from jax.extend.random.threefry_2x32.
TEST_CASE("random words are Threefry's, on every instruction set") {
  simd::for_each_target([] {
    std::array<std::uint32_t, simd::RandomBlock::size> words{};
    simd::run(simd::RandomBlock{0x0123456789abcdef, 5, words.data()});
    const auto cipher = [&](std::size_t i) { return std::array{words[i], words[words.size() / 2 + i]}; };
    CHECK(cipher(0) == std::array{0xdfb673d9U, 0x64eaca79U});
    CHECK(cipher(37) == std::array{0xe4b774U, 0x7a9ef09U});
    CHECK(cipher(127) == std::array{0x9e0f02e6U, 0xe16c8334U});
  });
}
