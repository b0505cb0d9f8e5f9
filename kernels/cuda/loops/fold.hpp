#pragma once

// Reductions, in one launch or two. How the terms are grouped depends on the shape alone.

#include "spool/kernels/cuda/loops/strided.hpp"

namespace spool::kernels::cuda {

// A state stands for some terms. Its default stands for none, and `+` joins two.

/// One or two sums. In float64, even a long one keeps all the digits of float32.
struct Sums {
  SPOOL_GPU Sums operator+(const Sums& other) const { return {first + other.first, second + other.second}; }

  double first = 0;
  double second = 0;
};

/// A mean and a variance, from the sums of the terms and of their squares.
struct Spread {
  /// Measured from one of the terms, the squares do not swamp the variance.
  SPOOL_GPU static Sums term(double x, double origin) { return {x - origin, (x - origin) * (x - origin)}; }

  SPOOL_GPU Spread(const Sums& sums, double origin, Index count) {
    const double shift = sums.first / static_cast<double>(count);
    mean = origin + shift;
    variance = std::max(sums.second / static_cast<double>(count) - shift * shift, 0.0);
  }

  double mean;
  double variance;
};

/// How a fold shares out its terms. A block of threads takes `width` places, with some `lanes` for each. If
/// that would leave the GPU idle, several blocks take a part each of the same places.
struct FoldPlan {
  explicit FoldPlan(const Around& axes)
      : size(axes.size), places(axes.outer * axes.inner), inner(axes.inner) {
    constexpr Index busy = 1 << 18;  // threads that fill a large GPU
    constexpr Index warp = 32;
    const auto power_of_two = [](Index n) { return std::bit_ceil(static_cast<std::uint64_t>(n)); };
    const auto within = [&](Index n, Index most) {
      return static_cast<int>(power_of_two(std::min(n, most)));
    };
    // Neighbouring threads should read neighbours: 8 at the least, and a whole warp if there is much to read.
    const int most_lanes = max_block / within(inner, 8);
    const Index wanted = std::min(ceil_div(size, 4), std::max(ceil_div(busy, places), warp / inner));
    lanes = within(wanted, most_lanes);
    if (wanted > most_lanes && size > 16 * most_lanes) {
      lanes = max_block / within(inner, warp);
      parts = std::min(ceil_div(size, 8 * lanes), ceil_div(busy, places * lanes));
    }
    width = within(places, max_block / lanes);
    tiles = ceil_div(places, width);
  }

  Index size, places;
  Divisor inner;
  Divisor tiles;  ///< of `width` places
  Index parts = 1;
  int lanes, width;
};

/// One launch of a fold.
template <class State, class Term, class Finish>
struct Fold : FoldPlan {
  template <class EachThread>
  SPOOL_GPU void operator()(Index block, State* shared, const EachThread& each_thread) const {
    const Index part = block / tiles;
    const int step = inner == 1 ? 1 : width;  // from a thread to that of the next lane
    const auto lane_of = [&](int thread) { return thread / step & (lanes - 1); };
    const auto place_of = [&](int thread) {
      return block % tiles * width + (inner == 1 ? thread / lanes : thread & (width - 1));
    };
    each_thread([&](int thread) {
      const Index place = place_of(thread);
      shared[thread] = place < places ? join(place, part * lanes + lane_of(thread)) : State();
    });
    for (int gap = lanes / 2 * step; gap >= step; gap /= 2) {
      each_thread([&](int thread) {
        if ((thread & (lanes * step - 1)) < gap) shared[thread] = shared[thread] + shared[thread + gap];
      });
    }
    each_thread([&](int thread) {
      const Index place = place_of(thread);
      if (lane_of(thread) != 0 || place >= places) return;
      if (parts == 1) return finish(place, shared[thread]);
      partial[(place / inner * parts + part) * inner + place % inner] = shared[thread];
    });
  }

  /// One lane's terms, four at a time, so that their reads overlap.
  SPOOL_GPU State join(Index place, Index k) const {
    const Index apart = parts * lanes;
    const Index outer = place / inner;
    const Index column = place % inner;
    const auto at = [&](int n) { return term(outer, k + n * apart, column); };
    State state;
    for (; k + 3 * apart < size; k += 4 * apart) state = state + ((at(0) + at(1)) + (at(2) + at(3)));
    for (; k < size; k += apart) state = state + at(0);
    return state;
  }

  void start(Device device) const { for_each_block<State>(device, tiles * parts, lanes * width, *this); }

  Term term;
  Finish finish;
  Writable<State> partial{};  ///< (outer, parts, inner)
};

template <class State>
struct StoredTerms {
  SPOOL_GPU State operator()(Index outer, Index k, Index inner) const {
    return states[(outer * axes.size + k) * axes.inner + inner];
  }

  const State* states;
  Around axes;
};

/// For each place in (outer, inner), joins the states `term(outer, k, inner)` over all k of the middle axis,
/// and calls `finish(place, state)`.
template <class State, class Term, class Finish>
void fold(Device device, Around axes, const Term& term, const Finish& finish) {
  if (axes.outer * axes.inner == 0) return;
  const FoldPlan plan(axes);
  const DeviceArray<State> partial(device, plan.parts == 1 ? 0 : plan.places * plan.parts);
  Fold<State, Term, Finish>{plan, term, finish, partial.writable()}.start(device);
  axes.size = plan.parts;
  if (plan.parts > 1) fold<State>(device, axes, StoredTerms<State>{partial.data(), axes}, finish);
}

/// Rows of the last axis, as fold takes them: to reduce each row, or each column.
inline Around each_row(const Tensor& x) { return {x.shape(), x.rank() - 1}; }
inline Around each_column(const Tensor& x) { return {{x.shape().slice(0, -1).size(), x.shape()[-1]}, 0}; }

}  // namespace spool::kernels::cuda
