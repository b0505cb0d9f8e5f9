#include "spool/kernels/cpu/conv/ties.hpp"

#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "spool/kernels/cpu/simd/window/winograd.hpp"

namespace spool::kernels::cpu {
namespace {

/// Whether a cell, or a window, equals the one before it along each axis, and whether it is zero.
using Flags = std::uint8_t;
constexpr Flags along_depth = 1;
constexpr Flags along_height = 2;
constexpr Flags along_width = 4;
constexpr Flags is_zero = simd::Repeats<float>::zero;

/// The flags of eight cells, handled at once.
using Block = std::uint64_t;
constexpr Index block = sizeof(Block);
constexpr Block each_flag = 0x0101010101010101;

Block load(const Flags* from) {
  Block flags = 0;
  std::memcpy(&flags, from, block);
  return flags;
}
void store(Block flags, Flags* to) { std::memcpy(to, &flags, block); }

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
    const auto size = static_cast<std::size_t>(padded_.cells() + block);
    windows_.resize(size);
    is_padded_ = std::ranges::any_of(
        window, [](const WindowAxis& axis) { return axis.before != 0 || axis.reach() != axis.input; });
    if (is_padded_) padded_cells_.resize(size);
  }

  /// False if no window has a flag. A block past the end of `cells` must be readable.
  bool find(const Flags* cells) {
    const Index count = padded_.cells();
    if (is_padded_) cells = padded(cells);

    // A window has the flags that all its cells have.
    Block any = 0;
    for (Index i = 0; i < count - taps_.back(); i += block) {
      Block common = ~Block{0};
      for (const Index tap : taps_) common &= load(cells + i + tap);
      store(common, windows_.data() + i);
      any |= common;
    }
    return any != 0;
  }

  /// The flags of a row of outputs.
  const Flags* row(Index z, Index y) const {
    return windows_.data() + z * window_[0].stride * padded_.step(0) +
           y * window_[1].stride * padded_.step(1);
  }

 private:
  /// Uses `windows_` as scratch.
  const Flags* padded(const Flags* cells) {
    std::ranges::fill(windows_, is_zero);
    const auto& [depth, height, width] = window_;
    const auto range = [](const WindowAxis& axis) {
      return std::pair(std::max<Index>(-axis.before, 0), std::min(axis.input, axis.reach() - axis.before));
    };
    const auto [first, end] = range(width);
    for (Index z = range(depth).first; z < range(depth).second && first < end; ++z) {
      for (Index y = range(height).first; y < range(height).second; ++y) {
        Flags* to = windows_.data() + (z + depth.before) * padded_.step(0) +
                    (y + height.before) * padded_.step(1) + width.before + first;
        std::copy_n(cells + (z * height.input + y) * width.input + first, end - first, to);
        // The first cells along an axis were compared with the end of another line.
        if (first == 0) to[0] &= static_cast<Flags>(~along_width);
        for (Index x = 0; y < height.stride && x < end - first; ++x)
          to[x] &= static_cast<Flags>(~along_height);
      }
    }

    // Two zeros are equal, also where one is padding.
    padded_cells_ = windows_;
    const Flags* const from = windows_.data();
    Flags* const to = padded_cells_.data();
    const std::array<Index, 3> lags = lags_in(padded_, window_);
    for (std::size_t axis = 0; axis < 3; ++axis) {
      for (Index i = lags[axis], count = i > 0 ? padded_.cells() : 0; i < count; i += block) {
        const Block both_zero = load(from + i) & load(from + i - lags[axis]) & is_zero * each_flag;
        store(load(to + i) | both_zero / is_zero << axis, to + i);
      }
    }
    return to;
  }

  const Window& window_;
  Volume padded_;
  bool is_padded_ = false;
  std::vector<Index> taps_;
  std::vector<Flags> padded_cells_;
  std::vector<Flags> windows_;  // each at its first cell
};

/// Union-find over the outputs. The root of each set is its first output.
class Regions {
 public:
  explicit Regions(Index count) : parents_(2 * count), followers_(parents_.data() + count), end_(followers_) {
    std::iota(parents_.data(), followers_, Index{0});
  }

  Index leader(Index i) const {
    Index* const parent = parents_.data();
    while (parent[i] != i) i = parent[i] = parent[parent[i]];
    return i;
  }
  void join(Index i, Index j) {
    const auto [first, second] = std::minmax({leader(i), leader(j)});
    if (first == second) return;
    parents_.data()[second] = first;
    *end_++ = second;
  }
  /// The outputs that are not roots.
  std::span<const Index> followers() const { return {followers_, end_}; }

 private:
  Buffer<Index> parents_;  // and then the followers
  Index* followers_;
  Index* end_;
};

/// A NaN is not overwritten: it comes from the weights, not from rounding.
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
  for (const Index i : regions.followers())
    std::memcpy(y + i * filters, y + regions.leader(i) * filters, bytes);
}

/// Whether the weights repeat: in a sample of them, an eighth share their magnitude with another.
template <class T>
bool is_patterned(const Tensor& kernel) {
  std::array<T, 64> sample;
  const Index count = std::min<Index>(kernel.size(), std::ssize(sample));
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
  std::vector<Flags> cells(static_cast<std::size_t>(input.cells() + block));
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
