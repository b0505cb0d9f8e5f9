#include "spool/autograd/random.hpp"

#include <cmath>
#include <numbers>
#include <random>

#include "spool/autograd/ops/arithmetic.hpp"
#include "spool/autograd/ops/create.hpp"
#include "spool/autograd/ops/pointwise.hpp"
#include "spool/autograd/ops/shape.hpp"
#include "spool/autograd/record.hpp"
#include "spool/autograd/seed_scope.hpp"
#include "spool/kernels/random.hpp"
#include "spool/tensor/locks.hpp"

namespace spool {

void set_random_seed(std::uint64_t seed) { random::global_generator().set_state(seed); }

namespace random {
namespace {

/// Output `position` of the SplitMix64 sequence that starts at `key`: a key unrelated to its neighbours.
std::uint64_t derive(std::uint64_t key, std::uint64_t position) {
  std::uint64_t z = key + (position + 1) * 0x9E3779B97F4A7C15;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}

std::uint64_t key_of(const std::optional<Seed>& given) {
  if (detail::tracing != nullptr) fail("draws random numbers, so it must not be traceable");
  const Seed seed = given ? *given : global_generator().next();
  return derive(derive(seed.seed, 0), seed.counter);
}

/// By the Box-Muller transform, which makes them in pairs.
Tensor standard_normal(std::uint64_t key, const Shape& shape, DType dtype, Device device = {}) {
  const Shape pairs{ceil_div(shape.size(), 2)};
  const Tensor fraction = 1 - kernels::random_uniform(derive(key, 0), pairs, dtype, 0, 1, device);
  const Tensor radius = ops::sqrt(-2 * ops::log(fraction));
  const Tensor angle = kernels::random_uniform(derive(key, 1), pairs, dtype, 0, 2 * std::numbers::pi, device);
  const Tensor both = ops::concatenate({radius * ops::cos(angle), radius * ops::sin(angle)});
  return both.rows(0, shape.size()).view(shape);
}

/// Draws again, in order, for the values that lie beyond 2.
Tensor standard_truncated_normal(std::uint64_t key, const Shape& shape, DType dtype) {
  Tensor result = standard_normal(key, shape, dtype);
  visit_float("truncated_normal", dtype, [&]<class T>(T) {
    const std::span values(result.mutable_data<T>(), static_cast<std::size_t>(result.size()));
    const auto is_outside = [](T value) { return std::abs(value) > 2; };
    const Index outside = std::ranges::count_if(values, is_outside);
    if (outside == 0) return;
    const Tensor again = standard_truncated_normal(derive(key, 2), {outside}, dtype);
    const T* next = again.data<T>();
    for (T& value : values) value = is_outside(value) ? *next++ : value;
  });
  return result;
}

Tensor scaled(std::string_view op, const Tensor& standard, const NormalOptions& options) {
  if (!std::isfinite(options.mean + options.stddev) || options.stddev < 0) {
    fail("{}: mean must be finite, and stddev finite and not negative; received {} and {}", op, options.mean,
         options.stddev);
  }
  const Tensor spread = options.stddev == 1 ? standard : standard * options.stddev;
  return options.mean == 0 ? spread : spread + options.mean;
}

}  // namespace

struct SeedGenerator::State {
  Seed next;
};

SeedGenerator::SeedGenerator(std::optional<std::uint64_t> seed) : state_(std::make_shared<State>()) {
  state_->next = seed ? *seed : new_seed();
}

Seed SeedGenerator::next() const {
  const std::lock_guard lock(detail::table_mutex);
  if (const auto scoped = SeedScope::draw(state_.get(), state_->next.seed)) return *scoped;
  return {state_->next.seed, state_->next.counter++};
}

Seed SeedGenerator::state() const {
  const std::lock_guard lock(detail::table_mutex);
  return state_->next;
}

void SeedGenerator::set_state(Seed state) const {
  const std::lock_guard lock(detail::table_mutex);
  state_->next = state;
}

const SeedGenerator& global_generator() {
  const std::lock_guard lock(detail::table_mutex);
  static const SeedGenerator generator(std::random_device{}());
  return generator;
}

std::uint64_t new_seed() { return key_of({}) >> 33; }

Tensor uniform(const Shape& shape, const UniformOptions& options) {
  if (!std::isfinite(options.maxval - options.minval) || options.minval > options.maxval) {
    fail("uniform: minval and maxval must be finite and in order; received {} and {}", options.minval,
         options.maxval);
  }
  return kernels::random_uniform(key_of(options.seed), shape, options.dtype, options.minval, options.maxval,
                                 options.device);
}

Tensor normal(const Shape& shape, const NormalOptions& options) {
  return scaled("normal", standard_normal(key_of(options.seed), shape, options.dtype, options.device),
                options);
}

Tensor truncated_normal(const Shape& shape, const NormalOptions& options) {
  return scaled("truncated_normal",
                standard_truncated_normal(key_of(options.seed), shape, options.dtype).to(options.device),
                options);
}

Tensor randint(const Shape& shape, std::int32_t minval, std::int32_t maxval, std::optional<Seed> seed) {
  if (minval >= maxval) fail("randint: minval must be below maxval; received {} and {}", minval, maxval);
  const Tensor values = kernels::random_uniform(key_of(seed), shape, DType::float64, minval, maxval);
  return ops::cast(ops::floor(values), DType::int32);
}

Tensor permutation(Index count, std::optional<Seed> seed) {
  if (count < 0) fail("permutation: the count must not be negative; received {}", count);
  Tensor result = ops::arange(count);
  const Tensor draws = kernels::random_uniform(key_of(seed), {count}, DType::float64, 0, 1);
  std::int32_t* order = result.mutable_data<std::int32_t>();
  const double* fraction = draws.data<double>();
  for (Index i = 1; i < count; ++i) {
    std::swap(order[i], order[static_cast<Index>(fraction[i] * static_cast<double>(i + 1))]);
  }
  return result;
}

Tensor dropout(const Tensor& inputs, double rate, const DropoutOptions& options) {
  if (!(rate >= 0 && rate < 1)) fail("dropout: rate must be at least 0 and below 1; received {}", rate);
  Shape shape = options.noise_shape.empty() ? inputs.shape() : options.noise_shape;
  for (int axis = -shape.rank(); axis < 0; ++axis) {
    const bool exists = axis >= -inputs.rank();
    if (exists && shape[axis] == None) shape[axis] = inputs.shape()[axis];
    if (!exists || (shape[axis] != 1 && shape[axis] != inputs.shape()[axis])) {
      fail("dropout: noise_shape {} does not broadcast to the input's shape {}", options.noise_shape,
           inputs.shape());
    }
  }
  if (rate == 0) return inputs;
  const Tensor mask =
      kernels::dropout_mask(key_of(options.seed), shape, inputs.dtype(), rate, inputs.device());
  return ops::multiply_no_nan(inputs, pinned(mask));
}

}  // namespace random
}  // namespace spool
