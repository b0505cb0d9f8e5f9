#include "spool/kernels/cpu/simd/window/product.hpp"

#include <bit>
#include <utility>

#include "spool/kernels/cpu/product/lookahead.hpp"
#include "spool/kernels/cpu/simd/target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/kernels/cpu/simd/window/product.cpp"
#include <hwy/foreach_target.h>

#include "spool/kernels/cpu/simd/bfloat16-inl.hpp"
#include "spool/kernels/cpu/simd/window/finish-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int full_width = panel_vectors(registers);
constexpr int sums_in_flight = 8;  // two FMA units with a latency of four: a smaller tile is no faster
constexpr int max_tile_rows = 8;   // each row takes a general register

/// Where a strip of tiles works: one plane, from one column on.
template <class T>
struct Strip {
  const T* a;
  const T* b;
  T* c;
  Index column;
  Index last_count;  // of the lanes in its last vector
  const T* next_b;   // to prefetch, or null
};

template <int Rows, class T, class Count>
HWY_INLINE void store_sums(const Product<T>& job, Vec<T> (&sums)[Rows], T* c, const Index* outputs,
                           Index column, Count count) {
  if (job.accumulate)
    SPOOL_UNROLL(m, Rows) sums[m] += load(c + column + outputs[m], count);
  finish_and_store(job.finish, sums, c, outputs, column, count);
}

// A tile's multiply, which adds a * b to a sum.

struct Plain {
  template <class V>
  static HWY_INLINE V add(V a, V b, V sum) {
    return hn::MulAdd(a, b, sum);
  }
};

#if HWY_TARGET == HWY_AVX3
/// Highway 1.0 lacks this instruction. It runs only where Target::has_bfloat16.
struct Pairs {
  static HWY_INLINE Vec<float> add(Vec<float> a, Vec<float> b, Vec<float> sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};
#endif

/// Computes `count` register tiles of Rows x Vectors, one below the other.
template <int Rows, int Vectors, class Multiply, class T>
HWY_NOINLINE void tiles(const Product<T>& job, const Strip<T>& strip, const Index* rows, const Index* outputs,
                        Index count, bool fetches_b = false) {
  // Narrow tiles have neither a register nor a load to spare for this.
  constexpr bool looks_ahead = Vectors > 1 && Rows > 1;
  auto [ahead, ahead_step] = !looks_ahead ? Lookahead::Stream{}
                             : fetches_b
                                 ? Lookahead::Stream{reinterpret_cast<const std::byte*>(strip.next_b),
                                                     ceil_div(job.b.row_step * Index{sizeof(T)}, count)}
                                 : Lookahead::take(count * job.depth_count, registers == 32 ? 64 : 24);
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
      if constexpr (looks_ahead) __builtin_prefetch(ahead += ahead_step, 0, 2);
      Vec<T> weights[Vectors];
      SPOOL_UNROLL(v, Vectors)
        weights[v] = load(b + v / full_width * job.b.panel_step + v % full_width * lanes<T>);
      SPOOL_UNROLL(m, Rows) {
        SPOOL_UNROLL(v, Vectors) {
          const Vec<T> value = splat(a[m][*k]);
          sums[v][m] = Multiply::add(value, weights[v], sums[v][m]);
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
template <int Vectors, class Multiply, class T>
void cover_rows(const Product<T>& job, const Strip<T>& strip, Index vectors) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return cover_rows<Vectors - 1, Multiply>(job, strip, vectors);
  }
  constexpr int tall = std::min<int>(max_tile_rows, (registers - Vectors - 1) / Vectors);
  constexpr int low = ceil_div(sums_in_flight, Vectors);

  Index whole = job.row_count / tall;
  const Index rest = job.row_count % tall;
  if (whole > 0 && rest > 0 && rest + tall <= 2 * low) --whole;
  // The first tiles fetch the next panel, at a pace that memory can keep.
  const Index fetching = strip.next_b ? std::min(whole, Vectors * lanes<T> * Index{sizeof(T)} / 16) : 0;
  if (fetching > 0) tiles<tall, Vectors, Multiply>(job, strip, job.rows, job.outputs, fetching, true);
  if (whole > fetching)
    tiles<tall, Vectors, Multiply>(job, strip, job.rows + fetching * tall, job.outputs + fetching * tall,
                                   whole - fetching);

  // The last tiles repeat the last row, which stores the same result twice.
  for (Index first = whole * tall; first < job.row_count;) {
    const Index left = job.row_count - first;
    Index rows[tall];
    Index outputs[tall];
    for (Index m = 0; m < tall; ++m) {
      rows[m] = job.rows[first + std::min(m, left - 1)];
      outputs[m] = job.outputs[first + std::min(m, left - 1)];
    }
    const bool fits_tall = std::cmp_greater(left, low) && std::cmp_less(left, tall);
    (fits_tall ? tiles<tall, Vectors, Multiply, T> : tiles<low, Vectors, Multiply, T>)(job, strip, rows,
                                                                                       outputs, 1, false);
    first += fits_tall ? tall : low;
  }
}

/// A lone row finds enough independent sums only across several panels.
template <int Vectors, class Multiply, class T>
void cover_lone_row(const Product<T>& job, const Strip<T>& strip, Index vectors) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return cover_lone_row<Vectors - 1, Multiply>(job, strip, vectors);
  }
  tiles<1, Vectors, Multiply>(job, strip, job.rows, job.outputs, 1);
}

