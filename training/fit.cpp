#include <fmt/ranges.h>

#include "spool/autograd/seed_scope.hpp"
#include "spool/models/network.hpp"
#include "spool/training/passes.hpp"
#include "spool/training/training_run.hpp"

namespace spool {
namespace {

/// The loops over epochs and batches.
class Trainer : TrainingRun {
 public:
  Trainer(const Model& trained, const Dataset& data, const std::optional<Dataset>& validation,
          const Batch* tensors, const FitOptions& given)
      : TrainingRun(trained, given, data.steps(), validation.has_value()), data_(part_of(data)) {
    samples = tensors;
    if (validation) validation_ = part_of(*validation);
  }

  History train() {
    notify(&Callback::on_train_begin);
    notify(&Callback::on_rest);
    replicas.broadcast([this](SavedState& state) { list_state(state); });  // Rank 0 may have resumed
    // A run that was backed up after its last batch still has that epoch to end.
    while (step > 0 || (epoch < options.epochs && !stops())) train_epoch();
    notify(&Callback::on_train_end, logs_);
    replicas.broadcast(model.weights());
    ++model.as<Network>()->finished_fits;
    return std::move(history);
  }

 private:
  template <class Hook, class... Arguments>
  void notify(Hook hook, Arguments&&... arguments) const {
    for (const CallbackHandle& callback : options.callbacks) (*callback.*hook)(arguments...);
  }

  Dataset part_of(const Dataset& data) const { return data.shard(replicas.size(), replicas.rank()); }

  /// Whether a callback on any replica has asked to.
  bool stops() {
    double votes = stopped ? 1 : 0;
    replicas.sum({&votes, 1});
    return stopped = votes > 0;
  }

  /// The batches of this epoch from the current step on. They depend on the run's position and seed alone.
  Generator batches() {
    if (!options.steps_per_epoch)
      return [pass = data_.epoch(epoch, {seed, step})]() mutable { return pass.next(); };
    const Index position = epoch * *options.steps_per_epoch + step;
    const std::optional<Index> per_pass = data_.steps();
    if (!per_pass) return [this, next = position]() mutable { return stream_batch(next++); };
    auto number = static_cast<int>(position / *per_pass);
    return [this, number, pass = data_.epoch(number, {seed, position % *per_pass})]() mutable {
      std::optional<Batch> batch = pass.next();
      return batch ? batch : (pass = data_.epoch(++number, {seed})).next();
    };
  }

  /// The batch at `position` in a stream's passes, laid end to end. A stream cannot seek, so it stays open
  /// between epochs, and a resumed run reads its way back from the start of the pass.
  std::optional<Batch> stream_batch(Index position) {
    while (true) {
      if (!stream_) {
        stream_ = data_.epoch(stream_pass, {seed});
        stream_position_ = stream_pass_start;
      }
      while (std::optional<Batch> batch = stream_->next()) {
        if (stream_position_++ == position) return batch;
      }
      stream_.reset();
      if (stream_position_ == stream_pass_start) return {};
      ++stream_pass;
      stream_pass_start = stream_position_;
    }
  }

  Logs train_step(const Batch& batch) const {
    // The replicas' random streams stay alike, so that one backup serves all, yet each draws its own numbers.
    std::optional<random::SeedScope> own_draws;
    if (replicas.size() > 1) {
      own_draws.emplace(random::Seed(seed + (static_cast<std::uint64_t>(replicas.rank()) << 32),
                                     static_cast<std::uint64_t>(steps_taken)));
    }
    return in_context([&] { return fmt::format("epoch {}, step {}", epoch + 1, step + 1); },
                      [&] { return model.train_step(batch, replicas); });
  }

  void train_batches(Progress& progress) {
    const Generator next = batches();
    while (!stops() && step != options.steps_per_epoch) {
      const std::optional<Batch> batch = next();
      if (!batch && step == 0) fail("epoch {}: there are no samples", epoch + 1);
      if (!batch) return;
      notify(&Callback::on_train_batch_begin, step);
      const Logs logs = train_step(*batch);
      ++step;
      ++steps_taken;
      progress.advance(logs);
      notify(&Callback::on_train_batch_end, step - 1, logs);
      notify(&Callback::on_rest);
    }
  }

  Logs validate() const {
    Progress unseen(0, "", {});
    const auto pass = [&] {
      return evaluate_batches(model, validation_->epoch(epoch, {seed}), options.validation_steps, replicas,
                              unseen);
    };
    return in_context([] { return "validation"; }, pass);
  }

