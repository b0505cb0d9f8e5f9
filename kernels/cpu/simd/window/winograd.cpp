#include "spool/kernels/cpu/simd/window/winograd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/kernels/cpu/simd/window/winograd.cpp"
#include <hwy/foreach_target.h>

#include "spool/kernels/cpu/simd/bfloat16-inl.hpp"
#include "spool/kernels/cpu/simd/window/finish-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int points = winograd_size;
constexpr double near2 = near_point * near_point;
constexpr double far2 = far_point * far_point;

/// factor * x + y
template <class V>
HWY_INLINE V axpy(double factor, V x, V y) {
  return hn::MulAdd(splat(static_cast<hn::TFromV<V>>(factor)), x, y);
}

/// Spreads a line of cells over the six points: 0, near, -near, far, -far, infinity.
template <int Size, class V>
HWY_INLINE void spread(const V (&d)[Size], V (&at)[points]) {
  const auto mirrored = [&](int first, double point, V even, V odd) SPOOL_INLINE {
    at[first] = axpy(point, odd, even);
    at[first + 1] = axpy(-point, odd, even);
  };
  if constexpr (Size == points) {  // an input: the transpose of interpolation
    at[0] = axpy(near2 * far2, d[0], axpy(-near2 - far2, d[2], d[4]));
    at[5] = axpy(near2 * far2, d[1], axpy(-near2 - far2, d[3], d[5]));
    mirrored(1, near_point, axpy(-far2, d[2], d[4]), axpy(-far2, d[1], d[3]));
    mirrored(3, far_point, axpy(-near2, d[2], d[4]), axpy(-near2, d[1], d[3]));
  } else {  // an output's gradient: evaluation of the polynomial with these coefficients
    const auto terms = [&](int first, double square) SPOOL_INLINE {
      return first + 2 < Size ? axpy(square, d[(first + 2) % Size], d[first]) : d[first];
    };
    at[0] = d[0];
    at[5] = d[Size - 1];
    mirrored(1, near_point, terms(0, near2), terms(1, near2));
    mirrored(3, far_point, terms(0, far2), terms(1, far2));
  }
}

/// The transpose of evaluation: cell i is the sum of the values, each times its point to the power i.
template <int Size, class V>
HWY_INLINE void gather(const V (&at)[points], V (&y)[Size]) {
  const V near[] = {at[1] + at[2], at[1] - at[2]};
  const V far[] = {at[3] + at[4], at[3] - at[4]};
  constexpr double near_powers[] = {1, near_point, near2, near2 * near_point};
  constexpr double far_powers[] = {1, far_point, far2, far2 * far_point};
  y[0] = at[0] + near[0] + far[0];
  SPOOL_UNROLL(before, Size - 1) {
    const int i = before + 1;
    const V rest = i == Size - 1 ? axpy(far_powers[i], far[i % 2], at[5])
                                 : far[i % 2] * splat(static_cast<hn::TFromV<V>>(far_powers[i]));
    y[i] = axpy(near_powers[i], near[i % 2], rest);
  }
}

/// How a vector goes into a plane: as it is, or rounded to bfloat16 in one of three ways.
enum class Form { whole, neighbours, first_halves, second_halves };

/// Stores the values `step` apart. `Form::neighbours` leaves out `lead` halves at each place.
template <class T>
HWY_INLINE void store_line(const Vec<T> (&values)[points], T* to, Index step, Form form, Index lead = 0) {
  const auto for_each = [&](const auto& put) SPOOL_INLINE {
    SPOOL_UNROLL(i, points) {
      put(values[i]);
      to += step;
      asm("" : "+r"(to));  // or the compiler keeps a table of the offsets in memory
    }
  };
  if constexpr (std::is_same_v<T, float>) {
    if (form == Form::neighbours)
      return for_each([&](Vec<T> x)
                          SPOOL_INLINE { store_rounded(x, reinterpret_cast<Bfloat16*>(to) + lead); });
    if (form == Form::first_halves)
      return for_each([&](Vec<T> x) SPOOL_INLINE { store(begin_pairs(x), to); });
    if (form == Form::second_halves)
      return for_each([&](Vec<T> x) SPOOL_INLINE { store(end_pairs(load(to), x), to); });
  }
  for_each([&](Vec<T> x) SPOOL_INLINE { store(x, to); });
}

