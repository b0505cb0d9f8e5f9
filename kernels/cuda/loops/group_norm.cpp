#include "spool/kernels/cuda/loops/fold.hpp"

namespace spool::kernels::cuda {
namespace {

/// A batch, seen as the groups of all its samples.
template <class T>
struct Groups {
  Groups(const Grouping& grouping, const Tensor& input, const Tensor& measured)
      : cells(grouping.cells),
        count(grouping.groups),
        width(grouping.width),
        channels(count * width),
        sample(cells * channels),
        axes({measured.size() / 2, cells * width}, 1),
        x(elements<T>(input)),
        statistics(elements<T>(measured)) {}

  /// The channel and the offset of a group's element k.
  SPOOL_GPU Index channel(Index group, Index k) const { return group % count * width + k % width; }
  SPOOL_GPU Index element(Index group, Index k) const {
    return (group / count * cells + k / width) * channels + channel(group, k);
  }
  /// Of element i, which is in channel c.
  SPOOL_GPU Index group_of(Index i, Index c) const { return i / sample * count + c / width; }
  SPOOL_GPU T inverse_deviation(Index group) const { return statistics[2 * group + 1]; }
  SPOOL_GPU T standard(Index i, Index group) const {
    return (x[i] - statistics[2 * group]) * inverse_deviation(group);
  }

  Index cells;
  Divisor count, width;
  Index channels;
  Divisor sample;  ///< its number of elements
  Around axes;     ///< to fold each group
  const T* x;
  const T* statistics;
};

template <class T>
GroupNormalized group_norm_as(const Grouping& grouping, const Tensor& x, const Tensor& scale,
                              const Tensor& offset) {
  const Index samples = x.size() / (grouping.cells * scale.size());
  GroupNormalized result{empty_like(x), empty_like(x, {samples, grouping.groups, 2})};
  const Groups<T> groups(grouping, x, result.statistics);
  const Writable<T> statistics = writable<T>(result.statistics);
  const double epsilon = grouping.epsilon;
  fold<Sums>(
      x.device(), groups.axes,
      [=] SPOOL_GPU(Index group, Index k, Index) {
        return Spread::term(groups.x[groups.element(group, k)], groups.x[groups.element(group, 0)]);
      },
      [=] SPOOL_GPU(Index group, Sums sums) {
        const Spread spread(sums, groups.x[groups.element(group, 0)], groups.axes.size);
        statistics[2 * group] = static_cast<T>(spread.mean);
        statistics[2 * group + 1] = static_cast<T>(1 / std::sqrt(spread.variance + epsilon));
      });
  const T* gamma = elements<T>(scale);
  const T* beta = elements<T>(offset);
  fill<T>(result.y, groups.channels, [=] SPOOL_GPU(Index i, Index c) {
    return groups.standard(i, groups.group_of(i, c)) * gamma[c] + beta[c];
  });
  return result;
}

template <class T>
GroupNormGradients group_norm_backward_as(const Grouping& grouping, const Tensor& x, const Tensor& scale,
                                          const Tensor& statistics, const Tensor& gradient) {
  GroupNormGradients result{empty_like(x), empty_like(scale), empty_like(scale)};
  const Groups<T> groups(grouping, x, statistics);
  const T* gamma = elements<T>(scale);
  const T* dy = elements<T>(gradient);
  const Writable<T> dgamma = writable<T>(result.gamma);
  const Writable<T> dbeta = writable<T>(result.beta);
  fold<Sums>(
      x.device(), {{x.size() / groups.channels, groups.channels}, 0},
      [=] SPOOL_GPU(Index, Index cell, Index c) {
        const Index i = cell * groups.channels + c;
        return Sums{dy[i] * groups.standard(i, groups.group_of(i, c)), dy[i]};
      },
      [=] SPOOL_GPU(Index c, Sums sums) {
        dgamma[c] = static_cast<T>(sums.first);
        dbeta[c] = static_cast<T>(sums.second);
      });

  // What reaches each input by way of its group's mean, and of its variance.
  const DeviceArray<T> shared(x.device(), 2 * groups.axes.outer);
  const Writable<T> by_way_of = shared.writable();
  fold<Sums>(
      x.device(), groups.axes,
      [=] SPOOL_GPU(Index group, Index k, Index) {
        const Index i = groups.element(group, k);
        const T scaled = dy[i] * gamma[groups.channel(group, k)];
        return Sums{scaled, scaled * groups.standard(i, group)};
      },
      [=] SPOOL_GPU(Index group, Sums sums) {
        by_way_of[2 * group] = static_cast<T>(sums.first / static_cast<double>(groups.axes.size));
        by_way_of[2 * group + 1] = static_cast<T>(sums.second / static_cast<double>(groups.axes.size));
      });
  fill<T>(result.x, groups.channels, [=] SPOOL_GPU(Index i, Index c) {
    const Index group = groups.group_of(i, c);
    const T indirect = by_way_of[2 * group] + groups.standard(i, group) * by_way_of[2 * group + 1];
    return (dy[i] * gamma[c] - indirect) * groups.inverse_deviation(group);
  });
  return result;
}

}  // namespace

GroupNormalized group_norm(const Grouping& grouping, const Tensor& x, const Tensor& gamma,
                           const Tensor& beta) {
  return SPOOL_FOR_FLOAT(x.dtype(), group_norm_as)(grouping, x, gamma, beta);
}

GroupNormGradients group_norm_backward(const Grouping& grouping, const Tensor& x, const Tensor& gamma,
                                       const Tensor& statistics, const Tensor& dy) {
  return SPOOL_FOR_FLOAT(x.dtype(), group_norm_backward_as)(grouping, x, gamma, statistics, dy);
}

}  // namespace spool::kernels::cuda
