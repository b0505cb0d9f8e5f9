#include "spool/kernels/cpu/pool.hpp"

#include "spool/kernels/cpu/backend.hpp"
#include "spool/kernels/cpu/buffer.hpp"
#include "spool/kernels/cpu/product/grid.hpp"
#include "spool/kernels/cpu/simd/window/pool.hpp"
#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool::kernels::cpu {
namespace {

Volume input_of(const Pool& pool) {
  return {{pool.axes[0].input, pool.axes[1].input, pool.axes[2].input}, pool.input[-1]};
}

/// Whether each input cell lies in exactly one window.
bool tiles_input(const Pool& pool) {
  return std::ranges::all_of(pool.axes, [](const PoolAxis& axis) {
    Index next = 0;
    for (const PoolAxis::Run& run : axis.runs) {
      if (run.first_input != next || run.step != run.size) return false;
      next += run.count * run.size;
    }
    return next == axis.input;
  });
}

/// Calls `job(windows, first_input, first_output)` for blocks of equal windows, in parallel if `independent`.
template <class Job>
void for_each_region(const Pool& pool, Index first_sample, Index samples, bool independent, const Job& job) {
  const Volume in = input_of(pool);
  const Index out_size = pool.output.slice(1).size();
  for (const PoolRegion& region : regions_of(pool, {in.step(0), in.step(1), in.step(2)}, in.channels)) {
    const Grid all_inputs = Grid{{samples, in.size()}} * region.inputs;
    const Grid all_outputs = Grid{{samples, out_size}} * region.outputs;
    const std::vector<Index> taps = region.taps.table();
    const Index cycles = independent ? std::ssize(taps) * (in.channels / 4 + 1) : 0;
    parallel_for(all_inputs.size(), cycles, [&](Index begin, Index end) {
      constexpr Index block = 256;
      Index inputs[block];
      Index outputs[block];
      for (Index first = begin; first < end; first += block) {
        const Index count = std::min(block, end - first);
        all_inputs.fill(first, count, inputs);
        all_outputs.fill(first, count, outputs);
        job(simd::Windows{inputs, outputs, count, taps, in.channels},
            first_sample * in.size() + region.first_input, first_sample * out_size + region.first_output);
      }
    });
  }
}

/// Calls `step(first, count)` in parallel for as many samples at a time as stay in the cache.
template <class Step>
void for_each_group(const Pool& pool, Index samples, const Step& step) {
  const Index size = input_of(pool).size();
  const Index together = std::max<Index>(1, (Index{1} << 15) / std::max<Index>(size, 1));
  parallel_for(samples, size / 3, [&](Index begin, Index end) {
    for (Index first = begin; first < end; first += together) step(first, std::min(together, end - first));
  });
}

/// Runs a Job, which is MaxPool or LinearPool, over every window.
template <template <class> class Job, class T>
void reduce_windows(const Pool& pool, const T* x, Index samples, T* y, T* winners) {
  const T* const end = x + samples * input_of(pool).size();
  for_each_group(pool, samples, [&](Index first, Index count) {
    for_each_region(pool, first, count, true, [&](const simd::Windows& windows, Index in, Index out) {
      simd::run(Job<T>{windows, x + in, end, y + out, offset_or_null(winners, out)});
    });
  });
}

}  // namespace

std::vector<PoolRegion> regions_of(const Pool& pool, const std::array<Index, 3>& input_steps,
                                   Index channels) {
  const Volume out{{pool.axes[0].output, pool.axes[1].output, pool.axes[2].output}, channels};
  std::vector<PoolRegion> regions;
  for (const PoolAxis::Run& depth : pool.axes[0].runs) {
    for (const PoolAxis::Run& height : pool.axes[1].runs) {
      for (const PoolAxis::Run& width : pool.axes[2].runs) {
        PoolRegion& region = regions.emplace_back();
        std::size_t axis = 0;
        for (const PoolAxis::Run& run : {depth, height, width}) {
          region.first_input += run.first_input * input_steps[axis];
          region.first_output += run.first_output * out.step(axis);
          region.inputs.nest({run.count, run.step * input_steps[axis]});
          region.outputs.nest({run.count, out.step(axis)});
          region.taps.nest({run.size, input_steps[axis]});
          ++axis;
        }
      }
    }
  }
  return regions;
}

template <class T>
void pool_samples(const Pool& pool, const T* x, Index samples, T* y, T* winners) {
  pool.is_max ? reduce_windows<simd::MaxPool>(pool, x, samples, y, winners)
              : reduce_windows<simd::LinearPool>(pool, x, samples, y, winners);
}

template <class T>
void unpool_samples(const Pool& pool, const T* dy, Index samples, T* dx, const T* winners) {
  const bool once = tiles_input(pool);
  const Index size = input_of(pool).size();
  for_each_group(pool, samples, [&](Index first, Index count) {
    if (!once) std::fill_n(dx + first * size, count * size, T{0});
    for_each_region(pool, first, count, once, [&](const simd::Windows& windows, Index in, Index out) {
      simd::run(simd::Unpool<T>{windows, dy + out, dx + in, offset_or_null(winners, out), !once});
    });
  });
}

template void pool_samples(const Pool&, const float*, Index, float*, float*);
template void pool_samples(const Pool&, const double*, Index, double*, double*);
template void unpool_samples(const Pool&, const float*, Index, float*, const float*);
template void unpool_samples(const Pool&, const double*, Index, double*, const double*);

Pooled pool(const Pool& pool, const Tensor& x, bool keep_winners) {
  Pooled result{Tensor::uninitialized(pool.output, x.dtype())};
  if (pool.is_max && keep_winners) result.winners = Tensor::uninitialized(pool.output, x.dtype());
  visit_float("pool", x.dtype(), [&]<class T>(T) {
    pool_samples(pool, x.data<T>(), pool.input[0], result.y.mutable_data<T>(),
                 elements_of<T>(result.winners));
  });
  return result;
}

Tensor pool_at(const Pool& pool, const Tensor& x, const Tensor& winners) {
  Tensor y = Tensor::uninitialized(pool.output, x.dtype());
  visit_float("pool", x.dtype(), [&]<class T>(T) {
    reduce_windows<simd::LinearPool>(pool, x.data<T>(), pool.input[0], y.mutable_data<T>(),
                                     elements_of<T>(winners));
  });
  return y;
}

Tensor unpool(const Pool& pool, const Tensor& dy, const Tensor& winners) {
  Tensor dx = Tensor::uninitialized(pool.input, dy.dtype());
  visit_float("pool", dy.dtype(), [&]<class T>(T) {
    unpool_samples<T>(pool, dy.data<T>(), pool.input[0], dx.mutable_data<T>(), elements_of<T>(winners));
  });
  return dx;
}

}  // namespace spool::kernels::cpu
