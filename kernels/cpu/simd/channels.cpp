#include "spool/kernels/cpu/simd/channels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/kernels/cpu/simd/channels.cpp"
#include <hwy/foreach_target.h>

#include "spool/kernels/cpu/simd/window/finish-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

/// Calls `step(offsets, column, count)` for each vector's column in a band of rows, where `offsets` is an
/// array of the rows' starts. Taking several rows at once spares most loads of the parameters.
template <class T, class Step>
HWY_INLINE void for_each_band(Rows rows, const Step& step) {
  Index first = 0;
  for (; first + 4 * rows.period <= rows.size; first += 4 * rows.period) {
    const Index offsets[] = {first, first + rows.period, first + 2 * rows.period, first + 3 * rows.period};
    for_each_vector<T>(rows.period,
                       [&](Index column, auto count) SPOOL_INLINE { step(offsets, column, count); });
  }
  for (; first < rows.size; first += rows.period) {
    const Index offsets[] = {first};
    const Index width = std::min(rows.period, rows.size - first);
    for (Index column = 0; column < width; column += lanes<T>)
      step(offsets, column, std::min(lanes<T>, width - column));
  }
}

template <class Offsets>
constexpr int height = std::extent_v<std::remove_reference_t<Offsets>>;

template <class T, class Count>
HWY_INLINE void add_to(T* sums, Vec<T> value, Count count) {
  store(load(sums, count) + value, sums, count);
}

template <class T>
void execute(const ColumnSums<T> job) {
  for_each_band<T>(job.rows, [&](const auto& offsets, Index column, auto count) SPOOL_INLINE {
    const Vec<T> origin = job.squares ? load(job.origin + column, count) : splat(T{0});
    Vec<T> sum = splat(T{0});
    Vec<T> square = sum;
    SPOOL_UNROLL(i, height<decltype(offsets)>) {
      const Vec<T> value = load(job.x + offsets[i] + column, count) - origin;
      sum += value;
      square = hn::MulAdd(value, value, square);
    }
    add_to(job.sums + column, sum, count);
    if (job.squares) add_to(job.squares + column, square, count);
  });
}

template <class T>
void execute(const Normalize<T> job) {
  for_each_band<T>(job.rows, [&](const auto& offsets, Index column, auto count) SPOOL_INLINE {
    constexpr int rows = height<decltype(offsets)>;
    const Vec<T> mean = load(job.mean + column, count);
    Vec<T> values[rows];
    SPOOL_UNROLL(i, rows) values[i] = load(job.x + offsets[i] + column, count) - mean;
    finish_and_store(job.finish, values, job.y, offsets, column, count);
  });
}

/// Calls `step(offset, g, x - mean)` for each row of a band.
template <class T, int Rows, class Count, class Step>
HWY_INLINE void for_each_gradient(const Upstream<T>& from, const Index (&offsets)[Rows], Index column,
                                  Count count, const Step& step) {
  const Vec<T> mean = load(from.mean + column, count);
  const Vec<T> scale = load(from.finish.scale + column, count);
  const Vec<T> bias = load(from.finish.bias + column, count);
  SPOOL_UNROLL(i, Rows) {
    const Index offset = offsets[i] + column;
    const Vec<T> centred = load(from.x + offset, count) - mean;
    Vec<T> gradient = load(from.dy + offset, count);
    if (from.finish.relu) {
      const Vec<T> y = from.y ? load(from.y + offset, count) : centred * scale + bias;
      gradient = hn::IfThenElseZero(hn::And(y > splat(T{0}), y < splat(from.finish.limit)), gradient);
    }
    step(offset, gradient, centred);
  }
}

template <class T>
void execute(const NormalizeSums<T> job) {
  for_each_band<T>(job.rows, [&](const auto& offsets, Index column, auto count) SPOOL_INLINE {
    Vec<T> sum = splat(T{0});
    Vec<T> product = sum;
    for_each_gradient(job.upstream, offsets, column, count,
                      [&](Index at, Vec<T> g, Vec<T> centred) SPOOL_INLINE {
                        sum += g;
                        product = hn::MulAdd(g, centred, product);
                        if (job.passed) store(g, job.passed + at, count);
                      });
    add_to(job.sums + column, sum, count);
    add_to(job.products + column, product, count);
  });
}

template <class T>
void execute(const NormalizeGradient<T> job) {
  for_each_band<T>(job.rows, [&](const auto& offsets, Index column, auto count) SPOOL_INLINE {
    const Vec<T> offset = job.slope ? load(job.offset + column, count) : splat(T{0});
    const Vec<T> slope = job.slope ? load(job.slope + column, count) : offset;
    const Vec<T> scale = load(job.upstream.finish.scale + column, count);
    for_each_gradient(
        job.upstream, offsets, column, count, [&](Index at, Vec<T> g, Vec<T> centred) SPOOL_INLINE {
          store((job.slope ? hn::NegMulAdd(centred, slope, g - offset) : g) * scale, job.dx + at, count);
        });
  });
}

}  // namespace
}  // namespace spool::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#define SPOOL_JOBS ChannelJob
#include "spool/kernels/cpu/simd/dispatch-inl.hpp"
