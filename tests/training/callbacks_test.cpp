#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "spool/data/files/read_file.hpp"
#include "spool/kernels/threads.hpp"
#include "spool/layers/base/registry.hpp"
#include "spool/layers/image.hpp"
#include "support/training.hpp"

namespace spool::test {
namespace {

using namespace callbacks;
namespace fs = std::filesystem;

/// Replaces each epoch's loss with a made-up one.
LambdaCallback pretend(const std::vector<double>& series) {
  return LambdaCallback({.on_epoch_end = [=](int epoch, Logs& logs) { logs.set("loss", series.at(epoch)); }});
}

/// Fits `y = x`. From a weight of 0 at a rate of 0.25, each epoch halves the distance to 1.
History fit_line(const Model& model, int epochs, const std::vector<CallbackHandle>& list) {
  return model.fit(column({1}), column({1}), {.epochs = epochs, .verbose = 0, .callbacks = list});
}

Model halving() { return line(0, optim::SGD(0.25)); }

TEST_CASE("hooks run in order, and a callback can stop in the middle of an epoch") {
  struct Diary : Callback {
    void on_train_begin() override { text += "<"; }
    void on_epoch_begin(int epoch) override { text += fmt::format("[{}:", epoch); }
    void on_train_batch_begin(Index batch) override { text += fmt::format("({}", batch); }
    void on_train_batch_end(Index /*batch*/, const Logs& logs) override {
      text += fmt::format("={})", logs["mae"]);
      if (model().optimizer().iterations() == 3) stop_training();
    }
    void on_epoch_end(int /*epoch*/, Logs& logs) override { text += fmt::format("{}]", logs["val_mae"]); }
    void on_train_end(const Logs& logs) override { text += fmt::format("{}>", logs["mae"]); }
    std::string text;
  } diary;
  const Tensor x = column({1, 3});
  line(1).fit(x, x * 0,
              {.batch_size = 1,
               .epochs = 9,
               .verbose = 0,
               .callbacks = {diary},
               .validation_data = {x, x},
               .shuffle = false,
               .initial_epoch = 4});
  CHECK(diary.text == "<[4:(0=1)(1=2)0][5:(0=1)0]1>");
}

TEST_CASE("ReduceLROnPlateau and EarlyStopping act in the epochs that Keras's do") {
  const std::vector<double> series = array_of(keras_numbers("callbacks")["series"]).to_vector();
  const History history = fit_line(line(0, optim::SGD(0.1)), static_cast<int>(series.size()),
                                   {pretend(series),
                                    ReduceLROnPlateau({.monitor = "loss",
                                                       .factor = 0.5,
                                                       .patience = 2,
                                                       .min_delta = 0.05,
                                                       .cooldown = 2,
                                                       .min_lr = 0.02}),
                                    EarlyStopping({.monitor = "loss", .min_delta = 0.05, .patience = 7})});
  CHECK(series_is(history["learning_rate"], array_of(keras_numbers("callbacks")["rates"]).to_vector()));
}

TEST_CASE("EarlyStopping restores the best weights even if patience lasts, and starts afresh") {
  EarlyStopping stopping({.monitor = "loss", .patience = 5, .restore_best_weights = true});
  const Model model = halving();
  fit_line(model, 3, {pretend({1, 2, 3}), stopping});
  CHECK(close(model.get_weights()[0], {0.5}));
  CHECK(stopping.stopped_epoch() == 0);

  fit_line(model, 3, {pretend({9, 8, 9}), stopping});
  CHECK(close(model.get_weights()[0], {0.875}));
  CHECK(stopping.best_epoch() == 1);
}

TEST_CASE("EarlyStopping heeds its mode, baseline and first epoch") {
  const auto epochs_run = [](EarlyStoppingOptions options) {
    options.monitor = "loss";
    return fit_line(halving(), 5, {pretend({5, 4, 4.5, 5, 6}), EarlyStopping(options)})["loss"].size();
  };
  CHECK(epochs_run({}) == 3);
  CHECK(epochs_run({.mode = "max"}) == 2);
  CHECK(epochs_run({.patience = 2}) == 4);
  CHECK(epochs_run({.patience = 2, .baseline = 1}) == 3);
  CHECK(epochs_run({.start_from_epoch = 2}) == 4);

  EarlyStopping on_accuracy({.monitor = "accuracy", .patience = 9});
  const LambdaCallback rising({.on_epoch_end = [](int epoch, Logs& logs) { logs.set("accuracy", epoch); }});
  classifier().fit(images(4), labels(4), {.epochs = 3, .verbose = 0, .callbacks = {rising, on_accuracy}});
  CHECK(on_accuracy.best() == 2);
}

TEST_CASE("LearningRateScheduler sets and logs the rate") {
  const History history =
      fit_line(halving(), 3,
               {LearningRateScheduler([](int epoch, double rate) { return epoch == 0 ? rate : rate / 2; })});
  CHECK(series_is(history["learning_rate"], {0.25, 0.125, 0.0625}));
  CHECK(series_is(history["mae"], {1, 0.5, 0.375}));
}

TEST_CASE("ModelCheckpoint saves the best, each epoch or every few batches") {
  const ScratchFolder folder;
  ModelCheckpoint best(folder / "new/best.keras", {.monitor = "loss", .save_best_only = true});
  const Model model = halving();
  fit_line(model, 3,
           {pretend({3, 1, 2}), best, ModelCheckpoint(folder / "{epoch:02d}-{loss:.1f}.keras"),
            ModelCheckpoint(folder / "last.weights.h5", {.save_weights_only = true, .save_freq = 2})});
  fit_line(model, 1, {pretend({1.5}), best});
  CHECK(close(load_model(folder / "new/best.keras").get_weights()[0], {0.75}));
  CHECK(close(load_model(folder / "03-2.0.keras").get_weights()[0], {0.875}));
  model.load_weights(folder / "last.weights.h5");
  CHECK(close(model.get_weights()[0], {0.75}));
}

TEST_CASE("CSVLogger writes a row for each epoch, and names stay text") {
  const ScratchFolder folder;
  const fs::path path = folder.write("log.csv", "old\n");
  const Tensor one = column({1});
  const auto run = [&](const CSVLoggerOptions& options) {
    const LambdaCallback odd({.on_epoch_end = [](int, Logs& logs) { logs.set("=a;\"b\"", 7); }});
    halving().fit(one, one,
                  {.epochs = 2,
                   .verbose = 0,
                   .callbacks = {odd, CSVLogger(path, options)},
                   .validation_data = {one, one},
                   .validation_freq = 2});
  };
  const std::string header = "epoch;\"'=a;\"\"b\"\"\";loss;mae;val_loss;val_mae\n";
  const std::string rows = "0;7;1;1;NA;NA\n1;7;0.25;0.5;0.0625;0.25\n";
  run({.separator = ";"});
  CHECK(read_file(path) == header + rows);
  run({.separator = ";", .append = true});
  CHECK(refuses([&] { run({.append = true}); }, {"log.csv", "other columns"}));
  CHECK(read_file(path) == header + rows + rows);
}

TEST_CASE("callbacks print only what their own verbose asks for") {
  const ScratchFolder folder;
  const auto printed_at = [&](int verbose) {
    return printed_by([&] {
      fit_line(halving(), 3,
               {pretend({1, 2}), LearningRateScheduler([](int, double) { return 0.5; }, {verbose}),
                ReduceLROnPlateau({.monitor = "loss", .patience = 1, .verbose = verbose}),
                EarlyStopping({.monitor = "loss", .verbose = verbose, .restore_best_weights = true}),
                ModelCheckpoint(folder / "model.keras", {.verbose = verbose}), CSVLogger(folder / "log.csv"),
                BackupAndRestore(folder.path())});
    });
  };
  CHECK(printed_at(0).empty());
  CHECK(printed_at(1) == fmt::format("Epoch 1: setting the learning rate to 0.5\nEpoch 1: saved {0}\n"
                                     "Epoch 2: setting the learning rate to 0.5\n"
                                     "Epoch 2: reducing the learning rate to 0.05\nEpoch 2: saved {0}\n"
                                     "Epoch 2: early stopping\nRestoring the weights of the best epoch, 1\n",
                                     (folder / "model.keras").string()));
}

TEST_CASE("on_train_end gets the last epoch's logs, also after a stop as the next one begins") {
  struct Stopper : Callback {
    void on_epoch_begin(int epoch) override {
      if (epoch == 2) stop_training();
    }
    void on_train_end(const Logs& logs) override { CHECK(logs["mae"] == 0.5); }
  };
  CHECK(fit_line(halving(), 5, {Stopper()})["mae"].size() == 2);
}

TEST_CASE("callbacks name their mistakes") {
  const ScratchFolder folder;
  const auto with = [](const CallbackHandle& callback) {
    return [=] { fit_line(halving(), 1, {callback}); };
  };
  CHECK(refuses(with(EarlyStopping()), {"EarlyStopping", "val_loss", "validation_split"}));
  CHECK(refuses(with(EarlyStopping({.monitor = "accuracy"})), {"accuracy", "loss, mae"}));
  CHECK(refuses(with(EarlyStopping({.monitor = "f1", .mode = "max"})), {"f1", "loss, mae"}));
  CHECK(refuses(with(ModelCheckpoint(folder / "{f1}.keras")), {"{f1}.keras"}));
  CHECK(refuses(with(CSVLogger(folder.path())), {"cannot write"}));
  CHECK(refuses([] { ModelCheckpoint{"model.h5"}; }, {".keras", "model.h5"}));
  CHECK(refuses([] { ReduceLROnPlateau({.factor = 2}); }, {"factor"}));
  CHECK(refuses(
      [] {
        fit_line(line(0, optim::SGD({.learning_rate = optim::CosineDecay(0.1, 5)})), 1,
                 {ReduceLROnPlateau({.monitor = "loss"})});
      },
      {"ReduceLROnPlateau", "schedule"}));
}

/// Draws from the global stream, as a user's own layer may.
class Jitter : public LayerBase {
  Tensor call(const Tensor& x, bool training) const override {
    return training ? x + random::normal(x.shape(), {.stddev = 0.1}) : x;
  }
};

struct Outcome {
  std::vector<Tensor> weights;
  History history;
  std::string log;
  Index steps_run = 0;
};

/// A run with all that a backup must hold. It dies before step `last_step`, if it gets there.
Outcome eventful_run(const fs::path& folder, std::uint64_t seed, std::optional<Index> save_freq,
                     Index last_step = -1) {
  set_random_seed(seed);
  const Sequential model{layers::Input({6, 6, 1}), layers::RandomFlip(), Jitter(), classifier()};
  model.compile(
      {.optimizer = optim::Adam(0.05), .loss = "sparse_categorical_crossentropy", .metrics = {"accuracy"}});
  const Dataset data = Dataset::from_tensors(images(20), labels(20)).shuffle().batch(4).map([](Batch batch) {
    batch.x[0] *= random::uniform({});
    return batch;
  });

  Outcome outcome;
  const LambdaCallback killer({.on_train_batch_begin = [&](Index) {
    if (model.optimizer().iterations() == last_step) std::raise(SIGKILL);
    ++outcome.steps_run;
  }});
  outcome.history = model.fit(
      data, {.epochs = 20,
             .verbose = 0,
             .callbacks = {BackupAndRestore(folder / "backup", {.save_freq = save_freq}), killer,
                           pretend({3, 2, 2.5, 2.5, 2.5, 2.5, 2.5}),
                           LearningRateScheduler([](int, double rate) { return rate * 0.9; }),
                           ReduceLROnPlateau({.monitor = "loss", .factor = 0.5, .patience = 2}),
                           EarlyStopping({.monitor = "loss", .patience = 4, .restore_best_weights = true}),
                           ModelCheckpoint(folder / "last.keras"), CSVLogger(folder / "log.csv")},
             .validation_data = {images(8), labels(8)}});
  outcome.weights = state_of(model);
  outcome.log = read_file(folder / "log.csv");
  return outcome;
}

TEST_CASE("a killed run resumes to the very same weights, history and log") {
  register_layer<Jitter>("Jitter");
  const ScratchFolder unbroken_folder;
  const Outcome unbroken = eventful_run(unbroken_folder.path(), 1, {});
  REQUIRE(unbroken.steps_run == 30);

  struct Case {
    std::optional<Index> save_freq;
    Index last_step;
    Index steps_left;
  };
  for (const Case& each : {Case{{}, 7, 25}, Case{{}, 18, 15}, Case{3, 13, 18}, Case{1, 29, 1}}) {
    CAPTURE(each.last_step);
    const ScratchFolder folder;
    const pid_t child = fork();
    if (child == 0) {
      set_num_threads(1);  // The parent's threads are not in the child
      eventful_run(folder.path(), 1, each.save_freq, each.last_step);
      _exit(0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    REQUIRE(WIFSIGNALED(status));

    // Under another seed, so that every random stream must come from the backup.
    const Outcome resumed = eventful_run(folder.path(), 2, each.save_freq);
    CHECK(resumed.steps_run == each.steps_left);
    CHECK(identical(resumed.weights, unbroken.weights));
    CHECK(resumed.log == unbroken.log);
    for (const std::string& name : unbroken.history.names())
      CHECK(resumed.history[name] == unbroken.history[name]);
    CHECK(fs::is_empty(folder / "backup"));
  }
}

TEST_CASE("a run that died between its last batch and the end of the epoch still ends it") {
  const ScratchFolder folder;
  const BackupAndRestore backup(folder.path(), {.save_freq = 1});
  const LambdaCallback dying({.on_epoch_end = [](int, Logs&) { fail("power cut"); }});
  CHECK(refuses([&] { fit_line(halving(), 2, {backup, dying}); }, {"power cut"}));
  CHECK(series_is(fit_line(halving(), 2, {backup})["mae"], {1, 0.5}));
}

TEST_CASE("a backup of another run, or a damaged one, is refused and changes nothing") {
  const ScratchFolder folder;
  const BackupAndRestore backup(folder.path(), {.delete_checkpoint = false});
  fit_line(halving(), 1, {backup});
  const Model other = line(7, optim::Adam());
  CHECK(refuses([&] { fit_line(other, 2, {backup}); }, {"backup.npz", "optimizer"}));
  folder.write("backup.npz", "PK");
  CHECK(refuses([&] { fit_line(other, 2, {backup}); }, {"backup.npz"}));
  CHECK(close(other.get_weights()[0], {7}, 0));
}

}  // namespace
}  // namespace spool::test
