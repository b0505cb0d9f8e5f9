#include <numeric>

#include "spool/kernels/cpu/conv_algorithms.hpp"
#include "spool/kernels/cpu/padding.hpp"
#include "spool/kernels/cpu/parallel.hpp"

namespace spool::kernels::cpu {
namespace {

/// Each group of channels has a product of its own.
struct Groups {
  explicit Groups(const Geometry& conv)
      : count(conv.groups), channels(conv.channels / count), filters(conv.filters / count) {}

  Index count;
  Index channels;
  Index filters;
};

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

Margins output_margins(const Geometry& conv) {
  Margins margins{output_of(conv), output_of(conv)};
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const WindowAxis& along = conv.window[axis];
    margins.before[axis] = std::max<Index>(along.span() - 1 - along.before, 0) / along.stride;
    margins.outer.extents[axis] =
        margins.before[axis] + std::max(along.output, (along.input - 1 + along.before) / along.stride + 1);
  }
  return margins;
}

std::vector<PhaseProduct> phase_products(const Geometry& conv, const Margins& dy) {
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
Index taps_in_run(const Geometry& conv) {
  return conv.groups == 1 && conv.window[2].dilation == 1 ? conv.window[2].size : 1;
}

/// Adds each output's share to its window in `sums`. Outputs `apart` columns from each other have runs that
/// do not overlap, so one product takes them all, with a plane for each row of taps.
template <class T>
void scatter(const Geometry& conv, const PaddedInput& input, const T* weights, const T* dy, Index samples,
             T* sums) {
  const Groups groups(conv);
  const Volume& padded = input.margins.outer;
  const auto& [depth, height, width] = conv.window;
  const Index run = taps_in_run(conv);
  const Index runs = kernel_of(conv).cells() / run;
  const Index runs_across = width.size / run;
  const PanelLayout<T> layout(groups.filters, run * groups.channels);

  const Index apart = ceil_div(run, width.stride);
  const Index most = ceil_div(width.output, apart);
  const Grid lines{{samples, padded.size()},
                   {depth.output, depth.stride * padded.step(0)},
                   {height.output, height.stride * padded.step(1)}};
  const std::vector<Index> rows =
      Grid{{most, apart * conv.filters}, {lines.size(), width.output * conv.filters}}.table();
  const std::vector<Index> outputs = (Grid{{most, apart * width.stride * conv.channels}} * lines).table();
  const std::vector<Index> filters = Grid{{groups.filters, 1}}.table();
  const std::vector<Index> taps = input.taps.table();

  for (Index i = 0; i < groups.count * runs; ++i) {
    if (i / runs_across % height.size != 0) continue;  // the planes cover those
    const Index g = i / runs;
    for (Index first = 0; first < std::min(apart, width.output); ++first) {
      simd::run(simd::Product<T>{
          .a = dy + first * conv.filters + g * groups.filters,
          .b = layout.at(weights + i * layout.size),
          .c =
              sums + taps.data()[i % runs * run] + first * width.stride * conv.channels + g * groups.channels,
          .rows = rows.data(),
          .outputs = outputs.data(),
          .depth = filters.data(),
          .row_count = ceil_div(width.output - first, apart) * lines.size(),
          .depth_count = groups.filters,
          .columns = run * groups.channels,
          .planes = {height.size, 0, runs_across * layout.size, height.dilation * padded.step(1)},
          .accumulate = true,
          .finish = {}});
    }
  }
}

}  // namespace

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

template <class T>
double Direct<T>::cycles(const Geometry& conv) {
  const Groups groups(conv);
  return product_cycles<T>(output_of(conv).cells() * groups.count, kernel_of(conv).cells() * groups.channels,
                           groups.filters);
}

template <class T>
Pass<T> Direct<T>::forward(const Geometry& whole, const Tensor& kernel) {
  const Groups groups(whole);
  const auto weights = prepared<T>(kernel, WeightForm::direct, {whole.groups}, [&] {
    std::vector<Packed<T>> each;
    for (Index g = 0; g < groups.count; ++g) {
      each.emplace_back(kernel.data<T>() + g * groups.filters,
                        Grid{{kernel.size() / whole.filters, whole.filters}}, Grid{{groups.filters, 1}});
    }
    return each;
  });

  return [groups, weights](const Geometry& conv, const T* x, T* y, const Finish<T>& finish) {
    const PaddedInput input(conv);
    const Readable<T> padded(input.margins, x, conv.batch, false);
    const Packed<T>* packed = weights->data();
    for (Index g = 0; g < groups.count; ++g) {
      const Index filter = g * groups.filters;
      multiply<T>({.a = padded.data() + g * groups.channels,
                   .rows = input.positions_of(conv.batch),
                   .depth = input.taps * Grid{{groups.channels, 1}},
                   .b = packed[g].panels,
                   .columns = groups.filters,
                   .c = y + filter,
                   .outputs = {{conv.batch * input.positions.size(), conv.filters}},
                   .finish = finish.at(filter, filter)});
    }
  };
}

// The forward product with its two grids swapped.
template <class T>
KernelPass<T> Direct<T>::kernel_gradient(const Geometry& whole) {
  const auto add = [](const Geometry& conv, const T* x, const T* dy, T* sums, bool accumulate) {
    const Groups groups(conv);
    const PaddedInput input(conv);
    const Readable<T> padded(input.margins, x, conv.batch, false);
    const Grid rows = input.taps * Grid{{groups.channels, 1}};
    const Grid depth = input.positions_of(conv.batch);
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
                   .accumulate = accumulate});
    }
  };
  return {kernel_of(whole).size(), add};
}