template <int Size, bool Square, class T>
void transform(const ToPlanes<T> job) {
  constexpr int height = Square ? Size : 1;
  constexpr int spread_height = Square ? points : 1;
  const Tiles& all = job.tiles;
  T* planes = job.planes;
  const int halving = all.pairing == Pairing::channels ? 1 : 0;
  Form form = halving ? Form::neighbours : all.pairing == Pairing::tiles ? Form::first_halves : Form::whole;
  for (const Tile tile : all.tiles) {
    const T* rows[height];
    SPOOL_UNROLL(row, height) {
      const bool inside = row >= tile.first_row && row < tile.end_row;
      rows[row] = inside ? job.image + (tile.offset + row * all.row_step + tile.first_column * all.channels)
                         : job.zeros;
    }
    // Whole vectors load faster. Their lanes past the channels are never used.
    const Index end = tile.offset + (height - 1) * all.row_step + Size * all.channels + lanes<T>;
    const Index read = end <= job.image_size ? round_up(all.channels, lanes<T>) : all.channels;
    for_each_vector<T>(read, [&](Index channel, auto count) SPOOL_INLINE {
      Vec<T> half[spread_height][Size];
      SPOOL_UNROLL(column, Size) {
        if (column < tile.first_column || column >= tile.end_column) {
          SPOOL_UNROLL(row, spread_height) half[row][column] = splat(T{0});
          continue;
        }
        const Index offset = (column - tile.first_column) * all.channels + channel;
        Vec<T> cells[height];
        SPOOL_UNROLL(row, height) cells[row] = load(rows[row] + offset, count);
        if constexpr (Square) {
          Vec<T> values[points];
          spread(cells, values);
          SPOOL_UNROLL(row, points) half[row][column] = values[row];
        } else {
          half[0][column] = cells[0];
        }
      }
      T* to = planes + all.offset_of(channel >> halving);
      for (const auto& line : half) {
        Vec<T> values[points];
        spread(line, values);
        store_line(values, to, all.plane_step, form, channel % 2);
        to += points * all.plane_step;
      }
    });
    if (form != Form::first_halves) planes += all.tile_step;
    if (all.pairing == Pairing::tiles)
      form = form == Form::first_halves ? Form::second_halves : Form::first_halves;
  }
}

template <int Size, bool Square, class T>
void transform(const FromPlanes<T> job) {
  const Tiles& all = job.tiles;
  const T* planes = job.planes;
  for (const Tile tile : all.tiles) {
    Index columns[Size];  // those past the edge alias the last, whose own store wins
    SPOOL_UNROLL(i, Size) columns[i] = std::min(i, tile.end_column - 1) * all.channels;
    for_each_vector<T>(all.channels, [&](Index channel, auto count) SPOOL_INLINE {
      Vec<T> half[Square ? Size : 1][points];
      for (int column = 0; column < points; ++column) {
        const T* from = planes + column * all.plane_step + all.offset_of(channel);
        if constexpr (Square) {
          Vec<T> values[points];
          Vec<T> cells[Size];
          SPOOL_UNROLL(row, points) values[row] = load(from + row * points * all.plane_step);
          gather(values, cells);
          SPOOL_UNROLL(row, Size) half[row][column] = cells[row];
        } else {
          half[0][column] = load(from);
        }
      }
      for (int row = 0; row < (Square ? tile.end_row : 1); ++row) {
        const Index start = tile.offset + row * all.row_step;
        Vec<T> cells[Size];
        gather(half[row], cells);
        finish_and_store(job.finish.at(start), cells, job.image + start, columns, channel, count);
      }
    });
    planes += all.tile_step;
  }
}

template <int Size, class Job>
void transform_at_size(const Job& job) {
  if constexpr (Size > 2) {
    if (job.tiles.size < Size) return transform_at_size<std::min(Size - 1, 4)>(job);
  }
  job.tiles.square ? transform<Size, true>(job) : transform<Size, false>(job);
}

template <class T>
void execute(const ToPlanes<T>& job) {
  transform_at_size<points>(job);
}

template <class T>
void execute(const FromPlanes<T>& job) {
  transform_at_size<4>(job);
}

// A kernel is evaluated at each point, and divided by the product of that point's distances from the others.

constexpr double zero_weight = 1 / (near2 * far2);

