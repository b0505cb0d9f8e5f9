#include "spool/kernels/cpu/simd/reduce.hpp"

#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/kernels/cpu/simd/reduce.cpp"
#include <hwy/foreach_target.h>

#include "spool/kernels/cpu/simd/elementwise/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

template <Reduction kind, class T>
constexpr T identity = kind == Reduction::sum    ? 0
                       : kind == Reduction::prod ? 1
                       : kind == Reduction::max  ? -std::numeric_limits<T>::infinity()
                                                 : std::numeric_limits<T>::infinity();

template <Reduction kind, class V>
HWY_INLINE V combine(V a, V b) {
  if constexpr (kind == Reduction::sum) return a + b;
  if constexpr (kind == Reduction::prod) return a * b;
  // The bitwise OR of a NaN and any number is still a NaN.
  const V nan_in_b = hn::IfThenElseZero(hn::IsNaN(b), b);
  return hn::Or(kind == Reduction::max ? at_least(a, b) : at_most(a, b), nan_in_b);
}

template <Reduction kind, class D>
HWY_INLINE hn::TFromD<D> combine_lanes(D /*d*/, hn::Vec<D> value) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::GetLane(value);
  } else {
    const hn::Half<D> half;
    return combine_lanes<kind>(half, combine<kind>(hn::LowerHalf(half, value), UpperHalf(half, value)));
  }
}

/// Combines `term(offset, count)` over the vectors of `size` elements.
template <Reduction kind, class T, class Term>
HWY_INLINE T combine_terms(Index size, const Term& term) {
  constexpr Index n = lanes<T>;
  const Vec<T> neutral = splat(identity<kind, T>);
  Vec<T> total = neutral;
  Index i = 0;
  for (; i + 4 * n <= size; i += 4 * n) {
    const Vec<T> front = combine<kind>(term(i, Whole<T>()), term(i + n, Whole<T>()));
    const Vec<T> back = combine<kind>(term(i + 2 * n, Whole<T>()), term(i + 3 * n, Whole<T>()));
    total = combine<kind>(total, combine<kind>(front, back));
  }
  for (; i + n <= size; i += n) total = combine<kind>(total, term(i, Whole<T>()));
  if (i < size) {
    const auto is_real = hn::FirstN(Tag<T>(), static_cast<std::size_t>(size - i));
    total = combine<kind>(total, hn::IfThenElse(is_real, term(i, size - i), neutral));
  }
  return combine_lanes<kind>(Tag<T>(), total);
}

template <Reduction kind, class T>
HWY_INLINE T combine_row(const T* x, Index size) {
  return combine_terms<kind, T>(size, [x](Index i, auto count) SPOOL_INLINE { return load(x + i, count); });
}

/// Combines rows into `y`, four at a time, reading memory in order.
template <Reduction kind, class T>
HWY_NOINLINE void accumulate(const T* x, Index rows, Index width, Index stride, T* y) {
  for (; rows >= 4; rows -= 4, x += 4 * stride) {
    for_each_vector<T>(width, [=](Index i, auto count) SPOOL_INLINE {
      const Vec<T> front = combine<kind>(load(x + i, count), load(x + stride + i, count));
      const Vec<T> back = combine<kind>(load(x + 2 * stride + i, count), load(x + 3 * stride + i, count));
      store(combine<kind>(load(y + i, count), combine<kind>(front, back)), y + i, count);
    });
  }
  for (; rows > 0; --rows, x += stride) {
    for_each_vector<T>(width, [=](Index i, auto count) SPOOL_INLINE {
      store(combine<kind>(load(y + i, count), load(x + i, count)), y + i, count);
    });
  }
}

