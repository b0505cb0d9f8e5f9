#pragma once

// spool::ops: differentiable functions of tensors, under the names of keras.ops.

#include "spool/autograd/ops/arithmetic.hpp"
#include "spool/autograd/ops/chain.hpp"
#include "spool/autograd/ops/create.hpp"
#include "spool/autograd/ops/image.hpp"
#include "spool/autograd/ops/index.hpp"
#include "spool/autograd/ops/matmul.hpp"
#include "spool/autograd/ops/pointwise.hpp"
#include "spool/autograd/ops/reduce.hpp"
#include "spool/autograd/ops/shape.hpp"
#include "spool/autograd/ops/window.hpp"
#include "spool/autograd/tape.hpp"

namespace spool::ops {
using spool::stop_gradient;
}
