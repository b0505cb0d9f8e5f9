#include <bit>

#include "spool/kernels/cpu/backend.hpp"
#include "spool/kernels/cpu/conv/input.hpp"
#include "spool/kernels/cpu/conv/ties.hpp"
#include "spool/kernels/cpu/pool.hpp"
#include "spool/kernels/cpu/simd/elementwise/pointwise.hpp"
#include "spool/kernels/cpu/simd/target.hpp"
#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool::kernels::cpu {
namespace {

/// The gradient of the convolution's own output, chunk by chunk.
template <class T>
class GradientChunks {
 public:
  GradientChunks(const Conv& conv, const Tensor& dy, const ConvPrologue& prologue)
      : epilogue(std::get_if<ActivationGradient>(&prologue)), conv_(conv), dy_(dy) {
    if (epilogue == nullptr) norm_.emplace(std::get<BatchNormGradient>(prologue));
    saved_ = epilogue ? epilogue->activated : std::get<BatchNormGradient>(prologue).value.x;
  }

  /// A chunk's gradient, in `scratch` or in `dy` itself. Its last cell can be read in whole vectors.
  const T* dense(const Chunk& chunk, Scratch<T>& scratch) const {
    const Extent y = chunk.y;
    if (epilogue && !epilogue->pool && !activates() && conv_.filters % whole_vectors() == 0)
      return dy_.data<T>() + y.first;
    T* to = scratch.reserve(y.size);
    if (norm_) {
      norm_->write(y.first, y.size, to);
    } else if (epilogue->pool && epilogue->pool->is_max) {
      Scratch<T> slopes;
      unpool_samples<T>(*epilogue->pool, at_winners(chunk, slopes), chunk.conv.batch, to, winners(chunk));
    } else if (epilogue->pool) {
      unpool_samples<T>(*epilogue->pool, dy_.data<T>() + given(chunk).first, chunk.conv.batch, to, nullptr);
      if (activates()) through_activation(y, to, to);
    } else if (activates()) {
      through_activation(y, dy_.data<T>() + y.first, to);
    } else {
      std::copy_n(dy_.data<T>() + y.first, y.size, to);
    }
    return to;
  }

  // After a max pool: the gradient of the winners alone, and which they are.

  const T* at_winners(const Chunk& chunk, Scratch<T>& scratch) const {
    const Extent pooled = given(chunk);
    const T* from = dy_.data<T>() + pooled.first;
    return activates() ? through_activation(pooled, from, scratch.reserve(pooled.size)) : from;
  }
  const T* winners(const Chunk& chunk) const { return epilogue->winners.data<T>() + given(chunk).first; }

  /// A chunk's part of `dy`.
  Extent given(const Chunk& chunk) const {
    if (!epilogue || !epilogue->pool) return chunk.y;
    const Index pooled = epilogue->pool->output.slice(1).size();
    return {chunk.y.first / output_of(conv_).size() * pooled, chunk.conv.batch * pooled};
  }
  /// A chunk's part of the tensor that the forward pass saved.
  Lookahead::Range saved(const Chunk& chunk) const {
    return (saved_.size() == dy_.size() ? given(chunk) : chunk.y).in(saved_, conv_.filters);
  }

  const ActivationGradient* epilogue;  ///< null if a batch norm followed instead

 private:
  bool activates() const { return epilogue->activation.function != Function::identity; }

  Index whole_vectors() const { return simd::lane_count<T>() * (is_depthwise(conv_) ? 1 : conv_.groups); }

  const T* through_activation(Extent extent, const T* from, T* to) const {
    const T* activated = saved_.data<T>() + extent.first;
    for_blocks(extent.size, 16, 4, [&](Index begin, Index end) {
      simd::run(simd::MapGradient<T>{epilogue->activation, activated + begin, from + begin, to + begin,
                                     end - begin});
    });
    return to;
  }

