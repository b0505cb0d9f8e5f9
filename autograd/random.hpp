#pragma once

// Random tensors. Each element is a pure function of a Seed and its position, so a draw has the same bits
// at any thread count, and a stream's whole state is two integers.

#include <cstdint>
#include <memory>
#include <optional>

#include "spool/tensor/tensor.hpp"

namespace spool {

/// Restarts the global stream, from which every draw and generator without a seed takes one. Until it is
/// called, each run of a program differs.
void set_random_seed(std::uint64_t seed);

namespace random {

/// Names one draw: the same Seed gives the same values. A plain integer converts.
struct Seed {
  Seed(std::uint64_t stream = 0, std::uint64_t position = 0) : seed(stream), counter(position) {}
  bool operator==(const Seed&) const = default;

  std::uint64_t seed;
  std::uint64_t counter;
};

/// A stream of Seeds. Copies share it, and several threads may use it.
class SeedGenerator {
 public:
  /// Without a seed, it takes new_seed().
  explicit SeedGenerator(std::optional<std::uint64_t> seed = {});

  /// The Seed for one draw; the counter moves on.
  Seed next() const;

  /// What next() will give: save it and set it again to resume exactly.
  Seed state() const;
  void set_state(Seed state) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// The stream that set_random_seed restarts.
const SeedGenerator& global_generator();

/// A fresh seed from the global stream. It is below 2^31, so it survives JSON and int32.
std::uint64_t new_seed();

struct UniformOptions {
  double minval = 0;
  double maxval = 1;
  DType dtype = DType::float32;
  std::optional<Seed> seed{};  ///< the global stream's next, if not given
  Device device{};
};

struct NormalOptions {
  double mean = 0;
  double stddev = 1;
  DType dtype = DType::float32;
  std::optional<Seed> seed{};
  Device device{};
};

struct DropoutOptions {
  Shape noise_shape{};  ///< the mask's shape, which broadcasts to the input's; None takes the input's size
  std::optional<Seed> seed{};
};

/// From `minval` up to, but never, `maxval`.
Tensor uniform(const Shape& shape, const UniformOptions& options = {});
Tensor normal(const Shape& shape, const NormalOptions& options = {});
/// A normal distribution cut off two standard deviations from the mean, and not rescaled.
Tensor truncated_normal(const Shape& shape, const NormalOptions& options = {});
/// int32 from `minval` up to, but never, `maxval`.
Tensor randint(const Shape& shape, std::int32_t minval, std::int32_t maxval, std::optional<Seed> seed = {});
/// 0 to `count - 1` in a random order, as int32.
Tensor permutation(Index count, std::optional<Seed> seed = {});

/// Zeroes each element with probability `rate`, and divides the others by `1 - rate`. Differentiable.
Tensor dropout(const Tensor& inputs, double rate, const DropoutOptions& options = {});

}  // namespace random
}  // namespace spool
