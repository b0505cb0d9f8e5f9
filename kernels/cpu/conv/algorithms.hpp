#pragma once

// The ways to compute a convolution's three passes. Each states its cost, and the
// cheapest is taken: a rule on the shape, so that runs repeat exactly.

#include <functional>
#include <limits>

#include "spool/kernels/conv.hpp"
#include "spool/kernels/cpu/conv/padding.hpp"
#include "spool/kernels/cpu/product/product.hpp"

namespace spool::kernels::cpu {

/// From x to y, or from dy to dx, for a chunk of the convolution that the pass was made for.
template <class T>
using Pass = std::function<void(const Geometry& chunk, const T* from, T* to, const Finish<T>& finish)>;

/// From x and dy to the kernel's gradient, through sums whose layout the algorithm chooses.
template <class T>
struct KernelPass {
  Index sums_size = 0;
  /// The last cell of `dy` must be readable in whole vectors.
  std::function<void(const Geometry& chunk, const T* x, const T* dy, T* sums, bool accumulate)> add{};
  /// Empty if the sums are the gradient itself.
  std::function<void(const T* sums, T* gradient)> conclude{};
};

/// The cost, in cycles for one sample, of an algorithm that cannot do the job.
inline constexpr double never = std::numeric_limits<double>::infinity();

inline Volume input_of(const Geometry& conv) {
  return {{conv.window[0].input, conv.window[1].input, conv.window[2].input}, conv.channels};
}
inline Volume output_of(const Geometry& conv) {
  return {{conv.window[0].output, conv.window[1].output, conv.window[2].output}, conv.filters};
}
/// The kernel as a volume with one matrix in each cell.
inline Volume kernel_of(const Geometry& conv) {
  return {{conv.window[0].size, conv.window[1].size, conv.window[2].size},
          conv.channels / conv.groups * conv.filters};
}

/// As `prepared`, but a kernel in training is not kept if packing it costs little beside this use: it changes
/// before the next step, and its memory can serve the next layer while it is still in the cache.
template <class T, class Make>
auto prepared(const Geometry& conv, const Tensor& kernel, Packing packing, CacheKey details,
              const Make& make) {
  const bool is_in_training = conv.exactness != Exactness::rounded && kernel.is_trainable();
  return is_in_training && conv.batch * output_of(conv).cells() >= 64
             ? std::make_shared<const decltype(make())>(make())
             : prepared<T>(kernel, packing, std::move(details), make);
}

/// The convolution that gives the input gradient at stride 1, with the kernel flipped.
inline Geometry adjoint_of(Geometry conv) {
  std::swap(conv.channels, conv.filters);
  for (WindowAxis& axis : conv.window) {
    std::swap(axis.input, axis.output);
    axis.before = axis.span() - 1 - axis.before;
  }
  return conv;
}

/// Whether the factors may be pairs of bfloat16.
template <class T>
bool may_round(const Geometry& conv) {
  return takes_pairs<T>(conv.precision) && conv.groups == 1;
}

/// So few channels are a picture or a signal, whose edges lie in the very bits that rounding drops.
inline bool reads_raw_signal(const Geometry& conv) { return conv.channels <= 4; }

/// `count` rows of `width` elements, each repeated `copies` times. Null stays null.
template <class T>
Buffer<T> repeated(const T* rows, Index count, Index width, Index copies) {
  Buffer<T> result(rows ? count * copies * width : 0);
  for (Index i = 0; rows && i < count * copies; ++i)
    std::copy_n(rows + i / copies * width, width, result.data() + i * width);
  return result;
}

/// A finish for `copies` neighbouring cells that pass for one with that many times the channels.
template <class T>
class FinishAbreast : public Finish<T> {
 public:
  FinishAbreast(const Finish<T>& finish, Index channels, Index copies)
      : Finish<T>(finish),
        scales_(repeated(finish.scale, 1, channels, copies)),
        biases_(repeated(finish.bias, 1, channels, copies)) {
    this->scale = scales_.data();
    this->bias = biases_.data();
  }

 private:
  Buffer<T> scales_;
  Buffer<T> biases_;
};

/// Each group of channels has a product of its own.
struct Groups {
  explicit Groups(const Geometry& conv)
      : count(conv.groups), channels(conv.channels / count), filters(conv.filters / count) {}