/// What tap `power` counts at the near or the far point.
constexpr double tap_weight(bool is_far, int power) {
  double weight = is_far ? 0.5 / (far2 * (far2 - near2)) : 0.5 / (near2 * (near2 - far2));
  for (; power > 0; --power) weight *= is_far ? far_point : near_point;
  return weight;
}

template <class V>
HWY_INLINE V times(double factor, V x) {
  return splat(static_cast<hn::TFromV<V>>(factor)) * x;
}

template <int Size, class V>
HWY_INLINE void spread_taps(const V (&taps)[Size], V (&at)[points]) {
  at[0] = times(zero_weight, taps[0]);
  at[5] = taps[Size - 1];
  SPOOL_UNROLL(pair, 2) {
    V terms[2];  // of the even powers, and of the odd ones
    SPOOL_UNROLL(i, Size)
      terms[i % 2] =
          i < 2 ? times(tap_weight(pair, i), taps[i]) : axpy(tap_weight(pair, i), taps[i], terms[i % 2]);
    at[1 + 2 * pair] = terms[0] + terms[1];
    at[2 + 2 * pair] = terms[0] - terms[1];
  }
}

/// The transpose of spread_taps.
template <int Size, class V>
HWY_INLINE void gather_taps(const V (&at)[points], V (&taps)[Size]) {
  const V near[] = {at[1] + at[2], at[1] - at[2]};
  const V far[] = {at[3] + at[4], at[3] - at[4]};
  SPOOL_UNROLL(i, Size)
    taps[i] = axpy(tap_weight(false, i), near[i % 2], times(tap_weight(true, i), far[i % 2]));
  taps[0] = axpy(zero_weight, at[0], taps[0]);
  taps[Size - 1] += at[5];
}

/// Takes a square of `From` values a side to one of `To`: `line` goes down the columns, then along the rows.
/// If it is not `Square`, there is one row.
template <class T, int From, int To, bool Square, class Line, class Read, class Write>
HWY_INLINE void separably(const Line& line, const Read& read, const Write& write) {
  Vec<T> half[Square ? To : 1][From];
  SPOOL_UNROLL(column, From) {
    if constexpr (Square) {
      Vec<T> from[From];
      Vec<T> to[To];
      SPOOL_UNROLL(row, From) from[row] = read(row * From + column);
      line(from, to);
      SPOOL_UNROLL(row, To) half[row][column] = to[row];
    } else {
      half[0][column] = read(column);
    }
  }
  SPOOL_UNROLL(row, Square ? To : 1) {
    Vec<T> to[To];
    line(half[row], to);
    write(to);
  }
}

template <int Size, bool Square, class T>
void transform(const KernelToPlanes<T> job) {
  const KernelPlanes& all = job.layout;
  const int halving = job.pairs ? 1 : 0;
  for (Index row = 0; row < all.rows << halving; ++row) {
    const Form form = !job.pairs ? Form::whole : row % 2 == 0 ? Form::first_halves : Form::second_halves;
    for (Index column = 0; column < all.columns; column += lanes<T>) {
      const T* from = job.taps + row * (Square ? Size * Size : Size) * all.row_step + column;
      T* to = job.planes + (row >> halving) * all.row_step + column;
      separably<T, Size, points, Square>([](auto& taps, auto& at) SPOOL_INLINE { spread_taps(taps, at); },
                                         [&](int tap)
                                             SPOOL_INLINE { return load(from + tap * all.row_step); },
                                         [&](const auto& values) SPOOL_INLINE {
                                           store_line(values, to, all.plane_step, form);
                                           to += points * all.plane_step;
                                         });
    }
  }
}

template <int Size, bool Square, class T>
void transform(const KernelFromPlanes<T> job) {
  const KernelPlanes& all = job.layout;
  for (Index row = 0; row < all.rows; ++row) {
    for_each_vector<T>(all.columns, [&](Index column, auto count) SPOOL_INLINE {
      const T* from = job.planes + row * all.row_step + column;
      T* to = job.taps + row * job.row_step + column;
      separably<T, points, Size, Square>(
          [](auto& at, auto& taps) SPOOL_INLINE { gather_taps(at, taps); },
          [&](int plane) SPOOL_INLINE { return load(from + plane * all.plane_step); },
          [&](const auto& taps) SPOOL_INLINE {
            SPOOL_UNROLL(i, Size) {
              store(job.accumulate ? load(to, count) + taps[i] : taps[i], to, count);
              to += job.tap_step;
            }
          });
    });
  }
}

