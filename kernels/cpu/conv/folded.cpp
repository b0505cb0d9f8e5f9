#include <cmath>

#include "spool/kernels/cpu/conv/chunks.hpp"
#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool::kernels::cpu {
namespace {

/// For `count` runs of `size` elements.
template <class T>
double fold_cycles(Index count, Index size) {
  return static_cast<double>(count * (8 + 4 * ceil_div(size, 2 * simd::lane_count<T>())));
}

Geometry halved(Geometry conv, Index Geometry::*axis) {
  conv.*axis = ceil_div(conv.*axis, 2);
  return conv;
}

/// From x to y, folding the channels, or if `adjoint` from dy to dx, folding the filters.
template <class T>
Pass<T> pass_of(const Geometry& whole, const Tensor& kernel, bool adjoint) {
  const auto axis = adjoint ? &Geometry::filters : &Geometry::channels;
  const CacheKey details = adjoint ? phases_key(whole) : CacheKey();
  const auto pass =
      prepared<T>(whole, kernel, adjoint ? Packing::folded_adjoint : Packing::folded, details, [&] {
        const Geometry half = halved(whole, axis);
        Tensor folded = Tensor::uninitialized({kernel_of(half).size()}, dtype_of<T>);
        const Index inner = adjoint ? 1 : whole.filters;
        fold(kernel.data<T>(), kernel_of(whole).cells() * (adjoint ? whole.channels : 1), whole.*axis, inner,
             folded.mutable_data<T>());
        return adjoint ? Phases<T>::input_gradient(half, folded, true)
                       : Direct<T>::forward(half, folded, true);
      });

  return [pass, axis, adjoint](const Geometry& conv, const T* from, T* to, const Finish<T>& finish) {
    const Geometry half = halved(conv, axis);
    const Index cells = conv.batch * (adjoint ? output_of(conv) : input_of(conv)).cells();
    const Buffer<T> folded(cells * (half.*axis));
    fold(from, cells, conv.*axis, 1, folded.data());
    (*pass)(half, folded.data(), to, finish);
  };
}

/// The outermost axis of more than one output, or 3.
std::size_t outer_axis(const Geometry& conv) {
  return static_cast<std::size_t>(
      std::ranges::find_if(conv.window, [](const WindowAxis& axis) { return axis.output > 1; }) -
      conv.window.begin());
}

/// Whether the chunk is one sample, whose two halves can be paired as two samples would be.
bool has_halves(const Geometry& chunk) {
  return chunk.batch == 1 && outer_axis(chunk) < 3 && chunk.window[outer_axis(chunk)].output % 2 == 0;
}

/// Adds one such sample's share. The inputs of its halves may overlap.
template <class T>
void add_halves(const KernelPass<T>& direct, const Geometry& conv, const T* x, const T* dy, T* sums,
                bool accumulate) {
  const Margins margins = PaddedInput(conv).margins;
  const Readable<T> padded(margins, x, 1, false);
  Geometry half = conv;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    half.window[axis].input = margins.outer.extents[axis];
    half.window[axis].before = 0;
  }
  WindowAxis& along = half.window[outer_axis(conv)];
  along.output /= 2;
  const Index x_lag = along.output * along.stride * margins.outer.step(outer_axis(conv));
  const auto paired = [](const T* first, Index lag, Index size) {
    Buffer<T> pairs(size);
    for_blocks(size, 64, 16, [&](Index begin, Index end) {
      simd::run(
          simd::PairRows<T>{first + begin, first + lag + begin, 1, 0, end - begin, pairs.data() + begin});
    });
    return pairs;
  };
  const Index x_size = margins.outer.size() - x_lag;
  const Index y_size = output_of(half).size();
  direct.add(half, paired(padded.data(), x_lag, x_size).data(), paired(dy, y_size, y_size).data(), sums,
             accumulate);
}

}  // namespace

template <class T>
double Folded<T>::cycles(const Geometry& conv) {
  if (!may_round<T>(conv) || reads_raw_signal(conv)) return never;
  return Direct<T>::cycles(halved(conv, &Geometry::channels)) +
         fold_cycles<T>(input_of(conv).cells(), conv.channels);
}

template <class T>
double Folded<T>::input_gradient_cycles(const Geometry& conv) {
  if (!may_round<T>(conv)) return never;
  return Phases<T>::cycles(halved(conv, &Geometry::filters)) +
         fold_cycles<T>(output_of(conv).cells(), conv.filters);
}

template <class T>
double Folded<T>::kernel_gradient_cycles(const Geometry& conv) {
  if (!may_round<T>(conv)) return never;
  // An odd sample of a chunk has only zeros for a partner.
  const Geometry chunk = Chunks(conv, false).by_outputs(0).conv;
  const auto samples = static_cast<double>(has_halves(chunk) ? 2 : chunk.batch);
  return Direct<T>::cycles(conv) * std::ceil(samples / 2) / samples +
         fold_cycles<T>(1, input_of(conv).size() + output_of(conv).size());
}

template <class T>
Pass<T> Folded<T>::forward(const Geometry& whole, const Tensor& kernel) {
  return pass_of<T>(whole, kernel, false);
}

template <class T>
Pass<T> Folded<T>::input_gradient(const Geometry& whole, const Tensor& kernel) {
  return pass_of<T>(whole, kernel, true);
}

template <class T>
KernelPass<T> Folded<T>::kernel_gradient(const Geometry& whole) {
  const KernelPass<T> direct = Direct<T>::kernel_gradient(whole, true);
  return {direct.sums_size,
          [direct](const Geometry& conv, const T* x, const T* dy, T* sums, bool accumulate) {
            if (has_halves(conv)) return add_halves(direct, conv, x, dy, sums, accumulate);
            const Geometry half = halved(conv, &Geometry::batch);
            const auto folded = [&](const T* samples, const Volume& sample) {
              Buffer<T> pairs(half.batch * sample.size());
              fold(samples, 1, conv.batch, sample.size(), pairs.data());
              return pairs;
            };
            direct.add(half, folded(x, input_of(conv)).data(), folded(dy, output_of(conv)).data(), sums,
                       accumulate);
          }};
}

template struct Folded<float>;
template struct Folded<double>;

}  // namespace spool::kernels::cpu
