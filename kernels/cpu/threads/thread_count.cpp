#include "spool/kernels/cpu/threads/thread_count.hpp"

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

int default_threads() {
  const std::size_t allowed = kernels::process_cores().size();
  const auto cores = static_cast<int>(allowed > 0 ? allowed : std::thread::hardware_concurrency());
  return std::clamp(cores, 1, kernels::cpu::cgroup_cores("/sys/fs/cgroup", read_text("/proc/self/cgroup")));
}

constinit std::atomic<int> thread_count = 0;  // 0 until it is first needed
constinit thread_local int thread_limit = 0;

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

int kernels::process_threads() {
  int count = thread_count.load(std::memory_order_relaxed);
  if (count == 0) thread_count.compare_exchange_strong(count, default_threads());
  return count == 0 ? thread_count.load() : count;
}

int num_threads() {
  const int count = kernels::process_threads();
  return thread_limit == 0 ? count : std::min(count, thread_limit);
}

void set_num_threads(int count) {
  if (count < 0 || count > max_threads) {
    fail("set_num_threads: the count must be from 1 to {}, or 0 for the default; received {}", max_threads,
         count);
  }
  thread_count = count == 0 ? default_threads() : count;
}

ThreadLimit::ThreadLimit(int count) : outer_(thread_limit) {
  if (count < 1) fail("ThreadLimit: the count must be at least 1; received {}", count);
  thread_limit = outer_ == 0 ? count : std::min(count, outer_);
}

ThreadLimit::~ThreadLimit() { thread_limit = outer_; }

int ThreadLimit::current() { return thread_limit; }

}  // namespace spool
