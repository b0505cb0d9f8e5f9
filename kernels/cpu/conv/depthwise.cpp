#include "spool/kernels/cpu/simd/window/depthwise.hpp"
#include "spool/kernels/cpu/conv/algorithms.hpp"
#include "spool/kernels/cpu/simd/target.hpp"
#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool::kernels::cpu {
namespace {

using simd::TapGroup;

/// The results of one line that the same taps reach, in the form of a forward pass.
struct Sweep {
  Index first_result = 0;
  simd::Band band{};
  std::vector<TapGroup> groups{};
};

/// Groups `taps` taps, the first on `first_cell` with `first_weight`, and the others `apart` cells apart.
Sweep sweep_of(Index first_result, const simd::Band& band, Index first_cell, Index first_weight, Index taps,
               Index apart) {
  Sweep sweep{first_result, band};
  for (Index tap = 0, together = 0; tap < taps; tap += together) {
    const Index left = taps - tap;
    together = apart > 1 || band.stride > 2 ? 1
               : left == 5 || left > 6      ? 5
               : left == 4                  ? 2
                                            : std::min<Index>(left, 3);
    sweep.groups.push_back({0, first_cell + tap * apart, first_weight + tap * band.weight_step, together});
  }
  return sweep;
}

/// A forward pass has one sweep, and its adjoint one for each phase. A tap has `copies` copies of its
/// weights.
std::vector<Sweep> sweeps_of(const Geometry& conv, bool adjoint, Index copies) {
  const WindowAxis& width = conv.window[2];
  const Index channels = conv.channels;
  const Index weights = copies * channels;
  if (!adjoint) {
    const simd::Band band{{}, {}, channels, width.input, width.output, width.stride, channels, weights};
    return {sweep_of(0, band, -width.before, 0, width.size, width.dilation)};
  }
  std::vector<Sweep> sweeps;
  for (Index first = 0; first < std::min(width.stride, width.input); ++first) {
    const Phase phase = phase_of(width, first);
    const Index last = phase.taps - 1;  // which reads the earliest output
    const simd::Band band{
        {}, {}, channels, width.output, phase.inputs, 1, width.stride * channels, -phase.tap_step * weights};
    sweeps.push_back(sweep_of(first * channels, band, phase.first_output + last * phase.output_step,
                              (phase.first_tap + last * phase.tap_step) * weights, phase.taps,
                              -phase.output_step));
  }
  return sweeps;
}

/// How many neighbouring results share a vector. Only at stride 1 are the cells that they read neighbours
/// too.
template <class T>
Index count_abreast(const Geometry& conv) {
  const WindowAxis& width = conv.window[2];
  const Index count = simd::lane_count<T>() / conv.channels;
  return width.stride == 1 && count >= 4 && width.input - width.span() >= 8 * count ? count : 1;
}

/// Where no tap leaves the line, `count` cells pass for one with that many times the channels. The results at
/// the two ends keep sweeps of their own.
std::vector<Sweep> abreast(const Sweep& sweep, Index count) {
  const simd::Band& band = sweep.band;
  const Index reach = sweep.groups.back().first_cell + sweep.groups.back().taps - 1;
  const Index begin = std::clamp<Index>(-sweep.groups.front().first_cell, 0, band.outputs);
  const Index cells = (std::clamp(band.inputs - reach, begin, band.outputs) - begin) / count;
  const Index end = begin + cells * count;
  const Index channels = count * band.channels;
  Sweep middle{begin * band.channels, {{}, {}, channels, cells, cells, 1, channels, 0}};
  Sweep front = sweep;
  Sweep back = sweep;
  front.band.outputs = begin;
  back.band.outputs -= end;
  back.first_result = end * band.channels;
  for (TapGroup& group : back.groups) {
    for (Index t = 0; t < group.taps; ++t) {
      middle.groups.push_back(
          {(begin + group.first_cell + t) * band.channels, 0, group.first_weight + t * band.weight_step, 1});
    }
    group.first_cell += end;
  }
  return {front, middle, back};
}

/// The cell that a tap links to `position`: an input to an output or, if `adjoint`, the reverse. -1 if none.
Index linked(const WindowAxis& axis, Index position, Index tap, bool adjoint) {
  const Index shift = tap * axis.dilation - axis.before;
  if (adjoint && (position - shift) % axis.stride != 0) return -1;
  const Index cell = adjoint ? (position - shift) / axis.stride : position * axis.stride + shift;
  return cell >= 0 && cell < (adjoint ? axis.output : axis.input) ? cell : -1;
}

/// Calls `job(band)` for bands that cover the results, in parallel if they are `independent`. With
/// several `copies` of each tap's weights, that many results go abreast.
template <class Job>
void for_each_band(const Geometry& conv, bool adjoint, Index copies, bool independent, const Job& job) {
  constexpr Index band_height = 4;
  const Volume from = adjoint ? output_of(conv) : input_of(conv);
  const Volume to = adjoint ? input_of(conv) : output_of(conv);
  const Volume kernel = kernel_of(conv);
  std::vector<Sweep> sweeps = sweeps_of(conv, adjoint, copies);
  if (copies > 1) sweeps = abreast(sweeps[0], copies);
  const auto list_groups = [&](Index line, const Sweep& sweep, std::vector<TapGroup>& groups) {
    const Index slice = line / to.extents[1];
    for (Index i = 0; i < kernel.extents[0]; ++i) {
      const Index z = linked(conv.window[0], slice % to.extents[0], i, adjoint);
      for (Index j = 0; j < kernel.extents[1] && z >= 0; ++j) {
        const Index y = linked(conv.window[1], line % to.extents[1], j, adjoint);
        if (y < 0) continue;
        for (TapGroup group : sweep.groups) {
          group.line += slice / to.extents[0] * from.size() + z * from.step(0) + y * from.step(1);
          group.first_weight += copies * (i * kernel.step(0) + j * kernel.step(1));
          groups.push_back(group);
        }
      }
    }
  };
  const Index cycles = independent ? to.step(1) * kernel.cells() / 8 : 0;
  parallel_for(conv.batch * to.extents[0] * to.extents[1], cycles, [&](Index begin, Index end) {
    std::vector<TapGroup> groups;
    std::vector<simd::Line> lines;
    for (Index first = begin; first < end; first += band_height) {
      for (const Sweep& sweep : sweeps) {
        if (sweep.band.outputs == 0) continue;
        groups.clear();
        lines.clear();
        for (Index line = first; line < std::min(first + band_height, end); ++line) {
          const Index first_group = std::ssize(groups);
          list_groups(line, sweep, groups);
          lines.push_back({line * to.step(1) + sweep.first_result, first_group, std::ssize(groups)});
        }
        simd::Band band = sweep.band;
        band.lines = lines;
        band.groups = groups.data();
        job(band);
      }
    }
  });
}

template <class T>
Pass<T> pass_of(const Tensor& kernel, bool adjoint) {
  return [weights = kernel.data<T>(), adjoint](const Geometry& conv, const T* from, T* to,
                                               const Finish<T>& finish) {
    const Index copies = count_abreast<T>(conv);
    const auto run = [&](const T* taps, const Finish<T>& each) {
      for_each_band(conv, adjoint, copies, true, [&](const simd::Band& band) {
        simd::run(simd::DepthwiseBand<T>{band, from, taps, to, each});
      });
    };
    if (copies == 1) return run(weights, finish);
    run(repeated(weights, kernel_of(conv).cells(), conv.channels, copies).data(),
        FinishAbreast<T>(finish, conv.channels, copies));
  };
}

}  // namespace

