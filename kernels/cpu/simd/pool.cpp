#include "spool/kernels/cpu/simd/pool.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/kernels/cpu/simd/pool.cpp"
#include <hwy/foreach_target.h>

#include "spool/kernels/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

/// Calls `step(input, output, count)` for each vector of channels in each window.
template <class T, class Step>
HWY_INLINE void for_each_window(const Windows& windows, const Step& step) {
  for (Index i = 0; i < windows.count; ++i) {
    const Index input = windows.inputs[i];
    const Index output = windows.outputs[i];
    for_each_vector<T>(windows.channels, [&](Index channel, auto count) SPOOL_INLINE {
      step(input + channel, output + channel, count);
    });
  }
}

// The jobs come by value, so that the compiler knows that no store changes them.

template <class T>
void execute(const MaxPool<T> job) {
  for_each_window<T>(job.windows, [&](Index input, Index output, auto count) SPOOL_INLINE {
    Vec<T> best = load(job.x + input, count);
    Vec<T> winner = splat(T{0});
    Vec<T> number = winner;
    for (const Index tap : job.windows.taps.subspan(1)) {
      const Vec<T> value = load(job.x + input + tap, count);
      const auto wins = hn::Or(value > best, hn::IsNaN(value));
      number += splat(T{1});
      best = hn::IfThenElse(wins, value, best);
      winner = hn::IfThenElse(wins, number, winner);
    }
    store(best, job.y + output, count);
    if (job.winners) store(winner, job.winners + output, count);
  });
}

/// Calls `step(input, output, count, share)`, where `share(value)` gives each tap in turn its part of a
/// value: all for the winner, or the same fraction for every tap.
template <class T, class Step>
HWY_INLINE void for_each_share(const Windows& windows, const T* winners, const Step& step) {
  if (winners) {
    for_each_window<T>(windows, [&](Index input, Index output, auto count) SPOOL_INLINE {
      Vec<T> taps_to_go = load(winners + output, count);
      step(input, output, count, [&](Vec<T> value) SPOOL_INLINE {
        const auto wins = taps_to_go == splat(T{0});
        taps_to_go -= splat(T{1});
        return hn::IfThenElseZero(wins, value);
      });
    });
  } else {
    const Vec<T> fraction = splat(T{1} / static_cast<T>(windows.taps.size()));
    for_each_window<T>(windows, [&](Index input, Index output, auto count) SPOOL_INLINE {
      step(input, output, count, [&](Vec<T> value) SPOOL_INLINE { return value * fraction; });
    });
  }
}

template <class T>
void execute(const LinearPool<T> job) {
  for_each_share(job.windows, job.winners,
                 [&](Index input, Index output, auto count, auto share) SPOOL_INLINE {
                   Vec<T> sum = splat(T{0});
                   for (const Index tap : job.windows.taps) sum += share(load(job.x + input + tap, count));
                   store(sum, job.y + output, count);
                 });
}

template <class T>
void execute(const Unpool<T> job) {
  for_each_share(job.windows, job.winners,
                 [&](Index input, Index output, auto count, auto share) SPOOL_INLINE {
                   const Vec<T> dy = load(job.dy + output, count);
                   for (const Index tap : job.windows.taps) {
                     T* cell = job.dx + input + tap;
                     store(job.accumulate ? load(cell, count) + share(dy) : share(dy), cell, count);
                   }
                 });
}

}  // namespace

void run_pool(const PoolJob& job) {
  std::visit([](const auto& each) { execute(each); }, job);
}

}  // namespace spool::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::kernels::cpu::simd {
HWY_EXPORT(run_pool);
void run(const PoolJob& job) { HWY_DYNAMIC_DISPATCH(run_pool)(job); }
}  // namespace spool::kernels::cpu::simd
#endif
