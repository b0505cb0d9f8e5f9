#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <variant>

#include "spool/io/tensorboard/summary_writer.hpp"
#include "spool/models/callback.hpp"

namespace spool::callbacks {

struct TensorBoardOptions {
  int histogram_freq = 0;  ///< Writes a histogram of each weight every so many epochs, or never
  bool write_graph = true;
  bool write_images = false;  ///< With each histogram, a picture of the weight: its least value is black
  bool write_steps_per_second = false;
  /// "batch" or a number of batches also writes the running loss and metrics that often.
  std::variant<std::string, Index> update_freq = "epoch";
};

/// Writes the logs for `tensorboard --logdir`, under Keras's names, into the folders "train" and "validation"
/// of `log_dir`. Each call to fit adds new files. A run that resumes, or has an `initial_epoch`, continues
/// its curves.
class TensorBoard : public Callback {
 public:
  explicit TensorBoard(std::filesystem::path log_dir = "logs", TensorBoardOptions options = {});

  void on_train_begin() override;
  void on_epoch_begin(int epoch) override;
  void on_train_batch_begin(Index batch) override;
  void on_train_batch_end(Index batch, const Logs& logs) override;
  void on_epoch_end(int epoch, Logs& logs) override;
  void on_train_end(const Logs& logs) override;

 private:
  using Clock = std::chrono::steady_clock;

  void write_weights(int epoch);

  std::filesystem::path folder_;
  TensorBoardOptions options_;
  Index batches_between_updates_ = 0;  ///< 0 for none
  // Only the leading replica has these.
  std::optional<SummaryWriter> training_;
  std::optional<SummaryWriter> validation_;
  Clock::time_point epoch_start_;
  Clock::time_point batch_start_;
  Index steps_in_epoch_ = 0;  ///< Since `epoch_start_`
};

}  // namespace spool::callbacks
