#pragma once

#include <cmath>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "spool/models/callback.hpp"
#include "spool/models/saved_state.hpp"

namespace spool::callbacks {

using spool::Callback;

/// The base of the callbacks that follow one figure of the logs. A name that the logs lack is an error.
class Monitor : public Callback {
 public:
  /// The best value so far; NaN before the first.
  double best() const { return best_; }

  void on_train_begin() override;
  void list_state(SavedState& state) override { state("best", best_); }

 protected:
  /// `mode` is "min", "max", or "auto" to ask the metric.
  Monitor(std::string_view who, std::string monitor, std::string_view mode, double min_delta);

  /// The figure, or nothing if it is of a validation that `validation_freq` skipped.
  std::optional<double> value_in(const Logs& logs) const;
  /// By more than `min_delta`. Any number beats NaN.
  bool beats(double value, double reference) const;
  /// Takes `value` as the best, if it beats that.
  bool improves(double value);
  void set_best(double value) { best_ = value; }

 private:
  std::string who_;
  std::string monitor_;
  std::optional<bool> higher_is_better_;  ///< As `mode` says
  std::optional<bool> rises_;             ///< As settled for this run
  double min_delta_;
  double best_ = NAN;
};

struct EarlyStoppingOptions {
  std::string monitor = "val_loss";
  double min_delta = 0;
  int patience = 0;
  int verbose = 0;
  std::string mode = "auto";
  std::optional<double> baseline{};   ///< Only a value that beats this renews the patience
  bool restore_best_weights = false;  ///< At the end of training, whether it stopped early or not
  int start_from_epoch = 0;
};

/// Stops training after `patience` epochs without improvement. Each fit starts afresh.
class EarlyStopping : public Monitor {
 public:
  explicit EarlyStopping(const EarlyStoppingOptions& options = {});

  /// The epoch that training was stopped after, or 0 if it was not.
  int stopped_epoch() const { return stopped_epoch_; }
  int best_epoch() const { return best_epoch_; }

  void on_train_begin() override;
  void on_epoch_end(int epoch, Logs& logs) override;
  void on_train_end(const Logs& logs) override;
  void list_state(SavedState& state) override;

 private:
  EarlyStoppingOptions options_;
  int wait_ = 0;
  int stopped_epoch_ = 0;
  int best_epoch_ = 0;
  std::vector<Tensor> best_weights_;
};

struct ModelCheckpointOptions {
  std::string monitor = "val_loss";
  int verbose = 0;
  bool save_best_only = false;
  bool save_weights_only = false;
  std::string mode = "auto";
  std::optional<Index> save_freq{};  ///< Saves after every so many batches, instead of each epoch
  std::optional<double> initial_value_threshold{};
};

/// Saves the model as it trains. Passed as a variable, it remembers its best from one fit to the next. A new
/// one starts from `initial_value_threshold`, and does not look at a file that is already there.
class ModelCheckpoint : public Monitor {
 public:
  /// `filepath` ends in ".keras", or in ".weights.h5" for the weights alone. It may hold the epoch and batch,
  /// from 1, and figures of the logs: "models/{epoch:02d}-{val_loss:.2f}.keras". Missing folders are made.
  explicit ModelCheckpoint(const std::filesystem::path& filepath, const ModelCheckpointOptions& options = {});

  void on_train_begin() override;
  void on_train_batch_end(Index batch, const Logs& logs) override;
  void on_epoch_end(int epoch, Logs& logs) override;
  void list_state(SavedState& state) override;

 private:
  void save(int epoch, const Logs& logs);

  std::string pattern_;
  ModelCheckpointOptions options_;
  Index last_batch_ = 0;
};

struct ReduceLROnPlateauOptions {
  std::string monitor = "val_loss";
  double factor = 0.1;
  int patience = 10;
  int verbose = 0;
  std::string mode = "auto";
  double min_delta = 1e-4;
  int cooldown = 0;  ///< Epochs to wait after a cut, before counting again
  double min_lr = 0;
};

/// Multiplies the learning rate by `factor` after `patience` epochs without improvement, and logs it.
class ReduceLROnPlateau : public Monitor {
 public:
  explicit ReduceLROnPlateau(const ReduceLROnPlateauOptions& options = {});

  void on_train_begin() override;
  void on_epoch_end(int epoch, Logs& logs) override;
  void list_state(SavedState& state) override;

