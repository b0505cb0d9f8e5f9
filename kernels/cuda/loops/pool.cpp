// Pools are not cuDNN's, which leaves open which of equal cells wins, and has no adaptive windows.

#include "spool/kernels/constants.hpp"
#include "spool/kernels/cuda/loops/rows.hpp"

namespace spool::kernels::cuda {
namespace {

/// Positions along one axis, from `begin` up to `end`.
struct Interval {
  SPOOL_GPU Index size() const { return end - begin; }

  Index begin = 0;
  Index end = 0;
};

struct Cell {
  Index depth, height, width;
};

struct Box {
  SPOOL_GPU Index size() const { return depth.size() * height.size() * width.size(); }
  /// A cell's place in the row-major order of the box.
  SPOOL_GPU Index number(const Cell& cell) const {
    return ((cell.depth - depth.begin) * height.size() + cell.height - height.begin) * width.size() +
           cell.width - width.begin;
  }
  template <class Visit>
  SPOOL_GPU void for_each_cell(const Visit& visit_cell) const {
    for (Index d = depth.begin; d < depth.end; ++d) {
      for (Index h = height.begin; h < height.end; ++h) {
        for (Index w = width.begin; w < width.end; ++w) visit_cell(Cell{d, h, w});
      }
    }
  }

  Interval depth, height, width;
};

/// A pool's input or its output. Each of its cells is linked to a box of the other's.
struct Side {
  struct Place {
    Index sample;
    Cell cell;
  };

  /// A row holds the channels of one cell.
  SPOOL_GPU Place place_of(Index row) const {
    const Index w = peel(row, width);
    const Index h = peel(row, height);
    const Index d = peel(row, depth);
    return {row, {d, h, w}};
  }
  SPOOL_GPU Index offset(Index sample, const Cell& cell) const {
    return (((sample * depth + cell.depth) * height + cell.height) * width + cell.width) * channels;
  }
  SPOOL_GPU Box linked_to(const Cell& cell) const {
    return {links[cell.depth], links[depth + cell.height], links[depth + height + cell.width]};
  }

  Divisor depth, height, width;
  Index channels;
  const Interval* links;  ///< for each position of each axis in turn
};

/// For each output, its window; then for each input, the outputs whose windows hold it.
std::vector<Interval> links_of(const Pool& pool) {
  std::vector<Interval> windows;
  std::vector<Interval> holders;
  for (const PoolAxis& axis : pool.axes) {
    for (const PoolAxis::Run& run : axis.runs) {
      for (Index i = 0, begin = run.first_input; i < run.count; ++i, begin += run.step)
        windows.push_back({begin, begin + run.size});
    }
    // Both ends of a window only ever move forward.
    const Interval* window = windows.data() + windows.size() - axis.output;
    Interval holding;
    for (Index cell = 0; cell < axis.input; ++cell) {
      while (holding.end < axis.output && window[holding.end].begin <= cell) ++holding.end;
      while (holding.begin < holding.end && window[holding.begin].end <= cell) ++holding.begin;
      holders.push_back(holding);
    }
  }
  windows.insert(windows.end(), holders.begin(), holders.end());
  return windows;
}

Tensor bytes_of(const std::vector<Interval>& links) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(links));
  Tensor result = Tensor::uninitialized({std::ssize(bytes)}, DType::uint8);
  std::ranges::copy(bytes, result.mutable_bytes().begin());
  return result;
}

struct Sides {
  Sides(const Pool& pool, Device device) : links(constant_on(device, bytes_of(links_of(pool)))) {
    const auto& [depth, height, width] = pool.axes;
    const auto* first = static_cast<const Interval*>(links.address());
    output = {depth.output, height.output, width.output, pool.input[-1], first};
    input = {depth.input, height.input, width.input, pool.input[-1],
             first + depth.output + height.output + width.output};
  }

  Tensor links;
  Side input{};
  Side output{};
};

