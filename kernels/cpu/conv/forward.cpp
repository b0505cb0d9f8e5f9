#include "spool/kernels/cpu/backend.hpp"
#include "spool/kernels/cpu/conv/input.hpp"
#include "spool/kernels/cpu/conv/ties.hpp"
#include "spool/kernels/cpu/pool.hpp"
#include "spool/kernels/cpu/simd/elementwise/pointwise.hpp"
#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool::kernels::cpu {
namespace {

/// Ties were restored within each strip of a sample, but a region of equal windows may span several strips.
template <class T>
void restore_ties_across_strips(const Conv& conv, const InputChunks<T>& input, T* y, const Finish<T>& finish,
                                const std::vector<char>& chunk_repeats) {
  const Index strips = std::ssize(chunk_repeats) / conv.batch;
  const Index x_size = input_of(conv).size();
  const Index y_size = output_of(conv).size();
  Geometry one = conv;
  one.batch = 1;
  for_each_large(conv.batch, [&](Index begin, Index end) {
    Scratch<T> scratch;
    for (Index i = begin; i < end; ++i) {
      const char* first = chunk_repeats.data() + i * strips;
      if (std::none_of(first, first + strips, std::identity())) continue;
      restore_ties(one, input.read({i * x_size, x_size}, scratch), y + i * y_size, finish.at(i * y_size),
                   false);
    }
  });
}

template <class T>
ConvResult forward(const Conv& conv, const ConvInput& x, const Tensor& kernel, const ConvEpilogue& epilogue) {
  const auto& pool = epilogue.pool;
  const Pointwise& activation = epilogue.activation;
  const bool activates = activation.function != Function::identity;
  const PassChoice<T> plain = PlainSums<T>::forward(conv);
  const bool winograd = Winograd<T>::cycles(conv) < plain.cycles && allows_winograd<T>(conv, kernel);
  // Winograd's ties are restored in the result, and it seldom waits for memory.
  const bool may_fold = epilogue.moments && !activates && !pool && !winograd && !reads_raw_signal(conv);
  ConvResult result{
      room_for_norm<T>(pool ? pool->output : conv.output, may_fold ? conv.precision : Precision::full)};
  simd::Bfloat16* const rounded = stored_in<T>(result.y, conv.filters).narrow;
  Tensor unpooled = pool || rounded ? Tensor() : result.y;
  if (epilogue.for_backward) {
    result.backward = {activation, activates ? result.y : Tensor(), pool};
    if (pool && pool->is_max) {
      result.backward.winners = Tensor::uninitialized(pool->output, dtype_of<T>);
    } else if (pool && activates) {
      result.backward.activated = unpooled = Tensor::uninitialized(conv.output, dtype_of<T>);
    }
  }

  const InputChunks<T> input(x);
  const auto direct = [&] { return plain.make(conv, kernel); };
  const Pass<T> pass = winograd ? guarded<T>(Winograd<T>::forward(conv, kernel), false, direct) : direct();
  const Finish<T> finish{elements_of<T>(epilogue.scale), elements_of<T>(epilogue.bias),
                         elements_of<T>(epilogue.residual), activates && is_clamp(activation),
                         static_cast<T>(activation.limit)};
  const Chunks chunks(conv, pool.has_value());

  std::vector<PartialMoments> moments(static_cast<std::size_t>(epilogue.moments ? chunks.count() : 0));
  const bool restores = winograd && conv.exactness == Exactness::ties;
  std::vector<char> chunk_repeats(static_cast<std::size_t>(restores ? chunks.count() : 0));
  for_each_large(chunks.count(), [&](Index begin, Index end) {
    Scratch<T> x_scratch;
    Scratch<T> y_scratch;
    for (Index i = begin; i < end; ++i) {
      const Chunk chunk = chunks.by_outputs(i);
      const Chunk next = chunks.by_outputs(chunks.after(i));
      Lookahead ahead;
      input.announce(next.x, ahead);
      ahead.add(next.y.in(epilogue.residual));
      ahead.add(rounded ? next.y.in(result.y, conv.filters) : next.y.in(unpooled));
      T* y = unpooled.defined() ? elements_of<T>(unpooled, chunk.y.first) : y_scratch.reserve(chunk.y.size);
      const T* from = input.read(chunk.x, x_scratch);
      pass(chunk.conv, from, y, finish.at(chunk.y.first));
      if (restores)
        chunk_repeats.data()[i] = restore_ties(chunk.conv, from, y, finish.at(chunk.y.first), true);
      if (!is_clamp(activation)) {
        parallel_for(chunk.y.size, simd::cycles_of(activation.function), [&](Index from, Index to) {
          simd::run(simd::Map<T>{activation, y + from, y + from, to - from});
        });
      }
      if (epilogue.moments)
        moments.data()[i] =
            measure(ChannelRows(conv.filters), y, chunk.y.size, offset_or_null(rounded, chunk.y.first));
      if (pool) {
        const Index offset = chunk.y.first / output_of(conv).size() * pool->output.slice(1).size();
        pool_samples(*pool, y, chunk.conv.batch, elements_of<T>(result.y, offset),
                     elements_of<T>(result.backward.winners, offset));
      }
    }
  });
  if (chunks.count() > conv.batch && std::ranges::any_of(chunk_repeats, std::identity()))
    restore_ties_across_strips(conv, input, elements_of<T>(unpooled), finish, chunk_repeats);
  if (epilogue.moments) result.moments = merge(moments, conv.filters, dtype_of<T>);
  return result;
}

}  // namespace

ConvResult conv(const Conv& conv, const ConvInput& x, const Tensor& kernel, const ConvEpilogue& epilogue) {
  return visit_float("conv", kernel.dtype(),
                     [&]<class T>(T) { return forward<T>(conv, x, kernel, epilogue); });
}

}  // namespace spool::kernels::cpu
