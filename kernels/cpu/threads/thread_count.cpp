#include "spool/kernels/cpu/threads/thread_count.hpp"

#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <sstream>
#include <thread>

#include "spool/kernels/threads.hpp"
#include "spool/tensor/shape.hpp"

namespace spool {
namespace {

using kernels::cpu::max_threads;

std::string read_text(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

/// `limit` is "QUOTA PERIOD", where a quota of "max" or -1 means none.
Index cores_in(const std::string& limit) {
  Index quota = 0;
  Index period = 0;
  std::istringstream numbers(limit);
  numbers.imbue(std::locale::classic());  // in some others a space joins digits
  numbers >> quota >> period;
  return quota > 0 && period > 0 ? ceil_div(quota, period) : max_threads;
}

#ifdef CPU_COUNT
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
#endif

int default_threads() {
  const std::size_t allowed = kernels::process_cores().size();
  const auto cores = static_cast<int>(allowed > 0 ? allowed : std::thread::hardware_concurrency());
  return std::clamp(cores, 1, kernels::cpu::cgroup_cores("/sys/fs/cgroup", read_text("/proc/self/cgroup")));
}

constinit std::atomic<int> thread_count = 0;  // 0 until it is first needed

}  // namespace

int kernels::cpu::cgroup_cores(const std::string& root, const std::string& membership) {
  Index cores = max_threads;
  std::istringstream lines(membership);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t slash = line.find('/');
    if (slash == std::string::npos) continue;
    for (std::string group = line.substr(slash) + '/'; !group.empty();) {
      group.erase(group.rfind('/'));
      const std::string version1 = fmt::format("{}/cpu{}/cpu.cfs_", root, group);
      cores =
          std::min({cores, cores_in(read_text(root + group + "/cpu.max")),
                    cores_in(read_text(version1 + "quota_us") + ' ' + read_text(version1 + "period_us"))});
    }
  }
  return static_cast<int>(cores);
}

std::vector<int> kernels::process_cores() {
  std::vector<int> cores;
#ifdef CPU_COUNT
  const cpu_set_t mask = process_mask();
  for (std::size_t core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &mask)) cores.push_back(static_cast<int>(core));
  }
#endif
  return cores;
}

void kernels::use_process_cores() {
#ifdef CPU_COUNT
  const cpu_set_t mask = process_mask();
  sched_setaffinity(0, sizeof mask, &mask);
#endif
}

int num_threads() {
  int count = thread_count.load(std::memory_order_relaxed);
  if (count == 0) thread_count.compare_exchange_strong(count, default_threads());
  return count == 0 ? thread_count.load() : count;
}

void set_num_threads(int count) {
  if (count < 0 || count > max_threads) {
    fail("set_num_threads: the count must be from 1 to {}, or 0 for the default; received {}", max_threads,
         count);
  }
  thread_count = count == 0 ? default_threads() : count;
}

}  // namespace spool
