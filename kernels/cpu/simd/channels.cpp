#include "spool/kernels/cpu/simd/channels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/kernels/cpu/simd/channels.cpp"
#include <hwy/foreach_target.h>

#include "spool/kernels/cpu/simd/bfloat16-inl.hpp"
#include "spool/kernels/cpu/simd/window/finish-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

/// Where some rows start.
template <int Height>
struct Band {
  Index x[Height];
  Index y[Height];
};

/// Calls `step(band, column, count)` for each vector's column in a band of rows. Taking several rows at once
/// spares most loads of the parameters.
template <class T, class Step>
HWY_INLINE void for_each_band(Rows rows, const Step& step) {
  Index x = 0;
  Index y = 0;
  for (; x + 4 * rows.period <= rows.size; x += 4 * rows.period, y += 4 * rows.y_period) {
    Band<4> band;
    SPOOL_UNROLL(i, 4) {
      band.x[i] = x + i * rows.period;
      band.y[i] = y + i * rows.y_period;
    }
    for_each_vector<T>(rows.period,
                       [&](Index column, auto count) SPOOL_INLINE { step(band, column, count); });
  }
  for (; x < rows.size; x += rows.period, y += rows.y_period) {
    const Index width = std::min(rows.period, rows.size - x);
    for (Index column = 0; column < width; column += lanes<T>)
      step(Band<1>{{x}, {y}}, column, std::min(lanes<T>, width - column));
  }
}

/// Fetches the rows of a later band in their order in memory, which a band's own order hides from the
/// processor.
template <class T, class Element, int Height>
HWY_INLINE void fetch_ahead(const Element* values, const Index (&rows)[Height], Index column) {
  constexpr Index distance = 4096 / sizeof(Element);
  const Element* const later = values + rows[Height - 1] + distance + column * Height;
  SPOOL_UNROLL(i, Height) {
    if (i * lanes<T> * Index{sizeof(Element)} % 64 == 0) __builtin_prefetch(later + i * lanes<T>);
  }
}

template <class T, int Height, class Count>
HWY_INLINE void load_band(Stored<const T> from, const Index (&rows)[Height], Index column, Count count,
                          Vec<T> (&values)[Height]) {
  if constexpr (std::is_same_v<T, float>) {
    if (from.narrow) {
      fetch_ahead<T>(from.narrow, rows, column);
      SPOOL_UNROLL(i, Height) values[i] = load_widened(from.narrow + rows[i] + column, count);
      return;
    }
  }
  fetch_ahead<T>(from.wide, rows, column);
  SPOOL_UNROLL(i, Height) values[i] = load(from.wide + rows[i] + column, count);
}

/// Leaves in `values` what it stored, so that sums of them agree with later passes.
template <class T, int Height, class Count>
HWY_INLINE void store_band(Stored<T> to, const Index (&rows)[Height], Index column, Count count,
                           Vec<T> (&values)[Height]) {
  if constexpr (std::is_same_v<T, float>) {
    if (to.narrow) {
      fetch_ahead<T>(to.narrow, rows, column);
      SPOOL_UNROLL(i, Height) values[i] = store_rounded(values[i], to.narrow + rows[i] + column, count);
    }
  }
  if (!to.wide) return;
  fetch_ahead<T>(to.wide, rows, column);
  SPOOL_UNROLL(i, Height) store(values[i], to.wide + rows[i] + column, count);
}

template <class T, class Count>
HWY_INLINE void add_to(T* sums, Vec<T> value, Count count) {
  store(load(sums, count) + value, sums, count);
}

template <class T>
void execute(const ColumnSums<T> job) {
  for_each_band<T>(job.rows,
                   [&]<int Height>(const Band<Height>& band, Index column, auto count) SPOOL_INLINE {
                     const Vec<T> origin = job.squares ? load(job.origin + column, count) : splat(T{0});
                     Vec<T> sum = splat(T{0});
                     Vec<T> square = sum;
                     Vec<T> values[Height];
                     SPOOL_UNROLL(i, Height) values[i] = load(job.x + band.x[i] + column, count);
                     store_band<T>({nullptr, job.rounded}, band.x, column, count, values);
                     SPOOL_UNROLL(i, Height) {
                       const Vec<T> value = values[i] - origin;
                       sum += value;
                       square = hn::MulAdd(value, value, square);
                     }
                     add_to(job.sums + column, sum, count);
                     if (job.squares) add_to(job.squares + column, square, count);
                   });
}

