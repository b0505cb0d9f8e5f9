#include "support/gradcheck.hpp"

#include <cmath>

#include "spool/autograd/ops.hpp"
#include "spool/autograd/random.hpp"
#include "spool/autograd/record.hpp"

using namespace spool;
using namespace spool::test;
using Status = GradcheckReport::Status;

namespace {

using Op = std::function<Tensor(const Tensor&)>;
using Rule = std::function<Tensor(const Tensor& x, const Tensor& dy)>;

/// The values of `forward`, with `backward` for their gradient.
Op with_gradient(const Op& forward, const Rule& backward) {
  return [=](const Tensor& x) {
    return record(forward(stop_gradient(x)), {x},
                  [=](const Tensor& dy, Needs) { return Gradients{backward(x, dy)}; });
  };
}

// Pooling and convolution along the last axis of a matrix, written out so that bugs can be planted in them.

Tensor row_max(const Tensor& x) { return ops::max(x, {.axis = 1, .keepdims = true}); }
Tensor winners(const Tensor& x) { return ops::cast(ops::equal(x, row_max(x)), x.dtype()); }

Tensor correlate(const Tensor& x, double first, double second) {
  const Ints shape{-1, x.shape()[1] - 1};
  return first * ops::slice(x, {0, 0}, shape) + second * ops::slice(x, {0, 1}, shape);
}

Tensor filter(const Tensor& x) { return correlate(x, 1, 10); }
Tensor padded(const Tensor& dy) { return ops::pad(dy, {{0, 0}, {1, 1}}); }

Tensor standardize(const Tensor& x, const Op& through_mean) {
  const Tensor centered = x - through_mean(ops::mean(x, {.axis = 0}));
  return centered * ops::rsqrt(ops::mean(ops::square(centered), {.axis = 0}) + 1e-3);
}

}  // namespace

TEST_CASE("gradcheck catches each planted bug, and passes the same op without it") {
  struct Planted {
    std::string name;
    Op right;
    Op wrong;
    bool with_ties = false;
  };
  const Op pool = with_gradient(row_max, [](const Tensor& x, const Tensor& dy) {
    return dy * winners(x) / ops::sum(winners(x), {.axis = 1, .keepdims = true});
  });
  const Op convolve =
      with_gradient(filter, [](const Tensor&, const Tensor& dy) { return correlate(padded(dy), 10, 1); });
  const std::vector<Planted> bugs{
      {"a misrouted winner", pool,
       with_gradient(row_max,
                     [](const Tensor& x, const Tensor& dy) { return dy * ops::flip(winners(x), 1); })},
      {"a tie credited twice", pool,
       with_gradient(row_max, [](const Tensor& x, const Tensor& dy) { return dy * winners(x); }), true},
      {"an unflipped filter", convolve,
       with_gradient(filter, [](const Tensor&, const Tensor& dy) { return filter(padded(dy)); })},
      {"overwriting instead of accumulating", convolve,
       with_gradient(filter,
                     [](const Tensor&, const Tensor& dy) {
                       return ops::concatenate({dy, 10 * ops::slice(dy, {0, 2}, {-1, 1})}, 1);
                     })},
      {"a detached batch statistic", [](const Tensor& x) { return standardize(x, std::identity()); },
       [](const Tensor& x) { return standardize(x, stop_gradient); }},
  };
  for (const Planted& bug : bugs) {
    for (const Index rows : {6, 4096}) {
      for (unsigned seed = 0; seed < 3; ++seed) {
        INFO(bug.name, " in ", rows, " rows, seed ", seed);
        const Tensor x = bug.with_ties ? ops::round(noise({rows, 4}, seed)) : noise({rows, 4}, seed);
        CHECK(gradcheck(bug.right, x, {.seed = seed}).status == Status::passed);
        CHECK(gradcheck(bug.wrong, x, {.seed = seed}).status == Status::failed);
      }
    }
  }
}

TEST_CASE("one wrong element among many is found and reported") {
  const Tensor spot =
      ops::cast(ops::equal(ops::reshape(ops::arange(16384), {128, 128}), 37 * 128 + 5), "float64");
  const Op wrong = with_gradient(
      ops::sin, [&](const Tensor& x, const Tensor& dy) { return dy * (ops::cos(x) + 0.01 * spot); });
  const GradcheckReport report = gradcheck(wrong, noise({128, 128}, 1), {.seed = 9});
  CHECK_FALSE(report);
  CHECK(report.index == Shape{37, 5});
  CHECK(to_string(report).starts_with("failed at order 1: for input 0 at (37, 5), the tape gives "));
  CHECK(to_string(report).ends_with("(seed 9)"));
}

