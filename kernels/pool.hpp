#pragma once

#include <array>
#include <vector>

#include "spool/kernels/window.hpp"
#include "spool/tensor/tensor.hpp"

namespace spool::kernels {

/// The windows along one axis, clipped to the input. Neighbours of one size and step form a run.
struct PoolAxis {
  struct Run {
    Index first_output;
    Index count;
    Index first_input;
    Index step;
    Index size;
  };

  static PoolAxis sliding(const WindowAxis& axis);
  /// Window i runs from floor(i * input / output) up to ceil((i + 1) * input / output).
  static PoolAxis adaptive(Index input, Index output);

  Index input = 1;
  Index output = 1;
  std::vector<Run> runs{};
};

struct Pool {
  bool is_max = true;
  std::array<PoolAxis, 3> axes{};
  Shape input{};
  Shape output{};
};

struct Pooled {
  Tensor y{};
  /// Of a max pool: the position of each maximum within its window, in the dtype of `y`.
  Tensor winners{};
};

Pooled pool(const Pool& pool, const Tensor& x, bool keep_winners);

// With its winners fixed, a pool is linear. These are that map and its adjoint; an average has no winners.

Tensor pool_at(const Pool& pool, const Tensor& x, const Tensor& winners);
Tensor unpool(const Pool& pool, const Tensor& dy, const Tensor& winners);

}  // namespace spool::kernels
