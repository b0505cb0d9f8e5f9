// MPI starts once in a process, so CTest runs each case in a job of its own.

#include <mpi.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <future>

#include "spool/distributed/world.hpp"
#include "spool/kernels/threads.hpp"
#include "support/check.hpp"

using namespace spool;
using namespace spool::test;
using distributed::world;

namespace {

Verdict counts_ranks() { return close(world().sum({tensor({1}, {1})})[0], {1.0 * world().size()}); }

auto on_another_thread(const auto& action) { return std::async(std::launch::async, action).get(); }

void start_at(int level) {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, level, &provided);
  REQUIRE(provided == level);
}

}  // namespace

// Through MPI's profiling interface, this sees spool's call too.
extern "C" int MPI_Finalize() {  // NOLINT(readability-identifier-naming)
  int is_main = 0;
  MPI_Is_thread_main(&is_main);
  if (is_main == 0) std::abort();
  return PMPI_Finalize();
}

TEST_CASE("single: kernels take one thread") {
  start_at(MPI_THREAD_SINGLE);
  set_num_threads(3);
  CHECK(counts_ranks());
  CHECK(num_threads() == 1);
  MPI_Finalize();
}

TEST_CASE("funneled: another thread is refused") {
  start_at(MPI_THREAD_FUNNELED);
  const auto is_refused = [] {
    return refuses(counts_ranks, {"MPI_THREAD_FUNNELED", "MPI_THREAD_SERIALIZED"});
  };
  CHECK(on_another_thread(is_refused));
  CHECK(counts_ranks());
  CHECK(on_another_thread(is_refused));
  MPI_Finalize();
}

TEST_CASE("worker: MPI ends on the thread that started it, and not in a forked child") {
  CHECK(on_another_thread(counts_ranks));
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) std::exit(0);
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(counts_ranks());
}