  void train_epoch() {
    if (step == 0) {
      model.reset_metrics();
      notify(&Callback::on_epoch_begin, epoch);
      if (stops()) return;
    }
    Progress progress(leads() ? options.verbose : 0, fmt::format("Epoch {}/{}", epoch + 1, options.epochs),
                      steps, step);
    train_batches(progress);
    logs_ = Compiled::of(model, "fit")->logs();
    if (validates_after(epoch)) {
      for (const auto& [name, value] : validate()) logs_.set("val_" + name, value);
    }
    progress.finish(logs_);

    const int ended = epoch++;
    step = 0;
    notify(&Callback::on_epoch_end, ended, logs_);
    history.append(ended, logs_);
    notify(&Callback::on_rest);
  }

  Dataset data_;
  std::optional<Dataset> validation_;
  std::optional<Epoch> stream_;
  Index stream_position_ = 0;  // Of the batch that stream_ gives next
  Logs logs_;                  // Of the last epoch
};

void check_options(const FitOptions& options) {
  if (options.initial_epoch < 0 || options.epochs < options.initial_epoch) {
    fail(
        "epochs is the number to end at, so it must be at least initial_epoch, and that at least 0; received "
        "{} and {}",
        options.epochs, options.initial_epoch);
  }
  require_positive("steps_per_epoch", options.steps_per_epoch);
  require_positive("validation_steps", options.validation_steps);
  require_positive("validation_batch_size", options.validation_batch_size);
  require_positive("validation_freq", options.validation_freq);
}

void check_classes(const std::vector<std::string>& training, const std::vector<std::string>& validation) {
  if (training.empty() || validation.empty() || training == validation) return;
  fail(
      "the training data has the classes {}, but validation_data has {}, so their labels differ in meaning; "
      "load both with the same class_names",
      training, validation);
}

/// `samples` are the tensors that `data` is made of, if it is, and `split_off` what validation_split cut from
/// them.
History train(const Model& model, Dataset data, const Batch* samples, const std::optional<Dataset>& split_off,
              const FitOptions& options) {
  check_options(options);
  data = in_batches(data, options.batch_size);
  if (data.steps() == 0) fail("there are not enough samples for one batch");
  if (!model.built()) {
    if (const std::optional<Batch> first = data.epoch().next()) build_for(model, *first);
  }
  if (!options.class_weight.empty()) data = data.map(class_weigher(model, options.class_weight));

  const auto& [tensors, dataset] = options.validation_data;
  if (split_off && (tensors || dataset)) fail("give either validation_split or validation_data");
  std::optional<Dataset> validation = split_off ? split_off : dataset;
  if (tensors) {
    validation =
        in_context([] { return "validation_data"; },
                   [&] { return model.compiled()->checked(model, *options.validation_data.tensors); });
  }
  if (validation) {
    check_classes(data.class_names(), validation->class_names());
    const bool inherits = !options.validation_batch_size && !validation->is_batched();
    validation = in_batches(*validation, inherits ? options.batch_size : options.validation_batch_size);
  }
  return Trainer(model, data, validation, samples, options).train();
}

}  // namespace

History Model::fit(const Tensors& x, const Tensors& y, const FitOptions& options) const {
  return run_pass("fit", *this, options.replicas, [&] {
    const Batch samples{x, y, options.sample_weight};
    Dataset data = compiled()->checked(*this, samples);
    if (!options.class_weight.empty())
      class_weigher(*this, options.class_weight)({x, y});  // Checks the labels
    std::optional<Dataset> split_off;
    if (options.validation_split != 0) {
      std::tie(data, split_off) =
          in_context([] { return "validation_split"; }, [&] { return data.split(options.validation_split); });
    }
    return train(*this, options.shuffle.value_or(true) ? data.shuffle() : data, &samples, split_off, options);
  });
}

History Model::fit(const Dataset& data, const FitOptions& options) const {
  return run_pass("fit", *this, options.replicas, [&] {
    if (options.sample_weight.defined())
      fail("a Dataset carries its own sample weights; leave out sample_weight");
    if (options.validation_split != 0)
      fail(
          "validation_split is for tensors; cut a Dataset with its split(), and pass one part as "
          "validation_data");
    return train(*this, options.shuffle.value_or(false) ? data.shuffle() : data, nullptr, {}, options);
  });
}

}  // namespace spool
