#include "spool/kernels/cpu/threads/parallel.hpp"

#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "spool/kernels/cpu/threads/thread_count.hpp"
#include "spool/kernels/threads.hpp"
#include "support/check.hpp"
#include "support/own_process.hpp"

using namespace spool;
using namespace spool::test;
using kernels::cpu::parallel_for;

namespace {

constexpr Index costly = 100'000;

/// Whether a loop of `count` items visits each once.
bool covers(Index count, Index cycles_each) {
  std::vector<int> visits(static_cast<std::size_t>(count));
  parallel_for(count, cycles_each, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) ++visits[static_cast<std::size_t>(i)];
  });
  return std::ranges::count(visits, 1) == count;
}

int cores_of_this_thread() {
  cpu_set_t mask{};
  sched_getaffinity(0, sizeof mask, &mask);
  return CPU_COUNT(&mask);
}

/// Runs loops until a worker takes part in one. 0 if none does.
int cores_of_a_worker() {
  set_num_threads(2);
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<int> cores = 0;
  for (int loop = 0; loop < 2000 && cores == 0; ++loop) {
    parallel_for(2, costly, [&](Index, Index) {
      if (std::this_thread::get_id() != caller) cores = cores_of_this_thread();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    });
  }
  set_num_threads(0);
  return cores;
}

}  // namespace

TEST_CASE("parallel_for visits each item once, at any thread count") {
  for (const int threads : {1, 2, 3, 8}) {
    set_num_threads(threads);
    for (const Index count : {0, 1, 2, 7, 64, 1001}) {
      for (const Index cycles : {Index{1}, Index{300}, costly}) CHECK(covers(count, cycles));
    }
  }
  set_num_threads(0);
}

TEST_CASE("loops run inside one another, and from several threads at once") {
  set_num_threads(3);
  std::atomic<int> covered = 0;
  const auto nested = [&] {
    parallel_for(50, costly, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) covered += covers(20, costly) ? 1 : 0;
    });
  };
  std::thread other(nested);
  nested();
  other.join();
  CHECK(covered == 100);
  set_num_threads(0);
}

TEST_CASE("an exception reaches the caller, and the next loop runs") {
  set_num_threads(3);
  const auto body = [](Index, Index end) {
    if (end == 16) fail("the last item failed");
  };
  CHECK(refuses([&] { parallel_for(16, costly, body); }, {"the last item failed"}));
  CHECK(covers(16, costly));
  set_num_threads(0);
}

TEST_CASE("subnormal numbers are zero inside a loop, and the caller's mode comes back") {
  const volatile float tiny = 1e-40F;
  std::atomic<int> flushed = 0;
  parallel_for(8, costly,
               [&](Index begin, Index end) { flushed += tiny * 2 == 0 ? static_cast<int>(end - begin) : 0; });
  CHECK(flushed == 8);
  CHECK(tiny * 2 > 0);
}

TEST_CASE("a pinned thread neither sizes the pool nor pins its workers") {
  in_own_process([] {
    const int cores = cores_of_this_thread();
    std::ostringstream membership;
    membership << std::ifstream("/proc/self/cgroup").rdbuf();
    const int expected = std::min(cores, kernels::cpu::cgroup_cores("/sys/fs/cgroup", membership.str()));
    const auto pin_and_count = [&] {
      cpu_set_t one{};
      CPU_SET(sched_getcpu(), &one);
      CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
      CHECK(num_threads() == expected);
      set_num_threads(0);
      CHECK(num_threads() == expected);
    };
    std::thread(pin_and_count).join();
    pin_and_count();  // the main thread is no different
    CHECK(cores_of_a_worker() == cores);
    CHECK(cores_of_this_thread() == 1);
  });
}

TEST_CASE("a process that starts on one core has one thread") {
  in_own_process([] { CHECK(num_threads() == 1); }, fmt::format("taskset -c {}", sched_getcpu()));
}

TEST_CASE("a forked child has workers of its own") {
  CHECK(cores_of_a_worker() > 0);
  CHECK(in_forked_child([] { return cores_of_a_worker() > 0; }));
}

TEST_CASE("the thread count can be set") {
  set_num_threads(5);
  CHECK(num_threads() == 5);
  CHECK(refuses([] { set_num_threads(-1); }, {"set_num_threads", "-1"}));
  set_num_threads(0);
}

TEST_CASE("the tightest cgroup quota counts, in either version") {
  const auto root = std::filesystem::temp_directory_path() / fmt::format("spool-cgroups-{}", getpid());
  const auto write = [&](const std::string& name, const std::string& text) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  };
  write("pod/cpu.max", "150000 100000\n");
  write("pod/job/cpu.max", "max 100000\n");
  write("cpu/old/cpu.cfs_quota_us", "300000\n");
  write("cpu/old/cpu.cfs_period_us", "100000\n");
  CHECK(kernels::cpu::cgroup_cores(root, "0::/pod/job\n") == 2);
  CHECK(kernels::cpu::cgroup_cores(root, "5:memory:/other\n4:cpu,cpuacct:/old\n") == 3);
  CHECK(kernels::cpu::cgroup_cores(root, "0::/\n") == kernels::cpu::max_threads);
  write("cpu.max", "100000 100000\n");
  CHECK(kernels::cpu::cgroup_cores(root, "0::/\n") == 1);
  std::filesystem::remove_all(root);
}
