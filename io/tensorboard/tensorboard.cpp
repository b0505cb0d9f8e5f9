#include "spool/io/tensorboard/tensorboard.hpp"

#include <cmath>

#include "spool/autograd/ops/shape.hpp"
#include "spool/tensor/names.hpp"
#include "spool/tensor/output.hpp"
#include "spool/training/loops.hpp"
#include "spool/training/training_run.hpp"

namespace spool::callbacks {
namespace {

double rate_since(std::chrono::steady_clock::time_point start, Index steps) {
  return static_cast<double>(steps) /
         std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// A vector as a column, a matrix on its longer side, and a 2D kernel as tiles: a row for each input, and a
/// column for each filter. What is not finite shows as 0.
Tensor picture_of(const Tensor& weight) {
  std::vector<float> values = weight.to_vector<float>();
  std::ranges::replace_if(
      values, [](float value) { return !std::isfinite(value); }, 0.0F);
  const Shape& shape = weight.shape();
  const Tensor finite = Tensor(shape, values);
  if (shape.rank() < 2) return finite.view({shape.size(), 1});
  if (shape.rank() == 4)
    return ops::transpose(finite, {2, 0, 3, 1}).view({shape[2] * shape[0], shape[3] * shape[1]});
  const Tensor matrix = finite.view({shape.size() / shape[-1], shape[-1]});
  return matrix.shape()[0] > matrix.shape()[1] ? ops::transpose(matrix, {1, 0}) : matrix;
}

}  // namespace

TensorBoard::TensorBoard(std::filesystem::path log_dir, TensorBoardOptions options)
    : folder_(std::move(log_dir)), options_(std::move(options)) {
  if (options_.histogram_freq < 0)
    fail("TensorBoard: histogram_freq must be 0 or more; received {}", options_.histogram_freq);
  if (const Index* batches = std::get_if<Index>(&options_.update_freq)) {
    require_positive("TensorBoard: update_freq", *batches);
    batches_between_updates_ = *batches;
  } else {
    batches_between_updates_ =
        parse_name<Index>("TensorBoard: update_freq", std::get<std::string>(options_.update_freq),
                          {{"epoch", 0}, {"batch", 1}});
  }
}

void TensorBoard::on_train_begin() {
  on_train_end({});  // which an exception may have skipped
  if (!run().leads()) return;
  training_.emplace(folder_ / "train");
  if (run().validates()) validation_.emplace(folder_ / "validation");
  try {
    if (options_.write_graph) training_->graph(model());
  } catch (const Error& error) {  // A model that cannot be saved can still train
    detail::warn(fmt::format("TensorBoard: the graph is left out: {}", error.what()));
  }
  on_epoch_begin(run().epoch);  // A run may resume in the middle of one
}

void TensorBoard::on_epoch_begin(int /*epoch*/) {
  epoch_start_ = Clock::now();
  steps_in_epoch_ = 0;
}

void TensorBoard::on_train_batch_begin(Index /*batch*/) { batch_start_ = Clock::now(); }

void TensorBoard::on_train_batch_end(Index /*batch*/, const Logs& logs) {
  ++steps_in_epoch_;
  const Index step = run().options.initial_epoch * run().steps.value_or(0) + run().steps_taken;
  if (!training_ || batches_between_updates_ == 0 || step % batches_between_updates_ != 0) return;
  if (options_.write_steps_per_second)
    training_->scalar("batch_steps_per_second", rate_since(batch_start_, 1), step);
  for (const auto& [name, value] : logs) training_->scalar("batch_" + name, value, step);
}

void TensorBoard::on_epoch_end(int epoch, Logs& logs) {
  if (!training_) return;
  const optim::Optimizer optimizer = model().optimizer();
  Logs figures = logs;
  figures.set("learning_rate", optimizer.learning_rate());
  if (options_.write_steps_per_second)
    figures.set("steps_per_second", rate_since(epoch_start_, steps_in_epoch_));
  for (const auto& [name, value] : figures) {
    if (!name.starts_with("val_")) {
      training_->scalar("epoch_" + name, value, epoch);
      continue;
    }
    if (!validation_) validation_.emplace(folder_ / "validation");
    validation_->scalar("epoch_" + name.substr(4), value, epoch);
    validation_->scalar("evaluation_" + name.substr(4) + "_vs_iterations", value, optimizer.steps());
  }
  if (options_.histogram_freq > 0 && epoch % options_.histogram_freq == 0) write_weights(epoch);
}

void TensorBoard::on_train_end(const Logs& /*logs*/) {
  training_.reset();
  validation_.reset();
}

void TensorBoard::write_weights(int epoch) {
  for (const auto& [path, weight] : model().named_weights()) {
    const Tensor values = weight.value().to("cpu");
    training_->histogram(path + "/histogram", values, epoch);
    if (options_.write_images && values.size() > 0)
      training_->image(path + "/image", picture_of(values), epoch);
  }
}

}  // namespace spool::callbacks
