// spool as a guest in a program that has threads, signals and a floating-point mode of its own.

#include <unistd.h>

#include <cfenv>
#include <clocale>
#include <csignal>
#include <latch>
#include <thread>

#include "spool/autograd/random.hpp"
#include "spool/kernels/threads.hpp"
#include "support/own_process.hpp"
#include "support/training.hpp"

using namespace spool;
using namespace spool::test;

namespace {

Model seeded_classifier(std::uint64_t seed) {
  set_random_seed(seed);
  return classifier();
}

/// The batches are large enough for every kernel to use several threads.
std::vector<Tensor> trained(const Model& model) {
  model.fit(images(1200), labels(1200), {.batch_size = 600, .verbose = 0, .shuffle = false});
  return model.get_weights();
}

std::vector<void (*)(int)> signal_handlers() {
  std::vector<void (*)(int)> handlers;
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    handlers.push_back(action.sa_handler);
  }
  return handlers;
}

/// Adds a weight of ones. Its build ends by calling `pause`.
class Slow : public LayerBase {
 public:
  explicit Slow(std::function<void()> pause) : pause_(std::move(pause)) {}
  void build(const Shape& /*input*/) override {
    ones_ = add_weight("ones", {2}, {.initializer = "ones"});
    pause_();
  }
  Tensor call(const Tensor& x, bool /*training*/) const override { return x + ones_; }

 private:
  std::function<void()> pause_;
  Variable ones_;
};

}  // namespace

TEST_CASE("models that train at once on several threads end as they do alone") {
  std::vector<Model> models;
  std::vector<std::vector<Tensor>> alone;
  for (int seed = 0; seed < 3; ++seed) {
    alone.push_back(trained(seeded_classifier(seed)));
    models.push_back(seeded_classifier(seed));
  }
  std::vector<std::jthread> threads;
  threads.reserve(models.size());
  for (const Model& model : models) threads.emplace_back([&] { trained(model); });
  threads.clear();
  for (std::size_t i = 0; i < models.size(); ++i) CHECK(identical(models[i].get_weights(), alone[i]));
}

TEST_CASE("the program's signal handlers, locale and floating-point mode stay as they were") {
  const auto handlers = signal_handlers();
  const std::string locale = std::setlocale(LC_ALL, nullptr);
  const Model model = classifier();
  const ScratchFolder folder;
  std::fesetround(FE_UPWARD);
  trained(model);
  model.save(folder / "model.keras");
  load_model(folder / "model.keras").predict(images(100), {.verbose = 0});

  const volatile float tiny = 1e-40F;
  const volatile float one = 1;
  CHECK(one + tiny > one);  // neither flushed to zero nor rounded to nearest
  std::fesetround(FE_TONEAREST);
  CHECK(signal_handlers() == handlers);
  CHECK(std::setlocale(LC_ALL, nullptr) == locale);
  CHECK(std::locale() == std::locale::classic());
}

TEST_CASE(
    "kernels round to nearest, trap on nothing and flush subnormal weights, whatever the program has set") {
  const Tensor x = noise({64, 12, 12, 5}, 1);
  const Tensor kernel = noise({3, 3, 5, 7}, 2);
  const Tensor subnormal = tensor(kernel.shape(), std::vector<double>(kernel.size(), 1e-40));
  const auto compute = [&] { return ops::log(ops::relu(ops::conv(x, kernel))); };
  const Tensor expected = compute();

  std::fenv_t before;
  std::fegetenv(&before);
  std::fesetround(FE_DOWNWARD);
  feenableexcept(FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW);
  const Tensor actual = compute();
  const Tensor flushed = ops::conv(x, subnormal);
  std::fesetenv(&before);
  CHECK(close(actual, expected, 0));
  CHECK(close(flushed, ops::zeros_like(flushed), 0));
}

TEST_CASE("a signal that the program blocks does not go to spool's threads instead") {
  set_num_threads(3);
  trained(classifier());
  set_num_threads(0);
  sigset_t wanted;
  sigemptyset(&wanted);
  sigaddset(&wanted, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
  kill(getpid(), SIGUSR1);
  int received = 0;
  sigwait(&wanted, &received);
  pthread_sigmask(SIG_UNBLOCK, &wanted, nullptr);
  CHECK(received == SIGUSR1);
}

TEST_CASE("a forked child trains to the same weights") {
  const std::vector<Tensor> expected = trained(seeded_classifier(1));
  CHECK(in_forked_child([&] { return identical(trained(seeded_classifier(1)), expected).holds; }));
}

TEST_CASE("a child that is forked while other threads save, load and predict can do the same") {
  const ScratchFolder folder;
  const Model model = classifier();
  const Tensor x = images(8);
  const Tensor expected = model.predict_on_batch(x);
  const auto predicts = [&](const Model& with) { return close(with.predict_on_batch(x), expected, 0).holds; };
  const auto loads = [&] {
    const auto path = folder / fmt::format("{}.keras", getpid());
    model.save(path);
    return predicts(load_model(path));
  };

  model.save_weights(folder / "model.weights.h5");
  const std::jthread loader([&, other = classifier()](const std::stop_token& stop) {
    while (!stop.stop_requested()) other.load_weights(folder / "model.weights.h5");
  });
  const std::jthread saver([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) loads();
  });
  const std::jthread predictor([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) predicts(model);
  });
  for (int child = 0; child < (is_thorough() ? 1000 : 20); ++child)
    REQUIRE(in_forked_child([&] { return predicts(model) && loads(); }));
}

TEST_CASE("a forked child builds a layer that another thread was building") {
  std::latch begun(1);
  std::latch forked(1);
  const Layer layer = Slow([&, parent = getpid()] {
    if (getpid() != parent) return;
    begun.count_down();
    forked.wait();
  });
  const Tensor x = tensor({1, 2}, {1, 2});
  const std::jthread builder([&] { layer(x); });
  begun.wait();
  CHECK(in_forked_child([&] { return close(layer(x), {2, 3}) && layer.weights().size() == 1; }));
  forked.count_down();
}

TEST_CASE("a forked child starts epochs of its own, and cannot go on with a prefetched one") {
  const Dataset data = Dataset::from_tensors(images(40)).batch(4).prefetch(2);
  std::optional epoch = data.epoch();
  CHECK(in_forked_child([&] {
    const Verdict refused = refuses(
        [&] {
          while (epoch->next()) continue;
        },
        {"prefetch", "forked"});
    epoch.reset();
    return refused && data.epoch().next();
  }));
}
