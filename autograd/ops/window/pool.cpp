#include "spool/autograd/ops/window/geometry.hpp"
#include "spool/autograd/record.hpp"

namespace spool::ops {
namespace {

// With its winners fixed a pool is linear, so gathering from the windows and spreading over them are each
// other's gradients.

Tensor spread(const kernels::Pool& pool, const Tensor& dy, const Tensor& winners);

Tensor record_pool(const kernels::Pool& pool, const Tensor& x, const Tensor& y, const Tensor& winners) {
  return record(y, {x},
                [pool, winners](const Tensor& dy, Needs) { return Gradients{spread(pool, dy, winners)}; });
}

Tensor gather(const kernels::Pool& pool, const Tensor& x, const Tensor& winners) {
  return record_pool(pool, x, kernels::pool_at(pool, x, winners), winners);
}

Tensor spread(const kernels::Pool& pool, const Tensor& dy, const Tensor& winners) {
  return record(kernels::unpool(pool, dy, winners), {dy},
                [pool, winners](const Tensor& x, Needs) { return Gradients{gather(pool, x, winners)}; });
}

Tensor apply(const kernels::Pool& pool, const Tensor& x) {
  if (pool.is_max && needs_composed_twin())
    return gather(pool, x, pinned(kernels::pool(pool, x, true).winners));
  const auto [y, winners] = kernels::pool(pool, x, recording_tapes() > 0);
  return record_pool(pool, x, y, winners);
}

}  // namespace

Tensor max_pool(const Tensor& inputs, const Ints& pool_size, const PoolOptions& options) {
  return apply(detail::pool_geometry("max_pool: ", true, inputs.shape(), pool_size, options), inputs);
}

Tensor max_pool(const Tensor& inputs, const Ints& pool_size, const Ints& strides, Padding padding) {
  return max_pool(inputs, pool_size, {strides, padding});
}

Tensor average_pool(const Tensor& inputs, const Ints& pool_size, const PoolOptions& options) {
  return apply(detail::pool_geometry("average_pool: ", false, inputs.shape(), pool_size, options), inputs);
}

Tensor average_pool(const Tensor& inputs, const Ints& pool_size, const Ints& strides, Padding padding) {
  return average_pool(inputs, pool_size, {strides, padding});
}

Tensor avg_pool(const Tensor& inputs, const Ints& pool_size, const PoolOptions& options) {
  return average_pool(inputs, pool_size, options);
}

Tensor avg_pool(const Tensor& inputs, const Ints& pool_size, const Ints& strides, Padding padding) {
  return average_pool(inputs, pool_size, strides, padding);
}

Tensor adaptive_max_pool(const Tensor& inputs, const Ints& output_size) {
  return apply(detail::adaptive_pool_geometry("adaptive_max_pool: ", true, inputs.shape(), output_size),
               inputs);
}

Tensor adaptive_average_pool(const Tensor& inputs, const Ints& output_size) {
  return apply(detail::adaptive_pool_geometry("adaptive_average_pool: ", false, inputs.shape(), output_size),
               inputs);
}

}  // namespace spool::ops
