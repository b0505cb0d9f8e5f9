#pragma once

// Declares the CPU's function for each entry of the table.

#include "spool/kernels/backend.hpp"

namespace spool::kernels::cpu {

const std::vector<Pattern>& patterns();

#define SPOOL_DECLARE(name, ...) std::remove_pointer_t<decltype(Backend::name)> name;
SPOOL_KERNELS(SPOOL_DECLARE, SPOOL_DECLARE)
#undef SPOOL_DECLARE

}  // namespace spool::kernels::cpu