 private:
  ReduceLROnPlateauOptions options_;
  int wait_ = 0;
  int cooldown_ = 0;
};

struct LearningRateSchedulerOptions {
  int verbose = 0;
};

/// Sets the learning rate to `schedule(epoch, current rate)` before each epoch, and logs it.
class LearningRateScheduler : public Callback {
 public:
  explicit LearningRateScheduler(std::function<double(int, double)> schedule,
                                 const LearningRateSchedulerOptions& options = {})
      : schedule_(std::move(schedule)), options_(options) {}

  void on_epoch_begin(int epoch) override;
  void on_epoch_end(int epoch, Logs& logs) override;

 private:
  std::function<double(int, double)> schedule_;
  LearningRateSchedulerOptions options_;
};

struct CSVLoggerOptions {
  std::string separator = ",";
  bool append = false;
};

/// Writes each epoch's logs as a row, with Keras's columns. A resumed run goes on where its backup ended.
class CSVLogger : public Callback {
 public:
  explicit CSVLogger(std::filesystem::path filename, CSVLoggerOptions options = {});

  void on_train_begin() override;
  void on_epoch_end(int epoch, Logs& logs) override;
  void list_state(SavedState& state) override;

 private:
  std::filesystem::path path_;
  CSVLoggerOptions options_;
  std::uint64_t bytes_ = 0;  ///< How much of the file counts
  std::string rows_;         ///< Those of this run
};

struct BackupAndRestoreOptions {
  std::optional<Index> save_freq{};  ///< Also backs up after every so many batches
  bool delete_checkpoint = true;     ///< When training ends
};

/// Backs the run up after each epoch. Run the same program again after it was killed, and fit resumes to the
/// very weights, History and callback states of an unbroken run. Calls to fit may share a folder. A backup
/// of other layers, optimizer settings, loss or tensors is an error.
class BackupAndRestore : public Callback {
 public:
  explicit BackupAndRestore(const std::filesystem::path& backup_dir,
                            const BackupAndRestoreOptions& options = {});

  void on_train_begin() override { started_ = false; }
  void on_rest() override;
  void on_train_end(const Logs& logs) override;

 private:
  /// Which run a backup is of.
  struct Origin {
    void list_state(SavedState& state);

    std::string description{};  ///< Of its model, data and settings, as JSON
    double id = -1;             ///< A checksum of that, and of which call to the model's fit this is
    Index first_weights = 0;    ///< A checksum of the weights that it began with
    std::vector<double> earlier_calls{};  ///< The ids of those that the program had finished with this folder
  };

  void start();
  /// Whether this run may write over the backup at `path_`. If the backup is its own, it resumes.
  bool claim();
  void resume(const NamedArrays& arrays, bool began_alike) const;

  std::filesystem::path folder_;
  std::filesystem::path path_;
  BackupAndRestoreOptions options_;
  Origin origin_;
  bool started_ = false;
};

struct LambdaCallbackOptions {
  std::function<void(int epoch)> on_epoch_begin{};
  std::function<void(int epoch, Logs& logs)> on_epoch_end{};
  std::function<void()> on_train_begin{};
  std::function<void(const Logs& logs)> on_train_end{};
  std::function<void(Index batch)> on_train_batch_begin{};
  std::function<void(Index batch, const Logs& logs)> on_train_batch_end{};
};

/// A callback made of functions.
class LambdaCallback : public Callback {
 public:
  explicit LambdaCallback(LambdaCallbackOptions hooks) : hooks_(std::move(hooks)) {}

  void on_epoch_begin(int epoch) override { call(hooks_.on_epoch_begin, epoch); }
  void on_epoch_end(int epoch, Logs& logs) override { call(hooks_.on_epoch_end, epoch, logs); }
  void on_train_begin() override { call(hooks_.on_train_begin); }
  void on_train_end(const Logs& logs) override { call(hooks_.on_train_end, logs); }
  void on_train_batch_begin(Index batch) override { call(hooks_.on_train_batch_begin, batch); }
  void on_train_batch_end(Index batch, const Logs& logs) override {
    call(hooks_.on_train_batch_end, batch, logs);
  }

 private:
  static void call(const auto& hook, auto&... arguments) {
    if (hook) hook(arguments...);
  }
  LambdaCallbackOptions hooks_;
};

}  // namespace spool::callbacks
