#pragma once

#include <string>

namespace spool::kernels::cpu {

inline constexpr int max_threads = 256;

/// The tightest CPU quota, in whole cores, on the cgroups that `membership` lists (the text of
/// /proc/self/cgroup) and on their parents, all mounted at `root`. max_threads if there is none.
int cgroup_cores(const std::string& root, const std::string& membership);

}  // namespace spool::kernels::cpu