  const Conv& conv_;
  const Tensor& dy_;
  Tensor saved_;
  std::optional<InputGradientParts<T>> norm_;
};

/// One chunk's operands and results. A result that is not wanted is null.
template <class T>
struct ChunkWork {
  const Chunk& by_outputs;
  const Chunk& by_inputs;
  const T* x;
  Scratch<T>& scratch;
  T* dx;
  T* kernel_sums;
  T* bias_sums;
  bool accumulate;  ///< whether the kernel's sums hold those of earlier chunks
};

/// The algorithms that a backward pass may take. Winograd and Winners mix the values of neighbouring windows.
enum class Route {
  fastest,
  guarded,  ///< Winograd, but for the samples that hold an outlier
  direct,   ///< neither of the two
};

/// How a chunk's gradients are found.
template <class T>
struct Method {
  double cycles = 0;  ///< for one sample
  bool may_mix_windows = false;
  Index sums_size = 0;
  std::function<void(const ChunkWork<T>&)> run{};
  std::function<void(const T* sums, T* gradient)> conclude{};
};

template <class T>
Pass<T> guarded_input_gradient(const Geometry& conv, const Tensor& kernel) {
  return guarded<T>(Winograd<T>::input_gradient(conv, kernel), true,
                    [&] { return PlainSums<T>::input_gradient(conv).make(conv, kernel); });
}

template <class T>
PassChoice<T> choose_input_gradient(const Conv& conv, Route route) {
  const double cycles = route == Route::direct ? never : Winograd<T>::input_gradient_cycles(conv);
  if (route == Route::guarded) return {cycles, guarded_input_gradient<T>};
  const PassChoice<T> plain = PlainSums<T>::input_gradient(conv);
  return cycles <= plain.cycles ? PassChoice<T>{cycles, Winograd<T>::input_gradient} : plain;
}

template <class T>
KernelPassChoice<T> choose_kernel_gradient(const Conv& conv, Route route) {
  const double cycles = route == Route::direct ? never : Winograd<T>::kernel_gradient_cycles(conv);
  const KernelPassChoice<T> plain = PlainSums<T>::kernel_gradient(conv);
  return cycles < plain.cycles ? KernelPassChoice<T>{cycles, Winograd<T>::kernel_gradient} : plain;
}

template <class T>
Method<T> cheapest_method(const Conv& conv, const Tensor& kernel, const GradientChunks<T>& source,
                          ConvParts<bool> wanted, Route route) {
  const auto for_x = wanted.x ? choose_input_gradient<T>(conv, route) : PassChoice<T>();
  const auto for_kernel = wanted.kernel ? choose_kernel_gradient<T>(conv, route) : KernelPassChoice<T>();
  const double dense = for_kernel.cycles + for_x.cycles + 0.3 * static_cast<double>(output_of(conv).size());
  const double sparse = source.epilogue && source.epilogue->pool
                            ? Winners<T>::cycles(conv, *source.epilogue->pool, wanted)
                            : never;
  const ChannelRows rows(conv.filters);

  if (route == Route::fastest && sparse < dense) {
    const auto pass =
        std::make_shared<const Winners<T>>(conv, *source.epilogue->pool, wanted.x ? kernel : Tensor());
    const auto run = [&source, rows, pass](const ChunkWork<T>& work) {
      const T* dy = source.at_winners(work.by_outputs, work.scratch);
      if (work.bias_sums) add_channel_sums(rows, dy, source.given(work.by_outputs).size, work.bias_sums);
      if (work.kernel_sums && !work.accumulate) std::fill_n(work.kernel_sums, pass->sums_size(), T{0});
      pass->run(work.x, dy, source.winners(work.by_outputs), work.by_outputs.conv.batch, work.kernel_sums,
                work.dx);
    };
    return {sparse, true, wanted.kernel ? pass->sums_size() : 0, run,
            [pass](const T* sums, T* to) { pass->conclude(sums, to); }};
  }

  KernelPass<T> to_kernel = wanted.kernel ? for_kernel.make(conv) : KernelPass<T>{};
  auto run = [&source, rows, add = std::move(to_kernel.add),
              to_input = wanted.x ? for_x.make(conv, kernel) : nullptr](const ChunkWork<T>& work) {
    const T* dy = source.dense(work.by_inputs, work.scratch);
    const T* own = dy + (work.by_outputs.y.first - work.by_inputs.y.first);
    if (work.bias_sums) add_channel_sums(rows, own, work.by_outputs.y.size, work.bias_sums);
    if (work.kernel_sums) add(work.by_outputs.conv, work.x, own, work.kernel_sums, work.accumulate);
    if (work.dx) to_input(work.by_inputs.conv, dy, work.dx, {});
  };
  return {dense, route == Route::fastest && Winograd<T>::cycles(conv) < never, to_kernel.sums_size,
          std::move(run), std::move(to_kernel.conclude)};
}

template <class T>
void add_to(T* sums, const T* values, Index size) {
  for_blocks(size, 16, 4, [&](Index begin, Index end) {
    std::transform(sums + begin, sums + end, values + begin, sums + begin, std::plus());
  });
}

/// Sums of the same size that separate runs of chunks add to, so that threads need not take turns.
template <class T>
class PartialSums {
 public:
  /// `first`, if not null, serves as the first of them.
  PartialSums(Index count, Index size, T* first)
      : count_(count),
        size_(size),
        step_(round_up(size, 32)),
        own_(first ? 1 : 0),
        buffer_((count - own_) * step_),
        first_(first) {}

