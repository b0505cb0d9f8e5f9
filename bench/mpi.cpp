// Times ResNet-20's training on ranks of one thread each: scripts/ranks COUNT bench_mpi BATCH [STEPS]

#include <chrono>

#include "spool/autograd/ops.hpp"
#include "spool/distributed/world.hpp"
#include "spool/kernels/threads.hpp"
#include "spool/layers/activation_layers.hpp"
#include "spool/layers/convolution.hpp"
#include "spool/layers/core.hpp"
#include "spool/layers/merging.hpp"
#include "spool/layers/normalization.hpp"
#include "spool/layers/pooling.hpp"
#include "spool/models/model.hpp"
#include "spool/training/callbacks/callbacks.hpp"

namespace {

using namespace spool;
using namespace spool::layers;
using Clock = std::chrono::steady_clock;

SymbolicTensor convolve(const SymbolicTensor& x, Index filters, Index size, Index strides) {
  return BatchNormalization()(
      Conv2D(filters, size, {.strides = strides, .padding = "same", .use_bias = false})(x));
}

Model resnet20() {
  const Input image({32, 32, 3});
  SymbolicTensor x = ReLU()(convolve(image, 16, 3, 1));
  for (const Index filters : {16, 16, 16, 32, 32, 32, 64, 64, 64}) {
    const Index strides = filters / x.shape()[-1];
    const SymbolicTensor branch = convolve(ReLU()(convolve(x, filters, 3, strides)), filters, 3, 1);
    x = ReLU()(Add()({branch, strides == 1 ? x : convolve(x, filters, 1, strides)}));
  }
  return {image, Dense(10, {.activation = "softmax"})(GlobalAveragePooling2D()(x))};
}

/// The median of the milliseconds between neighbours.
double median_gap(const std::vector<Clock::time_point>& times) {
  std::vector<double> gaps;
  for (std::size_t i = 1; i < times.size(); ++i)
    gaps.push_back(std::chrono::duration<double, std::milli>(times[i] - times[i - 1]).count());
  std::ranges::sort(gaps);
  return gaps.at(gaps.size() / 2);
}

}  // namespace

int main(int argc, char** argv) try {
  const Replicas world = distributed::world();
  if (argc < 2) fail("usage: bench_mpi BATCH [STEPS]");
  const Index batch = std::stoi(argv[1]);
  const Index steps = argc > 2 ? std::stoi(argv[2]) : 20;
  set_num_threads(1);
  set_random_seed(0);
  const Model model = resnet20();
  model.compile({.optimizer = "adam", .loss = "sparse_categorical_crossentropy", .metrics = {"accuracy"}});

  std::vector<Clock::time_point> times;
  const callbacks::LambdaCallback watch(
      {.on_train_batch_end = [&](Index, const Logs&) { times.push_back(Clock::now()); }});
  model.fit(random::normal({4 * batch, 32, 32, 3}), random::randint({4 * batch}, 0, 10),
            {.batch_size = batch,
             .verbose = 0,
             .callbacks = {watch},
             .steps_per_epoch = steps + 1,
             .replicas = world});
  const double step = median_gap(times);

  const std::vector<Tensor> buffer = model.get_weights();  // As large as the gradients and moving statistics
  for (times.clear(); times.size() < 50; times.push_back(Clock::now())) world.sum(buffer);
  if (world.rank() != 0) return 0;
  fmt::print("{} ranks, batch {}: {:.1f} ms a step, {:.0f} samples/s; summing {} bytes takes {:.2f} ms\n",
             world.size(), batch, step, static_cast<double>(batch) / step * 1e3, 4 * model.count_params(),
             median_gap(times));
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
