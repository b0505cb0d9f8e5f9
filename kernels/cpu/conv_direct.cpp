#include <numeric>

#include "spool/kernels/cpu/conv_algorithms.hpp"
#include "spool/kernels/cpu/padding.hpp"
#include "spool/kernels/cpu/simd/target.hpp"

namespace spool::kernels::cpu {
namespace {

/// How the channels divide among products. A depthwise convolution is one product, lane by lane.
struct Groups {
  explicit Groups(const Conv& conv)
      : depthwise(conv.groups > 1 && conv.groups == conv.channels && conv.groups == conv.filters),
        count(depthwise ? 1 : conv.groups),
        channels(conv.channels / count),
        filters(conv.filters / count) {}

  /// The loop that a sum takes over `size` channels.
  Grid::Loop summed(Index size, Index step = 1) const { return {depthwise ? 1 : size, step}; }

  bool depthwise;
  Index count;
  Index channels;
  Index filters;
};

/// The input with its padding, and the grids that walk it.
struct PaddedInput {
  explicit PaddedInput(const Conv& conv) : margins{input_of(conv), input_of(conv)} {
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const WindowAxis& along = conv.window[axis];
      margins.before[axis] = along.before;
      margins.outer.extents[axis] = std::max(along.reach(), along.before + along.input);
    }
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const WindowAxis& along = conv.window[axis];
      positions.nest({along.output, along.stride * margins.outer.step(axis)});
      taps.nest({along.size, along.dilation * margins.outer.step(axis)});
    }
  }

  Grid positions_of(Index samples) const { return Grid{{samples, margins.outer.size()}} * positions; }

  Margins margins;
  Grid positions;
  Grid taps;
};

/// Samples as a product reads them: copied if they need margins, or room for a last whole vector.
template <class T>
class Readable {
 public:
  Readable(const Margins& margins, const T* from, Index samples, bool depthwise) : data_(from) {
    if (!margins.any() && (!depthwise || margins.inner.channels % simd::lane_count<T>() == 0)) return;
    copy_ = Buffer<T>(samples * margins.outer.size());
    pad(margins, from, samples, copy_.data());
    data_ = copy_.data();
  }
  const T* data() const { return data_; }

 private:
  Buffer<T> copy_;
  const T* data_;
};

/// The inputs along one axis that the same taps reach: every `stride`-th from `first_input`.
struct Phase {
  Index first_input = 0;
  Index inputs = 0;
  Index first_tap = 0;
  Index taps = 0;
  Index tap_step = 1;
  Index first_output = 0;  ///< that the first tap links to the first input; it may lie in the margin
  Index output_step = 0;   ///< from one tap to the next
};

Phase phase_of(const WindowAxis& axis, Index first_input) {
  const Index common = std::gcd(axis.stride, axis.dilation);
  Phase phase{.first_input = first_input,
              .inputs = ceil_div(axis.input - first_input, axis.stride),
              .tap_step = axis.stride / common,
              .output_step = -axis.dilation / common};
  for (Index tap = 0; tap < std::min(axis.size, phase.tap_step); ++tap) {
    const Index start = first_input + axis.before - tap * axis.dilation;
    if (start % axis.stride != 0) continue;
    phase.first_tap = tap;
    phase.taps = ceil_div(axis.size - tap, phase.tap_step);
    phase.first_output = start / axis.stride;
  }
  return phase;
}

/// One phase on each axis, as the parts of a product.
struct PhaseProduct {
  Index first_dy = 0;
  Index first_dx = 0;
  Index first_weight = 0;
  Grid dy_cells{};
  Grid dx_cells{};
  Grid dy_taps{};
  Grid weight_taps{};
};

Margins output_margins(const Conv& conv) {
  Margins margins{output_of(conv), output_of(conv)};
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const WindowAxis& along = conv.window[axis];
    margins.before[axis] = std::max<Index>(along.span() - 1 - along.before, 0) / along.stride;
    margins.outer.extents[axis] =
        margins.before[axis] + std::max(along.output, (along.input - 1 + along.before) / along.stride + 1);
  }
  return margins;
}

