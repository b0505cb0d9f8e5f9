#pragma once

#include <functional>

#include "spool/tensor/shape.hpp"

namespace spool {

/// The threads that kernels use: by default the cores in the process's affinity mask, or its cgroup's
/// CPU quota if that is less. Results are the same, bit for bit, at any count.
int num_threads();

/// Sets that count; 0 restores the default.
void set_num_threads(int count);

namespace kernels {

/// Runs tasks that call kernels: side by side, each with its kernels on its own thread, or in turn where
/// they are too few to share. An exception reaches the caller.
void for_each_task(Index count, const std::function<void(Index)>& task);

}  // namespace kernels

}  // namespace spool
