#include "spool/autograd/random.hpp"

#include <cmath>
#include <map>

#include "spool/autograd/ops.hpp"
#include "spool/kernels/threads.hpp"
#include "support/gradcheck.hpp"

using namespace spool;
using namespace spool::test;

namespace {

// Statistics of this many draws have a standard error near 0.002, and the checks allow five times that.
constexpr Index draws = 250'000;

Verdict near(const Tensor& statistic, double expected) {
  return close(statistic, std::vector{expected}, 0.01);
}

}  // namespace

TEST_CASE("the global seed repeats a run, and each draw differs from the last") {
  set_random_seed(7);
  const Tensor first = random::normal({5});
  const std::uint64_t seed = random::new_seed();
  CHECK_FALSE(close(random::normal({5}), first));
  set_random_seed(7);
  CHECK(close(random::normal({5}), first, 0));
  CHECK(random::new_seed() == seed);
  set_random_seed(8);
  CHECK_FALSE(close(random::normal({5}), first));
}

TEST_CASE("a stream resumes exactly from its state") {
  const random::SeedGenerator stream(1);
  stream.next();
  const random::SeedGenerator resumed(2);
  resumed.set_state(stream.state());
  CHECK(resumed.state() == random::Seed(1, 1));
  CHECK(close(random::uniform({9}, {.seed = resumed.next()}), random::uniform({9}, {.seed = stream.next()}),
              0));
}

TEST_CASE("draws have the same bits at any thread count") {
  const auto draw = [](int threads) {
    set_num_threads(threads);
    return random::dropout(random::truncated_normal({draws}, {.seed = 1}), 0.3, {.seed = 2});
  };
  CHECK(close(draw(1), draw(3), 0));
  set_num_threads(0);
}

TEST_CASE("each distribution has its moments and bounds") {
  for (const DType dtype : {DType::float32, DType::float64}) {
    const Tensor uniform = random::uniform({draws}, {-1, 3, dtype, 1});
    CHECK(near(ops::mean(uniform), 1));
    CHECK(near(ops::var(uniform), 16 / 12.0));
    CHECK(ops::min(uniform).item() >= -1);
    CHECK(ops::max(uniform).item() < 3);

    const Tensor normal = random::normal({draws}, {5, 2, dtype, 2});
    CHECK(near(ops::mean(normal), 5));
    CHECK(near(ops::std(normal), 2));
    CHECK(near(ops::mean(ops::abs(normal - 5) < 2), std::erf(1 / std::sqrt(2))));

    const Tensor truncated = random::truncated_normal({draws}, {0, 1, dtype, 3});
    CHECK(near(ops::std(truncated), 0.8796));
    CHECK(ops::max(ops::abs(truncated)).item() <= 2);
  }
  CHECK(ops::max(random::uniform({1000}, {.minval = 1 << 23, .maxval = (1 << 23) + 1})).item() == 1 << 23);
  const Tensor dice = random::randint({draws}, -2, 4, 4);
  CHECK(close(ops::mean(ops::one_hot(dice + 2, 6), {.axis = 0}), std::vector(6, 1 / 6.0), 0.01));
}

TEST_CASE("neighbouring seeds and counters are uncorrelated") {
  const Tensor base = random::normal({draws}, {.seed = random::Seed(1, 0)});
  for (const random::Seed other : {random::Seed(1, 1), random::Seed(2, 0), random::Seed(0, 1)}) {
    CHECK(near(ops::mean(base * random::normal({draws}, {.seed = other})), 0));
  }
}

TEST_CASE("every permutation is as likely as any other") {
  const random::SeedGenerator stream(5);
  std::map<std::vector<double>, int> counts;
  for (int i = 0; i < 6000; ++i) ++counts[random::permutation(3, stream.next()).to_vector()];
  CHECK(counts.size() == 6);
  for (const auto& entry : counts) CHECK(std::abs(entry.second - 1000) < 120);
  CHECK(random::permutation(0).size() == 0);
}

TEST_CASE("dropout zeroes its share, scales the rest, and masks the gradient alike") {
  const auto drop = [](const Tensor& x) { return random::dropout(x, 0.2, {.seed = 1}); };
  const auto [y, grad] = value_and_grad(drop, ops::ones({draws}));
  CHECK(near(ops::mean(ops::equal(y, 0)), 0.2));
  CHECK(near(ops::mean(ops::equal(y, 1.25)), 0.8));
  CHECK(close(grad, y, 0));
  CHECK(ops::min(drop(ops::full({100}, INFINITY))).item() == 0);
}

TEST_CASE("noise_shape drops whole channels") {
  const Tensor y = random::dropout(ops::ones({4, 5, 8}), 0.5, {.noise_shape = {None, 1, None}, .seed = 1});
  CHECK(close(ops::max(y, {.axis = 1}), ops::min(y, {.axis = 1}), 0));
  CHECK(ops::std(y).item() > 0);
}

TEST_CASE("bad parameters of a distribution are refused") {
  CHECK(refuses([] { random::uniform({1}, {.minval = 2}); }, {"uniform", "2 and 1"}));
  CHECK(refuses([] { random::normal({1}, {.stddev = -1}); }, {"normal", "-1"}));
  CHECK(refuses([] { random::normal({1}, {.dtype = DType::int32}); }, {"int32"}));
  CHECK(refuses([] { random::randint({1}, 3, 3); }, {"randint", "3 and 3"}));
  CHECK(refuses([] { random::dropout(ops::ones({2}), 1); }, {"dropout", "received 1"}));
  CHECK(refuses([] { random::dropout(ops::ones({2}), 0.5, {.noise_shape = {3}}); }, {"(3,)", "(2,)"}));
}

TEST_CASE("dropout" * doctest::test_suite("gradcheck")) {
  const auto drop = [](const Tensor& x) { return ops::tanh(random::dropout(x, 0.5)); };
  CHECK(passes("dropout", "a new mask at each call", gradcheck(drop, noise({5, 6}, 1), {.order = 2})));
}