std::vector<PhaseProduct> phase_products(const Conv& conv, const Margins& dy) {
  std::vector<PhaseProduct> products(1);
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const WindowAxis& along = conv.window[axis];
    const Index dy_step = dy.outer.step(axis);
    const Index dx_step = input_of(conv).step(axis);
    const Index weight_step = kernel_of(conv).step(axis);
    std::vector<PhaseProduct> finer;
    for (Index first = 0; first < std::min(along.stride, along.input); ++first) {
      const Phase phase = phase_of(along, first);
      for (const PhaseProduct& coarse : products) {
        PhaseProduct& product = finer.emplace_back(coarse);
        product.first_dy += (dy.before[axis] + phase.first_output) * dy_step;
        product.first_dx += phase.first_input * dx_step;
        product.first_weight += phase.first_tap * weight_step;
        product.dy_cells.nest({phase.inputs, dy_step});
        product.dx_cells.nest({phase.inputs, along.stride * dx_step});
        product.dy_taps.nest({phase.taps, phase.output_step * dy_step});
        product.weight_taps.nest({phase.taps, phase.tap_step * weight_step});
      }
    }
    products = std::move(finer);
  }
  return products;
}

/// The taps along the width that lie side by side in the input, with all their channels.
Index taps_in_run(const Conv& conv) {
  return conv.groups == 1 && conv.window[2].dilation == 1 ? conv.window[2].size : 1;
}

}  // namespace

template <class T>
double Direct<T>::cycles(const Conv& conv) {
  const Groups groups(conv);
  return product_cycles<T>(output_of(conv).cells() * groups.count,
                           kernel_of(conv).cells() * groups.summed(groups.channels).count, groups.filters);
}

template <class T>
Pass<T> Direct<T>::forward(const Conv& conv, const Tensor& kernel) {
  const Groups groups(conv);
  const PaddedInput input(conv);
  const Grid depth = input.taps * Grid{groups.summed(groups.channels)};
  const auto weights = prepared<T>(kernel, WeightForm::direct, {conv.groups}, [&] {
    std::vector<Packed<T>> each;
    for (Index g = 0; g < groups.count; ++g) {
      each.emplace_back(kernel.data<T>() + g * groups.filters, Grid{{depth.size(), conv.filters}},
                        Grid{{groups.filters, 1}});
    }
    return each;
  });

  return [&conv, groups, input, depth, weights](const T* x, Index samples, T* y, const Finish<T>& finish) {
    const Readable<T> padded(input.margins, x, samples, groups.depthwise);
    const Packed<T>* packed = weights->data();
    for (Index g = 0; g < groups.count; ++g) {
      const Index filter = g * groups.filters;
      multiply<T>({.a = padded.data() + g * groups.channels,
                   .rows = input.positions_of(samples),
                   .depth = depth,
                   .b = packed[g].panels,
                   .columns = groups.filters,
                   .c = y + filter,
                   .outputs = {{samples * input.positions.size(), conv.filters}},
                   .depthwise = groups.depthwise,
                   .finish = finish.at(filter, filter)});
    }
  };
}

// The forward product with its two grids swapped.
template <class T>
KernelPass<T> Direct<T>::kernel_gradient(const Conv& conv) {
  const auto add = [&conv, groups = Groups(conv), input = PaddedInput(conv)](
                       const T* x, const T* dy, Index samples, T* sums, bool accumulate) {
    const Readable<T> padded(input.margins, x, samples, groups.depthwise);
    const Grid rows = input.taps * Grid{groups.summed(groups.channels)};
    const Grid depth = input.positions_of(samples);
    for (Index g = 0; g < groups.count; ++g) {
      const RowMajor<T> gradient(dy + g * groups.filters, {depth.size(), conv.filters}, groups.filters,
                                 rows.size());
      multiply<T>({.a = padded.data() + g * groups.channels,
                   .rows = rows,
                   .depth = depth,
                   .b = gradient.panels,
                   .columns = groups.filters,
                   .c = sums + g * groups.filters,
                   .outputs = {{rows.size(), conv.filters}},
                   .depthwise = groups.depthwise,
                   .accumulate = accumulate});
    }
  };
  return {kernel_of(conv).size(), add};
}

template <class T>
double Phases<T>::cycles(const Conv& conv) {
  const Groups groups(conv);
  Index phases = 1;
  for (const WindowAxis& axis : conv.window) phases *= std::min(axis.stride, axis.input);
  const Index depth = kernel_of(conv).cells() * groups.summed(groups.filters).count;
  return product_cycles<T>(input_of(conv).cells() * groups.count, ceil_div(depth, phases), groups.channels);
}

