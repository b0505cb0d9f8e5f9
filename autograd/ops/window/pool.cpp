#include "spool/autograd/ops/deferred.hpp"
#include "spool/autograd/ops/window/conv.hpp"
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

/// Keras on JAX runs a loaded pool only if its sizes and strides are one number each.
Config pool_config(const Ints& sizes, const Tensor& x) {
  const Config given = spatial_config(sizes, x);
  const bool is_square =
      given.is_list() && std::ranges::count(given.items(), given.items()[0]) == x.rank() - 2;
  return is_square ? given.items()[0] : given;
}

/// The op that an error's prefix names.
std::string_view op_in(std::string_view prefix) { return prefix.substr(0, prefix.find(':')); }

Tensor sliding(std::string_view prefix, const Pool& pool, const Tensor& x) {
  const kernels::Pool geometry = detail::pool_geometry(prefix, pool, x.shape());
  if (!x.is_symbolic()) return detail::pool(geometry, x);
  return defer(
      {op_in(prefix),
       [=](Inputs in) { return sliding(prefix, pool, in[0]); },
       {{"pool_size", pool_config(pool.pool_size, x)},
        {"strides", pool_config(pool.options.strides.empty() ? pool.pool_size : pool.options.strides, x)},
        {"padding", to_string(pool.options.padding)}},
       false,
       Link(pool)},
      {promoted(x)}, {geometry.output, is_float(x.dtype()) ? x.dtype() : DType::float32});
}

Tensor adaptive(std::string_view prefix, bool is_max, const Tensor& x, const Ints& size) {
  const kernels::Pool geometry = detail::adaptive_pool_geometry(prefix, is_max, x.shape(), size);
  if (!x.is_symbolic()) return detail::pool(geometry, x);
  return defer({op_in(prefix),
                [=](Inputs in) { return adaptive(prefix, is_max, in[0], size); },
                {{"output_size", spatial_config(size, x)}}},
               {promoted(x)}, {geometry.output, is_float(x.dtype()) ? x.dtype() : DType::float32});
}

}  // namespace

Tensor detail::pool(const kernels::Pool& pool, const Tensor& x) {
  if (pool.is_max && needs_composed_fallback())
    return gather(pool, x, pinned(kernels::pool(pool, x, true).winners));
  const auto [y, winners] = kernels::pool(pool, x, recording_tapes() > 0);
  return record_pool(pool, x, y, winners);
}

Tensor max_pool(const Tensor& inputs, const Ints& pool_size, const PoolOptions& options) {
  return sliding("max_pool: ", {true, pool_size, options}, inputs);
}

Tensor max_pool(const Tensor& inputs, const Ints& pool_size, const Ints& strides, Padding padding) {
  return max_pool(inputs, pool_size, {strides, padding});
}

Tensor average_pool(const Tensor& inputs, const Ints& pool_size, const PoolOptions& options) {
  return sliding("average_pool: ", {false, pool_size, options}, inputs);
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
  return adaptive("adaptive_max_pool: ", true, inputs, output_size);
}

Tensor adaptive_average_pool(const Tensor& inputs, const Ints& output_size) {
  return adaptive("adaptive_average_pool: ", false, inputs, output_size);
}

}  // namespace spool::ops