template <class T>
void execute(const Normalize<T> job) {
  for_each_band<T>(job.rows,
                   [&]<int Height>(const Band<Height>& band, Index column, auto count) SPOOL_INLINE {
                     const Vec<T> mean = load(job.mean + column, count);
                     if (job.finish.residual) {
                       fetch_ahead<T>(job.finish.residual, band.y, column);
                       fetch_ahead<T>(job.y, band.y, column);
                     }
                     Vec<T> values[Height];
                     load_band(job.x, band.x, column, count, values);
                     SPOOL_UNROLL(i, Height) values[i] -= mean;
                     finish_and_store(job.finish, values, job.y, band.y, column, count);
                   });
}

/// Gives g and x - mean for each row of a band.
template <class T, int Height, class Count>
HWY_INLINE void load_upstream(const Upstream<T>& from, const Band<Height>& band, Index column, Count count,
                              Vec<T> (&g)[Height], Vec<T> (&centred)[Height]) {
  load_band(from.x, band.x, column, count, centred);
  load_band(from.dy, band.y, column, count, g);
  const Vec<T> mean = load(from.mean + column, count);
  SPOOL_UNROLL(i, Height) centred[i] -= mean;
  if (!from.finish.relu) return;
  if (from.y) fetch_ahead<T>(from.y, band.y, column);
  const Vec<T> scale = load(from.finish.scale + column, count);
  const Vec<T> bias = load(from.finish.bias + column, count);
  SPOOL_UNROLL(i, Height) {
    const Vec<T> y = from.y ? load(from.y + band.y[i] + column, count) : hn::MulAdd(centred[i], scale, bias);
    g[i] = hn::IfThenElseZero(hn::And(y > splat(T{0}), y < splat(from.finish.limit)), g[i]);
  }
}

template <class T>
void execute(const NormalizeSums<T> job) {
  for_each_band<T>(job.rows,
                   [&]<int Height>(const Band<Height>& band, Index column, auto count) SPOOL_INLINE {
                     Vec<T> g[Height];
                     Vec<T> centred[Height];
                     load_upstream(job.upstream, band, column, count, g, centred);
                     store_band(job.passed, band.y, column, count, g);
                     Vec<T> sum = splat(T{0});
                     Vec<T> product = sum;
                     SPOOL_UNROLL(i, Height) {
                       sum += g[i];
                       product = hn::MulAdd(g[i], centred[i], product);
                     }
                     add_to(job.sums + column, sum, count);
                     add_to(job.products + column, product, count);
                   });
}

template <class T>
void execute(const NormalizeGradient<T> job) {
  for_each_band<T>(
      job.rows, [&]<int Height>(const Band<Height>& band, Index column, auto count) SPOOL_INLINE {
        if (job.addend) fetch_ahead<T>(job.addend, band.x, column);
        const Vec<T> offset = job.slope ? load(job.offset + column, count) : splat(T{0});
        const Vec<T> slope = job.slope ? load(job.slope + column, count) : offset;
        const Vec<T> scale = load(job.upstream.finish.scale + column, count);
        Vec<T> g[Height];
        Vec<T> centred[Height];
        load_upstream(job.upstream, band, column, count, g, centred);
        SPOOL_UNROLL(i, Height) {
          const Index at = band.x[i] + column;
          const Vec<T> dx = (job.slope ? hn::NegMulAdd(centred[i], slope, g[i] - offset) : g[i]) * scale;
          store(job.addend ? dx + load(job.addend + at, count) : dx, job.dx + at, count);
        }
      });
}

}  // namespace
}  // namespace spool::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#define SPOOL_JOBS ChannelJob
#include "spool/kernels/cpu/simd/dispatch-inl.hpp"
