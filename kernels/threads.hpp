#pragma once

#include <functional>
#include <vector>

#include "spool/tensor/shape.hpp"

namespace spool {

/// The threads that kernels use: by default the process's cores, or its cgroup's CPU quota if that is less.
/// Results are the same, bit for bit, at any count.
int num_threads();

/// Sets that count; 0 restores the default.
void set_num_threads(int count);

namespace kernels {

/// The cores that the process started with, as `taskset` or a launcher set them, and any that its main thread
/// has gained since. Pinning a thread takes none away. Empty where the system does not say.
std::vector<int> process_cores();

/// Lets this thread run on all of those. Each of spool's threads starts so, since its maker may be pinned.
void use_process_cores();

/// Runs tasks that call kernels. If there are enough for all threads, they run in parallel and each one's
/// kernels stay on its thread. Otherwise they run in turn, with parallel kernels. An exception reaches the
/// caller.
void for_each_task(Index count, const std::function<void(Index)>& task);

}  // namespace kernels

}  // namespace spool
