#include <cstdlib>

#include "spool/autograd/custom_op.hpp"
#include "spool/autograd/ops.hpp"
#include "spool/autograd/random.hpp"
#include "spool/autograd/tape.hpp"
#include "spool/kernels/backend.hpp"
#include "support/check.hpp"
#include "support/test_device.hpp"

using namespace spool;
using test::close;
using test::refuses;
using test::tensor;
using test::test_device;

TEST_CASE("devices have names") {
  CHECK(to_string(Device()) == "cpu");
  CHECK(Device("cpu:0") == Device());
  CHECK(Device("test") == test_device(0));
  CHECK(Device("test:1") != test_device(0));
  CHECK(to_string(test_device(1)) == "test:1");
  CHECK(refuses([] { Device{"cuda"}; }, {"\"cuda\"", "has no", "back end"}));
  CHECK(refuses([] { tensor({1}, {1}).to("cuda:1"); }, {"\"cuda:1\"", "has no", "back end"}));
  CHECK(refuses([] { Device{"test:2"}; }, {"\"test:2\"", "there are 2"}));
  CHECK(refuses([] { Device{"cpu:1"}; }, {"\"cpu:1\"", "there are 1"}));
  for (const char* name : {"test:", "test:-1", "test:1x", "test:256"})
    CHECK(refuses([&] { Device{name}; }, {name, "is named like"}));

  static const kernels::Backend other{kernels::backend_of(test_device())};
  CHECK(refuses([] { kernels::register_backend(other); }, {"\"test\"", "already"}));
}

TEST_CASE("set_default_device overrides SPOOL_DEVICE, which overrides the CPU") {
  unsetenv("SPOOL_DEVICE");
  CHECK(default_device().is_cpu());
  setenv("SPOOL_DEVICE", "cuda", 1);
  CHECK(refuses([] { default_device(); }, {"SPOOL_DEVICE", "cuda"}));
  setenv("SPOOL_DEVICE", "test:1", 1);
  CHECK(default_device() == test_device(1));
  set_default_device("cpu");
  CHECK(default_device().is_cpu());
  unsetenv("SPOOL_DEVICE");
}

TEST_CASE("the host reaches a device's elements only by a copy") {
  const Index buffers = test::device_buffers();
  {
    Tensor x = tensor({3, 2}, {1, 2, 3, 4, 5, 6}).to(test_device());
    const Index reads = test::host_reads();
    const std::vector<std::string> advice{"test:0", R"(to("cpu"))"};
    CHECK(refuses([&] { x.data<float>(); }, advice));
    CHECK(refuses([&] { x.mutable_data<float>(); }, advice));
    CHECK(refuses([&] { x.bytes(); }, advice));
    CHECK(refuses([&] { x.mutable_bytes(); }, advice));
    CHECK(refuses([&] { x.array<float>(); }, advice));
    CHECK(x.to(test_device()).id() == x.id());
    const Tensor other = x.rows(1, 2).to(test_device(1));
    CHECK(test::host_reads() == reads);

    CHECK(other.to_vector() == std::vector<double>{3, 4, 5, 6});
    CHECK(x.view({6}).rows(4, 1).item() == 5);
    CHECK(to_string(x) == to_string(tensor({3, 2}, {1, 2, 3, 4, 5, 6})) + " device=test:0");
    CHECK(test::host_reads() == reads + 3);
    CHECK(x.rows(0, 0).to("cpu").shape() == Shape{0, 2});
    CHECK_FALSE(Tensor().to(test_device()).defined());
  }
  CHECK(test::device_buffers() == buffers);
}

TEST_CASE("mixing devices is an error that names both") {
  const Tensor host = tensor({2, 2}, {1, 2, 3, 4});
  const Tensor x = host.to(test_device());
  CHECK(refuses([&] { x + host; }, {"add", "test:0", "cpu", R"(to("test:0"))"}));
  CHECK(refuses([&] { x* x.to(test_device(1)); }, {"multiply", "test:0", "test:1"}));
  CHECK(refuses([&] { ops::matmul(host, x); }, {"matmul", "test:0", "cpu"}));
  CHECK(refuses([&] { ops::concatenate({x, host}); }, {"concatenate", "test:0", "cpu"}));
  CHECK(refuses([&] { ops::where(x > 1, host, 0); }, {"where", "test:0", "cpu"}));
  CHECK(refuses([&] { ops::take(host, ops::argmax(x)); }, {"take", "test:0", "cpu"}));
  CHECK(refuses([&] { x* Variable(Tensor::full({}, 2)); }, {"multiply", "test:0", "cpu"}));
}

TEST_CASE("numbers, indices and masks follow the tensor that they meet") {
  const Tensor host = tensor({4}, {1, 2, 3, 4});
  const Tensor x = host.to(test_device());
  const Index reads = test::host_reads();
  const std::vector results{10 - x * Tensor::full({}, 2), ops::where(host > 2, x, 0), ops::where(x > 2, 1, 0),
                            ops::take(x, Tensor({4}, std::vector{3, 3, 0, -2})), ops::ones_like(x)};
  CHECK(test::host_reads() == reads);
  CHECK(close(ops::concatenate(results), {8, 6, 4, 2, 0, 0, 3, 4, 0, 0, 1, 1, 4, 4, 1, 3, 1, 1, 1, 1}));
  CHECK(refuses([&] { ops::take(x, Tensor({1}, std::vector{4}).to(x.device())); }, {"index 4"}));
}

TEST_CASE("a gradient goes back to the device that its source is on") {
  const Variable w(tensor({2}, {1, 2}));
  GradientTape tape;
  const Tensor y = ops::sum(ops::square(Tensor(w).to(test_device()))) + ops::sum(3 * w).to(test_device());
  const Tensor gradient = tape.gradient(y, w);
  CHECK(gradient.device().is_cpu());
  CHECK(close(gradient, {5, 7}));
}

TEST_CASE("a variable stays on its device until it is moved") {
  const Variable w(tensor({2}, {1, 2}).to(test_device()));
  const Tensor before = w.value();
  w.assign(tensor({2}, {3, 4}));
  CHECK(w.device() == test_device());
  w.move_to("cpu");
  CHECK(w.trainable());
  CHECK(w.value().data<float>()[1] == 4);
  CHECK(close(before, {1, 2}));
}

TEST_CASE("random draws and custom ops work on any device") {
  const Tensor x = random::normal({5}, {.seed = 1, .device = test_device()});
  CHECK(x.device() == test_device());
  const Tensor host = random::normal({5}, {.seed = 1});
  CHECK(close(x, host));
  CHECK(random::uniform({2}, {.device = x.device()}).device() == x.device());
  CHECK(random::truncated_normal({2}, {.device = x.device()}).device() == x.device());

  const CustomOp cube(
      "cube", [](const auto& a) { return a * a * a; },
      [](const auto& dy, const auto& a) { return 3 * a * a * dy; });
  GradientTape tape;
  tape.watch(x);
  const Tensor gradient = tape.gradient(ops::sum(cube(x)), x);
  CHECK(gradient.device() == x.device());
  CHECK(close(gradient, 3 * host * host));
}