template <class T>
double Depthwise<T>::cycles(const Geometry& conv) {
  return product_cycles<T>(output_of(conv).cells(), kernel_of(conv).cells(), conv.channels);
}

template <class T>
Pass<T> Depthwise<T>::forward(const Geometry& /*whole*/, const Tensor& kernel) {
  return pass_of<T>(kernel, false);
}

template <class T>
Pass<T> Depthwise<T>::input_gradient(const Geometry& /*whole*/, const Tensor& kernel) {
  return pass_of<T>(kernel, true);
}

template <class T>
KernelPass<T> Depthwise<T>::kernel_gradient(const Geometry& whole) {
  const Index size = kernel_of(whole).size();
  const auto add = [size](const Geometry& conv, const T* x, const T* dy, T* sums, bool accumulate) {
    const Index copies = count_abreast<T>(conv);
    const Buffer<T> own(copies * size);  // short sums lose fewer digits
    std::fill_n(own.data(), copies * size, T{0});
    for_each_band(conv, false, copies, false, [&](const simd::Band& band) {
      simd::run(simd::DepthwiseBandGradient<T>{band, x, dy, own.data()});
    });
    if (!accumulate) std::fill_n(sums, size, T{0});
    for (Index i = 0; i < copies * kernel_of(conv).cells(); ++i) {
      T* const tap = sums + i / copies * conv.channels;
      std::transform(tap, tap + conv.channels, own.data() + i * conv.channels, tap, std::plus());
    }
  };
  return {size, add};
}

template struct Depthwise<float>;
template struct Depthwise<double>;

}  // namespace spool::kernels::cpu
