#include "bench/peak.hpp"

#include <benchmark/benchmark.h>

#include <chrono>
#include <cstring>
#include <vector>

#include "spool/kernels/cpu/threads/parallel.hpp"
#include "spool/kernels/threads.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/peak.cpp"
#include <hwy/foreach_target.h>

#include "spool/kernels/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::kernels::cpu::simd::HWY_NAMESPACE {

/// Runs independent chains of multiply-adds in registers, and returns how many operations that was.
double multiply_add(float factor) {
  constexpr int chains = 12;
  constexpr int steps = 1 << 22;
  Vec<float> sums[chains];
  SPOOL_UNROLL(i, chains) sums[i] = splat(static_cast<float>(i));
  for (int step = 0; step < steps; ++step) {
    SPOOL_UNROLL(i, chains) sums[i] = hn::MulAdd(sums[i], splat(factor), splat(factor));
  }
  SPOOL_UNROLL(i, chains) benchmark::DoNotOptimize(hn::GetLane(sums[i]));
  return 2.0 * chains * steps * lanes<float>;
}

}  // namespace spool::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::kernels::cpu::simd {
HWY_EXPORT(multiply_add);
double dispatch_multiply_add() { return HWY_DYNAMIC_DISPATCH(multiply_add)(0.5F); }
}  // namespace spool::kernels::cpu::simd

namespace spool::bench {
namespace {

/// The best rate of several rounds in which each thread does `work(thread)`, which returns its amount.
template <class Work>
double best_rate(const Work& work) {
  double best = 0;
  for (int round = 0; round < 10; ++round) {
    double amount = 0;
    const auto start = std::chrono::steady_clock::now();
    kernels::cpu::for_each_large(num_threads(), [&](Index thread, Index /*end*/) {
      const double done = work(thread);
      if (thread == 0) amount = done * num_threads();
    });
    best = std::max(best,
                    amount / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace

double peak_flops() {
  return best_rate([](Index /*thread*/) { return kernels::cpu::simd::dispatch_multiply_add(); });
}

double peak_bytes() {
  constexpr Index share = 64 << 20;
  std::vector<char> buffer(static_cast<std::size_t>(2 * share * num_threads()), 1);
  return best_rate([&](Index thread) {
    char* from = buffer.data() + 2 * share * thread;
    std::memcpy(from + share, from, share);
    return 2.0 * share;
  });
}

}  // namespace spool::bench
#endif
