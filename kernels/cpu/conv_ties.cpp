#include "spool/kernels/cpu/conv_ties.hpp"

#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "spool/kernels/cpu/simd/winograd.hpp"

namespace spool::kernels::cpu {
namespace {

/// Whether a cell, or a window, equals the one before it along each axis, and whether it is zero.
using Flags = std::uint8_t;
constexpr Flags along_depth = 1;
constexpr Flags along_height = 2;
constexpr Flags along_width = 4;
constexpr Flags is_zero = simd::Repeats<float>::zero;

bool any_set(const Flags* flags, Index count) {
  return std::accumulate(flags, flags + count, Flags{0}, std::bit_or<Flags>()) != 0;
}

/// The cells of `volume` from one window to the next along each axis, or 0 where there is only one window.
std::array<Index, 3> lags_in(const Volume& volume, const Window& window) {
  std::array<Index, 3> lags{};
  for (std::size_t axis = 0; axis < 3; ++axis)
    lags[axis] = window[axis].output > 1 ? window[axis].stride * volume.step(axis) : 0;
  return lags;
}

/// Turns the flags of a sample's cells into those of its windows.
class WindowFlags {
 public:
  explicit WindowFlags(const Window& window) : window_(window) {
    for (std::size_t axis = 0; axis < 3; ++axis) padded_.extents[axis] = window[axis].reach();
    Grid taps;
    for (std::size_t axis = 0; axis < 3; ++axis)
      taps.nest({window[axis].size, window[axis].dilation * padded_.step(axis)});
    taps_ = taps.table();
  }

  /// False if no window has a flag.
  bool find(const Flags* cells) {
    const Index count = padded_.cells();
    first_.assign(static_cast<std::size_t>(count + block), is_zero);
    pad(cells);

    // Two zeros are equal, also where one is padding.
    second_ = first_;
    const std::array<Index, 3> lags = lags_in(padded_, window_);
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const Index lag = lags[axis];
      for (Index i = lag; lag > 0 && i < count; i += block) {
        const Block both_zero = load(first_, i) & load(first_, i - lag) & is_zero * each_flag;
        store(load(second_, i) | both_zero / is_zero << axis, second_, i);
      }
    }

    // A window has the flags that all its cells have.
    Block any = 0;
    for (Index i = 0; i < count - taps_.back(); i += block) {
      Block common = ~Block{0};
      for (auto tap = taps_.begin(); tap != taps_.end() && common != 0; ++tap)
        common &= load(second_, i + *tap);
      store(common, first_, i);
      any |= common;
    }
    return any != 0;
  }

  /// The flags of a row of outputs.
  const Flags* row(Index z, Index y) const {
    return first_.data() + z * window_[0].stride * padded_.step(0) + y * window_[1].stride * padded_.step(1);
  }

 private:
  /// The flags of eight cells, handled at once.
  using Block = std::uint64_t;
  static constexpr Index block = sizeof(Block);
  static constexpr Block each_flag = 0x0101010101010101;

  static Block load(const std::vector<Flags>& from, Index i) {
    Block flags = 0;
    std::memcpy(&flags, from.data() + i, block);
    return flags;
  }
  static void store(Block flags, std::vector<Flags>& to, Index i) {
    std::memcpy(to.data() + i, &flags, block);
  }

  /// The first cells along an axis were compared with the end of another line, so they lose that bit.
  void pad(const Flags* cells) {
    const auto& [depth, height, width] = window_;
    const auto range = [](const WindowAxis& axis) {
      return std::pair(std::max<Index>(-axis.before, 0), std::min(axis.input, axis.reach() - axis.before));
    };
    const auto [first, end] = range(width);
    for (Index z = range(depth).first; z < range(depth).second; ++z) {
      for (Index y = range(height).first; y < range(height).second; ++y) {
        const Flags* from = cells + (z * height.input + y) * width.input;
        Flags* to =
            first_.data() + (z + depth.before) * padded_.step(0) + (y + height.before) * padded_.step(1);
        const int lost = (z < depth.stride ? along_depth : 0) | (y < height.stride ? along_height : 0);
        for (Index x = first; x < end; ++x) to[x + width.before] = from[x] & static_cast<Flags>(~lost);
        if (first == 0 && end > 0) to[width.before] &= static_cast<Flags>(~along_width);
      }
    }
  }

  const Window& window_;
  Volume padded_;
  std::vector<Index> taps_;
  std::vector<Flags> first_;  // of the padded cells, and in the end of the windows that start at them
  std::vector<Flags> second_;
};

/// Disjoint sets of outputs. Each is led by its first.
class Regions {
 public:
  explicit Regions(Index count) : parents_(count) { std::iota(parents_.data(), parents_.data() + count, 0); }