template <class T>
double Phases<T>::cycles(const Geometry& conv) {
  const Groups groups(conv);
  Index phases = 1;
  for (const WindowAxis& axis : conv.window) phases *= std::min(axis.stride, axis.input);
  const Index depth = kernel_of(conv).cells() * groups.filters;
  return product_cycles<T>(input_of(conv).cells() * groups.count, ceil_div(depth, phases), groups.channels);
}

template <class T>
Pass<T> Phases<T>::input_gradient(const Geometry& whole, const Tensor& kernel) {
  const Groups groups(whole);

  // Which taps each phase has follows from these.
  FormKey details{whole.groups};
  for (const WindowAxis& axis : whole.window)
    details.insert(details.end(),
                   {axis.stride, axis.dilation, axis.before, std::min(axis.stride, axis.input)});
  const auto weights = prepared<T>(kernel, WeightForm::phases, details, [&] {
    std::vector<Packed<T>> each;
    const Grid channels{{groups.channels, whole.filters}};
    for (const PhaseProduct& phase : phase_products(whole, output_margins(whole))) {
      for (Index g = 0; g < groups.count; ++g) {
        each.emplace_back(kernel.data<T>() + phase.first_weight + g * groups.filters,
                          phase.weight_taps * Grid{{groups.filters, 1}}, channels);
      }
    }
    return each;
  });

  // A strip starts at a multiple of the stride, so it has the same phases in the same order.
  return [groups, weights](const Geometry& conv, const T* dy, T* dx, const Finish<T>& finish) {
    const Margins margins = output_margins(conv);
    const Readable<T> padded(margins, dy, conv.batch, false);
    const Packed<T>* packed = weights->data();
    for (const PhaseProduct& phase : phase_products(conv, margins)) {
      for (Index g = 0; g < groups.count; ++g) {
        const Index channel = g * groups.channels;
        multiply<T>({.a = padded.data() + phase.first_dy + g * groups.filters,
                     .rows = Grid{{conv.batch, margins.outer.size()}} * phase.dy_cells,
                     .depth = phase.dy_taps * Grid{{groups.filters, 1}},
                     .b = (packed++)->panels,
                     .columns = groups.channels,
                     .c = dx + phase.first_dx + channel,
                     .outputs = Grid{{conv.batch, input_of(conv).size()}} * phase.dx_cells,
                     .finish = finish.at(phase.first_dx + channel, channel)});
      }
    }
  };
}

template <class T>
double Scatter<T>::cycles(const Geometry& conv) {
  const Groups groups(conv);
  constexpr Index update_steps = 5;  // reading and writing a sum costs about as much as these steps of depth
  const Index run = taps_in_run(conv);
  return product_cycles<T>(output_of(conv).cells() * groups.count * kernel_of(conv).cells() / run,
                           groups.filters + update_steps, run * groups.channels) +
         0.4 * static_cast<double>(input_of(conv).size());
}

template <class T>
Pass<T> Scatter<T>::input_gradient(const Geometry& whole, const Tensor& kernel) {
  const Groups groups(whole);
  const Index run = taps_in_run(whole);
  const PanelLayout<T> layout(groups.filters, run * groups.channels);
  const Index runs = kernel_of(whole).cells() / run;
  const auto weights = prepared<T>(kernel, WeightForm::scatter, {whole.groups, run}, [&] {
    Buffer<T> packed(groups.count * runs * layout.size);
    for (Index i = 0; i < groups.count * runs; ++i) {
      pack(kernel.data<T>() + i % runs * run * kernel_of(whole).channels + i / runs * groups.filters,
           {{groups.filters, 1}}, {{run * groups.channels, whole.filters}}, packed.data() + i * layout.size);
    }
    return packed;
  });

  return [weights](const Geometry& conv, const T* dy, T* dx, const Finish<T>& /*finish*/) {
    const PaddedInput input(conv);
    parallel_for(conv.batch, static_cast<Index>(cycles(conv)), [&](Index begin, Index end) {
      add_through_margins<T>(
          input.margins, end - begin, dx + begin * input_of(conv).size(), false, [&](T* sums) {
            scatter(conv, input, weights->data(), dy + begin * output_of(conv).size(), end - begin, sums);
          });
    });
  };
}

template struct Direct<float>;
template struct Direct<double>;
template struct Phases<float>;
template struct Phases<double>;
template struct Scatter<float>;
template struct Scatter<double>;

}  // namespace spool::kernels::cpu
