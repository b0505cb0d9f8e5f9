#include "spool/kernels/cpu/conv/algorithms.hpp"
#include "spool/kernels/cpu/pool.hpp"
#include "spool/kernels/cpu/simd/target.hpp"
#include "spool/kernels/cpu/simd/window/sparse.hpp"

namespace spool::kernels::cpu {
namespace {

/// A row of a window's taps, with their channels, is one run of the input. This many vectors cover it.
template <class T>
Index run_vectors(const Geometry& conv) {
  return ceil_div(conv.window[2].size * conv.channels, simd::lane_count<T>());
}

template <class T>
Index patch_vectors(const Geometry& conv) {
  return round_up(conv.window[0].size * conv.window[1].size * run_vectors<T>(conv), simd::patch_multiple);
}

}  // namespace

template <class T>
double Winners<T>::cycles(const Geometry& conv, const Pool& pool, ConvParts<bool> wanted) {
  // It runs a chunk on one thread, and a large kernel makes for few chunks.
  const bool small = kernel_of(conv).size() <= 1 << 16;
  const bool shrinks = pool.output.slice(1).size() < output_of(conv).size();
  if (!pool.is_max || !shrinks || !small || conv.groups > 1 || conv.window[2].dilation > 1) return never;
  const double per_vector = (wanted.kernel ? 0.7 : 0) + (wanted.x ? 1.4 : 0);
  return static_cast<double>(pool.output.slice(1).size()) *
         (4 + per_vector * static_cast<double>(patch_vectors<T>(conv)));
}

template <class T>
Winners<T>::Winners(const Geometry& conv, const Pool& pool, const Tensor& kernel)
    : conv_(conv), input_(conv) {
  const Volume& padded = input_.margins.outer;
  const auto& [depth, height, width] = conv.window;
  patch_ = Grid{{depth.size, depth.dilation * padded.step(0)},
                {height.size, height.dilation * padded.step(1)},
                {run_vectors<T>(conv), simd::lane_count<T>()}}
               .table();
  patch_.resize(static_cast<std::size_t>(patch_vectors<T>(conv)), 0);  // these meet only zeros in a filter

  const std::array<Index, 3> steps{depth.stride * padded.step(0), height.stride * padded.step(1),
                                   width.stride * conv.channels};
  places_.resize(static_cast<std::size_t>(pool.output.slice(1, -1).size()));
  for (const PoolRegion& region : regions_of(pool, steps, 1)) {
    const std::vector<Index> origins = region.inputs.table();
    const std::vector<Index> outputs = region.outputs.table();
    for (std::size_t i = 0; i < origins.size(); ++i) {
      places_.data()[region.first_output + outputs[i]] = {region.first_input + origins[i],
                                                          std::ssize(cells_)};
    }
    for (const Index cell : region.taps.table()) cells_.push_back(cell);
  }

  if (!kernel.defined()) return;
  filters_.resize(static_cast<std::size_t>(sums_size()));
  for_each_weight(
      [to = filters_.data(), from = kernel.data<T>()](Index weight, Index lane) { to[lane] = from[weight]; });
}

template <class T>
Index Winners<T>::filter_size() const {
  return std::ssize(patch_) * simd::lane_count<T>();
}

template <class T>
template <class Link>
void Winners<T>::for_each_weight(const Link& link) const {
  const Index size = filter_size();
  const Index filters = conv_.filters;
  Index weight = 0;
  for (const Index lane : Grid{
           {conv_.window[0].size * conv_.window[1].size, run_vectors<T>(conv_) * simd::lane_count<T>()},
           {conv_.window[2].size * conv_.channels,
            1}}.table()) {
    for (Index filter = 0; filter < filters; ++filter) link(weight++, filter * size + lane);
  }
}

template <class T>
void Winners<T>::conclude(const T* sums, T* gradient) const {
  for_each_weight([=](Index weight, Index lane) { gradient[weight] = sums[lane]; });
}

template <class T>
void Winners<T>::run(const T* x, const T* dy, const T* winners, Index samples, T* sums, T* dx) const {
  const Margins& margins = input_.margins;
  const Index filters = conv_.filters;
  const Index size = filter_size();
  const Index places = std::ssize(places_);
  const Readable<T> padded(margins, x, sums ? samples : 0, true);

  // A block of windows at a time, so that every filter finds their part of the input in the cache.
  constexpr Index max_block = 256;
  constexpr Index cached_elements = 6 << 10;
  const Index block = std::clamp<Index>(places * cached_elements / margins.outer.size(), 32, max_block);
  const auto add_all = [&](T* padded_dx) {
    Place in_block[max_block];
    Index starts[max_block];
    T factors[max_block];
    for (Index first = 0, sample = 0, place = 0; first < samples * places; first += block) {
      const Index count = std::min(block, samples * places - first);
      for (Index i = 0; i < count; ++i) {
        in_block[i] = {sample * margins.outer.size() + places_.data()[place].origin,
                       places_.data()[place].first_cell};
        if (++place == places) place = 0, ++sample;
      }
      for (Index filter = 0; filter < filters; ++filter) {
        std::size_t listed = 0;  // a ReLU has zeroed many of the gradients
        for (Index i = 0, at = first * filters + filter; i < count; ++i, at += filters) {
          starts[listed] =
              in_block[i].origin + cells_.data()[in_block[i].first_cell + static_cast<Index>(winners[at])];
          factors[listed] = dy[at];
          listed += dy[at] != 0 ? 1 : 0;
        }
        const simd::WindowList<T> list{{starts, listed}, factors, patch_};
        if (sums) simd::run(simd::SumWindows<T>{list, padded.data(), sums + filter * size});
        if (padded_dx) simd::run(simd::AddToWindows<T>{list, filters_.data() + filter * size, padded_dx});
      }
    }
  };
  dx ? add_through_margins<T>(margins, samples, dx, true, add_all) : add_all(nullptr);
}

template class Winners<float>;
template class Winners<double>;

}  // namespace spool::kernels::cpu
