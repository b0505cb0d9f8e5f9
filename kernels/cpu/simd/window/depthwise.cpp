#include "spool/kernels/cpu/simd/window/depthwise.hpp"

#include "spool/kernels/cpu/product/lookahead.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/kernels/cpu/simd/window/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "spool/kernels/cpu/simd/window/finish-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

/// Calls `use(m, t, value)` with what tap t reads for output m of the tile that starts at output `first`.
/// `Apart` is the cells that are loaded from one output to the next.
template <int Tile, int Taps, int Apart, class T, class Count, class Use>
HWY_INLINE void slide(const Band& band, const TapGroup& group, const T* x, Index first, Count count,
                      const Use& use) {
  constexpr int cells = (Tile - 1) * Apart + Taps;
  constexpr int edge = Taps / 2;
  const Index step = Apart == 1 ? band.stride : 1;
  const Index start = group.first_cell + first * band.stride;
  const auto is_inside = [&](int i) {
    return static_cast<std::size_t>(start + i * step) < static_cast<std::size_t>(band.inputs);
  };
  const auto use_cells = [&](bool middle_is_inside) SPOOL_INLINE {
    const T* cell = x + group.line + start * band.channels;
    SPOOL_UNROLL(i, cells) {
      if ((middle_is_inside && i >= edge && i + edge < cells) || is_inside(i)) [[likely]] {
        Vec<T> value = load(cell, count);
#if HWY_ARCH_X86 && HWY_MAX_BYTES >= 32
        if (Taps > 1) asm("" : "+v"(value.raw));  // or the compiler loads it again for each tap
#endif
        SPOOL_UNROLL(t, Taps) {
          if (i >= t && (i - t) % Apart == 0 && (i - t) / Apart < Tile) use((i - t) / Apart, t, value);
        }
      }
      cell += step * band.channels;
      asm("" : "+r"(cell));  // or the compiler keeps a table of the offsets in memory
    }
  };
  // Testing each cell costs more than its arithmetic, so the usual case has a copy without most tests.
  if (Taps > 1 && std::is_same_v<Count, Whole<T>> && is_inside(edge) && is_inside(cells - 1 - edge))
    return use_cells(true);
  use_cells(false);
}

/// A stream with two steps for each group of taps in each tile.
template <int Tile, class T>
Lookahead::Stream stream_for(const Band& band) {
  const Index tiles = ceil_div(band.outputs, Tile) * ceil_div(band.channels, lanes<T>);
  return Lookahead::take(2 * tiles * band.lines.back().end_group, HWY_MAX_BYTES);
}

/// Calls `step(group, taps)` for each group of a line, with its number of taps as a type.
template <class Step>
HWY_INLINE void for_each_group(const Band& band, const Line& line, Lookahead::Stream& ahead,
                               const Step& step) {
  for (const TapGroup& group : std::span(band.groups + line.first_group, band.groups + line.end_group)) {
    SPOOL_UNROLL(i, 2) __builtin_prefetch(ahead.next += ahead.step, 0, 2);
    if (group.taps == 3) {
      step(group, std::integral_constant<int, 3>());
    } else if (group.taps == 5) {
      step(group, std::integral_constant<int, 5>());
    } else if (group.taps == 2) {
      step(group, std::integral_constant<int, 2>());
    } else {
      step(group, std::integral_constant<int, 1>());
    }
  }
}

template <int Tile, int Apart, class T>
HWY_NOINLINE void sweep(const DepthwiseBand<T> job) {
  const Band& band = job.band;
  Lookahead::Stream ahead = stream_for<Tile, T>(band);
  for (Index first = 0; first < band.outputs; first += Tile) {
    Index outputs[Tile];  // those past the end alias the last, whose own store wins
    SPOOL_UNROLL(m, Tile) outputs[m] = std::min(first + m, band.outputs - 1) * band.output_step;
    for_each_vector<T>(band.channels, [&](Index channel, auto count) SPOOL_INLINE {
      for (const Line& line : band.lines) {
        Vec<T> sums[Tile];
        SPOOL_UNROLL(m, Tile) sums[m] = splat(T{0});
        for_each_group(band, line, ahead,
                       [&]<int Taps>(const TapGroup& group, std::integral_constant<int, Taps>) SPOOL_INLINE {
                         Vec<T> weights[Taps];
                         SPOOL_UNROLL(t, Taps)
                           weights[t] =
                               load(job.weights + group.first_weight + t * band.weight_step + channel, count);
                         slide<Tile, Taps, Apart>(band, group, job.x + channel, first, count,
                                                  [&](int m, int t, Vec<T> value) SPOOL_INLINE {
                                                    sums[m] = hn::MulAdd(value, weights[t], sums[m]);
                                                  });
                       });
        finish_and_store(job.finish.at(line.first_result), sums, job.y + line.first_result, outputs, channel,
                         count);
      }
    });
  }
}

template <int Tile, int Apart, class T>
HWY_NOINLINE void sweep(const DepthwiseBandGradient<T> job) {
  const Band& band = job.band;
  Lookahead::Stream ahead = stream_for<Tile, T>(band);
  for (Index first = 0; first < band.outputs; first += Tile) {
    for_each_vector<T>(band.channels, [&](Index channel, auto count) SPOOL_INLINE {
      for (const Line& line : band.lines) {
        const T* const from = job.dy + line.first_result + first * band.output_step + channel;
        Vec<T> dy[Tile];
        SPOOL_UNROLL(m, Tile)
          dy[m] = first + m < band.outputs ? load(from + m * band.output_step, count) : splat(T{0});
        for_each_group(band, line, ahead,
                       [&]<int Taps>(const TapGroup& group, std::integral_constant<int, Taps>) SPOOL_INLINE {
                         T* const to = job.sums + group.first_weight + channel;
                         Vec<T> sums[Taps];
                         SPOOL_UNROLL(t, Taps) sums[t] = load(to + t * band.weight_step, count);
                         slide<Tile, Taps, Apart>(band, group, job.x + channel, first, count,
                                                  [&](int m, int t, Vec<T> value) SPOOL_INLINE {
                                                    sums[t] = hn::MulAdd(value, dy[m], sums[t]);
                                                  });
                         SPOOL_UNROLL(t, Taps) store(sums[t], to + t * band.weight_step, count);
                       });
      }
    });
  }
}

template <template <class> class Job, class T>
void execute(const Job<T>& job) {
  const Band& band = job.band;
  // Each size of tile takes seconds to compile, so only float32 in vectors of AVX2 or NEON and up has the
  // large ones.
  if constexpr (sizeof(T) > 4 || lanes<T> == 1 || HWY_TARGET == HWY_SSE4) {
    band.stride == 2 ? sweep<4, 2>(job) : sweep<4, 1>(job);
  } else if (round_up(band.outputs, 7) < round_up(band.outputs, 8)) {
    band.stride == 2 ? sweep<7, 2>(job) : sweep<7, 1>(job);
  } else {
    band.stride == 2 ? sweep<8, 2>(job) : sweep<8, 1>(job);
  }
}

}  // namespace
}  // namespace spool::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#define SPOOL_JOBS DepthwiseJob
#include "spool/kernels/cpu/simd/dispatch-inl.hpp"
