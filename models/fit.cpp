#include "spool/models/compiled.hpp"
#include "spool/models/passes.hpp"
#include "spool/models/training_run.hpp"

namespace spool {
namespace {

/// The loops over epochs and batches.
class Trainer {
 public:
  Trainer(const Model& model, Dataset data, std::optional<Dataset> validation, const FitOptions& options)
      : options_(options),
        data_(std::move(data)),
        validation_(std::move(validation)),
        run_(model, options, options.steps_per_epoch ? options.steps_per_epoch : data_.steps(),
             validation_.has_value()) {}

  History train() {
    run_.notify(&Callback::on_train_begin);
    run_.notify(&Callback::on_rest);
    Logs logs;
    // A run that was backed up after its last batch still has that epoch to end.
    while (run_.step > 0 || (run_.epoch < options_.epochs && !run_.stopped)) logs = train_epoch();
    run_.notify(&Callback::on_train_end, logs);
    return std::move(run_.history);
  }

 private:
  /// The batches of this epoch from the current step on. They depend on the run's position and seed alone.
  Generator batches() const {
    const std::optional<Index> per_pass = data_.steps();
    if (!options_.steps_per_epoch || !per_pass) {
      return [pass = data_.epoch(run_.epoch, {run_.seed, run_.step})]() mutable { return pass.next(); };
    }
    const Index position = run_.epoch * *options_.steps_per_epoch + run_.step;
    auto number = static_cast<int>(position / *per_pass);
    return [this, number, pass = data_.epoch(number, {run_.seed, position % *per_pass})]() mutable {
      std::optional<Batch> batch = pass.next();
      return batch ? batch : (pass = data_.epoch(++number, {run_.seed})).next();
    };
  }

  void train_batches(Progress& progress) {
    const Generator next = batches();
    while (!run_.stopped && run_.step != options_.steps_per_epoch) {
      const std::optional<Batch> batch = next();
      if (!batch && run_.step == 0) fail("epoch {}: there are no samples", run_.epoch + 1);
      if (!batch) return;
      const Index step = run_.step;
      run_.notify(&Callback::on_train_batch_begin, step);
      const Logs logs = in_context([&] { return fmt::format("epoch {}, step {}", run_.epoch + 1, step + 1); },
                                   [&] { return run_.model.train_step(*batch); });
      ++run_.step;
      ++run_.steps_taken;
      progress.advance(logs);
      run_.notify(&Callback::on_train_batch_end, step, logs);
      run_.notify(&Callback::on_rest);
    }
  }

  void validate(Logs& logs) const {
    Progress unseen(0, "", {});
    const Logs results =
        in_context([] { return "validation"; },
                   [&] {
                     return evaluate_batches(run_.model, validation_->epoch(run_.epoch, {run_.seed}),
                                             options_.validation_steps, unseen);
                   });
    for (const auto& [name, value] : results) logs.set("val_" + name, value);
  }

  Logs train_epoch() {
    const int epoch = run_.epoch;
    if (run_.step == 0) {
      run_.model.reset_metrics();
      run_.notify(&Callback::on_epoch_begin, epoch);
      if (run_.stopped) return {};
    }
    Progress progress(options_.verbose, fmt::format("Epoch {}/{}", epoch + 1, options_.epochs), run_.steps,
                      run_.step);
    train_batches(progress);
    Logs logs = Compiled::of(run_.model, "fit")->tracker.logs();
    if (run_.validates_after(epoch)) validate(logs);
    progress.finish(logs);

    ++run_.epoch;
    run_.step = 0;
    run_.notify(&Callback::on_epoch_end, epoch, logs);
    run_.history.append(epoch, logs);
    run_.notify(&Callback::on_rest);
    return logs;
  }

  const FitOptions& options_;
  Dataset data_;
  std::optional<Dataset> validation_;
  TrainingRun run_;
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

std::optional<Dataset> given_validation(const Model& model, const ValidationData& given) {
  if (!given.tensors) return given.dataset;
  return in_context([] { return "validation_data"; },
                    [&] { return model.compiled()->checked(model, *given.tensors); });
}

History train(const Model& model, Dataset data, std::optional<Dataset> validation, bool shuffle,
              const FitOptions& options) {
  check_options(options);
  data = in_batches(shuffle ? data.shuffle() : data, options.batch_size);
  if (data.steps() == 0) fail("there are not enough samples for one batch");
  if (!model.built()) {
    if (const std::optional<Batch> first = data.epoch().next()) build_for(model, *first);
  }
  if (model.trainable_weights().empty() && !model.weights().empty()) {
    fail("{} has no trainable weights; call set_trainable(true) on the layers to train",
         model.base().title());
  }
  if (!options.class_weight.empty()) data = data.map(class_weigher(model, options.class_weight));
  if (validation) {
    const bool inherits = !options.validation_batch_size && !validation->is_batched();
    validation = in_batches(*validation, inherits ? options.batch_size : options.validation_batch_size);
  }
  return Trainer(model, std::move(data), std::move(validation), options).train();
}

}  // namespace

History Model::fit(const Tensors& x, const Tensors& y, const FitOptions& options) const {
  const std::shared_ptr<Compiled> compiled = Compiled::of(*this, "fit");
  return in_context([] { return "fit"; },
                    [&] {
                      Dataset data = compiled->checked(*this, {x, y, options.sample_weight});
                      if (!options.class_weight.empty())
                        class_weigher(*this, options.class_weight)({x, y});  // Checks the labels
                      std::optional<Dataset> validation = given_validation(*this, options.validation_data);
                      if (options.validation_split != 0) {
                        if (validation) fail("give either validation_split or validation_data");
                        std::tie(data, validation) =
                            in_context([] { return "validation_split"; },
                                       [&] { return data.split(options.validation_split); });
                      }
                      return train(*this, data, validation, options.shuffle.value_or(true), options);
                    });
}

History Model::fit(const Dataset& data, const FitOptions& options) const {
  Compiled::of(*this, "fit");
  return in_context([] { return "fit"; },
                    [&] {
                      if (options.sample_weight.defined())
                        fail("a Dataset carries its own sample weights; leave out sample_weight");
                      if (options.validation_split != 0) {
                        fail(
                            "validation_split is for tensors; cut a Dataset with its split(), and pass one "
                            "part as validation_data");
                      }
                      return train(*this, data, given_validation(*this, options.validation_data),
                                   options.shuffle.value_or(false), options);
                    });
}

}  // namespace spool