TEST_CASE("a saved by-product passes at first order and fails at second") {
  const Op op = with_gradient(
      ops::exp, [](const Tensor& x, const Tensor& dy) { return dy * ops::exp(stop_gradient(x)); });
  CHECK(gradcheck(op, noise({3}, 1)));
  const GradcheckReport report = gradcheck(op, noise({3}, 1), {.order = 2});
  CHECK(report.status == Status::failed);
  CHECK(report.order == 2);
}

TEST_CASE("a gradient that is NaN, missing or slightly off fails, at any scale") {
  for (const double scale : {1e-9, 1.0, 1e9}) {
    for (const double factor : {std::nan(""), 0.0, 1.0001}) {
      for (const Index size : {3, 300}) {
        const Op op = with_gradient([=](const Tensor& x) { return x * scale; },
                                    [=](const Tensor&, const Tensor& dy) { return dy * (scale * factor); });
        CHECK(gradcheck(op, noise({size}, 1)).status == Status::failed);
      }
    }
  }
}

TEST_CASE("variables are checked by name, and keep their values") {
  const Variable w(noise({3}, 1, DType::float64), {.name = "kernel"});
  const Tensor before = w.value();
  const Tensor x = noise({2, 3}, 2);
  CHECK(gradcheck([&](const Tensor& v) { return ops::tanh(v * w); }, x, {.order = 2, .variables = {w}}));
  const auto report = gradcheck([&](const Tensor& v) { return v * w.value(); }, x, {.variables = {w}});
  CHECK(report.input == "\"kernel\"");
  CHECK(report.status == Status::failed);
  CHECK(close(w, before, 0));
}

TEST_CASE("kinks, constants and steep functions raise no false alarm") {
  CHECK(gradcheck(ops::relu, ops::round(noise({16384}, 1)), {.order = 2}));
  CHECK(gradcheck([](const Tensor& x) { return ops::where(x > 0, x * x, -x); }, ops::zeros({3})));
  CHECK(gradcheck([](const Tensor& x) { return ops::sum(ops::softmax(x)); }, noise({5}, 1)));
  CHECK(gradcheck(ops::log, tensor({3}, {1e-5, 1, 100})));
}

TEST_CASE("where it cannot tell, gradcheck says so") {
  const auto is_inconclusive = [](const Op& op, const Tensor& x, std::string_view reason) {
    const GradcheckReport report = gradcheck(op, x);
    return Verdict{
        report.status == Status::inconclusive && to_string(report).find(reason) != std::string::npos,
        to_string(report)};
  };
  const Op hidden_kink =
      with_gradient([](const Tensor& x) { return kernels::map({kernels::Function::relu}, x); },
                    [](const Tensor& x, const Tensor& dy) { return ops::where(x > 0, dy, 0); });
  const Op noisy = [](const Tensor& x) { return x + random::normal({2}, {.dtype = x.dtype()}); };
  CHECK(is_inconclusive(hidden_kink, tensor({2}, {1, 0}), "kink"));
  CHECK(is_inconclusive([](const Tensor& x) { return x + 1e15; }, noise({2}, 1), "rounding"));
  CHECK(is_inconclusive(noisy, noise({2}, 1), "different results"));
  CHECK(is_inconclusive(ops::log, tensor({1}, {-1}), "not finite"));
  CHECK(is_inconclusive(ops::exp, ops::zeros({0}), "empty"));
  CHECK(is_inconclusive([](const Tensor& x) { return ops::cast(x, "float64"); }, ops::arange(2),
                        "no float input"));
}

TEST_CASE("gradcheck refuses what it cannot check in float64") {
  const Tensor x = noise({2}, 1);
  CHECK(refuses([&] { gradcheck([](const Tensor& v) { return ops::cast(v, "float32"); }, x); },
                {"return float64"}));
  CHECK(refuses([&] { gradcheck(ops::exp, x, {.variables = {Variable(x)}}); }, {"must be float64"}));
  CHECK(refuses([&] { gradcheck(ops::exp, x, {.order = 3}); }, {"order", "3"}));
}