template <class T>
Pooled max_pool_as(const Pool& pool, const Tensor& input, bool keep_winners) {
  Pooled result{empty_like(input, pool.output), keep_winners ? empty_like(input, pool.output) : Tensor()};
  const Sides sides(pool, input.device());
  const Side in = sides.input;
  const Side out = sides.output;
  const T* x = elements<T>(input);
  const Writable<T> y = writable<T>(result.y);
  const Writable<T> winners = writable<T>(result.winners);
  for_channels(result.y, [=] SPOOL_GPU(Index row, Columns channels) {
    const Side::Place place = out.place_of(row);
    const Box window = out.linked_to(place.cell);
    Quad<T> best = channels.map([](Index) { return -infinity<T>; });
    Quad<T> winner{};
    window.for_each_cell([&](const Cell& cell) {
      const Quad<T> values = channels.map([&](Index c) { return x[in.offset(place.sample, cell) + c]; });
      for (std::size_t k = 0; k < 4; ++k) {
        if (!(values[k] > best[k]) && !is_nan(values[k])) continue;
        best[k] = values[k];
        winner[k] = static_cast<T>(window.number(cell));
      }
    });
    channels.store(&y[row * out.channels], best);
    if (winners) channels.store(&winners[row * out.channels], winner);
  });
  return result;
}

template <class T>
Tensor pool_at_as(const Pool& pool, const Tensor& input, const Tensor& chosen) {
  Tensor result = empty_like(input, pool.output);
  const Sides sides(pool, input.device());
  const Side in = sides.input;
  const Side out = sides.output;
  const T* x = elements<T>(input);
  const T* winners = elements<T>(chosen);
  const Writable<T> y = writable<T>(result);
  for_channels(result, [=] SPOOL_GPU(Index row, Columns channels) {
    const Side::Place place = out.place_of(row);
    const Box window = out.linked_to(place.cell);
    const Index own = row * out.channels;
    Quad<double> sums{};
    window.for_each_cell([&](const Cell& cell) {
      channels.add(sums, [&](Index c) {
        const T value = x[in.offset(place.sample, cell) + c];
        return winners == nullptr || winners[own + c] == static_cast<T>(window.number(cell)) ? value : 0;
      });
    });
    for (double& sum : sums)
      sum = static_cast<T>(sum) / static_cast<T>(winners == nullptr ? window.size() : 1);
    channels.store(&y[own], sums);
  });
  return result;
}

/// Windows may overlap, so each input collects its shares.
template <class T>
Tensor unpool_as(const Pool& pool, const Tensor& gradient, const Tensor& chosen) {
  Tensor result = empty_like(gradient, pool.input);
  const Sides sides(pool, gradient.device());
  const Side in = sides.input;
  const Side out = sides.output;
  const T* dy = elements<T>(gradient);
  const T* winners = elements<T>(chosen);
  const Writable<T> dx = writable<T>(result);
  for_channels(result, [=] SPOOL_GPU(Index row, Columns channels) {
    const Side::Place place = in.place_of(row);
    Quad<T> sums{};
    in.linked_to(place.cell).for_each_cell([&](const Cell& holder) {
      const Box window = out.linked_to(holder);
      const Index at = out.offset(place.sample, holder);
      if (winners == nullptr)
        return channels.add(sums, [&](Index c) { return dy[at + c] / static_cast<T>(window.size()); });
      channels.add(sums, [&](Index c) {
        const T share = dy[at + c];
        return winners[at + c] == static_cast<T>(window.number(place.cell)) ? share : 0;
      });
    });
    channels.store(&dx[row * in.channels], sums);
  });
  return result;
}

}  // namespace

Pooled pool(const Pool& pool, const Tensor& x, bool keep_winners) {
  if (!pool.is_max) return {cuda::pool_at(pool, x, {})};
  return SPOOL_FOR_FLOAT(x.dtype(), max_pool_as)(pool, x, keep_winners);
}

Tensor pool_at(const Pool& pool, const Tensor& x, const Tensor& winners) {
  return SPOOL_FOR_FLOAT(x.dtype(), pool_at_as)(pool, x, winners);
}

Tensor unpool(const Pool& pool, const Tensor& dy, const Tensor& winners) {
  return SPOOL_FOR_FLOAT(dy.dtype(), unpool_as)(pool, dy, winners);
}

}  // namespace spool::kernels::cuda
