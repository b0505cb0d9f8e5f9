// What only the stand-ins can show.

#include "cuda/host/host.hpp"

#include <cmath>

#include "cuda/networks.hpp"
#include "spool/kernels/cuda/cuda.hpp"
#include "spool/kernels/optimizer.hpp"

namespace spool::test {
namespace {

TEST_SUITE_BEGIN("cuda");

TEST_CASE("no driver and no GPU are errors") {
  host::driver_status = cudaErrorInsufficientDriver;
  CHECK(refuses([] { Device{"cuda"}; }, {"\"cuda\"", "no NVIDIA driver"}));
  host::driver_status = cudaErrorNoDevice;
  CHECK(refuses([] { Device{"cuda"}; }, {"\"cuda\"", "no CUDA-capable device"}));
  host::driver_status = cudaSuccess;
}

TEST_CASE("the host waits once in a step, also if the loss picks by indices") {
  const auto pick = [](const Tensor& y_true, const Tensor& y_pred) {
    return -ops::take_along_axis(y_pred, ops::reshape(ops::cast(y_true, DType::int32), {-1, 1}), 1);
  };
  for (const losses::Loss& loss : {losses::Loss("sparse_categorical_crossentropy"), losses::Loss(pick)}) {
    const Model model = residual_classifier("cuda:1");
    model.compile({.optimizer = "adam", .loss = loss});
    const std::int64_t before = host::waits;
    model.fit(images(12), labels(12), {.batch_size = 4, .verbose = 0});
    CHECK(host::waits - before == 3);
  }
}

TEST_CASE("whichever allocation of a step fails, nothing changes") {
  const Batch batch{{images(4)}, {labels(4)}};
  const Model model = residual_classifier("cuda");
  model.train_step(batch);
  const std::vector<Tensor> before = state_on_host(model);
  std::int64_t allowed = 0;
  for (;; ++allowed) {
    const std::vector<Tensor> snapshot = model.get_weights();  // so that the update must copy them
    cuda::release_cached_memory("cuda");
    host::allocations_left = allowed;
    const bool has_failed = refuses([&] { model.train_step(batch); }, {"out of memory"}).holds;
    host::allocations_left = -1;
    if (!has_failed) break;
    REQUIRE(identical(state_of(model), before));
  }
  CHECK(allowed > 40);
  CHECK(model.optimizer().iterations() == 2);
}

TEST_CASE("whichever allocation of fit fails, the steps before it are whole") {
  const auto trained = [](Index steps, std::int64_t allocations) {
    const Model model = residual_classifier("cuda");
    const std::vector<Tensor> x{images(6).rows(0, 2 * steps)};
    model.train_on_batch(images(2), labels(2));
    cuda::release_cached_memory("cuda");
    host::allocations_left = allocations;
    if (steps > 0)
      refuses(
          [&] {
            model.fit(x, labels(6).rows(0, 2 * steps), {.batch_size = 2, .verbose = 0, .shuffle = false});
          },
          {});
    host::allocations_left = -1;
    return std::pair(model.optimizer().iterations() - 1, state_on_host(model));
  };
  const std::array expected{trained(0, -1).second, trained(1, -1).second, trained(2, -1).second};
  for (std::int64_t allowed = 0;; ++allowed) {
    const auto [steps, state] = trained(3, allowed);
    if (steps == 3) break;
    REQUIRE(identical(state, expected[static_cast<std::size_t>(steps)]));
  }
}

TEST_CASE("after its first call, update needs no memory") {
  const Tensor gradient = tensor({2}, {1, 2}).to("cuda");
  Tensor weight = tensor({2}, {5, 5}).to("cuda");
  const std::array targets{kernels::UpdateTarget{&gradient, 1, 0, &weight}};
  kernels::update({kernels::UpdateRule::sgd, 1}, targets);
  cuda::release_cached_memory("cuda");
  host::allocations_left = 0;
  CHECK_NOTHROW(kernels::update({kernels::UpdateRule::sgd, 1}, targets));
  host::allocations_left = -1;
  CHECK(close(weight, {3, 1}));
}

TEST_CASE("the numbers of formulas and the windows of pools are not uploaded again") {
  const Batch batch{{images(4)}, {labels(4)}};
  const Model model = residual_classifier("cuda");
  const auto uploads_after = [&](int steps) {
    while (steps-- > 0) model.train_step(batch);
    return cuda::launch_counts("cuda").uploads;
  };
  const std::int64_t before = uploads_after(3);
  // The images, the labels, the dropout's key, the loss's own gradient, two tables for each of
  // two norms, and one for the update.
  CHECK(uploads_after(1) - before == 9);
}

TEST_CASE("steps that cannot be captured still run") {
  const auto trained = [] {
    cuda::release_cached_memory("cuda");
    const Model model = residual_classifier("cuda");
    model.fit(images(40), labels(40), {.batch_size = 2, .verbose = 0});
    return state_on_host(model);
  };
  const std::vector<Tensor> expected = trained();
  const std::int64_t before = cuda::launch_counts("cuda").in_graphs;
  host::kernels_can_be_captured = false;
  CHECK(identical(trained(), expected));
  host::kernels_can_be_captured = true;
  CHECK(cuda::launch_counts("cuda").in_graphs == before);
}

TEST_CASE("allowing TF32 reaches cuDNN and cuBLAS, for float32 alone") {
  const double factor = 1 + std::ldexp(1, -13);
  cuda::allow_tf32(true);
  for (const DType dtype : {DType::float32, DType::float64}) {
    const Tensor x = Tensor::full({1, 2, 2, 1}, factor, dtype, "cuda");
    const double kept = dtype == DType::float32 ? 1 : factor * factor;
    CHECK(ops::conv(x, x.view({2, 2, 1, 1})).item() == 4 * kept);
    CHECK(close(ops::conv(x.view({1, 2, 2}), x.view({2, 1, 2})), {2 * kept, 2 * kept},
                0));  // Groups go to cuDNN
    CHECK(ops::matmul(x.view({4}), x.view({4})).item() == 4 * kept);
  }
  cuda::allow_tf32(false);
}

TEST_CASE("bfloat16 selects the tensor cores of cuDNN and cuBLAS") {
  const kernels::PrecisionScope scope(kernels::Precision::bfloat16);
  const Tensor x = Tensor::full({1, 2, 2, 1}, 1 + std::ldexp(1, -13), DType::float32, "cuda");
  CHECK(ops::conv(x, x.view({2, 2, 1, 1})).item() == 4);
  CHECK(close(ops::conv(x.view({1, 2, 2}), x.view({2, 1, 2})), {2, 2}, 0));  // Groups go to cuDNN
  const Tensor row =
      Tensor::full({4}, 1 + std::ldexp(1, -9), DType::float32, "cuda");  // which TF32 would keep
  CHECK(ops::matmul(row, row).item() == 4);
}

TEST_SUITE_END();

}  // namespace
}  // namespace spool::test
