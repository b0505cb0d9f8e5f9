#pragma once

#include <cstdint>

namespace spool::kernels::cpu {

/// While it lives, this thread rounds to nearest, traps on nothing, and treats subnormal numbers as zero,
/// since they slow arithmetic up to 40 times. So every thread computes alike, whatever the program has set.
class FloatMode {
 public:
  FloatMode() : saved_(read()) {
    if ((saved_ & control_bits) != wanted) write(wanted);
  }
  ~FloatMode() {
    if ((saved_ & control_bits) != wanted) write(saved_);
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr std::uint64_t control_bits = 0xFFC0;  // of MXCSR; the others are flags
  static constexpr std::uint64_t wanted = 0x9FC0;
  static std::uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(std::uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t control_bits = ~std::uint64_t{0};  // of FPCR
  static constexpr std::uint64_t wanted = 1 << 24;
  static std::uint64_t read() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
  static constexpr std::uint64_t control_bits = 0;
  static constexpr std::uint64_t wanted = 0;
  static std::uint64_t read() { return 0; }
  static void write(std::uint64_t /*mode*/) {}
#endif

  std::uint64_t saved_;
};

}  // namespace spool::kernels::cpu
