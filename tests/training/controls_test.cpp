// What a host program controls: when a call ends, its threads, and where its output goes.

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <set>
#include <thread>

#include "spool/data/image_dataset.hpp"
#include "spool/kernels/threads.hpp"
#include "spool/tensor/output.hpp"
#include "support/own_process.hpp"
#include "support/training.hpp"

namespace spool::test {
namespace {

using callbacks::LambdaCallback;

/// Six batches of two ones, which requests a stop as it makes batch number `at` since it began.
Dataset stopping_ones(const std::stop_source& source, int& made, int at) {
  const auto count = [source, &made, at](Batch batch) {
    if (++made == at) std::stop_source(source).request_stop();
    return batch;
  };
  return Dataset::from_tensors(ops::ones({12, 1}), ops::ones({12, 1})).batch(2).map(count);
}

/// Lets predict run it on several threads.
class SamplewiseSpy : public Spy {
 public:
  using Spy::Spy;
  bool is_samplewise() const override { return true; }
};

/// What `action` writes to the standard output, when that is a terminal.
std::string drawn_by(const std::function<void()>& action) {
  const int master = posix_openpt(O_RDWR | O_NOCTTY);
  REQUIRE((master >= 0 && grantpt(master) == 0 && unlockpt(master) == 0));
  const int terminal = open(ptsname(master), O_WRONLY | O_NOCTTY);
  std::fflush(stdout);
  const int output = dup(STDOUT_FILENO);
  dup2(terminal, STDOUT_FILENO);
  action();
  std::fflush(stdout);
  dup2(output, STDOUT_FILENO);
  for (const int each : {terminal, output}) ::close(each);
  std::string text;
  for (char letter = 0; read(master, &letter, 1) == 1;) text += letter;
  ::close(master);
  return text;
}

}  // namespace

TEST_CASE("a stop token ends fit after the batch in hand, and only whole epochs are logged") {
  const std::stop_source source;
  int made = 0;
  int epochs_ended = 0;
  int trainings_ended = 0;
  LambdaCallback counter({.on_epoch_end = [&](int, Logs&) { ++epochs_ended; },
                          .on_train_end = [&](const Logs&) { ++trainings_ended; }});
  const Model model = line(0, optim::SGD(0.25));  // Each step halves the weight's distance from 1
  const Dataset data = stopping_ones(source, made, 8);
  const FitOptions options{
      .epochs = 5, .verbose = 0, .callbacks = {counter}, .stop_token = source.get_token()};
  const History history = model.fit(data, options);
  CHECK(history.cancelled());
  CHECK(history.epochs() == std::vector{0});
  CHECK(close(model.get_weights()[0], {1 - 1.0 / 256}));
  CHECK((epochs_ended == 1 && trainings_ended == 1));

  CHECK(model.fit(data, options).cancelled());
  CHECK(made == 8);
  CHECK(!model.fit(data, {.verbose = 0, .stop_token = std::stop_source().get_token()}).cancelled());
  CHECK(model.optimizer().steps() == 14);
}

TEST_CASE("a stop token ends validation, evaluate and predict without a result") {
  const Model model = line(3);
  const Tensor ones = ops::ones({4, 1});
  const std::vector<std::function<void(const Dataset&, const std::stop_token&)>> calls{
      [&](const Dataset& data, const std::stop_token& stop) {
        const History history =
            model.fit(ones, ones, {.verbose = 0, .validation_data = data, .stop_token = stop});
        CHECK((history.cancelled() && history.names().empty()));
      },
      [&](const Dataset& data, const std::stop_token& stop) {
        CHECK_THROWS_AS(model.evaluate(data, {.verbose = 0, .stop_token = stop}), Cancelled);
      },
      [&](const Dataset& data, const std::stop_token& stop) {
        CHECK_THROWS_AS(model.predict(data, {.stop_token = stop}), Cancelled);
      }};
  for (const auto& call : calls) {
    const std::stop_source source;
    int made = 0;
    call(stopping_ones(source, made, 2), source.get_token());
    CHECK(made == 2);
    CHECK(model.evaluate(ones, ones, {.verbose = 0})["loss"] == 4);
  }
}

TEST_CASE("each thread of a cancelled predict ends within its batch") {
  std::stop_source source;
  std::atomic<int> batches = 0;
  const Sequential model{layers::Input({1}), SamplewiseSpy([&](const Tensor&, bool) {
                           ++batches;
                           source.request_stop();
                         })};
  CHECK_THROWS_AS(model.predict(ops::ones({1000, 1}), {.batch_size = 1, .stop_token = source.get_token()}),
                  Cancelled);
  CHECK((batches >= 1 && batches <= num_threads()));
}

TEST_CASE("a cancelled run keeps its backup, and resumes to the weights of an unbroken one") {
  const ScratchFolder folder;
  const auto run = [&](int stop_at) {
    const std::stop_source source;
    int made = 0;
    const Model model = line(0, optim::SGD(0.05));
    model.fit(stopping_ones(source, made, stop_at),
              {.epochs = 2,
               .verbose = 0,
               .callbacks = {callbacks::BackupAndRestore(folder / "backup")},
               .stop_token = source.get_token()});
    return std::pair(made, model.get_weights()[0].item());
  };
  CHECK(run(8).first == 8);
  const auto [made, weight] = run(-1);
  CHECK(made == 6);
  CHECK(weight == doctest::Approx(1 - std::pow(0.9, 12)));
}

TEST_CASE("a thread limit holds for its scope and its thread, and an inner one cannot raise it") {
  set_num_threads(4);
  {
    const ThreadLimit outer(3);
    for (const auto& [asked, given] : {std::pair(2, 2), {8, 3}}) {
      const ThreadLimit inner(asked);
      CHECK(num_threads() == given);
    }
    CHECK(refuses([] { const ThreadLimit none(0); }, {"ThreadLimit", "at least 1", "0"}));
    CHECK(num_threads() == 3);
    std::thread([] { CHECK(num_threads() == 4); }).join();
  }
  CHECK(num_threads() == 4);
  set_num_threads(0);
}

TEST_CASE("a thread limit covers the tasks of predict and a Dataset that prefetches") {
  in_own_process([] {
    set_num_threads(6);
    std::mutex mutex;
    std::set<std::thread::id> seen;
    const auto note = [&] {
      const std::scoped_lock lock(mutex);
      seen.insert(std::this_thread::get_id());
      CHECK(num_threads() <= 2);
    };
    const Sequential model{layers::Input({8, 8, 3}), SamplewiseSpy([&](const Tensor&, bool) {
                             note();
                             std::this_thread::sleep_for(std::chrono::milliseconds(1));
                           })};
    const ScratchFolder folder;
    for (int i = 0; i < 8; ++i) folder.write(fmt::format("a/{}.png", i), read_file("data/fixtures/rgb.png"));
    const Dataset photos =
        image_dataset_from_directory(folder.path(), {.image_size = {8, 8}}).map([&](Batch batch) {
          note();
          return batch;
        });
    const ThreadLimit limit(2);
    model.predict(ops::ones({64, 8, 8, 3}), {.batch_size = 1});
    model.predict(photos);
    CHECK(seen.size() <= 2);
  });
}

TEST_CASE("a sink takes all output, in plain lines, even on a terminal") {
  const Model model = line(1);
  const Tensor ones = ops::ones({4, 1});
  std::vector<std::string> lines;
  std::vector<std::string> warnings;
  const Sink before = set_sink([&](Severity severity, std::string_view message) {
    (severity == Severity::warning ? warnings : lines).emplace_back(message);
  });
  CHECK(!before);
  CHECK(drawn_by([&] {
          model.summary();
          model.fit(ones, ones,
                    {.callbacks = {
                         callbacks::LearningRateScheduler([](int, double) { return 0.5; }, {.verbose = 1})}});
          model.evaluate(ones, ones);
          model.predict(ones, {.verbose = 2});
        }).empty());
  const Model other = line(1, optim::Adam(0.1));
  other.fit(ones, ones, {.verbose = 0});
  CHECK(printed_by([&] { line(1, optim::Adam(0.5)).load_weights(other.save_to_memory(".keras")); }).empty());
  CHECK(set_sink(before));

  REQUIRE(lines.size() == 5);
  CHECK(lines[0] + "\n" == model.summary_text());
  CHECK(lines[2].starts_with("Epoch 1/1 - 1/1"));
  CHECK(lines[3].starts_with("Evaluate"));
  CHECK(lines[4].starts_with("Predict"));
  for (std::size_t i = 1; i < lines.size(); ++i)
    CHECK(lines[i].find_first_of("\r\n\x1b") == std::string::npos);
  REQUIRE(warnings.size() == 1);
  CHECK(warnings[0].starts_with("the file in memory: the optimizer's state was left out"));
  CHECK(printed_by([&] { model.summary(); }) == model.summary_text());
}

TEST_CASE("predict shows its progress only when it takes long on a terminal") {
  const Tensor ones = ops::ones({2, 1});
  const Model quick = line(1);
  CHECK(printed_by([&] { quick.predict(ones); }).empty());
  const auto start = std::chrono::steady_clock::now();
  const std::string brief = drawn_by([&] { quick.predict(ones); });
  if (std::chrono::steady_clock::now() - start < std::chrono::seconds(1)) CHECK(brief.empty());

  const Sequential slow{layers::Input({1}), Spy([](const Tensor&, bool) {
                          std::this_thread::sleep_for(std::chrono::milliseconds(510));
                        })};
  const std::string text = drawn_by([&] { slow.predict(ones, {.batch_size = 1}); });
  CHECK(text.find("Predict - 2/2 [==========]") != std::string::npos);
  CHECK(text.ends_with("/step\r\n"));
}

}  // namespace spool::test
