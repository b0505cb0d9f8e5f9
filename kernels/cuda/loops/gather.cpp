// Picking by indices, and its adjoint.

#include "spool/kernels/cuda/loops/strided.hpp"

namespace spool::kernels::cuda {
namespace {

/// A tensor's elements as (outer, size, inner).
struct Axes {
  struct Place {
    Index outer, position, inner;
  };

  explicit Axes(const Around& axes) : size(axes.size), inner(axes.inner) {}

  SPOOL_GPU Place place_of(Index i) const {
    const Index column = peel(i, inner);
    const Index position = peel(i, size);
    return {i, position, column};
  }
  /// The offset of another position along the axis.
  SPOOL_GPU Index offset(const Place& place, Index position) const {
    return (place.outer * size + position) * inner + place.inner;
  }

  Divisor size, inner;
};

template <class T>
Tensor gather_as(const Tensor& source, const Tensor& indices, int axis) {
  const bool is_one_list = indices.rank() == 1;
  Tensor y = empty_like(source, is_one_list ? source.shape().with(axis, indices.size()) : indices.shape());
  const Axes from({source.shape(), axis});
  const Axes to({y.shape(), axis});
  const std::int32_t* list = elements<std::int32_t>(indices);
  const T* x = elements<T>(source);
  fill<T>(y, y.size(), [=] SPOOL_GPU(Index i, Index) {
    const Axes::Place place = to.place_of(i);
    const Index index = list[is_one_list ? place.position : i];
    return x[from.offset(place, index < 0 ? index + from.size : index)];
  });
  return y;
}

/// An index, with its position in its list.
struct Pick {
  std::int32_t index;
  Index position;
};

/// The first position in a sorted range of a list whose index is at least `index`.
SPOOL_GPU Index lower_bound(const Pick* picks, const Axes& lists, const Axes::Place& list, Index begin,
                            Index end, Index index) {
  while (begin < end) {
    const Index middle = (begin + end) / 2;
    if (picks[lists.offset(list, middle)].index < index) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

/// Each list of indices in rising order, with equal ones in the order given. In each round of this merge
/// sort, a pick finds its own place by bisecting the neighbouring run.
DeviceArray<Pick> sorted_picks(const Tensor& indices, const Axes& lists, Index size) {
  const Device device = indices.device();
  DeviceArray<Pick> picks(device, indices.size());
  const std::int32_t* given = elements<std::int32_t>(indices);
  const Writable<Pick> unsorted = picks.writable();
  for_each(device, indices.size(), [=] SPOOL_GPU(Index i) {
    unsorted[i] = {static_cast<std::int32_t>(given[i] < 0 ? given[i] + size : given[i]),
                   lists.place_of(i).position};
  });
  for (Index length = 1; length < lists.size; length *= 2) {
    const DeviceArray<Pick> runs = std::exchange(picks, {device, indices.size()});
    const Pick* from = runs.data();
    const Writable<Pick> to = picks.writable();
    for_each(device, indices.size(), [=] SPOOL_GPU(Index i) {
      const Axes::Place place = lists.place_of(i);
      const Index own = place.position & -length;
      const Index other = own ^ length;
      const Index end = std::min<Index>(other + length, lists.size);
      const Index ahead =
          lower_bound(from, lists, place, other, end, from[i].index + Index{other < own}) - other;
      to[lists.offset(place, std::min(own, other) + place.position - own + ahead)] = from[i];
    });
  }
  return picks;
}

/// Indices may repeat, so each place looks up the values that are meant for it, and adds them in order.
template <class T>
Tensor scatter_as(const Tensor& values, const Tensor& indices, int axis, Index size) {
  Tensor y = empty_like(values, values.shape().with(axis, size));
  const bool is_one_list = indices.rank() == 1;
  const Axes from({values.shape(), axis});
  const Axes to({y.shape(), axis});
  const Axes lists({indices.shape(), is_one_list ? 0 : axis});
  const DeviceArray<Pick> sorted = sorted_picks(indices, lists, size);
  const Pick* picks = sorted.data();
  const T* x = elements<T>(values);
  const Writable<T> sums = writable<T>(y);
  for_each(y.device(), y.size(), [=] SPOOL_GPU(Index i) {
    const Axes::Place place = to.place_of(i);
    const Axes::Place list = is_one_list ? Axes::Place{} : place;
    const Index begin = lower_bound(picks, lists, list, 0, lists.size, place.position);
    const Index end = lower_bound(picks, lists, list, begin, lists.size, place.position + 1);
    T sum = 0;
    for (Index k = begin; k < end; ++k) sum += x[from.offset(place, picks[lists.offset(list, k)].position)];
    sums[i] = sum;
  });
  return y;
}

}  // namespace

Tensor gather(const Tensor& x, const Tensor& indices, int axis) {
  return SPOOL_FOR_ANY(x.dtype(), gather_as)(x, indices, axis);
}

Tensor scatter(const Tensor& values, const Tensor& indices, int axis, Index size) {
  return SPOOL_FOR_FLOAT(values.dtype(), scatter_as)(values, indices, axis, size);
}

}  // namespace spool::kernels::cuda
