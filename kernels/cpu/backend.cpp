#include "spool/kernels/cpu/backend.hpp"

namespace spool::kernels {

#define SPOOL_ENTRY(name, ...) cpu::name,
constinit const Backend cpu_backend{{}, cpu::patterns, SPOOL_KERNELS(SPOOL_ENTRY, SPOOL_ENTRY)};

}  // namespace spool::kernels
