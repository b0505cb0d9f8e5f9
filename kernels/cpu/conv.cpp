// A convolution streams through its batch a few samples at a time, so that all the passes over those
// samples, its own and the fused ones, meet them in the cache.

#include "spool/kernels/conv.hpp"

#include <bit>

#include "spool/kernels/cpu/channels.hpp"
#include "spool/kernels/cpu/conv_algorithms.hpp"
#include "spool/kernels/cpu/parallel.hpp"
#include "spool/kernels/cpu/pool.hpp"
#include "spool/kernels/cpu/simd/pointwise.hpp"
#include "spool/kernels/cpu/simd/target.hpp"

namespace spool::kernels {
namespace {

using namespace cpu;

/// The batch in nearly equal chunks. Their number depends on the shape alone.
class Chunks {
 public:
  explicit Chunks(const Conv& conv) : batch_(conv.batch) {
    // Each chunk reads the whole kernel, so a large kernel asks for large chunks.
    constexpr Index cached_elements = 40 << 10;
    const Index elements = std::max(cached_elements, 2 * kernel_of(conv).size());
    const Index wanted = ceil_div(batch_ * (input_of(conv).size() + output_of(conv).size()), elements);
    count_ = std::min(batch_, static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(wanted))));
  }

  Index count() const { return count_; }
  Index first(Index chunk) const { return batch_ * chunk / count_; }
  Index samples(Index chunk) const { return first(chunk + 1) - first(chunk); }
  Index most_samples() const { return ceil_div(batch_, count_); }

 private:
  Index batch_;
  Index count_ = 0;
};

/// Winograd's pass, redone by `exact` for each sample whose outliers would leak.
template <class T>
Pass<T> guarded(Pass<T> fast, Index from_size, Index to_size, std::function<Pass<T>()> exact) {
  return [=, fast = std::move(fast)](const T* from, Index samples, T* to, const Finish<T>& finish) {
    std::vector<Index> risky;
    for (Index i = 0; i < samples; ++i) {
      if (Winograd<T>::would_leak(from + i * from_size, from_size)) risky.push_back(i);
    }
    if (std::ssize(risky) < samples) fast(from, samples, to, finish);
    if (risky.empty()) return;
    const Pass<T> redo = exact();
    for (const Index i : risky) redo(from + i * from_size, 1, to + i * to_size, finish.at(i * to_size));
  };
}

template <class T>
bool prefers_winograd(const Conv& conv) {
  return Winograd<T>::cycles(conv) < Direct<T>::cycles(conv);
}

template <class T>
Pass<T> forward_pass(const Conv& conv, const Tensor& kernel) {
  const auto direct = [&] { return Direct<T>::forward(conv, kernel); };
  if (!prefers_winograd<T>(conv)) return direct();
  return guarded<T>(Winograd<T>::forward(conv, kernel), input_of(conv).size(), output_of(conv).size(),
                    direct);
}

template <class T>
Pass<T> input_pass(const Conv& conv, const Tensor& kernel, bool guard) {
  const double phases = Phases<T>::cycles(conv);
  const double scatter = Scatter<T>::cycles(conv);
  const auto direct = [&conv, &kernel, by_phases = phases <= scatter] {
    return by_phases ? Phases<T>::input_gradient(conv, kernel) : Scatter<T>::input_gradient(conv, kernel);
  };
  if (Winograd<T>::input_gradient_cycles(conv) >= std::min(phases, scatter)) return direct();
  const Pass<T> fast = Winograd<T>::input_gradient(conv, kernel);
  return guard ? guarded<T>(fast, output_of(conv).size(), input_of(conv).size(), direct) : fast;
}

Index pooled_size(const std::optional<Pool>& pool) { return pool ? pool->output.slice(1).size() : 0; }

