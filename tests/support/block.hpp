#pragma once

#include <optional>

#include "spool/autograd/ops/chain.hpp"

namespace spool::test {

/// The usual links of a chain, by name and with their operands. Each may be absent.
struct Block {
  struct Linear {
    Tensor kernel{};
    Tensor bias{};
    ops::ConvOptions options{};
  };
  struct Norm {
    Tensor gamma{};
    Tensor beta{};
    Variable moving_mean;
    Variable moving_variance;
    bool training = false;
  };

  std::optional<Linear> linear{};
  std::optional<Norm> norm{};
  Tensor residual{};
  kernels::Pointwise activation{};
  std::optional<ops::Pool> pool{};
};

/// Runs the blocks as one chain.
inline Tensor run_blocks(const Tensor& x, std::span<const Block> blocks) {
  std::vector<ops::Link> links;
  std::vector<Tensor> inputs{x};
  const auto add = [&](const ops::Link& link, std::initializer_list<Tensor> operands) {
    links.push_back(link);
    inputs.insert(inputs.end(), operands);
  };
  for (const auto& [linear, norm, residual, activation, pool] : blocks) {
    if (linear) add(ops::Linear{linear->options}, {linear->kernel, linear->bias});
    if (norm)
      add(ops::BatchNorm{.moving_mean = norm->moving_mean,
                         .moving_variance = norm->moving_variance,
                         .training = norm->training},
          {norm->gamma, norm->beta});
    if (residual.defined()) add(ops::Residual(), {residual});
    if (activation.function != kernels::Function::identity) add(activation, {});
    if (pool) add(*pool, {});
  }
  return ops::chain(links, inputs);
}

inline Tensor run_block(const Tensor& x, const Block& block) { return run_blocks(x, {&block, 1}); }

}  // namespace spool::test
