#pragma once

// spool's locks. A forked child has one thread, so a plain mutex that another thread held would stay locked
// in it for ever. The same goes for the hidden lock of a function's `static` that was being initialized.

#include <atomic>
#include <mutex>
#include <shared_mutex>

namespace spool::detail {

/// fork() waits until the result is gone. It is for code with a hidden lock: the making of a `static`, or a
/// call that reaches the C library's time zone or iconv. Many threads may hold one, but no thread two.
[[nodiscard]] std::shared_lock<std::shared_mutex> delay_forks();

// fork() waits for these three too, so a child finds whole what they guard. A thread that needs several takes
// them in this order, after delay_forks(). None is held while the user's code runs.

extern std::mutex hdf5_mutex;    ///< held for every call into HDF5
extern std::mutex table_mutex;   ///< held for a moment, to reach a small shared table or `static`
extern std::mutex buffer_mutex;  ///< guards the pool of buffers

/// A recursive mutex for long work on one object. fork() does not wait for it: the child finds it unlocked,
/// with the work abandoned. So publish the work's result under `table_mutex`.
class WorkMutex {
 public:
  WorkMutex();
  void lock();
  void unlock() { mutex_.unlock(); }

 private:
  std::recursive_mutex mutex_;
  std::atomic<unsigned> generation_;  // of the process that `mutex_` belongs to
};

/// The number of forks between the program's start and this process.
unsigned fork_generation();

}  // namespace spool::detail