template <class T>
ConvResult forward(const Conv& conv, const Tensor& x, const Tensor& kernel, const ConvEpilogue& epilogue) {
  const auto& pool = epilogue.pool;
  const Pointwise& activation = epilogue.activation;
  const bool activates = activation.function != Function::identity;
  ConvResult result{Tensor::uninitialized(pool ? pool->output : conv.output, x.dtype())};
  Tensor unpooled = pool ? Tensor() : result.y;
  if (epilogue.for_backward) {
    result.way_back = {activation, activates ? result.y : Tensor(), pool};
    if (pool && pool->is_max) {
      result.way_back.winners = Tensor::uninitialized(pool->output, x.dtype());
    } else if (pool && activates) {
      result.way_back.activated = unpooled = Tensor::uninitialized(conv.output, x.dtype());
    }
  }

  const Pass<T> pass = forward_pass<T>(conv, kernel);
  const Finish<T> finish{elements_of<T>(epilogue.scale), elements_of<T>(epilogue.bias),
                         elements_of<T>(epilogue.residual), activates && is_clamp(activation),
                         static_cast<T>(activation.limit)};
  const Chunks chunks(conv);
  const Index size = output_of(conv).size();
  std::vector<PartialMoments> moments(static_cast<std::size_t>(epilogue.moments ? chunks.count() : 0));
  for_each_large(chunks.count(), [&](Index begin, Index end) {
    const Buffer<T> scratch(unpooled.defined() ? 0 : chunks.most_samples() * size);
    for (Index chunk = begin; chunk < end; ++chunk) {
      const Index first = chunks.first(chunk);
      const Index samples = chunks.samples(chunk);
      T* y = unpooled.defined() ? elements_of<T>(unpooled, first * size) : scratch.data();
      pass(x.data<T>() + first * input_of(conv).size(), samples, y, finish.at(first * size));
      if (!is_clamp(activation)) {
        parallel_for(samples * size, cycles_of(activation.function), [&](Index from, Index to) {
          simd::run(simd::Map<T>{activation, y + from, y + from, to - from});
        });
      }
      if (epilogue.moments) moments.data()[chunk] = measure(ChannelRows(conv.filters), y, samples * size);
      if (pool) {
        const Index offset = first * pooled_size(pool);
        pool_samples(*pool, y, samples, elements_of<T>(result.y, offset),
                     elements_of<T>(result.way_back.winners, offset));
      }
    }
  });
  if (epilogue.moments) result.moments = merge(moments, conv.filters, x.dtype());
  return result;
}

/// Gives the gradient of the convolution's own output for some samples: in `scratch`, or where it lies.
template <class T>
using GradientSource = std::function<const T*(Index first, Index samples, T* scratch)>;

template <class T>
GradientSource<T> gradient_source(const Conv& conv, const Tensor& /*dy*/, const BatchNormGradient& norm) {
  return [write = input_gradient_writer<T>(norm), size = output_of(conv).size()](Index first, Index samples,
                                                                                 T* scratch) {
    write(first * size, samples * size, scratch);
    return scratch;
  };
}

template <class T>
GradientSource<T> gradient_source(const Conv& conv, const Tensor& dy, const ActivationGradient& way) {
  return [&, size = output_of(conv).size()](Index first, Index samples, T* scratch) {
    const bool activates = way.activation.function != Function::identity;
    const auto through_activation = [&](const T* from, Index sample_size, T* to) {
      const T* saved = way.activated.data<T>() + first * sample_size;
      parallel_for(samples * sample_size, 1, [&](Index begin, Index end) {
        simd::run(simd::MapGradient<T>{way.activation, saved + begin, from + begin, to + begin, end - begin});
      });
      return to;
    };
    if (!way.pool) {
      const T* from = dy.data<T>() + first * size;
      if (activates) return static_cast<const T*>(through_activation(from, size, scratch));
      if (conv.filters %
              (conv.groups == conv.filters ? simd::lane_count<T>() : conv.groups * simd::lane_count<T>()) ==
          0)
        return from;
      std::copy_n(from, samples * size, scratch);  // which has room for a last whole vector
      return static_cast<const T*>(scratch);
    }
    // After a max pool, only the winners need the activation's slope.
    const Index pooled = pooled_size(way.pool);
    const bool slope_first = activates && way.pool->is_max;
    const Buffer<T> at_winners(slope_first ? samples * pooled : 0);
    const T* from = dy.data<T>() + first * pooled;
    if (slope_first) from = through_activation(from, pooled, at_winners.data());
    unpool_samples<T>(*way.pool, from, samples, scratch, elements_of<T>(way.winners, first * pooled));
    if (activates && !slope_first) through_activation(scratch, size, scratch);
    return static_cast<const T*>(scratch);
  };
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
        buffer_((count - (first ? 1 : 0)) * step_),
        first_(first) {}

  T* operator[](Index i) const {
    return first_ && i == 0 ? first_ : buffer_.data() + (i - (first_ ? 1 : 0)) * step_;
  }

  /// Adds the others to the first, in order.
  const T* total() const {
    T* sums = (*this)[0];
    parallel_for(ceil_div(size_, 64), (count_ - 1) * 24, [&](Index begin, Index end) {
      T* const last = sums + std::min(end * 64, size_);
      for (Index i = 1; i < count_; ++i)
        std::transform(sums + begin * 64, last, (*this)[i] + begin * 64, sums + begin * 64, std::plus());
    });
    return sums;
  }

 private:
  Index count_;
  Index size_;
  Index step_;
  Buffer<T> buffer_;
  T* first_;
};

