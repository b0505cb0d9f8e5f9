// Fails each allocation of a piece of training in turn. It replaces the allocator, so it is a program of its
// own.

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>

#include "spool/tensor/memory.hpp"
#include "support/training.hpp"

namespace {

std::atomic<bool> armed = false;
std::atomic<bool> lasting = false;  // Whether all that follow the first failure fail too
std::atomic<long> successes_left = 0;
std::atomic<bool> refuse_one_buffer = false;

bool must_fail() {
  if (!armed) return false;
  const long left = successes_left--;
  return left == 0 || (left < 0 && lasting);
}

}  // namespace

void* operator new(std::size_t bytes) {
  if (void* memory = must_fail() ? nullptr : std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return std::malloc(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

// Where a tape's arena gets its memory.
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  const auto step = static_cast<std::size_t>(alignment);
  if (void* memory = must_fail() ? nullptr : std::aligned_alloc(step, (bytes + step - 1) / step * step))
    return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}

/// Where tensors and kernels get their buffers.
extern "C" int posix_memalign(void** memory, std::size_t alignment, std::size_t bytes) noexcept {
  // The pool asks again after a failure, so that one lasts.
  const bool fails = must_fail() || (armed && successes_left < 0) || refuse_one_buffer.exchange(false);
  *memory = fails ? nullptr : std::aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
  return *memory != nullptr ? 0 : ENOMEM;
}

namespace spool::test {
namespace {

/// Whether `action` runs out of memory when only `successes` allocations succeed.
bool runs_out(long successes, const std::function<void()>& action) {
  release_cached_memory();
  successes_left = successes;
  bool thrown = false;
  armed = true;
  try {
    action();
  } catch (const std::bad_alloc&) {
    thrown = true;
  }
  armed = false;
  REQUIRE(thrown == (successes_left < 0));
  return thrown;
}

Model fresh(bool fused = true) {
  using namespace layers;
  set_random_seed(1);
  Sequential model{Input({6, 6, 1}),
                   Conv2D(20, 3),
                   BatchNormalization(),
                   MaxPooling2D(2),
                   Flatten(),
                   Dense(3, {.activation = "softmax", .kernel_regularizer = regularizers::L2()})};
  model.set_fusion(fused);
  model.compile({.optimizer = "adam", .loss = "sparse_categorical_crossentropy", .metrics = {"accuracy"}});
  return model;
}

TEST_CASE("cached buffers give way when memory runs out") {
  if (!buffers_are_pooled()) return;
  release_cached_memory();
  Tensor::full({1000}, 1);
  refuse_one_buffer = true;
  CHECK(Tensor::full({5000}, 1).size() == 5000);
  CHECK(memory_use().cached < 6000 * sizeof(float));
  CHECK_FALSE(refuse_one_buffer);
}

TEST_CASE("a step that runs out of memory changes nothing, and can be taken again") {
  const Batch batch{{images(4)}, {labels(4)}};
  for (const bool fused : {true, false}) {
    lasting = fused;
    const Model sound = fresh(fused);
    const std::vector<Tensor> before = state_of(sound);
    sound.train_step(batch);
    const double loss = sound.train_step(batch)["loss"];
    const std::size_t live = memory_use().live;
    long successes = 0;
    for (;; ++successes) {
      CAPTURE(successes);
      const Model model = fresh(fused);
      const std::vector<Tensor> snapshot = model.get_weights();  // So that the optimizer must copy them
      if (!runs_out(successes, [&] { model.train_step(batch); })) break;
      REQUIRE(identical(state_of(model), before));
      model.train_step(batch);
      REQUIRE(model.train_step(batch)["loss"] == loss);
    }
    CHECK(successes > 100);
    CHECK(memory_use().live == live);
  }
}

TEST_CASE("nor does a step with weight averages and a constraint") {
  const Batch batch{{noise({4, 3}, 1)}, {noise({4, 2}, 2)}};
  lasting = true;
  for (long successes = 0;; ++successes) {
    CAPTURE(successes);
    const Sequential model{layers::Input({3}), layers::Dense(2, {.kernel_constraint = "unit_norm"})};
    model.compile({.optimizer = optim::Adam({.use_ema = true}), .loss = "mse"});
    const std::vector<Tensor> before = state_of(model);
    if (!runs_out(successes, [&] { model.train_step(batch); })) break;
    REQUIRE(identical(state_of(model), before));
  }
}

TEST_CASE("fit that runs out of memory stops between two steps, and can be called again") {
  const Dataset data = Dataset::from_tensors(images(4), labels(4)).batch(2);
  std::vector<std::vector<Tensor>> states;
  const Model sound = fresh();
  states.push_back(state_of(sound));
  for (const Batch& batch : data.epoch()) {
    sound.train_step(batch);
    states.push_back(state_of(sound));
  }

  lasting = true;
  callbacks::EarlyStopping stopping({.restore_best_weights = true});
  const FitOptions options{.verbose = 0, .callbacks = {stopping}, .validation_data = data.take(2)};
  const Dataset prefetched = data.prefetch();
  for (long successes = 0;; ++successes) {
    CAPTURE(successes);
    const Model model = fresh();
    const bool failed = runs_out(successes, [&] { model.fit(prefetched, options); });
    const Index steps = model.optimizer().iterations();
    REQUIRE(identical(state_of(model), states.at(steps)));
    if (!failed) break;
    if (steps < 2) model.fit(data.skip(2 * steps), options);
    REQUIRE(identical(state_of(model), states[2]));
  }
}

}  // namespace
}  // namespace spool::test
