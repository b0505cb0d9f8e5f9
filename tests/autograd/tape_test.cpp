#include <memory>
#include <thread>

#include "spool/autograd/ops.hpp"
#include "spool/autograd/record.hpp"
#include "spool/tensor/memory.hpp"
#include "support/block.hpp"
#include "support/check.hpp"

using namespace spool;
using namespace spool::test;

namespace {

Tensor scalar(double value) { return Tensor::full({}, value, DType::float64); }

}  // namespace

TEST_CASE("a tape differentiates variables, watched tensors and what lies between") {
  const Tensor x = tensor({2}, {1, 2});
  const Variable w(tensor({}, {3}));
  GradientTape tape;
  tape.watch(x);
  const Tensor product = x * w;
  const auto gradients = tape.gradient(ops::sum(product * product), {x, w, product});
  CHECK(close(gradients[0], tensor({2}, {18, 36})));
  CHECK(close(gradients[1], tensor({}, {30})));
  CHECK(close(gradients[2], tensor({2}, {6, 12})));
}

TEST_CASE("a persistent tape answers many times, and takes the target's gradient") {
  const Variable w(tensor({2}, {1, 2}));
  GradientTape tape({.persistent = true});
  const Tensor y = w * w;
  CHECK(close(tape.gradient(y, w), {2, 4}));
  CHECK(close(tape.gradient(y, std::vector{w}, {.output_gradients = tensor({2}, {10, 0})})[0], {20, 0}));
  CHECK(close(tape.gradient(y, y), {1, 1}));
  CHECK(refuses([&] { tape.gradient(y, w, {.output_gradients = tensor({}, {1})}); },
                {"output_gradients", "(2,)"}));
}

TEST_CASE("any other tape is used up by its first gradient") {
  const Variable w(scalar(2));
  GradientTape tape;
  const Tensor y = w * w;
  tape.gradient(y, w);
  CHECK(recording_tapes() == 0);
  CHECK(refuses([&] { tape.gradient(y, w); }, {"used up", ".persistent = true"}));
  CHECK(refuses([&] { tape.watch(y); }, {"stopped"}));
}

TEST_CASE("nested tapes give higher derivatives") {
  const Variable x(scalar(2));
  GradientTape third;
  GradientTape second;
  GradientTape first;
  const Tensor slope = first.gradient(ops::power(x, 5), x);
  const Tensor curvature = second.gradient(slope, x);
  CHECK(slope.item() == 80);
  CHECK(curvature.item() == 160);
  CHECK(third.gradient(curvature, x).item() == 240);
}

TEST_CASE("a tape that starts after the forward pass still sees the backward one") {
  const Variable x(scalar(0.5));
  GradientTape inner;
  const Tensor y = ops::sin(x);
  GradientTape outer;
  CHECK(close(outer.gradient(inner.gradient(y, x), x), -y));
}

TEST_CASE("through a fused op, such a late tape gives an error and not a wrong number") {
  const Variable kernel(noise({2, 3}, 1));
  GradientTape inner;
  const Tensor y =
      run_block(noise({4, 2}, 2), {.linear = Block::Linear{kernel}, .activation = {kernels::Function::tanh}});
  GradientTape outer;
  const Tensor slope = inner.gradient(y, kernel);
  CHECK(refuses([&] { outer.gradient(slope * kernel, kernel); },
                {"no second derivative", "before the forward pass"}));
}

TEST_CASE("value_and_grad nests, and keeps a captured value apart from the argument") {
  const auto outer = [](const Tensor& x) {
    return x * value_and_grad([&](const Tensor& y) { return x + y; }, x).grad;
  };
  const auto [value, grad] = value_and_grad(outer, scalar(5));
  CHECK(value.item() == 5);
  CHECK(grad.item() == 1);

  const Variable w(scalar(3));
  CHECK(value_and_grad([&] { return w * w; }, {w}).grad[0].item() == 6);
}

