#pragma once

namespace spool::kernels {

/// The floating-point operations of the convolutions and matrix products that this thread has asked for,
/// as the direct method counts them. The profiler reads it.
inline thread_local double operation_count = 0;

}  // namespace spool::kernels