  /// Null if the size is 0.
  T* operator[](Index i) const { return i < own_ ? first_ : buffer_.data() + (i - own_) * step_; }

  /// Adds the others to the first, in order.
  const T* total() const {
    constexpr Index block = 512;
    T* sums = (*this)[0];
    for_blocks(count_ > 1 ? size_ : 0, block, count_ * block / 2, [&](Index begin, Index end) {
      for (Index first = begin; first < end; first += block) {
        T* const last = sums + std::min(first + block, end);
        for (Index i = 1; i < count_; ++i)
          std::transform(sums + first, last, (*this)[i] + first, sums + first, std::plus());
      }
    });
    return sums;
  }

 private:
  Index count_;
  Index size_;
  Index step_;
  Index own_;
  Buffer<T> buffer_;
  T* first_;
};

/// How many runs of chunks get partial sums of their own. More runs feed more threads, but adding their sums
/// should cost about 1% of the work; a second run may cost 3%.
Index run_count(double cycles, Index sums_size, Index chunks) {
  constexpr double max_runs = 32;
  const double affordable = cycles / static_cast<double>(64 * sums_size + 1);
  const auto runs = static_cast<unsigned>(std::clamp(affordable, affordable > 0.25 ? 2.0 : 1.0, max_runs));
  return std::min<Index>(chunks, std::bit_floor(runs));
}

template <class T>
ConvGradients backward(const Conv& conv, const ConvInput& x, const Tensor& kernel, const Tensor& dy,
                       ConvParts<bool> wanted, const ConvPrologue& prologue, const Tensor& addend,
                       Route route) {
  const auto make = [&](bool needed, const Shape& shape) {
    if (!needed) return Tensor();
    return conv.batch > 0 ? Tensor::uninitialized(shape, dtype_of<T>) : Tensor::full(shape, 0, dtype_of<T>);
  };
  // Without the kernel's gradient, that of x is searched for NaN below.
  const bool may_fold = wanted.x && wanted.kernel && std::holds_alternative<Normalized>(x);
  ConvGradients result{{may_fold ? room_for_norm<T>(conv.input, conv.precision) : make(wanted.x, conv.input),
                        make(wanted.kernel, conv.kernel), make(wanted.bias, {conv.filters})}};
  if (conv.batch == 0) return result;

  const bool is_folded = stored_in<T>(result.x, conv.channels).narrow != nullptr;
  const InputChunks<T> input(x);
  const GradientChunks<T> source(conv, dy, prologue);
  const Method<T> method = cheapest_method<T>(conv, kernel, source, wanted, route);
  const Chunks chunks(conv, source.epilogue && source.epilogue->pool);
  const Index runs =
      run_count(method.cycles * static_cast<double>(conv.batch), method.sums_size, chunks.count());
  const PartialSums<T> kernel_sums(runs, method.sums_size,
                                   method.conclude ? nullptr : elements_of<T>(result.kernel));
  const PartialSums<T> bias_sums(runs, wanted.bias ? conv.filters : 0, elements_of<T>(result.bias));
  std::vector<std::vector<double>> input_sums(static_cast<std::size_t>(chunks.count()));

  for_each_large(runs, [&](Index begin, Index end) {
    Scratch<T> x_scratch;
    Scratch<T> dy_scratch;
    Scratch<T> dx_scratch;
    for (Index run = begin; run < end; ++run) {
      if (bias_sums[run]) std::fill_n(bias_sums[run], conv.filters, T{0});
      const Index first_chunk = chunks.count() * run / runs;
      for (Index i = first_chunk; i < chunks.count() * (run + 1) / runs; ++i) {
        const Chunk next = chunks.by_inputs(chunks.after(i));
        Lookahead ahead;
        input.announce(next.x, ahead);
        for (const Lookahead::Range range : {source.saved(next), source.given(next).in(dy, conv.filters),
                                             next.x.in(addend), next.x.in(result.x, conv.channels)})
          ahead.add(range);
        const Chunk by_outputs = chunks.by_outputs(i);
        const Chunk by_inputs = wanted.x ? chunks.by_inputs(i) : by_outputs;
        T* dx =
            is_folded ? dx_scratch.reserve(by_inputs.x.size) : elements_of<T>(result.x, by_inputs.x.first);
        method.run({by_outputs, by_inputs, wanted.kernel ? input.read(by_outputs.x, x_scratch) : nullptr,
                    dy_scratch, dx, kernel_sums[run], bias_sums[run], i > first_chunk});
        if (!wanted.x) continue;
        input_sums.data()[i] = input.backward(by_inputs.x, dx, result.x);
        if (addend.defined()) add_to(dx, elements_of<T>(addend, by_inputs.x.first), by_inputs.x.size);
      }
    }
  });
  bias_sums.total();
  const T* sums = kernel_sums.total();
  if (wanted.kernel && method.conclude) method.conclude(sums, elements_of<T>(result.kernel));
  if (wanted.x) input.conclude(chunks, input_sums, result);
  // The fast algorithms spread a NaN or infinity to neighbouring windows, so such a pass is done again.
  const Tensor& checked = wanted.kernel ? result.kernel : result.x;
  if (!method.may_mix_windows || !checked.defined() || are_finite(checked.data<T>(), checked.size()))
    return result;
  return backward<T>(conv, x, kernel, dy, wanted, prologue, addend, Route::direct);
}

}  // namespace