TEST_CASE("an unconnected source is an error that names it and the cause, or zeros on request") {
  const Variable used(scalar(1));
  const Variable unused(tensor({2}, {1, 2}), {.name = "bias"});
  const Variable frozen(scalar(1), {.trainable = false, .name = "mean"});
  const Tensor watched = scalar(1);
  const Tensor constant = scalar(1);
  GradientTape tape({.persistent = true});
  tape.watch(watched);
  const Tensor y = used * frozen * constant * stop_gradient(watched);
  CHECK(refuses(
      [&] {
        tape.gradient(y, std::vector{used, unused});
      },
      {"\"bias\"", "not read", "Unconnected::zero"}));
  CHECK(refuses([&] { tape.gradient(y, frozen); }, {"\"mean\"", "not watched"}));
  CHECK(refuses([&] { tape.gradient(y, {used, constant}); }, {"source 1", "tape.watch"}));
  CHECK(refuses([&] { tape.gradient(y, watched); }, {"does not reach the target"}));
  CHECK(refuses([&] { tape.gradient(y, Variable()); }, {"undefined"}));
  CHECK(close(tape.gradient(y, unused, {.unconnected_gradients = Unconnected::zero}), tensor({2}, {0, 0})));

  used.assign(scalar(2));
  CHECK(refuses([&] { tape.gradient(y, used); }, {"has changed"}));
}

TEST_CASE("integers have no gradient") {
  GradientTape tape;
  CHECK(refuses([&] { tape.watch(ops::arange(2)); }, {"watch", "int32"}));
  CHECK(refuses([&] { tape.gradient(ops::arange(2), scalar(1)); }, {"target", "int32"}));
}

TEST_CASE("a tape can be told to leave variables alone") {
  const Variable a(scalar(2));
  const Variable b(scalar(3));
  GradientTape tape({.persistent = true, .watch_accessed_variables = false});
  tape.watch(a);
  const Tensor y = a * b;
  CHECK(tape.gradient(y, a).item() == 3);
  CHECK(refuses([&] { tape.gradient(y, b); }, {"not watched"}));
}

TEST_CASE("a pause hides ops from the tapes that were recording, but not from new ones") {
  const Variable w(scalar(3));
  GradientTape tape;
  Tensor hidden;
  {
    const PauseRecording pause;
    CHECK(recording_tapes() == 0);
    GradientTape inside;
    hidden = inside.gradient(w * w, w);
  }
  CHECK(tape.gradient(hidden * w, w).item() == 6);
}

TEST_CASE("tapes end in any order, and belong to their thread") {
  const Variable w(scalar(3));
  auto older = std::make_unique<GradientTape>();
  GradientTape newer;
  older.reset();
  Tensor elsewhere;
  std::thread([&] { elsewhere = w * 2; }).join();
  CHECK(recording_tapes() == 1);
  CHECK(newer.gradient(elsewhere * w, w).item() == 6);
}

TEST_CASE("a rule is told which gradients are needed, and runs only if one is") {
  const Variable a(scalar(1));
  const Variable b(scalar(2));
  const Tensor first = a;
  const Tensor second = b;
  std::vector<std::vector<char>> calls;
  const auto rule = [&](const Tensor& dy, Needs needs) {
    calls.emplace_back(needs.begin(), needs.end());
    return Gradients(needs.size(), dy);
  };
  GradientTape tape;
  const Tensor only_a = record(scalar(0), {first}, rule);
  tape.gradient(record(scalar(0), {only_a, second}, rule), b);
  CHECK(calls == std::vector<std::vector<char>>{{0, 1}});
}

TEST_CASE("the backward pass frees what the ops saved") {
  const Variable w(noise({1000}, 1));
  const std::size_t before = memory_use().live;
  GradientTape tape;
  const Tensor loss = ops::sum(ops::tanh(ops::exp(w)));
  CHECK(memory_use().live > before);
  tape.gradient(loss, w);
  CHECK(memory_use().live == before);
}

TEST_CASE("a million ops overflow no stack, with or without a backward pass") {
  const Variable x(scalar(0));
  for (const bool backward : {false, true}) {
    GradientTape tape;
    Tensor y = x;
    for (int i = 0; i < 1'000'000; ++i) y += 1;
    CHECK(y.item() == 1e6);
    if (backward) CHECK(tape.gradient(y, x).item() == 1);
  }
}
