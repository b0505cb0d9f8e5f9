// Memory grows no faster than the job, and not at all over a long run. bench/growth.cpp times the same.

#include <malloc.h>

#include <fstream>
#include <thread>

#include "spool/kernels/threads.hpp"
#include "spool/tensor/memory.hpp"
#include "support/own_process.hpp"
#include "support/training.hpp"

using namespace spool;
using namespace spool::layers;
using namespace spool::test;

namespace {

struct Job {
  Index samples = 8;
  Index batch = 8;
  Index height = 12;
  int depth = 2;
};

/// The bytes that fit takes from the system, starting from an empty cache.
double bytes_for(const Job& job) {
  const Sequential model{Input({job.height, 12, 8})};
  for (int i = 0; i < job.depth; ++i) {
    model.add(Conv2D(8, 3, {.padding = "same"}));
    model.add(BatchNormalization());
  }
  model.add(GlobalAveragePooling2D());
  model.compile({.optimizer = "adam", .loss = "mse"});
  const Tensor x = ops::ones({job.samples, job.height, 12, 8});
  const Tensor y = ops::ones({job.samples, 8});
  release_cached_memory();
  const std::size_t before = memory_use().from_system;
  model.fit(x, y, {.batch_size = job.batch, .verbose = 0});
  return static_cast<double>(memory_use().from_system - before);
}

/// What the process has allocated and still uses.
double heap_bytes() {
  release_cached_memory();
  const auto heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd + memory_use().live);
}

/// The pages in memory, less those of files such as the program's own.
double resident_bytes() {
  double all = 0;
  double resident = 0;
  double of_files = 0;
  std::ifstream("/proc/self/statm") >> all >> resident >> of_files;
  return (resident - of_files) * getpagesize();
}

}  // namespace

TEST_CASE("ten times the batch, image area or depth takes no more than ten times the memory") {
  set_num_threads(1);
  const double limit = 10 * 1.25 * bytes_for({});  // buffers are rounded up by at most a quarter
  CHECK(bytes_for({.samples = 80, .batch = 80}) <= limit);
  CHECK(bytes_for({.height = 120}) <= limit);
  CHECK(bytes_for({.depth = 20}) <= limit);
  set_num_threads(0);
}

TEST_CASE("fit works in the memory of a batch, however many samples there are") {
  if (!buffers_are_pooled()) return;  // each step then takes its buffers from the system
  set_num_threads(1);
  // A sample has 4,608 bytes. Only its number in the shuffled order may take room.
  CHECK(bytes_for({.samples = 800}) < bytes_for({.samples = 24}) + 800 * 16);
  set_num_threads(0);
}

TEST_CASE("releasing the cache gives the pages back to the system") {
  if (!buffers_are_pooled()) return;
  in_own_process([] {
    const double before = resident_bytes();
    std::vector<Tensor> kept;
    const auto work = [&] {
      for (Index step = 0; step < 300; ++step) {
        const Tensor large = ops::ones({1000 + step * 7919 % 300 * (step % 3 == 0 ? 10'000 : 1000)});
        kept.push_back(ops::ones({100 + step}));  // these pin the heap's top
      }
    };
    work();
    std::thread(work).join();  // another thread has another heap
    release_cached_memory();
    CHECK(resident_bytes() < before + 8e6);
  });
}

TEST_CASE("a tape ten times as long takes no more than ten times the memory") {
  const auto bytes_for_tape = [](int length) {
    const double before = heap_bytes();
    Tensor x = ops::ones({100});
    GradientTape tape;
    tape.watch(x);
    for (int i = 0; i < length; ++i) x = ops::tanh(x);
    return heap_bytes() - before;
  };
  CHECK(bytes_for_tape(10'000) <= 10 * 1.25 * bytes_for_tape(1000));
}

TEST_CASE("10,000 steps and predictions on ever-changing shapes hold their memory level") {
  const Sequential model{Input({None, 2}), Conv1D(2, 3, {.strides = 2, .padding = "same"}),
                         GlobalMaxPooling1D()};
  model.compile({.optimizer = "adam", .loss = "mse"});
  const auto level_after = [&](Index steps, Index longest) {
    for (Index step = 0; step < steps; ++step) {
      const Tensor x = ops::ones({1 + step % 3, 1 + step * 7 % longest, 2});
      model.train_on_batch(x, model.predict_on_batch(x));
    }
    return heap_bytes();
  };
  const double early = level_after(1000, 50);
  CHECK(level_after(9000, 101) <= early + 30'000);  // less than 4 bytes a step
}
