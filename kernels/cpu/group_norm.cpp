#include "spool/kernels/cpu/simd/group_norm.hpp"

#include "spool/kernels/cpu/backend.hpp"
#include "spool/kernels/cpu/buffer.hpp"
#include "spool/kernels/cpu/channels.hpp"
#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool::kernels::cpu {

GroupNormalized group_norm(const Grouping& grouping, const Tensor& x, const Tensor& gamma,
                           const Tensor& beta) {
  const Index size = grouping.cells * gamma.size();
  const Index samples = x.size() / size;
  GroupNormalized result{Tensor::uninitialized(x.shape(), x.dtype()),
                         Tensor::uninitialized({samples, grouping.groups, 2}, x.dtype())};
  visit_float("group_norm", x.dtype(), [&]<class T>(T) {
    parallel_for(samples, size + 50, [&](Index begin, Index end) {
      simd::run(simd::GroupNorm<T>{grouping, end - begin, x.data<T>() + begin * size, gamma.data<T>(),
                                   beta.data<T>(), result.y.mutable_data<T>() + begin * size,
                                   result.statistics.mutable_data<T>() + begin * grouping.groups * 2});
    });
  });
  return result;
}

GroupNormGradients group_norm_backward(const Grouping& grouping, const Tensor& x, const Tensor& gamma,
                                       const Tensor& statistics, const Tensor& dy) {
  const Index channels = gamma.size();
  const Index size = grouping.cells * channels;
  const Index samples = x.size() / size;
  const Index together = ceil_div(128, grouping.cells);  // samples that share a row of partial sums
  const Index rows = ceil_div(samples, together);
  Tensor dx = Tensor::uninitialized(x.shape(), x.dtype());
  Tensor sums = Tensor::full({2, channels}, 0, x.dtype());
  visit_float("group_norm", x.dtype(), [&]<class T>(T) {
    const Buffer<T> partial(rows * 2 * channels);
    parallel_for(rows, together * size, [&](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) {
        const Index first = row * together;
        T* own = partial.data() + row * 2 * channels;
        std::fill_n(own, 2 * channels, T{0});
        simd::run(simd::GroupNormGradient<T>{
            grouping, std::min(together, samples - first), x.data<T>() + first * size, gamma.data<T>(),
            statistics.data<T>() + first * grouping.groups * 2, dy.data<T>() + first * size,
            dx.mutable_data<T>() + first * size, own, own + channels});
      }
    });
    add_channel_sums(ChannelRows(2 * channels), partial.data(), rows * 2 * channels, sums.mutable_data<T>());
  });
  return {dx, sums.rows(0, 1).view(gamma.shape()), sums.rows(1, 1).view(gamma.shape())};
}

}  // namespace spool::kernels::cpu