  Index leader(Index i) {
    Index* const parent = parents_.data();
    while (parent[i] != i) i = parent[i] = parent[parent[i]];
    return i;
  }
  void join(Index i, Index j) {
    const Index one = leader(i);
    const Index other = leader(j);
    parents_.data()[std::max(one, other)] = std::min(one, other);
  }

 private:
  Buffer<Index> parents_;
};

/// A NaN stays, since it comes from the kernel.
template <class T>
void finish_zeros(const Finish<T>& finish, T* y, Index filters) {
  for (Index f = 0; f < filters; ++f) {
    const T sum = (finish.bias ? finish.bias[f] : T{0}) + (finish.residual ? finish.residual[f] : T{0});
    if (!std::isnan(y[f])) y[f] = finish.relu ? std::clamp(sum, T{0}, finish.limit) : sum;
  }
}

template <class T>
void restore_sample(const Volume& output, const WindowFlags& windows, T* y, const Finish<T>& finish,
                    bool zeros) {
  const Index filters = output.channels;
  const auto bytes = static_cast<std::size_t>(filters) * sizeof(T);
  const auto& [depth, height, width] = output.extents;
  Regions regions(output.cells());
  for (Index line = 0; line < depth * height; ++line) {
    const Flags* flags = windows.row(line / height, line % height);
    const int no_neighbour = (line < height ? along_depth : 0) | (line % height == 0 ? along_height : 0);
    for (Index x = 0; x < width; ++x) {
      if (flags[x] == 0) continue;
      const Index i = line * width + x;
      const int equal = flags[x] & ~no_neighbour & ~(x == 0 ? along_width : 0);
      const auto join_back = [&](Index lag) {
        const T* residual = finish.at(i * filters).residual;
        if (!residual || std::memcmp(residual, residual - lag * filters, bytes) == 0)
          regions.join(i, i - lag);
      };
      if (equal & along_width) join_back(1);
      if (equal & along_height) join_back(width);
      if (equal & along_depth) join_back(height * width);
      if (zeros && (equal & is_zero) && regions.leader(i) == i)
        finish_zeros(finish.at(i * filters), y + i * filters, filters);
    }
  }
  for (Index i = 0; i < output.cells(); ++i) {
    if (const Index first = regions.leader(i); first != i)
      std::memcpy(y + i * filters, y + first * filters, bytes);
  }
}

/// Whether an eighth of a sample of the weights have the magnitude of another in it.
template <class T>
bool is_patterned(const Tensor& kernel) {
  std::array<T, 64> sample;
  const Index count = std::min(kernel.size(), std::ssize(sample));
  const Index step = kernel.size() / count;
  // The remainder keeps the sample from falling on one filter.
  for (Index i = 0; i < count; ++i) sample.data()[i] = std::abs(kernel.data<T>()[i * step + i % step]);
  Index repeats = 0;
  for (const T* each = sample.data(); each < sample.data() + count; ++each)
    repeats += std::count(std::as_const(sample).data(), each, *each) > 0 ? 1 : 0;
  return repeats * 8 >= count;
}

}  // namespace

template <class T>
bool allows_winograd(const Conv& conv, const Tensor& kernel) {
  return conv.exactness == Exactness::rounded ||
         (conv.exactness == Exactness::ties && !is_patterned<T>(kernel));
}

template <class T>
bool restore_ties(const Geometry& conv, const T* x, T* y, const Finish<T>& finish, bool zeros) {
  const Volume input = input_of(conv);
  const Volume output = output_of(conv);
  const std::array<Index, 3> lags = lags_in({input.extents}, conv.window);
  std::vector<Flags> cells(static_cast<std::size_t>(input.cells()));
  WindowFlags windows(conv.window);
  bool repeats = false;
  for (Index i = 0; i < conv.batch; ++i) {
    simd::run(simd::Repeats<T>{x + i * input.size(), input.cells(), conv.channels, lags, cells.data()});
    if (!any_set(cells.data(), input.cells())) continue;
    repeats = true;
    if (windows.find(cells.data()))
      restore_sample(output, windows, y + i * output.size(), finish.at(i * output.size()), zeros);
  }
  return repeats;
}

template bool allows_winograd<float>(const Conv&, const Tensor&);
template bool allows_winograd<double>(const Conv&, const Tensor&);
template bool restore_ties(const Geometry&, const float*, float*, const Finish<float>&, bool);
template bool restore_ties(const Geometry&, const double*, double*, const Finish<double>&, bool);

}  // namespace spool::kernels::cpu