template <int Size = 5, class Job>
requires requires(Job job) { job.layout; }
void execute(const Job& job) {
  if constexpr (Size > 3) {
    if (job.layout.size < Size) return execute<Size - 1>(job);
  }
  job.layout.square ? transform<Size, true>(job) : transform<Size, false>(job);
}

// Magnitudes order as their bits do, and the bits of a NaN come last.
template <class T>
void execute(const Magnitudes<T> job) {
  const hn::RebindToSigned<Tag<T>> bits;
  const auto infinity = hn::BitCast(bits, splat(std::numeric_limits<T>::infinity()));
  const auto measure = [&](Index first, auto size) SPOOL_INLINE {
    auto greatest = hn::Zero(bits);
    for_each_vector<T>(size, [&](Index offset, auto count) SPOOL_INLINE {
      greatest = hn::Max(greatest, hn::BitCast(bits, hn::Abs(load(job.x + first + offset, count))));
    });
    const Vec<T> finite = hn::BitCast(Tag<T>(), hn::Min(greatest, infinity));
    job.greatest[first / job.group] = hn::GetLane(hn::MaxOfLanes(Tag<T>(), finite));
  };
  Index first = 0;
  for (; first + job.group <= job.size; first += job.group)
    measure(first, std::integral_constant<Index, Magnitudes<T>::group>());
  if (first < job.size) measure(first, job.size - first);
}

template <class T>
void execute(const AreFinite<T> job) {
  Vec<T> marks = splat(T{0});  // x - x is zero, or else NaN, whose bits stay
  for_each_vector<T>(job.size, [&](Index i, auto count) SPOOL_INLINE {
    const Vec<T> x = load(job.x + i, count);
    marks = hn::Or(marks, hn::Sub(x, x));
  });
  *job.result = hn::AllFalse(Tag<T>(), hn::IsNaN(marks));
}

template <class T>
void execute(const Repeats<T> job) {
  const auto spare =
      hn::Not(hn::FirstN(Tag<T>(), static_cast<std::size_t>(std::min(job.channels, lanes<T>))));
  // The last vector of a cell overlaps the one before it, to be whole.
  const Index last = std::max<Index>(job.channels - lanes<T>, 0);
  const auto flag = [&](Index cell, auto count, const auto& has_neighbour) SPOOL_INLINE {
    const T* from = job.x + cell * job.channels;
    const Vec<T> tail = load(from + last, count);
    // Cells that differ nearly always do so in their last vector, so that is compared first.
    const auto equals = [&](const auto& other) SPOOL_INLINE {
      auto same = hn::Or(spare, tail == other(last));
      if (HWY_LIKELY(!hn::AllTrue(Tag<T>(), same))) return false;
      for (Index c = 0; c < last; c += lanes<T>) same = hn::And(same, load(from + c) == other(c));
      return hn::AllTrue(Tag<T>(), same);
    };
    unsigned flags = equals([](Index) SPOOL_INLINE { return splat(T{0}); }) ? job.zero : 0;
    SPOOL_UNROLL(axis, 3) {
      const Index lag = job.lags[static_cast<std::size_t>(axis)];
      const auto neighbour = [&](Index c) SPOOL_INLINE { return load(from - lag * job.channels + c, count); };
      if (has_neighbour(lag) && equals(neighbour)) flags |= 1U << axis;
    }
    job.flags[cell] = static_cast<std::uint8_t>(flags);
  };
  // The cells between these have all their neighbours, and a whole vector to read.
  const Index first = std::min(std::max({job.lags[0], job.lags[1], job.lags[2]}), job.cells);
  const Index end = std::max(first, job.cells - (lanes<T> - 1) / job.channels);
  for (Index cell = first; cell < end; ++cell) flag(cell, Whole<T>(), [](Index lag) { return lag > 0; });
  for (const auto& [begin, stop] : {std::pair<Index, Index>(0, first), {end, job.cells}}) {
    for (Index cell = begin; cell < stop; ++cell)
      flag(cell, std::min(job.channels, lanes<T>), [&](Index lag) { return lag > 0 && lag <= cell; });
  }
}

}  // namespace
}  // namespace spool::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#define SPOOL_JOBS WinogradJob
#include "spool/kernels/cpu/simd/dispatch-inl.hpp"
