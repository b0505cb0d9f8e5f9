// The loops over epochs and batches. One step is in train_step.cpp.

#include <array>

#include "spool/autograd/seed_scope.hpp"
#include "spool/models/network.hpp"
#include "spool/training/lookahead.hpp"
#include "spool/training/loops.hpp"
#include "spool/training/step_parts.hpp"
#include "spool/training/training_run.hpp"

namespace spool {
namespace {

/// Replaces weights with their averages, under each optimizer that keeps some and has stepped since `before`.
/// The model's own comes first in `parts`; if a part shares it, it has trained that part alone.
void finalize_weights(const std::vector<Model>& parts, const std::vector<Index>& before) {
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const optim::Optimizer optimizer = parts[i].optimizer();
    const auto shares = [&](const Model& part) { return part.optimizer().is(optimizer); };
    if (optimizer.steps() == before[i] || (i == 0 && std::ranges::count_if(parts, shares) > 1)) continue;
    optimizer.finalize_variable_values(parts[i].trainable_weights());
  }
}

}  // namespace

History Model::fit(const Tensors& x, const Tensors& y, const FitOptions& options) const {
  return run_loop("fit", *this, options.replicas, [&] {
    const Batch samples{x, y, options.sample_weight};
    Dataset data = checked_dataset(*this, samples);
    if (!options.class_weight.empty())
      class_weigher(*this, options.class_weight)({x, y});  // Checks the labels
    std::optional<Dataset> split_off;
    if (options.validation_split != 0) {
      std::tie(data, split_off) =
          in_context([] { return "validation_split"; }, [&] { return data.split(options.validation_split); });
    }
    if (options.shuffle.value_or(true)) data = data.shuffle();
    return TrainingRun(*this, options, data, &samples, split_off).train();
  });
}

History Model::fit(const Dataset& data, const FitOptions& options) const {
  return run_loop("fit", *this, options.replicas, [&] {
    if (options.sample_weight.defined())
      fail("a Dataset carries its own sample weights; leave out sample_weight");
    if (options.validation_split != 0)
      fail(
          "validation_split is for tensors; cut a Dataset with its split(), and pass one part as "
          "validation_data");
    return TrainingRun(*this, options, options.shuffle.value_or(false) ? data.shuffle() : data).train();
  });
}

History TrainingRun::train() {
  const std::vector<Model> parts = optimized_parts(model);
  std::vector<Index> steps_before(parts.size());
  std::ranges::transform(parts, steps_before.begin(),
                         [](const Model& part) { return part.optimizer().steps(); });
  notify(&Callback::on_train_begin);
  notify(&Callback::on_rest);
  replicas.broadcast([this](SavedState& state) { list_state(state); });  // Rank 0 may have resumed
  // A run that was backed up after its last batch still has that epoch to end.
  while (!cancelled && (step > 0 || (epoch < options.epochs && !stops()))) train_epoch();
  finalize_weights(parts, steps_before);
  notify(&Callback::on_train_end, logs_);
  replicas.broadcast(model.weights());
  if (!cancelled) ++model.as<Network>()->finished_fits;
  history_.cancelled_ = cancelled;
  return std::move(history_);
}

void TrainingRun::train_epoch() {
  if (step == 0) {
    model.reset_metrics();
    notify(&Callback::on_epoch_begin, epoch);
    if (stops()) return;
  }
  Progress progress(leads() ? options.verbose : 0, fmt::format("Epoch {}/{}", epoch + 1, options.epochs),
                    steps, step);
  for (Lookahead source(batches()); !stops() && step != options.steps_per_epoch;) {
    const std::optional<Batch> batch = source.next();
    if (!batch && step == 0) fail("epoch {}: there are no samples", epoch + 1);
    if (!batch) break;
    notify(&Callback::on_train_batch_begin, step);
    const auto take_step = [&] {
      // Each replica needs its own dropout masks. They come from a seed for this rank and step, so the
      // model's random streams stay equal on all replicas, and one backup serves them all.
      std::optional<random::SeedScope> own_draws;
      if (replicas.size() > 1) {
        own_draws.emplace(random::Seed(seed_ + (static_cast<std::uint64_t>(replicas.rank()) << 32),
                                       static_cast<std::uint64_t>(steps_taken)));
      }
      // A Dataset's code may look at the model, so only the batches of tensors are made early.
      if (samples == nullptr || model.device().is_cpu()) return model.train_step(*batch, replicas);
      return run_train_step(model, *batch, replicas, [&] { source.send_next_to(model); });
    };
    const Logs logs =
        in_context([&] { return fmt::format("epoch {}, step {}", epoch + 1, step + 1); }, take_step);
    ++step;
    ++steps_taken;
    progress.advance(logs);
    notify(&Callback::on_train_batch_end, step - 1, logs);
    notify(&Callback::on_rest);
  }

  if (cancelled) return;
  Logs trained = Compiled::of(model, "fit")->logs();
  const std::optional<Logs> validated = validates_after(epoch) ? validate() : Logs();
  cancelled = !validated;
  if (cancelled) return;
  logs_ = std::move(trained);
  for (const auto& [name, value] : *validated) logs_.set("val_" + name, value);
  progress.finish(logs_);
  const int ended = epoch++;
  step = 0;
  notify(&Callback::on_epoch_end, ended, logs_);
  history_.append(ended, logs_);
  notify(&Callback::on_rest);
}

std::optional<Logs> TrainingRun::validate() const {
  Progress silent(0, "", {});
  const auto evaluate = [&] {
    return evaluate_batches(model, validation_->epoch(epoch, {seed_}), options.validation_steps, replicas,
                            options.stop_token, silent);
  };
  return in_context([] { return "validation"; }, evaluate);
}

bool TrainingRun::stops() {
  std::array votes{stopped ? 1.0 : 0.0, options.stop_token.stop_requested() ? 1.0 : 0.0};
  replicas.sum(votes);
  stopped = votes[0] > 0;
  cancelled = votes[1] > 0;
  return stopped || cancelled;
}

Generator TrainingRun::batches() {
  if (!options.steps_per_epoch)
    return [pass = data_.epoch(epoch, {seed_, step})]() mutable { return pass.next(); };
  const Index position = epoch * *options.steps_per_epoch + step;
  const std::optional<Index> per_pass = data_.steps();
  if (!per_pass) return [this, next = position]() mutable { return stream_batch(next++); };
  auto pass_number = static_cast<int>(position / *per_pass);
  return [this, pass_number, pass = data_.epoch(pass_number, {seed_, position % *per_pass})]() mutable {
    std::optional<Batch> batch = pass.next();
    return batch ? batch : (pass = data_.epoch(++pass_number, {seed_})).next();
  };
}

// A stream cannot seek. So it stays open between epochs, and a resumed run reads it again from the start of
// the pass that it was in.
std::optional<Batch> TrainingRun::stream_batch(Index position) {
  while (true) {
    if (!stream_) {
      stream_ = data_.epoch(stream_pass_, {seed_});
      stream_position_ = stream_pass_start_;
    }
    while (std::optional<Batch> batch = stream_->next()) {
      if (stream_position_++ == position) return batch;
    }
    stream_.reset();
    if (stream_position_ == stream_pass_start_) return {};
    ++stream_pass_;
    stream_pass_start_ = stream_position_;
  }
}

}  // namespace spool
