#include "spool/kernels/cpu/simd/window/depthwise.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/kernels/cpu/simd/window/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "spool/kernels/cpu/simd/window/finish-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int tile = 6;  // outputs at a time

/// Calls `use(m, t, value)` with what tap t reads for output m of the tile that starts at output `first`.
/// `Apart` is the cells that are loaded from one output to the next.
template <int Taps, int Apart, class T, class Count, class Use>
HWY_INLINE void slide(const Line& line, const TapGroup& group, const T* x, Index first, Count count,
                      const Use& use) {
  constexpr int cells = (tile - 1) * Apart + Taps;
  const Index step = Apart == 1 ? line.stride : 1;
  const Index start = group.first_cell + first * line.stride;
  const auto is_inside = [&](int i) {
    return static_cast<std::size_t>(start + i * step) < static_cast<std::size_t>(line.inputs);
  };
  const auto use_cells = [&](bool middle_is_inside) SPOOL_INLINE {
    const T* cell = x + group.line + start * line.channels;
    SPOOL_UNROLL(i, cells) {
      if ((middle_is_inside && i > 0 && i + 1 < cells) || is_inside(i)) [[likely]] {
        const Vec<T> value = load(cell, count);
        SPOOL_UNROLL(t, Taps) {
          if (i >= t && (i - t) % Apart == 0 && (i - t) / Apart < tile) use((i - t) / Apart, t, value);
        }
      }
      cell += step * line.channels;
      asm("" : "+r"(cell));  // or the compiler keeps a table of the offsets in memory
    }
  };
  // Testing each cell costs more than its arithmetic, so the usual case has a copy without most tests.
  if (Taps > 1 && std::is_same_v<Count, Whole<T>> && is_inside(1) && is_inside(cells - 2))
    return use_cells(true);
  use_cells(false);
}

/// Calls `step(group, taps)` for each group, with its number of taps as a type.
template <class Step>
HWY_INLINE void for_each_group(const Line& line, const Step& step) {
  for (const TapGroup& group : line.groups) {
    if (group.taps == 3) {
      step(group, std::integral_constant<int, 3>());
    } else if (group.taps == 2) {
      step(group, std::integral_constant<int, 2>());
    } else {
      step(group, std::integral_constant<int, 1>());
    }
  }
}

template <int Apart, class T>
HWY_NOINLINE void sweep(const DepthwiseLine<T> job) {
  const Line& line = job.line;
  for (Index first = 0; first < line.outputs; first += tile) {
    Index outputs[tile];  // those past the end alias the last, whose own store wins
    SPOOL_UNROLL(m, tile) outputs[m] = std::min(first + m, line.outputs - 1) * line.output_step;
    for_each_vector<T>(line.channels, [&](Index channel, auto count) SPOOL_INLINE {
      Vec<T> sums[tile];
      SPOOL_UNROLL(m, tile) sums[m] = splat(T{0});
      for_each_group(
          line, [&]<int Taps>(const TapGroup& group, std::integral_constant<int, Taps>) SPOOL_INLINE {
            Vec<T> weights[Taps];
            SPOOL_UNROLL(t, Taps)
              weights[t] = load(job.weights + group.first_weight + t * line.weight_step + channel, count);
            slide<Taps, Apart>(line, group, job.x + channel, first, count,
                               [&](int m, int t, Vec<T> value)
                                   SPOOL_INLINE { sums[m] = hn::MulAdd(value, weights[t], sums[m]); });
          });
      finish_and_store(job.finish, sums, job.y, outputs, channel, count);
    });
  }
}

template <int Apart, class T>
HWY_NOINLINE void sweep(const DepthwiseLineGradient<T> job) {
  const Line& line = job.line;
  for (Index first = 0; first < line.outputs; first += tile) {
    for_each_vector<T>(line.channels, [&](Index channel, auto count) SPOOL_INLINE {
      Vec<T> dy[tile];
      SPOOL_UNROLL(m, tile) {
        dy[m] = first + m < line.outputs ? load(job.dy + (first + m) * line.output_step + channel, count)
                                         : splat(T{0});
      }
      for_each_group(line,
                     [&]<int Taps>(const TapGroup& group, std::integral_constant<int, Taps>) SPOOL_INLINE {
                       T* const to = job.sums + group.first_weight + channel;
                       Vec<T> sums[Taps];
                       SPOOL_UNROLL(t, Taps) sums[t] = load(to + t * line.weight_step, count);
                       slide<Taps, Apart>(line, group, job.x + channel, first, count,
                                          [&](int m, int t, Vec<T> value)
                                              SPOOL_INLINE { sums[t] = hn::MulAdd(value, dy[m], sums[t]); });
                       SPOOL_UNROLL(t, Taps) store(sums[t], to + t * line.weight_step, count);
                     });
    });
  }
}

template <class Job>
void execute(const Job& job) {
  job.line.stride == 2 ? sweep<2>(job) : sweep<1>(job);
}

}  // namespace
}  // namespace spool::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#define SPOOL_JOBS DepthwiseJob
#include "spool/kernels/cpu/simd/dispatch-inl.hpp"
