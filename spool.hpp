#pragma once

// Everything that a program needs. Each header below is the reference for its part.

#include "spool/tensor/memory.hpp"
#include "spool/tensor/xtensor.hpp"

#include "spool/kernels/threads.hpp"

#include "spool/autograd/variable.hpp"
