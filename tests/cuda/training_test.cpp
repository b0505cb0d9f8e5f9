#include <thread>

#include "cuda/networks.hpp"
#include "spool/kernels/cuda/cuda.hpp"
#include "spool/layers/base/gradcheck.hpp"
#include "support/test_device.hpp"

namespace spool::test {
namespace {

TEST_SUITE_BEGIN("cuda");

/// The state after training, then what evaluate and predict give.
std::vector<Tensor> trained_on(Device device) {
  const Model model = residual_classifier(device);
  model.fit(images(22), labels(22), {.batch_size = 8, .epochs = 2, .verbose = 0});
  std::vector<Tensor> results = state_of(model);
  results.push_back(tensor({}, {model.evaluate(images(22), labels(22), {.verbose = 0})["loss"]}));
  results.push_back(model.predict(images(22), {.verbose = 0}));
  return results;
}

TEST_CASE("fit, evaluate and predict give the CPU's results, and the same bits each time") {
  const std::vector<Tensor> results = trained_on("cuda");
  CHECK(results[0].device() == Device("cuda"));
  CHECK(all_close(results, trained_on("cpu"), 1e-4));
  CHECK(identical(results, trained_on("cuda")));
}

TEST_CASE("repeated steps start as graphs, and give the same bits as without them") {
  // Each step has its own batch, dropout mask and rate of Adam's, and each epoch ends with a short batch.
  const auto train = [](const Model& model) {
    model.fit(images(42), labels(42), {.batch_size = 4, .epochs = 5, .verbose = 0});
  };
  const Model plain = residual_classifier("cuda");
  cuda::allow_graphs(false);
  const cuda::LaunchCounts start = cuda::launch_counts("cuda");
  train(plain);
  cuda::allow_graphs(true);
  const cuda::LaunchCounts before = cuda::launch_counts("cuda");
  CHECK(before.in_graphs == start.in_graphs);

  const Model model = residual_classifier("cuda");
  train(model);
  const cuda::LaunchCounts after = cuda::launch_counts("cuda");
  CHECK(after.in_graphs > before.in_graphs);
  CHECK(identical(state_of(model), state_of(plain)));

  for (int round = 0; round < 3; ++round) train(model);
  const cuda::LaunchCounts settled = cuda::launch_counts("cuda");
  train(model);
  const cuda::LaunchCounts last = cuda::launch_counts("cuda");
  CHECK(last.in_graphs - settled.in_graphs > 4 * (last.alone - settled.alone));
}

TEST_CASE("graphs serve steps of any length, and end with the memory that they use") {
  const Tensor start = tensor({2}, {0, 1}).to("cuda");
  const auto count_to = [&](int length) {
    Tensor x = start;
    for (int i = 0; i < length; ++i) x = x + 1;
    CHECK(close(x, {length + 0.0, length + 1.0}, 0));
  };
  for (int round = 0; round < 2; ++round) {
    for (const int length : {20, 20, 20, 20, 20, 19, 21, 600, 600, 600, 600, 600, 599, 20}) count_to(length);
    cuda::release_cached_memory("cuda");
  }
}

TEST_CASE("gradcheck runs the function on the GPU, in float64") {
  const Variable kernel(noise({2, 2, 2, 3}, 1, DType::float64).to("cuda"));
  const Tensor x = noise({1, 4, 4, 2}, 2).to("cuda");
  const auto function = [&](const Tensor& input) {
    REQUIRE((input.device() == x.device() && input.dtype() == DType::float64));
    return ops::max_pool(ops::tanh(ops::conv(input, kernel)), 2);
  };
  CHECK(gradcheck(function, x, {.order = 2, .variables = {kernel}}));
  const auto half_hidden = [](const Tensor& input) { return input * ops::stop_gradient(input); };
  CHECK(gradcheck(half_hidden, x).status == GradcheckReport::Status::failed);

  const DefaultDevice scope("cuda");
  const auto launches = [] {
    return cuda::launch_counts("cuda").alone + cuda::launch_counts("cuda").in_graphs;
  };
  const std::int64_t before = launches();
  CHECK(gradcheck(layers::Dense(2, {.activation = "relu"}), Shape{2, 3}));
  CHECK(launches() - before > 2 * (6 + 6 + 2));  // Each input and weight moves both ways
}

TEST_CASE("a file from the GPU opens on the CPU, and goes back to the default device") {
  const ScratchFolder folder;
  const Model model = residual_classifier("cuda");
  model.train_on_batch(images(4), labels(4));
  model.save(folder / "model.keras");
  CHECK(identical(state_of(load_model(folder / "model.keras")), state_of(model)));
  const DefaultDevice scope("cuda");
  const Model loaded = load_model(folder / "model.keras");
  CHECK(loaded.device() == Device("cuda"));
  CHECK(identical(state_of(loaded), state_of(model)));
}

TEST_CASE("numbers that stay on the GPU are told apart, and take bounded room") {
  const Tensor zero = tensor({1}, {0}).to("cuda");
  const Tensor whole_zero = ops::cast(zero, DType::int32);
  const std::size_t before = cuda::memory_use("cuda").live;
  for (int i = 0; i < 3 * 600; ++i) {
    const int number = i / 3;
    REQUIRE((zero + number).item() == number);
    REQUIRE((whole_zero + number).item() == number);
  }
  CHECK(cuda::memory_use("cuda").live <= before + 512 * sizeof(float));
}

TEST_CASE("a constant on the host follows to the GPU only if that is the default device") {
  const Tensor host = tensor({2, 2}, {1, 2, 3, 4});
  const Tensor x = host.to("cuda");
  const auto mixed = [&] { return ops::concatenate({host, ops::matmul(host, x) - host}); };
  CHECK(refuses(mixed, {"cpu", "cuda:0"}));
  const DefaultDevice scope("cuda");
  CHECK(mixed().device() == x.device());
  CHECK(close(mixed(), {1, 2, 3, 4, 6, 8, 12, 18}));
  CHECK(refuses([&] { x + Variable(host); }, {"cpu", "cuda:0"}));
}

TEST_CASE("threads may share a GPU") {
  const Model model = residual_classifier("cuda");
  const Tensor x = images(9);
  std::vector<Tensor> results(3);
  {
    std::vector<std::jthread> threads;
    for (Tensor& result : results)
      threads.emplace_back([&] { result = model.predict(x, {.batch_size = 2, .verbose = 0}); });
  }
  CHECK(identical(results, std::vector(3, model.predict(x, {.batch_size = 2, .verbose = 0}))));
}

TEST_CASE("a bad label or index on the GPU is an error that changes no weight") {
  const Model model = residual_classifier("cuda");
  const std::vector<Tensor> before = state_on_host(model);
  const Tensor bad = tensor({2}, {0, 1e6}, DType::int32).to("cuda");
  CHECK(refuses([&] { model.train_on_batch(images(2), bad); }, {"1000000"}));
  model.compile({.optimizer = model.optimizer(), .loss = [](const Tensor& y_true, const Tensor& y_pred) {
                   return ops::take(y_pred, ops::cast(y_true, DType::int32), 1) * 2;
                 }});
  CHECK(refuses([&] { model.train_on_batch(images(2), bad); }, {"index 1000000"}));
  CHECK(identical(state_of(model), before));
}

TEST_CASE("a Dataset's code runs between the steps, and sees the weights that the last one left") {
  const Model model = residual_classifier("cuda");
  std::vector<Index> steps_seen;
  const Dataset data = Dataset::from_tensors(images(12), labels(12)).batch(4).map([&](Batch batch) {
    steps_seen.push_back(model.optimizer().iterations());
    return batch;
  });
  model.fit(data, {.verbose = 0});
  CHECK(std::vector(steps_seen.end() - 3, steps_seen.end()) == std::vector<Index>{0, 1, 2});
}

TEST_CASE("a GPU that the machine lacks is an error") {
  CHECK(refuses([] { Device{"cuda:255"}; }, {"cuda:255", "there are"}));
  CHECK(refuses([] { cuda::memory_use("cpu"); }, {"CUDA device", "cpu"}));
}

TEST_CASE("memory: a full GPU is an error that changes no weight") {
  const Model model = residual_classifier("cuda");
  model.train_on_batch(images(4), labels(4));
  const std::vector<Tensor> before = state_on_host(model);
  {
    std::vector<Tensor> ballast;
    for (Index bytes = Index{1} << 38; bytes >= 1 << 20;) {
      const auto take_more = [&] { ballast.push_back(Tensor::uninitialized({bytes}, DType::uint8, "cuda")); };
      if (refuses(take_more, {})) bytes /= 2;
    }
    CHECK(refuses([&] { model.train_on_batch(images(7000), labels(7000)); }, {"cuda:0 is out of memory"}));
  }
  CHECK(identical(state_of(model), before));
  model.train_on_batch(images(4), labels(4));
  CHECK_FALSE(identical(state_of(model), before));
  cuda::release_cached_memory("cuda");
  CHECK(cuda::memory_use("cuda").reserved < 256 << 20);
}

TEST_CASE("memory: its level holds over 10,000 steps") {
  const Model model = residual_classifier("cuda");
  const Batch batch{{images(2)}, {labels(2)}};
  const auto use_after = [&](int steps) {
    while (steps-- > 0) model.train_step(batch);
    return cuda::memory_use("cuda");
  };
  use_after(10);  // The step after a measurement differs from the others, and may need a buffer of its own
  const cuda::MemoryUse early = use_after(10);
  const cuda::MemoryUse late = use_after(buffers_are_pooled() ? 10'000 : 20);  // fewer under AddressSanitizer
  CHECK(early.live > 0);
  CHECK(late.live == early.live);
  CHECK(late.reserved == early.reserved);
}

TEST_SUITE_END();

}  // namespace
}  // namespace spool::test
