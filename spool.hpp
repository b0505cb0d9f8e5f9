#pragma once

// Everything that a program needs. Each header below is the reference for its part.

#include "spool/tensor/memory.hpp"
#include "spool/tensor/xtensor.hpp"

#include "spool/kernels/threads.hpp"

#include "spool/autograd/gradcheck.hpp"
#include "spool/autograd/ops.hpp"
#include "spool/autograd/random.hpp"
#include "spool/autograd/tape.hpp"
#include "spool/autograd/variable.hpp"

#include "spool/layers/layer.hpp"
#include "spool/layers/registry.hpp"

#include "spool/models/model.hpp"