template <Reduction kind, class T>
void reduce(const Reduce<T>& job) {
  const auto [reduction, x, y, count, rows, width, stride] = job;
  if (stride == 1) {
    for (Index i = 0; i < count; ++i) y[i] = combine_row<kind>(x + i * rows, rows);
    return;
  }
  // Narrow rows would leave lanes idle, so `fold` of them are treated as one wide row.
  constexpr Index fold = 16;
  constexpr Index narrow = 32;
  const bool folds = stride < narrow && width == stride && rows >= 4 * fold;
  std::fill_n(y, count * width, identity<kind, T>);
  for (Index i = 0; i < count; ++i) {
    const T* block = x + i * rows * stride;
    if (folds) {
      HWY_ALIGN T wide[fold * narrow];
      std::fill_n(wide, fold * width, identity<kind, T>);
      accumulate<kind>(block, rows / fold, fold * width, fold * width, wide);
      accumulate<kind>(block + rows / fold * fold * width, 1, rows % fold * width, 0, wide);
      accumulate<kind>(wide, fold, width, width, y + i * width);
    } else {
      accumulate<kind>(block, rows, width, stride, y + i * width);
    }
  }
}

template <class T>
void execute(const Reduce<T>& job) {
  switch (job.reduction) {
    case Reduction::sum: return reduce<Reduction::sum>(job);
    case Reduction::prod: return reduce<Reduction::prod>(job);
    case Reduction::max: return reduce<Reduction::max>(job);
    case Reduction::min: return reduce<Reduction::min>(job);
  }
}

/// Sets each of `size` elements to `value(offset, count)`.
template <class T, class Value>
HWY_INLINE void assign(T* y, Index size, const Value& value) {
  for_each_vector<T>(size, [&](Index i, auto count) SPOOL_INLINE { store(value(i, count), y + i, count); });
}

/// Each step runs over several rows before the next begins, so short rows do not wait on one another, and
/// the exponentials fill whole vectors.
template <class T>
void execute(const Softmax<T>& job) {
  constexpr Index most_rows = 64;
  const Index width = job.width;
  const Index step = std::clamp<Index>(2048 / width, 1, most_rows);
  for (Index first = 0; first < job.rows; first += step) {
    const Index rows = std::min(step, job.rows - first);
    const T* x = job.x + first * width;
    T* y = job.y + first * width;
    T largest[most_rows];
    T totals[most_rows];
    reduce<Reduction::max>(Reduce<T>{{}, x, largest, rows, width, 1, 1});
    for (Index row = 0; row < rows; ++row) {
      assign(y + row * width, width,
             [in = x + row * width, top = splat(largest[row])](Index i, auto count)
                 SPOOL_INLINE { return load(in + i, count) - top; });
    }
    assign(y, rows * width, [y](Index i, auto count) SPOOL_INLINE { return exp(load(y + i, count)); });
    reduce<Reduction::sum>(Reduce<T>{{}, y, totals, rows, width, 1, 1});
    assign(totals, rows, [&](Index i, auto count) SPOOL_INLINE {
      return job.logarithm ? log(load(totals + i, count)) : splat<T>(1) / load(totals + i, count);
    });
    for (Index row = 0; row < rows; ++row, x += width, y += width) {
      const Vec<T> top = splat(largest[row]);
      const Vec<T> total = splat(totals[row]);
      if (job.logarithm) {
        assign(y, width, [&](Index i, auto count) SPOOL_INLINE { return load(x + i, count) - top - total; });
      } else {
        assign(y, width, [&](Index i, auto count) SPOOL_INLINE { return load(y + i, count) * total; });
      }
    }
  }
}

template <class T>
void execute(const SoftmaxGradient<T>& job) {
  const Index width = job.width;
  for (Index row = 0; row < job.rows; ++row) {
    const T* y = job.y + row * width;
    const T* dy = job.dy + row * width;
    if (job.logarithm) {
      const Vec<T> total = splat(combine_row<Reduction::sum>(dy, width));
      assign(job.dx + row * width, width, [&](Index i, auto count) SPOOL_INLINE {
        return hn::NegMulAdd(exp(load(y + i, count)), total, load(dy + i, count));
      });
    } else {
      const Vec<T> total = splat(combine_terms<Reduction::sum, T>(
          width, [&](Index i, auto count) SPOOL_INLINE { return load(y + i, count) * load(dy + i, count); }));
      assign(job.dx + row * width, width, [&](Index i, auto count) SPOOL_INLINE {
        return load(y + i, count) * (load(dy + i, count) - total);
      });
    }
  }
}

}  // namespace
}  // namespace spool::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#define SPOOL_JOBS ReduceJob
#include "spool/kernels/cpu/simd/dispatch-inl.hpp"
