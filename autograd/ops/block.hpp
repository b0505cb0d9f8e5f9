#pragma once

// The fused op that convolutional networks are made of. Layers fill in their own part of a Block, and a
// model's plan joins the parts of neighbouring layers.

#include <optional>
#include <span>

#include "spool/autograd/ops/window.hpp"
#include "spool/autograd/variable.hpp"
#include "spool/kernels/pointwise.hpp"

namespace spool::ops {

/// A convolution. With a kernel of rank 2 it is a dense layer, on the last axis of an input of any rank.
struct Linear {
  Tensor kernel{};
  Tensor bias{};  ///< may be undefined
  ConvOptions options{};
};

/// Batch normalization over the last axis.
struct BatchNorm {
  Tensor gamma{};  ///< may be undefined
  Tensor beta{};   ///< may be undefined
  Variable moving_mean;
  Variable moving_variance;
  double momentum = 0.99;
  double epsilon = 1e-3;
  bool training = false;  ///< use the batch's statistics, and move the moving ones towards them
};

struct Pool {
  bool is_max = true;
  Ints pool_size = 2;
  PoolOptions options{};
};

/// Stages that run in this order; each may be absent.
struct Block {
  std::optional<Linear> linear{};
  std::optional<BatchNorm> norm{};
  Tensor residual{};  ///< added
  kernels::Pointwise activation{};
  std::optional<Pool> pool{};
};

/// Runs the stages in as few passes over memory as their kinds allow.
Tensor block(const Tensor& inputs, const Block& stages);

/// Runs blocks one after another. In training, a batch norm's result that only the next convolution reads
/// is then never stored, which halves the memory that the pair holds and moves.
Tensor blocks(Tensor x, std::span<const Block> list);

}  // namespace spool::ops
