// A caller's buffer is only read, only within its bounds, and only while the contract says.

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "spool/kernels/cpu/simd/target.hpp"
#include "support/onnx_models.hpp"
#include "support/own_process.hpp"
#include "support/training.hpp"

namespace spool::test {
namespace {

/// `values`, borrowed from read-only pages whose neighbours cannot be touched, at their very start or end.
/// The pages go when the tensor does. `owner` watches them.
Tensor fenced(const Tensor& values, bool at_end, std::weak_ptr<const void>& owner) {
  const auto page = static_cast<std::size_t>(getpagesize());
  const std::size_t size = values.bytes().size();
  const std::size_t inner = (size + page - 1) / page * page;
  void* const pages = mmap(nullptr, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(pages != MAP_FAILED);
  const std::shared_ptr<void> mapping(pages, [=](void* start) { munmap(start, inner + 2 * page); });
  owner = mapping;
  char* const first = static_cast<char*>(pages) + page;
  char* const start = at_end ? first + inner - size : first;
  mprotect(first, inner, PROT_WRITE);
  std::memcpy(start, values.bytes().data(), size);
  mprotect(first, inner, PROT_READ);
  return visit(values.dtype(), [&]<class T>(T) {
    return Tensor::borrow(values.shape(), std::span(reinterpret_cast<const T*>(start), size / sizeof(T)),
                          mapping);
  });
}

}  // namespace

TEST_CASE("every layer predicts and trains from a borrowed buffer, within its bounds, and lets go of it") {
  std::weak_ptr<const void> inputs;
  std::weak_ptr<const void> targets;
  for (const Exported& each : exported_models()) {
    INFO(each.name);
    if (each.model.outputs().size() != 1) continue;
    const Tensor expected = each.model(each.x, {.training = false});
    if (expected.rank() == 0 || expected.shape()[0] != each.x.shape()[0]) continue;  // not for predict
    const auto predict = [&] {
      for (const bool at_end : {false, true}) {
        const Tensor y = each.model.predict(fenced(each.x, at_end, inputs));
        CHECK(inputs.expired());
        CHECK(close(y, expected, 1e-4));
      }
    };
    is_thorough() ? kernels::cpu::simd::for_each_target(predict) : predict();
    if (each.model.trainable_weights().empty() || !is_float(expected.dtype())) continue;
    each.model.compile({.optimizer = "sgd", .loss = "mse", .metrics = {"mae"}});
    each.model.fit(fenced(each.x, true, inputs), fenced(expected, true, targets),
                   {.verbose = 0, .shuffle = false});
    CHECK((inputs.expired() && targets.expired()));
  }
}

TEST_CASE("what a model or a variable keeps of a borrowed buffer is a copy") {
  using namespace layers;
  std::weak_ptr<const void> owner;
  const auto borrowed = [&](const Shape& shape) {
    CHECK(owner.expired());
    return fenced(tensor(shape, {2, 3}), true, owner);
  };
  const Input x({2});
  const Model times(x, x * borrowed({2}));
  const Layer rescaling = Rescaling(borrowed({2}));
  const Layer embedding = Embedding(2, 1, {.weights = borrowed({2, 1})});
  const Layer dense =
      Dense(2, {.kernel_initializer = "zeros", .bias_initializer = initializers::Constant(borrowed({2}))});
  const Normalization normalization;
  normalization.adapt(borrowed({2, 1}));
  const Variable weight(borrowed({2}));
  weight.assign(borrowed({2}));
  const Tensor same = Model(x, Identity()(x)).predict(borrowed({1, 2}));
  CHECK(owner.expired());

  const Tensor ones = ops::ones({1, 2});
  for (const Tensor& y : {times(ones), rescaling(ones), embedding(tensor({2}, {0, 1}, DType::int32)),
                          dense(ones), weight.value(), same})
    CHECK(close(y, {2, 3}));
  CHECK(close(normalization(column({3})), {1}));
}

}  // namespace spool::test
