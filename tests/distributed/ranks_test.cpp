// Every rank runs every case, and compares with what it computes alone.

#include <cmath>
#include <stdexcept>

#include "spool/autograd/tape.hpp"
#include "spool/distributed/world.hpp"
#include "spool/io/tensorboard/tensorboard.hpp"
#include "spool/kernels/threads.hpp"
#include "support/test_device.hpp"
#include "support/training.hpp"

namespace spool::test {
namespace {

using namespace layers;
using namespace callbacks;
using distributed::world;
namespace fs = std::filesystem;

bool leads() { return world().rank() == 0; }
bool is_last() { return world().rank() == world().size() - 1; }

/// Without dropout or batch norm. Every rank but the first starts from other weights, unless `alike`.
Model plain(bool alike, const losses::Loss& loss = "sparse_categorical_crossentropy") {
  set_random_seed(alike ? 0 : world().rank());
  Sequential model{Input({6, 6, 1}),
                   Conv2D(4, 3, {.activation = "tanh", .kernel_regularizer = regularizers::L2(0.1)}),
                   AveragePooling2D(2), Flatten(), Dense(3, {.activation = "softmax"})};
  model.compile({.optimizer = optim::SGD({.learning_rate = 0.05, .momentum = 0.9, .global_clipnorm = 1.5}),
                 .loss = loss,
                 .metrics = {"accuracy"},
                 .weighted_metrics = {"accuracy"}});
  return model;
}

Verdict near(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
  const auto flat = [](std::vector<Tensor> tensors) {
    for (Tensor& tensor : tensors) tensor = tensor.view({tensor.size()});
    return ops::concatenate(tensors);
  };
  return close(flat(actual), flat(expected), 1e-5);
}

/// To the bit.
Verdict as_on_rank_0(const std::vector<Tensor>& values) {
  const std::vector<Variable> copies(values.begin(), values.end());
  world().broadcast(copies);
  return identical(values, {copies.begin(), copies.end()});
}

void check_against_one_process(const std::function<History(const Model&, const Replicas&)>& train,
                               const losses::Loss& loss = "sparse_categorical_crossentropy") {
  const Model alone = plain(true, loss);
  const History expected = train(alone, {});
  const Model model = plain(false, loss);
  const History history = train(model, world());
  CHECK(near(model.get_weights(), alone.get_weights()));
  CHECK(model.optimizer().iterations() == alone.optimizer().iterations());
  CHECK(history.names() == expected.names());
  for (const std::string& name : expected.names()) CHECK(series_is(history[name], expected[name]));
}

TEST_CASE("ranks on one machine divide its cores") {
  const int ranks = world().size();
  const int threads = num_threads();
  set_num_threads(0);
  CHECK(threads == std::max(1, num_threads() / ranks));
  set_num_threads(threads);
}

TEST_CASE(
    "fit matches one process, with uneven parts, a last batch of one, weights, a penalty and clipping") {
  for (const char* reduction : {"sum_over_batch_size", "sum", "mean_with_sample_weight"}) {
    CAPTURE(reduction);
    check_against_one_process(
        [](const Model& model, const Replicas& replicas) {
          return model.fit(images(20), labels(20),
                           {.batch_size = 7,
                            .epochs = 2,
                            .verbose = 0,
                            .validation_split = 0.25,
                            .class_weight = {{1, 3}},
                            .sample_weight = ops::abs(noise({20}, 3)),
                            .validation_batch_size = 4,
                            .replicas = replicas});
        },
        losses::SparseCategoricalCrossentropy({.reduction = reduction}));
  }
}

TEST_CASE("so does a step of the user's own") {
  const auto step = [](Step& now) {
    now.minimize([&] {
      const auto [outputs, loss] = now.run(now.batch);
      now.log("largest", ops::max(outputs[0], -1));
      return loss + ops::mean(ops::square(outputs[0]));
    });
  };
  check_against_one_process([&](const Model& model, const Replicas& replicas) {
    model.compile({.optimizer = model.optimizer(),
                   .loss = "sparse_categorical_crossentropy",
                   .metrics = {"f1_score"},
                   .step = step});
    return model.fit(images(20), labels(20),
                     {.batch_size = 7,
                      .epochs = 2,
                      .verbose = 0,
                      .validation_split = 0.25,
                      .validation_batch_size = 4,
                      .replicas = replicas});
  });
}

TEST_CASE("so does a float64 model of two outputs, with a reduction and a weight for each") {
  const auto train = [](const Replicas& replicas) {
    set_random_seed(replicas.rank());
    const Input image({6, 6, 1}, {.dtype = DType::float64});
    const SymbolicTensor hidden = Dense(4, {.activation = "tanh"})(Flatten()(image));
    const Model model(image, {Dense(1, {.name = "a"})(hidden), Dense(1, {.name = "b"})(hidden)});
    model.compile({.optimizer = "adam",
                   .loss = {"mse", losses::Huber({.reduction = "sum"})},
                   .loss_weights = {2, 0.5}});
    const History history =
        model.fit(images(8), {labels(8), labels(8)}, {.batch_size = 7, .verbose = 0, .replicas = replicas});
    std::vector<Tensor> outcome = model.get_weights();
    outcome.emplace_back(Shape{3},
                         std::vector{history["loss"][0], history["a_loss"][0], history["b_loss"][0]});
    return outcome;
  };
  CHECK(near(train(world()), train({})));
}

TEST_CASE("ranks whose models are on a device train as one process does") {
  check_against_one_process([](const Model& model, const Replicas& replicas) {
    if (replicas.size() > 1) model.to(test_device());
    History history =
        model.fit(images(9), labels(9),
                  {.batch_size = 4, .epochs = 2, .verbose = 0, .shuffle = false, .replicas = replicas});
    model.to("cpu");
    return history;
  });
}

TEST_CASE("a Dataset's samples are loaded by one rank each") {
  double loaded = 0;
  const Dataset data = Dataset::from_function(12, [&](Index i) {
    ++loaded;
    return Batch{{images(12).rows(i, 1).view({6, 6, 1})}, {labels(12).rows(i, 1)}};
  });
  check_against_one_process([&](const Model& model, const Replicas& replicas) {
    loaded = 0;
    return model.fit(data.shuffle().batch(7).prefetch(), {.verbose = 0, .replicas = replicas});
  });
  world().sum({&loaded, 1});
  CHECK(loaded == 12);
}

TEST_CASE("a stream's batches are shared too") {
  const Dataset stream = Dataset::from_generator([](int) {
    return [size = Index{7}]() mutable -> std::optional<Batch> {
      if ((size -= 2) < 0) return {};
      return Batch{{images(size)}, {labels(size)}};
    };
  });
  check_against_one_process([&](const Model& model, const Replicas& replicas) {
    return model.fit(stream, {.verbose = 0, .validation_data = stream, .replicas = replicas});
  });
}

TEST_CASE("evaluate takes the weights and the order of rank 0, and merges every metric") {
  const Dataset data = Dataset::from_tensors(images(11), ops::one_hot(labels(11), 3)).shuffle().batch(5);
  const auto evaluate = [&](const Model& model, const Replicas& replicas) {
    model.compile(
        {.loss = "categorical_crossentropy", .metrics = {"auc", "precision", "root_mean_squared_error"}});
    return model.evaluate(data, {.verbose = 0, .replicas = replicas});
  };
  const Logs logs = evaluate(plain(false), world());
  for (const auto& [name, value] : evaluate(plain(true), {})) CHECK(series_is({logs[name]}, {value}));
}

TEST_CASE("moving statistics are the mean over the ranks by their samples, and frozen ones stay") {
  const Sequential model{Input({1}), BatchNormalization({.epsilon = 1e-9, .trainable = false}),
                         BatchNormalization({.momentum = 0.5})};
  model.get_layer(0).set_weights(
      {tensor({1}, {1}), tensor({1}, {0.1}), tensor({1}, {0.1}), tensor({1}, {1})});
  const std::vector<Tensor> frozen = model.get_layer(0).get_weights();
  model.compile({.optimizer = "sgd", .loss = "mse"});
  const Tensor x = column({1, 3, 8, 10, 23, 5});
  model.fit(x, x, {.batch_size = 5, .verbose = 0, .shuffle = false, .replicas = world()});

  // The parts of the first batch are 1 3 8 | 10 23, or 1 3 | 8 10 | 23. The second is 5 alone.
  const double variance = world().size() == 2 ? (26 + 84.5) / 5 : 4.0 / 5;
  CHECK(close(model.get_layer(1).get_weights()[2], {(9.0 / 2 + 5) / 2}));
  CHECK(close(model.get_layer(1).get_weights()[3], {(1 + variance) / 4}));
  CHECK(identical(model.get_layer(0).get_weights(), frozen));
}

TEST_CASE("dropout and augmentation differ between ranks and between steps") {
  std::vector<Tensor> draws;
  const Spy spy([&](const Tensor& x, bool) { draws.push_back(x); });
  const Sequential model{Input({64}), Dropout(0.5, {.seed = 1}), Spy(spy), Dense(1)};
  model.compile({.loss = "mse"});
  const Index ranks = world().size();
  const Dataset data =
      Dataset::from_tensors(ops::ones({2 * ranks, 64}), ops::ones({2 * ranks})).map([&](Batch batch) {
        draws.push_back(random::uniform({4}));
        return batch;
      });
  model.fit(data, {.batch_size = ranks, .verbose = 0, .replicas = world()});
  CHECK(draws.size() == 4);
  for (const Tensor& draw : draws) CHECK(as_on_rank_0({draw}).holds == leads());
  CHECK(!identical({draws.at(1)}, {draws.at(3)}));
}

TEST_CASE("a stop on any rank stops all, and the learning rate is that of rank 0") {
  struct Meddler : Callback {
    void on_train_batch_begin(Index /*batch*/) override {
      model().optimizer().set_learning_rate(replicas().rank() == 0 ? 0.25 : 9);
    }
    void on_train_batch_end(Index batch, const Logs& /*logs*/) override {
      weights.push_back(model().get_weights()[0].item());
      if (batch == 1 && is_last()) stop_training();
    }
    std::vector<double> weights;
  } meddler;
  const Tensor ones = ops::ones({12, 1});
  line(0).fit(ones, ones,
              {.batch_size = 3, .epochs = 5, .verbose = 0, .callbacks = {meddler}, .replicas = world()});
  CHECK(series_is(meddler.weights, {0.5, 0.75}));
}

TEST_CASE("a stop token on any rank cancels all") {
  std::stop_source source;
  LambdaCallback stopper({.on_train_batch_end = [&](Index batch, const Logs&) {
    if (batch == 1 && is_last()) source.request_stop();
  }});
  const Tensor ones = ops::ones({12, 1});
  const Model model = line(0, optim::SGD(0.25));
  CHECK(model
            .fit(ones, ones,
                 {.batch_size = 3,
                  .verbose = 0,
                  .callbacks = {stopper},
                  .replicas = world(),
                  .stop_token = source.get_token()})
            .cancelled());
  CHECK_THROWS_AS(
      model.evaluate(ones, ones, {.verbose = 0, .replicas = world(), .stop_token = source.get_token()}),
      Cancelled);
  CHECK(model.evaluate(ones, ones, {.verbose = 0, .replicas = world()})["mae"] == doctest::Approx(0.25));
}

TEST_CASE("rank 0 alone prints and writes files") {
  const ScratchFolder own;
  const std::string text = printed_by([&] {
    const Model model = plain(false);
    model.fit(images(4), labels(4),
              {.callbacks = {ModelCheckpoint(own / "model.keras", {.verbose = 1}), CSVLogger(own / "log.csv"),
                             BackupAndRestore(own / "backup", {.delete_checkpoint = false}),
                             TensorBoard(own / "logs", {.histogram_freq = 1, .update_freq = "batch"}),
                             LearningRateScheduler([](int, double rate) { return rate; }, {.verbose = 1})},
               .replicas = world()});
    model.evaluate(images(4), labels(4), {.replicas = world()});
  });
  CHECK(std::ranges::count(text, '\n') == (leads() ? 4 : 0));
  CHECK(std::distance(fs::directory_iterator(own.path()), {}) == (leads() ? 4 : 0));
}

TEST_CASE("a failed run resumes to the same bits from a backup that only rank 0 can see") {
  const auto run = [](const fs::path& folder, std::uint64_t seed, Index last_step, Index steps_expected) {
    set_random_seed(seed + world().rank());
    const Model model = classifier();
    Index steps = 0;
    const LambdaCallback watcher({.on_epoch_end = [](int epoch, Logs& logs) { logs.set("loss", epoch); },
                                  .on_train_batch_begin =
                                      [&](Index) {
                                        if (steps++ == last_step && is_last()) fail("power cut");
                                      }});
    const History history =
        model.fit(images(10), labels(10),
                  {.batch_size = 5,
                   .epochs = 9,
                   .verbose = 0,
                   .callbacks = {watcher, EarlyStopping({.monitor = "loss", .patience = 2}),
                                 BackupAndRestore(folder, {.save_freq = 1})},
                   .replicas = world()});
    CHECK(steps == steps_expected);
    std::vector<Tensor> outcome = model.get_weights();
    outcome.push_back(column(history["accuracy"]));
    return outcome;
  };
  const ScratchFolder own;
  const std::vector<Tensor> unbroken = run(own / "unbroken", 10, -1, 6);
  CHECK(refuses([&] { run(own.path(), 10, 3, 0); }, {"power cut"}));
  CHECK(identical(run(own.path(), 20, -1, 3), unbroken));
  CHECK(as_on_rank_0(unbroken));
}

TEST_CASE("an exception on one rank is an error with its message on all, and they can go on") {
  std::string_view place;
  const auto trouble_in = [&](std::string_view here) {
    return [&place, here](auto&&...) {
      if (place == here && is_last()) throw std::range_error("no luck");
    };
  };
  const Sequential model{Input({1}), BatchNormalization(), Spy([&](const Tensor&, bool training) {
                           trouble_in(training ? "layer" : "validation")();
                         })};
  model.compile({.optimizer = "sgd", .loss = "mse"});
  const Tensor x = column({1, 2, 4, 8, 9, 3});
  const Dataset data = Dataset::from_tensors(x, x).prefetch().map([&](Batch batch) {
    trouble_in("data")();
    return batch;
  });
  const LambdaCallback callback(
      {.on_epoch_end = [&](int, Logs&) { model.evaluate(x, x, {.verbose = 0, .replicas = world()}); },
       .on_train_begin = trouble_in("begin"),
       .on_train_end = trouble_in("end")});
  const auto fit = [&] { model.fit(data, {.verbose = 0, .callbacks = {callback}, .replicas = world()}); };

  for (const std::string_view each : {"begin", "data", "layer", "validation", "end"}) {
    CAPTURE(each);
    place = each;
    const std::vector<Tensor> before = model.get_weights();
    if (is_last()) {
      CHECK_THROWS_AS(fit(), std::range_error);
    } else {
      CHECK(refuses(fit, {fmt::format("rank {}: no luck", world().size() - 1)}));
    }
    CHECK(identical(model.get_weights(), before).holds == (each != "validation" && each != "end"));
    CHECK(as_on_rank_0(model.get_weights()));
  }
  place = "";
  CHECK_NOTHROW(fit());
}

TEST_CASE("a loss or gradient that is not finite on one rank changes nothing on any") {
  const Model model = line(1, optim::SGD(0.1));
  const Tensor ones = ops::ones({3, 1});
  const auto fit = [&](double last) {
    return [=] {
      model.fit(column({1, 1, last}), ones, {.verbose = 0, .shuffle = false, .replicas = world()});
    };
  };
  CHECK(refuses(fit(NAN), {"step 1", "the loss is NaN"}));
  model.compile({.loss = [](const Tensor& /*y_true*/, const Tensor& y_pred) { return ops::sqrt(y_pred); }});
  CHECK(refuses(fit(0), {"step 1", "gradient", "kernel"}));
  CHECK(close(model.get_weights()[0], {1}, 0));
}

TEST_CASE("ranks with other data, models or calls get an error") {
  const Tensor x = ops::ones({leads() ? 8 : 4, 1});
  const auto fit = [](const Model& model, const Tensor& data, int epochs) {
    return [=] {
      model.fit(data, data, {.batch_size = 4, .epochs = epochs, .verbose = 0, .replicas = world()});
    };
  };
  CHECK(refuses(fit(line(1), x, 1), {"2 steps, not 1", "same model and data"}));
  CHECK(
      refuses(fit(line(1, leads() ? "sgd" : "adam"), x.rows(0, 4), 1), {"optimizer", "same model and data"}));
  CHECK(refuses(fit(line(1), x.rows(0, 4), leads() ? 2 : 1), {"out of step"}));
  CHECK(refuses([&] { world().sum({x}); }, {"out of step"}));
}

TEST_CASE("a tape loop of your own matches one process") {
  const Dataset data = Dataset::from_tensors(images(15), labels(15)).shuffle(1).batch(7);
  const auto train = [&](const Model& model, const Replicas& replicas) {
    const optim::SGD optimizer(0.1);
    const losses::SparseCategoricalCrossentropy loss;
    metrics::SparseCategoricalAccuracy accuracy;
    const std::vector<Variable> weights = model.trainable_weights();
    replicas.broadcast(model.weights());
    for (const Batch& part : data.shard(replicas.size(), replicas.rank()).epoch()) {
      GradientTape tape;
      const Tensor y = model(part.x[0], {.training = true});
      optimizer.apply(replicas.average(tape.gradient(loss(part.y[0], y), weights), part.size()), weights);
      accuracy.update_state(part.y[0], y);
    }
    replicas.sum(accuracy.totals());
    History history;
    history.append(0, "accuracy", accuracy.result());
    return history;
  };
  check_against_one_process(train);

  const Model normalized = classifier();  // Its batch norm and dropout must bear an empty part
  train(normalized, world());
  const std::vector<Variable> weights = normalized.trainable_weights();
  CHECK(as_on_rank_0({weights.begin(), weights.end()}));
}

TEST_CASE("sums keep each tensor's shape and dtype") {
  const double ranks = world().size();
  const std::vector<Tensor> sums = world().sum(
      {tensor({2, 1}, {1, 2}), tensor({}, {1e-200}, DType::float64), ops::zeros({0}), tensor({1}, {3})});
  CHECK(close(sums[0], tensor({2, 1}, {ranks, 2 * ranks}), 0));
  CHECK(sums[1].item() / 1e-200 == doctest::Approx(ranks));
  CHECK(close(sums[3], {3 * ranks}, 0));
  CHECK(refuses([] { world().sum({labels(2)}); }, {"float32 or float64"}));
}

// The last case, since it leaves the ranks one short.
TEST_CASE("when a rank ends its program, as after an error outside fit, the others do not wait for it") {
  if (is_last()) return;
  const std::string news = fmt::format("rank {} has ended", world().size() - 1);
  CHECK(refuses([] { line(1).fit(column({1}), column({1}), {.replicas = world()}); }, {news}));
  CHECK(refuses([] { world().sum({column({1})}); }, {news}));
}

}  // namespace
}  // namespace spool::test
