// Which cores a thread may run on. On Linux a new thread inherits its maker's pinning, and neither the
// standard nor POSIX can undo that. hwloc can, but it loads some twenty libraries into the program.

#include "spool/kernels/threads.hpp"

#ifdef __linux__
#include <sched.h>
#include <unistd.h>

namespace spool::kernels {
namespace {

cpu_set_t main_thread_mask() {
  cpu_set_t mask{};
  sched_getaffinity(getpid(), sizeof mask, &mask);
  return mask;
}

// Linux keeps a mask for each thread and none for the process. This one was read before any could be pinned.
const cpu_set_t mask_at_start = main_thread_mask();

cpu_set_t process_mask() {
  cpu_set_t mask = main_thread_mask();
  CPU_OR(&mask, &mask, &mask_at_start);
  return mask;
}

}  // namespace

std::vector<int> process_cores() {
  std::vector<int> cores;
  const cpu_set_t mask = process_mask();
  for (std::size_t core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &mask)) cores.push_back(static_cast<int>(core));
  }
  return cores;
}

void use_process_cores() {
  const cpu_set_t mask = process_mask();
  sched_setaffinity(0, sizeof mask, &mask);
}

}  // namespace spool::kernels
#else
std::vector<int> spool::kernels::process_cores() { return {}; }
void spool::kernels::use_process_cores() {}
#endif
