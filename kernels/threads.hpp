#pragma once

#include <functional>
#include <vector>

#include "spool/tensor/shape.hpp"

namespace spool {

/// The threads that a call from this thread uses: by default the process's cores, or its cgroup's CPU quota
/// if that is less, and at most a ThreadLimit. Results are the same, bit for bit, at any count.
int num_threads();

/// Sets the count for the whole process; 0 restores the default.
void set_num_threads(int count);

/// While it lives, the calls that this thread makes keep at most `count` threads busy, itself among them.
/// That covers kernels and the decoding of images, and a Dataset does not prefetch. Other threads are not
/// affected, and an inner limit cannot raise an outer one.
class ThreadLimit {
 public:
  [[nodiscard]] explicit ThreadLimit(int count);
  ~ThreadLimit();
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;

  /// The limit of this thread, or 0 if it has none.
  static int current();

 private:
  int outer_;
};

namespace kernels {

/// num_threads() without the ThreadLimit.
int process_threads();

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