  Index count;
  Index channels;
  Index filters;
};

/// The input with its padding, and the grids that walk it.
struct PaddedInput {
  explicit PaddedInput(const Geometry& conv) : margins{input_of(conv), input_of(conv)} {
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const WindowAxis& along = conv.window[axis];
      margins.before[axis] = along.before;
      margins.outer.extents[axis] = std::max(along.reach(), along.before + along.input);
    }
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const WindowAxis& along = conv.window[axis];
      positions.nest({along.output, along.stride * margins.outer.step(axis)});
      taps.nest({along.size, along.dilation * margins.outer.step(axis)});
    }
  }

  Grid positions_of(Index samples) const { return Grid{{samples, margins.outer.size()}} * positions; }

  Margins margins;
  Grid positions;
  Grid taps;
};

/// The inputs along one axis that the same taps reach: every `stride`-th from `first_input`.
struct Phase {
  Index first_input = 0;
  Index inputs = 0;
  Index first_tap = 0;
  Index taps = 0;
  Index tap_step = 1;
  Index first_output = 0;  ///< reads the first input by the first tap; it may lie in the margin
  Index output_step = 0;   ///< from one tap to the next
};
Phase phase_of(const WindowAxis& axis, Index first_input);
/// All that decides which taps each phase has, and so how Phases packs a kernel.
CacheKey phases_key(const Geometry& conv);

/// One product of output positions by taps and channels, for any convolution.
template <class T>
struct Direct {
  static double cycles(const Geometry& conv);
  /// With `pairs`, the operands are folded; see Folded.
  static Pass<T> forward(const Geometry& whole, const Tensor& kernel, bool pairs = false);
  static KernelPass<T> kernel_gradient(const Geometry& whole, bool pairs = false);
};

/// Direct for filters too few to fill the vectors. It takes several neighbouring outputs as one with that
/// many times the filters, whose wider kernel holds a shifted copy for each. Where that does not pay, it is
/// Direct.
template <class T>
struct Abreast {
  static double cycles(const Geometry& conv);
  static Pass<T> forward(const Geometry& whole, const Tensor& kernel);
  static KernelPass<T> kernel_gradient(const Geometry& whole);
};

/// One product for each tap, over only the outputs for which that tap reads a real cell. It suits windows
/// that lie mostly in the padding, as those with a wide dilation do.
template <class T>
struct TapByTap {
  static double cycles(const Geometry& conv);
  static Pass<T> forward(const Geometry& whole, const Tensor& kernel);
  static Pass<T> input_gradient(const Geometry& whole, const Tensor& kernel);
  static KernelPass<T> kernel_gradient(const Geometry& whole);
};

/// The input gradient as one convolution of dy for each phase of the stride.
template <class T>
struct Phases {
  static double cycles(const Geometry& conv);
  static Pass<T> input_gradient(const Geometry& whole, const Tensor& kernel, bool pairs = false);
};

/// Direct and Phases in bfloat16. The axis that a pass sums over, be it the channels, the filters or the
/// samples, is folded into pairs. That leaves a convolution of half the depth.
template <class T>
struct Folded {
  static double cycles(const Geometry& conv);
  static double input_gradient_cycles(const Geometry& conv);
  static double kernel_gradient_cycles(const Geometry& conv);
  static Pass<T> forward(const Geometry& whole, const Tensor& kernel);
  static Pass<T> input_gradient(const Geometry& whole, const Tensor& kernel);
  static KernelPass<T> kernel_gradient(const Geometry& whole);
};

/// The input gradient by adding each output's share to its window, a row of taps at a time. It suits few
/// channels, since a row's taps and channels make one long run. It ignores `finish`.
template <class T>
struct Scatter {
  static double cycles(const Geometry& conv);
  static Pass<T> input_gradient(const Geometry& whole, const Tensor& kernel);
};

/// An algorithm for one pass, and its cost.
template <class Make>
struct Choice {
  double cycles = 0;
  Make* make = nullptr;
};
template <class T>
using PassChoice = Choice<Pass<T>(const Geometry& whole, const Tensor& kernel)>;
template <class T>
using KernelPassChoice = Choice<KernelPass<T>(const Geometry& whole)>;