template <class T>
Pass<T> Phases<T>::input_gradient(const Conv& conv, const Tensor& kernel) {
  const Groups groups(conv);
  const Margins margins = output_margins(conv);
  std::vector<PhaseProduct> phases = phase_products(conv, margins);
  Shape details;
  for (const WindowAxis& axis : conv.window) {
    details =
        details + Shape{axis.stride << 32 | axis.dilation, axis.before, std::min(axis.stride, axis.input)};
  }
  const auto weights =
      prepared<T>(kernel, WeightForm::phases, details.with(-1, details[-1] | conv.groups << 32), [&] {
        std::vector<Packed<T>> each;
        const Grid channels{{groups.channels, groups.depthwise ? 1 : conv.filters}};
        for (const PhaseProduct& phase : phases) {
          for (Index g = 0; g < groups.count; ++g) {
            each.emplace_back(kernel.data<T>() + phase.first_weight + g * groups.filters,
                              phase.weight_taps * Grid{groups.summed(groups.filters)}, channels);
          }
        }
        return each;
      });

  return [&conv, groups, margins, phases = std::move(phases), weights](const T* dy, Index samples, T* dx,
                                                                       const Finish<T>& finish) {
    const Readable<T> padded(margins, dy, samples, groups.depthwise);
    const Packed<T>* packed = weights->data();
    for (const PhaseProduct& phase : phases) {
      for (Index g = 0; g < groups.count; ++g) {
        const Index channel = g * groups.channels;
        multiply<T>({.a = padded.data() + phase.first_dy + g * groups.filters,
                     .rows = Grid{{samples, margins.outer.size()}} * phase.dy_cells,
                     .depth = phase.dy_taps * Grid{groups.summed(groups.filters)},
                     .b = (packed++)->panels,
                     .columns = groups.channels,
                     .c = dx + phase.first_dx + channel,
                     .outputs = Grid{{samples, input_of(conv).size()}} * phase.dx_cells,
                     .depthwise = groups.depthwise,
                     .finish = finish.at(phase.first_dx + channel, channel)});
      }
    }
  };
}

template <class T>
double Scatter<T>::cycles(const Conv& conv) {
  const Groups groups(conv);
  if (groups.depthwise) return never;
  constexpr Index update_steps = 5;  // reading and writing a sum costs about as much as these steps of depth
  const Index run = taps_in_run(conv);
  return product_cycles<T>(output_of(conv).cells() * groups.count * kernel_of(conv).cells() / run,
                           groups.filters + update_steps, run * groups.channels) +
         0.4 * static_cast<double>(input_of(conv).size());
}

template <class T>
Pass<T> Scatter<T>::input_gradient(const Conv& conv, const Tensor& kernel) {
  const Groups groups(conv);
  const PaddedInput input(conv);
  const Index run = taps_in_run(conv);
  const Index runs = kernel_of(conv).cells() / run;
  const auto weights = prepared<T>(kernel, WeightForm::scatter, {conv.groups, run}, [&] {
    std::vector<Packed<T>> each;
    for (Index i = 0; i < runs * groups.count; ++i) {
      const Index first =
          i / groups.count * run * kernel_of(conv).channels + i % groups.count * groups.filters;
      each.emplace_back(kernel.data<T>() + first, Grid{{groups.filters, 1}},
                        Grid{{run * groups.channels, conv.filters}});
    }
    return each;
  });

  return [&conv, groups, input, run, runs, weights](const T* dy, Index samples, T* dx,
                                                    const Finish<T>& /*finish*/) {
    const Volume& padded = input.margins.outer;
    const Buffer<T> buffer(input.margins.any() ? samples * padded.size() : 0);
    T* sums = input.margins.any() ? buffer.data() : dx;
    std::fill_n(sums, samples * padded.size(), T{0});

    // Outputs this far apart have runs that do not overlap, so one product can take them all.
    const auto& [depth, height, width] = conv.window;
    const Index apart = ceil_div(run, width.stride);
    const Grid lines{{samples, padded.size()},
                     {depth.output, depth.stride * padded.step(0)},
                     {height.output, height.stride * padded.step(1)}};
    for (Index i = 0; i < runs * groups.count; ++i) {
      const Index g = i % groups.count;
      Index tap = 0;
      input.taps.fill(i / groups.count * run, 1, &tap);
      for (Index first = 0; first < std::min(apart, width.output); ++first) {
        const Index count = ceil_div(width.output - first, apart);
        multiply<T>({.a = dy + first * conv.filters + g * groups.filters,
                     .rows = {{lines.size(), width.output * conv.filters}, {count, apart * conv.filters}},
                     .depth = {{groups.filters, 1}},
                     .b = weights->data()[i].panels,
                     .columns = run * groups.channels,
                     .c = sums + tap + first * width.stride * conv.channels + g * groups.channels,
                     .outputs = lines * Grid{{count, apart * width.stride * conv.channels}},
                     .accumulate = true});
      }
    }
    if (input.margins.any()) crop(input.margins, sums, samples, dx);
  };
}

template struct Direct<float>;
template struct Direct<double>;
template struct Phases<float>;
template struct Phases<double>;
template struct Scatter<float>;
template struct Scatter<double>;

}  // namespace spool::kernels::cpu
