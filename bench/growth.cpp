// Prints how much longer a job takes at ten times each of its sizes, and the process's memory over 100,000
// training steps.

#include <unistd.h>

#include <fstream>

#include "spool/autograd/ops.hpp"
#include "spool/autograd/random.hpp"
#include "spool/layers/convolution.hpp"
#include "spool/layers/normalization.hpp"
#include "spool/layers/pooling.hpp"
#include "spool/models/model.hpp"
#include "timing.hpp"

namespace {

using namespace spool;
using namespace spool::layers;

struct Job {
  Index samples = 64;
  Index batch = 32;
  Index height = 32;
  int depth = 3;
};

Model network(Index height, int depth) {
  const Sequential model{Input({height, 32, 16})};
  for (int i = 0; i < depth; ++i) {
    model.add(Conv2D(16, 3, {.padding = "same", .activation = "relu"}));
    model.add(BatchNormalization());
  }
  model.add(GlobalAveragePooling2D());
  model.compile({.optimizer = "adam", .loss = "mse"});
  return model;
}

double fit_seconds(const Job& job) {
  const Model model = network(job.height, job.depth);
  const Tensor x = random::normal({job.samples, job.height, 32, 16});
  const Tensor y = random::normal({job.samples, 16});
  return bench::best_seconds([&] { model.fit(x, y, {.batch_size = job.batch, .verbose = 0}); });
}

double tape_seconds(int length) {
  return bench::best_seconds([&] {
    const Tensor x = ops::ones({100});
    GradientTape tape;
    tape.watch(x);
    Tensor y = x;
    for (int i = 0; i < length; ++i) y = ops::tanh(y) + x;
    tape.gradient(y, x);
  });
}

/// A model's life: building, planning, summarizing, cloning, saving, loading and destroying.
double graph_seconds(int layers) {
  const auto path = std::filesystem::temp_directory_path() / fmt::format("spool-growth-{}.keras", getpid());
  return bench::best_seconds([&] {
    const Sequential model{Input({2})};
    for (int i = 0; i < layers; ++i) model.add(Dense(2));
    model(ops::ones({1, 2}));
    model.summary_text();
    model.clone().save(path);
    load_model(path);
    std::filesystem::remove(path);
  });
}

Index resident_kilobytes() {
  Index total = 0;
  Index resident = 0;
  std::ifstream("/proc/self/statm") >> total >> resident;
  return resident * sysconf(_SC_PAGESIZE) / 1024;
}

}  // namespace

int main() {
  const Model model = network(1, 1);
  const Batch batch{{random::normal({2, 1, 32, 16})}, {random::normal({2, 16})}};
  for (int step = 1, report = 100; step <= 100'000; ++step) {
    model.train_step(batch);
    if (step < report) continue;
    fmt::print("{:>7} steps: {} kB\n", step, resident_kilobytes());
    report *= 10;
  }

  const double base = fit_seconds({});
  fmt::print("ten times the data:        {:.1f} times as long\n", fit_seconds({.samples = 640}) / base);
  fmt::print("ten times the batch:       {:.1f}\n", fit_seconds({.samples = 640, .batch = 320}) / base);
  fmt::print("ten times the image area:  {:.1f}\n", fit_seconds({.height = 320}) / base);
  fmt::print("ten times the depth:       {:.1f}\n", fit_seconds({.depth = 30}) / base);
  fmt::print("ten times the layers:      {:.1f}\n", graph_seconds(2000) / graph_seconds(200));
  fmt::print("ten times the tape length: {:.1f}\n", tape_seconds(200'000) / tape_seconds(20'000));
}