/// The cheapest of the algorithms that add up plain products, for each pass.
template <class T>
struct PlainSums {
  static PassChoice<T> forward(const Geometry& conv);
  static PassChoice<T> input_gradient(const Geometry& conv);
  static KernelPassChoice<T> kernel_gradient(const Geometry& conv);
};

inline bool is_depthwise(const Geometry& conv) {
  return conv.groups > 1 && conv.groups == conv.channels && conv.groups == conv.filters;
}

/// For a convolution with one filter on each channel. Its vectors run across the channels.
template <class T>
struct Depthwise {
  static double cycles(const Geometry& conv);
  static Pass<T> forward(const Geometry& whole, const Tensor& kernel);
  static Pass<T> input_gradient(const Geometry& whole, const Tensor& kernel);
  static KernelPass<T> kernel_gradient(const Geometry& whole);
};

/// Winograd's minimal filtering on tiles of 6 or 6 x 6 cells, for kernels of size 3 to 5 at stride 1.
///
/// In bfloat16 the two gradients round their transformed factors. The forward pass does not, since the
/// transforms magnify that error several times, and it would open and close ReLUs.
template <class T>
struct Winograd {
  static double cycles(const Geometry& conv);
  static double kernel_gradient_cycles(const Geometry& conv);
  static double input_gradient_cycles(const Geometry& conv);
  static Pass<T> forward(const Geometry& whole, const Tensor& kernel);
  static Pass<T> input_gradient(const Geometry& whole, const Tensor& kernel);
  static KernelPass<T> kernel_gradient(const Geometry& whole);
};

/// Whether a sample holds values so far above the rest, or not finite, that their rounding errors would show
/// in the other windows of their tiles.
template <class T>
bool would_leak(const T* sample, Index size);

/// Whether none is NaN or infinity.
template <class T>
bool are_finite(const T* values, Index size);

/// Winograd's pass, redone by `exact` for each sample whose outliers would leak. An `adjoint` pass goes from
/// the outputs to the inputs.
template <class T>
Pass<T> guarded(Pass<T> fast, bool adjoint, std::function<Pass<T>()> exact) {
  return [=, fast = std::move(fast)](const Geometry& conv, const T* from, T* to, const Finish<T>& finish) {
    const Index from_size = (adjoint ? output_of(conv) : input_of(conv)).size();
    const Index to_size = (adjoint ? input_of(conv) : output_of(conv)).size();
    std::vector<Index> risky;
    for (Index i = 0; i < conv.batch; ++i) {
      if (would_leak(from + i * from_size, from_size)) risky.push_back(i);
    }
    if (std::ssize(risky) < conv.batch) fast(conv, from, to, finish);
    if (risky.empty()) return;
    const Pass<T> redo = exact();
    Geometry one = conv;
    one.batch = 1;
    for (const Index i : risky) redo(one, from + i * from_size, to + i * to_size, finish.at(i * to_size));
  };
}

/// Both gradients from those of a max pool's winners alone, since every other output's is zero.
template <class T>
class Winners {
 public:
  static double cycles(const Geometry& conv, const Pool& pool, ConvParts<bool> wanted);
  /// `kernel` is undefined if the input's gradient is not wanted.
  Winners(const Geometry& conv, const Pool& pool, const Tensor& kernel);

  /// Adds to `sums` and writes `dx`, either of which may be null. `dy` has the pool's output shape.
  void run(const T* x, const T* dy, const T* winners, Index samples, T* sums, T* dx) const;
  Index sums_size() const { return conv_.filters * filter_size(); }
  void conclude(const T* sums, T* gradient) const;

 private:
  /// Where a pooling window starts in the padded input, and where its cells' offsets start in `cells_`.
  struct Place {
    Index origin;
    Index first_cell;
  };
  Index filter_size() const;
  /// Calls `link(index in the kernel, index in a filter's vectors)` for each weight.
  template <class Link>
  void for_each_weight(const Link& link) const;

  const Geometry& conv_;
  PaddedInput input_;
  std::vector<Index> patch_;  // the vectors that cover one window of the convolution
  std::vector<Place> places_;
  std::vector<Index> cells_;
  std::vector<T> filters_;
};

}  // namespace spool::kernels::cpu
