#include "spool/autograd/variable.hpp"

#include "support/check.hpp"

using namespace spool;
using namespace spool::test;

TEST_CASE("copies of a variable share it, and earlier readings keep their values") {
  const Tensor initial = tensor({2}, {1, 2});
  const Variable w(initial);
  const Variable copy = w;  // NOLINT(performance-unnecessary-copy-initialization): the copy is the subject
  const Tensor reading = w;
  copy.overwrite().mutable_data<float>()[0] = 7;
  CHECK(copy.is(w));
  CHECK(close(w, {7, 2}));
  CHECK(close(reading, {1, 2}));
  CHECK(close(initial, {1, 2}));
  CHECK(Tensor(w).id() != reading.id());
}

TEST_CASE("a variable that alone owns its storage changes in place") {
  const Variable w(noise({100}, 1));
  const float* before = w.value().data<float>();
  CHECK(w.overwrite().data<float>() == before);
}

TEST_CASE("a cached result is made once for each value") {
  const Variable w(tensor({1}, {1}));
  int made = 0;
  const auto form = [&] { return *w.value().cached({0}, [&] { return ++made; }); };
  CHECK(form() == 1);
  CHECK(form() == 1);
  w.overwrite();
  CHECK(form() == 2);
}

TEST_CASE("an undefined variable, or a tensor that was moved from, is an error to use") {
  const Variable none;
  CHECK(refuses([&] { none.value(); }, {"undefined", "initial value"}));
  CHECK(refuses([&] { none.assign(tensor({1}, {1})); }, {"undefined"}));
  CHECK(refuses([&] { none.set_trainable(false); }, {"undefined"}));
  Tensor source = noise({20, 20}, 1);
  const Tensor taker = std::move(source);
  // NOLINTNEXTLINE(bugprone-use-after-move)
  CHECK(refuses([&] { source.cached({}, [] { return 1; }); }, {"moved from"}));
}

TEST_CASE("only float variables train, and a new value must fit") {
  const Variable w(tensor({2}, {1, 2}), {.name = "kernel"});
  CHECK(Tensor(w).is_trainable());
  CHECK_FALSE(w.value().is_trainable());
  CHECK_FALSE(Variable(Tensor::full({}, 0, DType::int32)).trainable());
  CHECK(refuses([&] { w.assign(tensor({1}, {1})); }, {"\"kernel\"", "(2,)", "(1,)"}));
  CHECK(refuses([&] { w.assign(tensor({2}, {1, 2}, DType::float64)); }, {"float32", "float64"}));
  CHECK(close(w, {1, 2}));
}
