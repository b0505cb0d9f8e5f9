#include "spool/kernels/cpu/simd/product.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/kernels/cpu/simd/product.cpp"
#include <hwy/foreach_target.h>

#include "spool/kernels/cpu/simd/finish-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int full_width = panel_vectors(registers);
constexpr int sums_in_flight = 8;  // two FMA units with a latency of four: a smaller tile is no faster
constexpr int max_tile_rows = 10;  // each row takes a general register

/// Where a strip of tiles works: one plane, from one column on.
template <class T>
struct Strip {
  const T* a;
  const T* b;
  T* c;
  Index column;
  Index last_count;  // of the lanes in its last vector
};

template <int Rows, class T, class Count>
HWY_INLINE void store_sums(const Product<T>& job, Vec<T> (&sums)[Rows], T* c, const Index* outputs,
                           Index column, Count count) {
  if (job.accumulate)
    SPOOL_UNROLL(m, Rows) sums[m] += load(c + column + outputs[m], count);
  finish_and_store(job.finish, sums, c, outputs, column, count);
}

/// Computes `count` register tiles of Rows x Vectors, one below the other.
template <int Rows, int Vectors, bool Depthwise, class T>
HWY_NOINLINE void tiles(const Product<T>& job, const Strip<T>& strip, const Index* rows, const Index* outputs,
                        Index count) {
  for (; count > 0; --count, rows += Rows, outputs += Rows) {
    const T* a[Rows];
    Vec<T> sums[Vectors][Rows];
    SPOOL_UNROLL(m, Rows) {
      a[m] = strip.a + rows[m];
      asm("" : "+r"(a[m]));  // or the compiler adds the base again at every step
      SPOOL_UNROLL(v, Vectors) sums[v][m] = splat(T{0});
    }

    const T* b = strip.b;
    for (const Index *k = job.depth, *end = k + job.depth_count; k != end; ++k, b += job.b.row_step) {
      Vec<T> weights[Vectors];
      SPOOL_UNROLL(v, Vectors)
        weights[v] = load(b + v / full_width * job.b.panel_step + v % full_width * lanes<T>);
      SPOOL_UNROLL(m, Rows) {
        SPOOL_UNROLL(v, Vectors) {
          const Vec<T> value = Depthwise ? load(a[m] + *k + v * lanes<T>) : splat(a[m][*k]);
          sums[v][m] = hn::MulAdd(value, weights[v], sums[v][m]);
        }
      }
    }

    SPOOL_UNROLL(v, Vectors) {
      const Index column = strip.column + v * lanes<T>;
      if (v + 1 < Vectors || strip.last_count == lanes<T>) {
        store_sums(job, sums[v], strip.c, outputs, column, Whole<T>());
      } else {
        store_sums(job, sums[v], strip.c, outputs, column, strip.last_count);
      }
    }
  }
}

/// Covers all rows of a strip with tall tiles, and with short ones where that wastes less.
template <int Vectors, bool Depthwise, class T>
void cover_rows(const Product<T>& job, const Strip<T>& strip, Index vectors) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return cover_rows<Vectors - 1, Depthwise>(job, strip, vectors);
  }
  constexpr int tall = std::min<int>(max_tile_rows, (registers - Vectors - 1) / Vectors);
  constexpr int low = ceil_div(sums_in_flight, Vectors);

  Index whole = job.row_count / tall;
  const Index rest = job.row_count % tall;
  if (whole > 0 && rest > 0 && rest + tall <= 2 * low) --whole;
  if (whole > 0) tiles<tall, Vectors, Depthwise>(job, strip, job.rows, job.outputs, whole);

  // The last tiles repeat the last row, which stores the same result twice.
  for (Index first = whole * tall; first < job.row_count;) {
    const Index left = job.row_count - first;
    Index rows[tall];
    Index outputs[tall];
    for (Index m = 0; m < tall; ++m) {
      rows[m] = job.rows[first + std::min(m, left - 1)];
      outputs[m] = job.outputs[first + std::min(m, left - 1)];
    }
    const bool fits_tall = left > low && left < tall;
    (fits_tall ? tiles<tall, Vectors, Depthwise, T> : tiles<low, Vectors, Depthwise, T>)(job, strip, rows,
                                                                                         outputs, 1);
    first += fits_tall ? tall : low;
  }
}

template <class T>
void execute(const Product<T>& job) {
  constexpr Index panel = full_width * lanes<T>;
  for (Index plane = 0; plane < job.planes.count; ++plane) {
    for (Index column = 0; column < job.columns;) {
      // A lone row finds enough independent sums only across several panels.
      const bool lone =
          job.row_count == 1 && !job.depthwise && job.columns - column > (sums_in_flight - 1) * lanes<T>;
      const Index width = std::min(job.columns - column, lone ? sums_in_flight * lanes<T> : panel);
      const Index vectors = ceil_div(width, lanes<T>);
      const Strip<T> strip{job.a + plane * job.planes.a_step + (job.depthwise ? column : 0),
                           job.b.data + plane * job.planes.b_step + column / panel * job.b.panel_step,
                           job.c + plane * job.planes.c_step, column, width - (vectors - 1) * lanes<T>};
      if (lone) {
        tiles<1, sums_in_flight, false>(job, strip, job.rows, job.outputs, 1);
      } else if (job.depthwise) {
        cover_rows<full_width, true>(job, strip, vectors);
      } else {
        cover_rows<full_width, false>(job, strip, vectors);
      }
      column += width;
    }
  }
}

template <class T>
void execute(const Pack<T>& job) {
  constexpr Index panel = full_width * lanes<T>;
  for (Index k = 0; k < job.row_count; ++k) {
    const T* from = job.from + job.rows[k];
    T* to = job.to + k * job.row_step;
    for_each_vector<T>(job.columns, [&](Index n, auto count) SPOOL_INLINE {
      store(load(from + n, count), to + n / panel * job.panel_step + n % panel);
    });
  }
}

}  // namespace

void run_product(const ProductJob& job) {
  std::visit([](const auto& each) { execute(each); }, job);
}

}  // namespace spool::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::kernels::cpu::simd {
HWY_EXPORT(run_product);
void run(const ProductJob& job) { HWY_DYNAMIC_DISPATCH(run_product)(job); }
}  // namespace spool::kernels::cpu::simd
#endif
