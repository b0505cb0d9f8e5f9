#include "spool/kernels/cpu/simd/group_norm.hpp"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/kernels/cpu/simd/group_norm.cpp"
#include <hwy/foreach_target.h>

#include "spool/kernels/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr Index max_terms = 256;  // of a sum in float32

/// One group of one sample.
template <class T>
struct Group {
  /// Calls `step(offset, channel, count)` for each vector.
  template <class Step>
  HWY_INLINE void for_each(const Step& step) const {
    for (Index cell = 0; cell < shape.cells; ++cell) {
      const Index start = first + cell * shape.groups * shape.width;
      for_each_vector<T>(shape.width, [&](Index at, auto count)
                                          SPOOL_INLINE { step(start + at, first_channel + at, count); });
    }
  }

  /// The means of two terms that `add(first, second, offset, channel, count)` adds to.
  template <class Add>
  HWY_INLINE std::pair<T, T> means(const Add& add) const {
    double totals[2] = {};
    Vec<T> sums[] = {splat(T{0}), splat(T{0})};
    const auto flush = [&]() SPOOL_INLINE {
      SPOOL_UNROLL(i, 2) {
        totals[i] += hn::GetLane(hn::SumOfLanes(Tag<T>(), sums[i]));
        sums[i] = splat(T{0});
      }
    };
    Index terms = 0;
    for_each([&](Index offset, Index channel, auto count) SPOOL_INLINE {
      add(sums[0], sums[1], offset, channel, count);
      if (++terms % max_terms == 0) flush();
    });
    flush();
    const auto size = static_cast<double>(shape.cells * shape.width);
    return {static_cast<T>(totals[0] / size), static_cast<T>(totals[1] / size)};
  }

  const Grouping& shape;
  Index first;
  Index first_channel;
};

/// Calls `step(group, its number)`.
template <class T, class Step>
HWY_INLINE void for_each_group(const Grouping& shape, Index samples, const Step& step) {
  for (Index sample = 0; sample < samples; ++sample) {
    for (Index g = 0; g < shape.groups; ++g) {
      step(Group<T>{shape, (sample * shape.cells * shape.groups + g) * shape.width, g * shape.width},
           sample * shape.groups + g);
    }
  }
}

template <class T>
void execute(const GroupNorm<T> job) {
  using V = Vec<T>;
  for_each_group<T>(job.grouping, job.samples, [&](const Group<T>& group, Index number) SPOOL_INLINE {
    const T mean = group
                       .means([&](V& sum, V&, Index offset, Index, auto count)
                                  SPOOL_INLINE { sum += load(job.x + offset, count); })
                       .first;
    const T variance =
        group
            .means([&](V& sum, V&, Index offset, Index, auto count) SPOOL_INLINE {
              V centred = load(job.x + offset, count) - splat(mean);
              if (count < lanes<T>)
                centred = hn::IfThenElseZero(hn::FirstN(Tag<T>(), static_cast<std::size_t>(count)), centred);
              sum += centred * centred;
            })
            .first;
    const T inverse = 1 / std::sqrt(variance + static_cast<T>(job.grouping.epsilon));
    job.statistics[2 * number] = mean;
    job.statistics[2 * number + 1] = inverse;
    group.for_each([&](Index offset, Index channel, auto count) SPOOL_INLINE {
      const V standard = (load(job.x + offset, count) - splat(mean)) * splat(inverse);
      store(hn::MulAdd(standard, load(job.gamma + channel, count), load(job.beta + channel, count)),
            job.y + offset, count);
    });
  });
}

template <class T>
void execute(const GroupNormGradient<T> job) {
  using V = Vec<T>;
  for_each_group<T>(job.grouping, job.samples, [&](const Group<T>& group, Index number) SPOOL_INLINE {
    const V mean = splat(job.statistics[2 * number]);
    const V inverse = splat(job.statistics[2 * number + 1]);
    // Through the mean and the variance, each input also moves every other output of its group.
    const std::pair<T, T> shared =
        group.means([&](V& sum, V& product, Index offset, Index channel, auto count) SPOOL_INLINE {
          const V scaled = load(job.dy + offset, count) * load(job.gamma + channel, count);
          sum += scaled;
          product += scaled * (load(job.x + offset, count) - mean) * inverse;
        });
    // Channels come first here, so that their sums stay in registers.
    const Grouping& shape = job.grouping;
    for (Index first = 0; first < shape.cells; first += max_terms) {
      for_each_vector<T>(shape.width, [&](Index at, auto count) SPOOL_INLINE {
        const Index channel = group.first_channel + at;
        const V gamma = load(job.gamma + channel, count);
        V dgamma = splat(T{0});
        V dbeta = dgamma;
        for (Index cell = first; cell < std::min(first + max_terms, shape.cells); ++cell) {
          const Index offset = group.first + cell * shape.groups * shape.width + at;
          const V dy = load(job.dy + offset, count);
          const V standard = (load(job.x + offset, count) - mean) * inverse;
          dgamma = hn::MulAdd(dy, standard, dgamma);
          dbeta += dy;
          store((dy * gamma - splat(shared.first) - standard * splat(shared.second)) * inverse,
                job.dx + offset, count);
        }
        store(load(job.dgamma + channel, count) + dgamma, job.dgamma + channel, count);
        store(load(job.dbeta + channel, count) + dbeta, job.dbeta + channel, count);
      });
    }
  });
}

}  // namespace
}  // namespace spool::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#define SPOOL_JOBS GroupNormJob
#include "spool/kernels/cpu/simd/dispatch-inl.hpp"