template <class Multiply, class T>
void cover_panels(const Product<T>& job) {
  constexpr Index panel = full_width * lanes<T>;
  for (Index plane = 0; plane < job.planes.count; ++plane) {
    for (Index column = 0; column < job.columns;) {
      const bool lone = job.row_count == 1;
      const Index width = std::min(job.columns - column, lone ? sums_in_flight * lanes<T> : panel);
      const Index vectors = ceil_div(width, lanes<T>);
      const T* const first_b = job.b.data + plane * job.planes.b_step;
      const T* const b = first_b + column / panel * job.b.panel_step;
      const T* const next_b = job.next_b == nullptr          ? nullptr
                              : column + width < job.columns ? b + job.b.panel_step
                              : plane + 1 < job.planes.count ? first_b + job.planes.b_step
                                                             : job.next_b;
      const Strip<T> strip{job.a + plane * job.planes.a_step, b,
                           job.c + plane * job.planes.c_step, column,
                           width - (vectors - 1) * lanes<T>,  next_b};
      if (lone) {
        cover_lone_row<sums_in_flight, Multiply>(job, strip, vectors);
      } else {
        cover_rows<full_width, Multiply>(job, strip, vectors);
      }
      column += width;
    }
  }
}

constexpr std::uint32_t upper_half = 0xFFFF0000;

/// A product of pairs by plain arithmetic, so that every processor can test what leads up to it.
void emulate_pairs(const Product<float>& job) {
  const auto dot = [](float a, float b, float sum) {
    const auto x = std::bit_cast<std::uint32_t>(a);
    const auto y = std::bit_cast<std::uint32_t>(b);
    sum += std::bit_cast<float>(x & upper_half) * std::bit_cast<float>(y & upper_half);
    return sum + std::bit_cast<float>(x << 16) * std::bit_cast<float>(y << 16);
  };
  constexpr Index panel = full_width * lanes<float>;
  for (Index plane = 0; plane < job.planes.count; ++plane) {
    for (Index m = 0; m < job.row_count; ++m) {
      for (Index n = 0; n < job.columns; ++n) {
        const float* const a = job.a + plane * job.planes.a_step + job.rows[m];
        const float* const b =
            job.b.data + plane * job.planes.b_step + n / panel * job.b.panel_step + n % panel;
        float sum = 0;
        for (Index k = 0; k < job.depth_count; ++k) sum = dot(a[job.depth[k]], b[k * job.b.row_step], sum);
        Vec<float> sums[]{splat(sum)};
        store_sums(job, sums, job.c + plane * job.planes.c_step, job.outputs + m, n, Index{1});
      }
    }
  }
}

template <class T>
void execute(const Product<T>& job) {
  if constexpr (std::is_same_v<T, float>) {
#if HWY_TARGET == HWY_AVX3
    if (job.pairs && target().has_bfloat16) return cover_panels<Pairs>(job);
#endif
    if (job.pairs) return emulate_pairs(job);
  }
  cover_panels<Plain>(job);
}

constexpr Index fetched_ahead = 1024;

template <class T>
void execute(const PairNeighbours<T> job) {
  if constexpr (std::is_same_v<T, float>) {
    for (Index run = 0; run < job.count; ++run) {
      const T* const from = job.from + run * job.step;
      auto* const to = reinterpret_cast<Bfloat16*>(job.to + run * ceil_div(job.size, 2));
      for_each_vector<T>(job.size, [&](Index i, auto count) SPOOL_INLINE {
        __builtin_prefetch(from + i + fetched_ahead);
        store_rounded(load(from + i, count), to + i, count);
      });
      if (job.size % 2 == 1) to[job.size] = 0;
    }
  }
}

