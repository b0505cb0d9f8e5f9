#include "spool/kernels/cpu/conv/algorithms.hpp"
#include "spool/kernels/cpu/simd/target.hpp"

namespace spool::kernels::cpu {
namespace {

constexpr Index max_abreast = 8;
constexpr Index max_filters = 16;

/// The convolution that computes `count` neighbouring outputs as one. They lie in memory as they did.
Geometry widened(Geometry conv, Index count) {
  WindowAxis& width = conv.window[2];
  width.size += (count - 1) * width.stride;
  width.stride *= count;
  width.output /= count;
  conv.filters *= count;
  return conv;
}

/// How many outputs to take abreast.
template <class T>
Index cheapest_count(const Geometry& conv) {
  const WindowAxis& width = conv.window[2];
  if (conv.filters >= std::min(max_filters, simd::lane_count<T>()) || conv.groups > 1 || width.size == 1 ||
      width.dilation > 1)
    return 1;
  Index best = 1;
  double least = 0.9 * Direct<T>::cycles(conv);
  for (Index count = 2; count <= max_abreast; ++count) {
    const Geometry wide = widened(conv, count);
    // A sum in several blocks would round differently for each neighbour, and break their ties.
    if (width.output % count != 0 || kernel_of(wide).size() / wide.filters > max_block_depth) continue;
    const double cycles = Direct<T>::cycles(wide);
    if (cycles < least) least = cycles, best = count;
  }
  return best;
}

/// Calls `link(index in the kernel, index in the wide one)` for each weight and each of its copies.
template <class Link>
void for_each_copy(const Geometry& conv, Index count, const Link& link) {
  const Volume narrow = kernel_of(conv);
  const Volume wide = kernel_of(widened(conv, count));
  for (Index line = 0; line < narrow.extents[0] * narrow.extents[1]; ++line) {
    for (Index copy = 0; copy < count; ++copy) {
      const Index first = line * wide.step(1) + copy * (conv.window[2].stride * wide.channels + conv.filters);
      for (Index row = 0; row < narrow.extents[2] * conv.channels; ++row) {
        for (Index filter = 0; filter < conv.filters; ++filter)
          link(line * narrow.step(1) + row * conv.filters + filter,
               first + row * count * conv.filters + filter);
      }
    }
  }
}

}  // namespace

template <class T>
double Abreast<T>::cycles(const Geometry& conv) {
  return Direct<T>::cycles(widened(conv, cheapest_count<T>(conv)));
}

template <class T>
Pass<T> Abreast<T>::forward(const Geometry& whole, const Tensor& kernel) {
  const Index count = cheapest_count<T>(whole);
  if (count == 1) return Direct<T>::forward(whole, kernel);
  const auto pass = prepared<T>(whole, kernel, Packing::abreast, {count, whole.window[2].stride}, [&] {
    const Geometry wide = widened(whole, count);
    Tensor copies = Tensor::full({kernel_of(wide).size()}, 0, dtype_of<T>);
    for_each_copy(whole, count, [from = kernel.data<T>(), to = copies.mutable_data<T>()](Index i, Index j) {
      to[j] = from[i];
    });
    return Direct<T>::forward(wide, copies);
  });

  return [pass, count, &kernel](const Geometry& conv, const T* x, T* y, const Finish<T>& finish) {
    // The wide kernel's zeros would take a NaN or an infinity to the neighbouring outputs.
    if (conv.window[2].output % count != 0 || !are_finite(x, conv.batch * input_of(conv).size()))
      return Direct<T>::forward(conv, kernel)(conv, x, y, finish);
    (*pass)(widened(conv, count), x, y, FinishAbreast<T>(finish, conv.filters, count));
  };
}

template <class T>
KernelPass<T> Abreast<T>::kernel_gradient(const Geometry& whole) {
  const Index count = cheapest_count<T>(whole);
  KernelPass<T> direct = Direct<T>::kernel_gradient(whole);
  if (count == 1) return direct;
  return {direct.sums_size,
          [direct, count](const Geometry& conv, const T* x, const T* dy, T* sums, bool accumulate) {
            if (conv.window[2].output % count != 0) return direct.add(conv, x, dy, sums, accumulate);
            const Geometry wide = widened(conv, count);
            const Buffer<T> copies(kernel_of(wide).size());
            direct.add(wide, x, dy, copies.data(), false);
            if (!accumulate) std::fill_n(sums, direct.sums_size, T{0});
            for_each_copy(conv, count, [&](Index i, Index j) { sums[i] += copies.data()[j]; });
          }};
}

template struct Abreast<float>;
template struct Abreast<double>;

}  // namespace spool::kernels::cpu
