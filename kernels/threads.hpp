#pragma once

namespace spool {

/// The threads that kernels use: by default the cores in the process's affinity mask, or its cgroup's
/// CPU quota if that is less. Results are the same, bit for bit, at any count.
int num_threads();

/// Sets that count; 0 restores the default.
void set_num_threads(int count);

}  // namespace spool