/// As many runs as leave the adding of their sums at a few percent of the work.
template <class T>
Index run_count(const Conv& conv, Index chunks, Index sums_size) {
  constexpr double max_runs = 32;
  const double work =
      static_cast<double>(conv.batch) * std::min(Winograd<T>::cycles(conv), Direct<T>::cycles(conv));
  const double affordable = std::clamp(work / static_cast<double>(7 * sums_size + 1), 1.0, max_runs);
  return std::min(chunks, static_cast<Index>(std::bit_floor(static_cast<unsigned>(affordable))));
}

template <class T>
ConvParts<Tensor> backward(const Conv& conv, const Tensor& x, const Tensor& kernel,
                           const GradientSource<T>& source, ConvParts<bool> wanted, bool guard) {
  const auto make = [&](bool needed, const Shape& shape) {
    if (!needed) return Tensor();
    return conv.batch > 0 ? Tensor::uninitialized(shape, dtype_of<T>) : Tensor::full(shape, 0, dtype_of<T>);
  };
  const ConvParts<Tensor> result{make(wanted.x, conv.input), make(wanted.kernel, conv.kernel),
                                 make(wanted.bias, {conv.filters})};
  if (conv.batch == 0) return result;

  const Pass<T> to_input = wanted.x ? input_pass<T>(conv, kernel, guard) : nullptr;
  KernelPass<T> to_kernel;
  if (wanted.kernel)
    to_kernel =
        prefers_winograd<T>(conv) ? Winograd<T>::kernel_gradient(conv) : Direct<T>::kernel_gradient(conv);
  const Chunks chunks(conv);
  const Index runs = run_count<T>(conv, chunks.count(), to_kernel.sums_size);
  const PartialSums<T> kernel_sums(runs, to_kernel.sums_size,
                                   to_kernel.conclude ? nullptr : elements_of<T>(result.kernel));
  const PartialSums<T> bias_sums(runs, wanted.bias ? conv.filters : 0, elements_of<T>(result.bias));
  const Index in_size = input_of(conv).size();
  const Index out_size = output_of(conv).size();

  for_each_large(runs, [&](Index begin, Index end) {
    const Buffer<T> scratch(chunks.most_samples() * out_size);
    for (Index run = begin; run < end; ++run) {
      if (wanted.bias) std::fill_n(bias_sums[run], conv.filters, T{0});
      const Index first_chunk = chunks.count() * run / runs;
      for (Index chunk = first_chunk; chunk < chunks.count() * (run + 1) / runs; ++chunk) {
        const Index first = chunks.first(chunk);
        const Index samples = chunks.samples(chunk);
        const T* dy = source(first, samples, scratch.data());
        if (wanted.bias) add_channel_sums(ChannelRows(conv.filters), dy, samples * out_size, bias_sums[run]);
        if (wanted.kernel)
          to_kernel.add(x.data<T>() + first * in_size, dy, samples, kernel_sums[run], chunk > first_chunk);
        if (wanted.x) to_input(dy, samples, elements_of<T>(result.x, first * in_size), {});
      }
    }
  });
  bias_sums.total();
  const T* sums = kernel_sums.total();
  if (to_kernel.conclude) to_kernel.conclude(sums, elements_of<T>(result.kernel));
  return result;
}

}  // namespace

ConvResult conv(const Conv& conv, const Tensor& x, const Tensor& kernel, const ConvEpilogue& epilogue) {
  return visit_float("conv", x.dtype(), [&]<class T>(T) { return forward<T>(conv, x, kernel, epilogue); });
}

ConvParts<Tensor> conv_backward(const Conv& conv, const Tensor& x, const Tensor& kernel, const Tensor& dy,
                                ConvParts<bool> wanted, const ConvPrologue& prologue) {
  return visit_float("conv", dy.dtype(), [&]<class T>(T) {
    const auto source =
        std::visit([&](const auto& way) { return gradient_source<T>(conv, dy, way); }, prologue);
    return backward<T>(conv, x, kernel, source, wanted, false);
  });
}

Tensor conv_transpose(const Conv& conv, const Tensor& dy, const Tensor& kernel) {
  return visit_float("conv_transpose", dy.dtype(), [&]<class T>(T) {
    const ActivationGradient none;
    return backward<T>(conv, {}, kernel, gradient_source<T>(conv, dy, none), {.x = true}, true).x;
  });
}

}  // namespace spool::kernels