template <class T>
void execute(const PairRows<T> job) {
  if constexpr (std::is_same_v<T, float>) {
    for (Index row = 0; row < job.count; ++row) {
      for_each_vector<T>(job.width, [&](Index i, auto count) SPOOL_INLINE {
        const auto read = [&](const T* from) SPOOL_INLINE {
          __builtin_prefetch(from + row * job.step + i + fetched_ahead);
          return load(from + row * job.step + i, count);
        };
        const Vec<T> pairs = begin_pairs(read(job.first));
        store(job.second ? end_pairs(pairs, read(job.second)) : pairs, job.to + row * job.width + i, count);
      });
    }
  }
}

/// Elements in a block of 128 bits, within which lanes interleave.
template <class T>
constexpr Index block_lanes = std::min<Index>(lanes<T>, 16 / sizeof(T));

/// A vector whose block i comes from `from + columns[i * block_lanes]`.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_blocks(D d, const T* from, const Index* columns) {
  if constexpr (hn::MaxLanes(D()) == block_lanes<T>) {
    return hn::LoadU(d, from + *columns);
  } else {
    const hn::Half<D> half;
    return Combine(d, load_blocks(half, from, columns + hn::MaxLanes(half)),
                   load_blocks(half, from, columns));
  }
}

/// Packs a vector of columns for block_lanes rows that lie side by side in the source.
template <class T>
HWY_INLINE void transpose(const T* from, const Index* columns, T* to, Index row_step) {
  constexpr int size = block_lanes<T>;
  Vec<T> lines[size];
  SPOOL_UNROLL(i, size) lines[i] = load_blocks(Tag<T>(), from, columns + i);
  if constexpr (size > 1) {
    SPOOL_UNROLL(round, size / 2) {
      Vec<T> mixed[size];
      SPOOL_UNROLL(i, size / 2) {
        mixed[2 * i] = InterleaveLower(Tag<T>(), lines[i], lines[i + size / 2]);
        mixed[2 * i + 1] = InterleaveUpper(Tag<T>(), lines[i], lines[i + size / 2]);
      }
      SPOOL_UNROLL(i, size) lines[i] = mixed[i];
    }
  }
  SPOOL_UNROLL(i, size) store(lines[i], to + i * row_step);
}

template <class T>
void execute(const Pack<T> job) {
  constexpr std::size_t panel = full_width * lanes<T>;
  const auto destination = [&](Index k, Index n) {
    const auto column = static_cast<std::size_t>(n);
    return job.to + k * job.row_step + static_cast<Index>(column / panel) * job.panel_step + column % panel;
  };
  if (job.columns == nullptr) {
    for (Index k = 0; k < job.row_count; ++k) {
      const T* from = job.from + job.rows[k];
      const T* later = job.from + job.rows[std::min(k + 4, job.row_count - 1)];  // rows apart hide the stream
      for_each_vector<T>(job.column_count, [&](Index n, auto count) SPOOL_INLINE {
        __builtin_prefetch(later + n);
        store(load(from + n, count), destination(k, n));
      });
    }
    return;
  }
  for (Index n = 0; n < job.column_count; n += lanes<T>) {
    Index columns[lanes<T>];
    for (Index i = 0; i < lanes<T>; ++i) columns[i] = job.columns[std::min(n + i, job.column_count - 1)];
    if (std::adjacent_find(columns, columns + lanes<T>, [](Index a, Index b) { return b != a + 1; }) ==
        columns + lanes<T>) {
      for (Index k = 0; k < job.row_count; ++k)
        store(load(job.from + job.rows[k] + *columns), destination(k, n));
      continue;
    }
    for (Index k = 0; k < job.row_count;) {
      const T* from = job.from + job.rows[k];
      bool adjacent = k + block_lanes<T> <= job.row_count;
      SPOOL_UNROLL(i, block_lanes<T>) adjacent = adjacent && job.rows[k + i] == job.rows[k] + i;
      if (adjacent) {
        transpose(from, columns, destination(k, n), job.row_step);
      } else {
        for (Index i = 0; i < lanes<T>; ++i) destination(k, n)[i] = from[columns[i]];
      }
      k += adjacent ? block_lanes<T> : 1;
    }
  }
}

}  // namespace
}  // namespace spool::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#define SPOOL_JOBS ProductJob
#include "spool/kernels/cpu/simd/dispatch-inl.hpp"
