#pragma once

#include <cstdint>

namespace spool::kernels::cpu {

/// While it lives, this thread treats subnormal numbers as zero: they slow arithmetic up to 40 times.
class FlushSubnormals {
 public:
  FlushSubnormals() : saved_(read()) {
    if ((saved_ & flush_bits) != flush_bits) write(saved_ | flush_bits);
  }
  ~FlushSubnormals() {
    if ((saved_ & flush_bits) != flush_bits) write(saved_);
  }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr std::uint64_t flush_bits = 0x8040;  // MXCSR: flush to zero, denormals are zero
  static std::uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(std::uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t flush_bits = 1 << 24;  // FPCR: flush to zero
  static std::uint64_t read() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
  static constexpr std::uint64_t flush_bits = 0;
  static std::uint64_t read() { return 0; }
  static void write(std::uint64_t /*mode*/) {}
#endif

  std::uint64_t saved_;
};

}  // namespace spool::kernels::cpu