ConvGradients conv_backward(const Conv& conv, const ConvInput& x, const Tensor& kernel, const Tensor& dy,
                            ConvParts<bool> wanted, const ConvPrologue& prologue, const Tensor& addend) {
  return visit_float("conv", dy.dtype(), [&]<class T>(T) {
    const Route route = conv.exactness == Exactness::direct ? Route::direct : Route::fastest;
    return backward<T>(conv, x, kernel, dy, wanted, prologue, addend, route);
  });
}

Tensor conv_transpose(const Conv& conv, const Tensor& dy, const Tensor& kernel) {
  return visit_float("conv_transpose", dy.dtype(), [&]<class T>(T) {
    Conv unrounded = conv;  // as in any forward pass of Winograd's
    unrounded.precision = Precision::full;
    const bool winograd =
        Winograd<T>::input_gradient_cycles(unrounded) <= PlainSums<T>::input_gradient(conv).cycles &&
        allows_winograd<T>(conv, kernel);
    Tensor x = backward<T>(winograd ? unrounded : conv, {}, kernel, dy, {.x = true}, {}, {},
                           winograd ? Route::guarded : Route::direct)
                   .x;
    if (!winograd || conv.exactness != Exactness::ties) return x;
    parallel_for(conv.batch, 8 * output_of(conv).cells(), [&](Index begin, Index end) {
      Geometry part = adjoint_of(conv);
      part.batch = end - begin;
      restore_ties<T>(part, dy.data<T>() + begin * input_of(part).size(),
                      elements_of<T>(x, begin * output_of(part).size()), {}, true);
    });
    return x;
  });
}

}  // namespace spool::kernels::cpu
