#include "spool/training/training_run.hpp"

#include <fmt/ranges.h>

#include <map>
#include <typeinfo>

#include "spool/layers/base/layer_state.hpp"
#include "spool/models/network.hpp"
#include "spool/models/saved_state.hpp"
#include "spool/training/loops.hpp"

namespace spool {
namespace {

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

std::optional<Dataset> validation_for(const Model& model, const FitOptions& options,
                                      const std::optional<Dataset>& split_off) {
  const auto& given = options.validation_data;
  if (split_off && (given.tensors || given.dataset)) fail("give either validation_split or validation_data");
  if (!given.tensors) return split_off ? split_off : given.dataset;
  return in_context([] { return "validation_data"; }, [&] { return checked_dataset(model, *given.tensors); });
}

void list_history(SavedState& state, History& history) {
  std::vector<std::string> names = state.reading() ? std::vector<std::string>() : history.names();
  History restored;
  for (std::size_t i = 0;; ++i) {
    std::string name = i < names.size() ? names[i] : "";
    std::vector<double> values = i < names.size() ? history[name] : std::vector<double>();
    std::vector<int> epochs = i < names.size() ? history.epochs(name) : std::vector<int>();
    Tensor numbers({std::ssize(epochs)}, epochs);
    state(fmt::format("{}.name", i), name);
    state(fmt::format("{}.values", i), values);
    state(fmt::format("{}.epochs", i), numbers);
    if (values.empty()) break;
    if (numbers.size() != std::ssize(values)) fail(R"(the history of "{}" is damaged)", name);
    for (std::size_t j = 0; j < values.size(); ++j) restored.append(numbers.data<int>()[j], name, values[j]);
  }
  if (state.reading()) history = std::move(restored);
}

}  // namespace

TrainingRun::TrainingRun(Model trained, const FitOptions& given, const Dataset& data, const Batch* tensors,
                         const std::optional<Dataset>& split_off)
    : model(std::move(trained)), options(given), samples(tensors), data_(data) {
  check_options(options);
  data_ = in_batches(data_, options.batch_size);
  if (data_.steps() == 0) fail("there are not enough samples for one batch");
  if (!model.built()) {
    if (const std::optional<Batch> first = data_.epoch().next()) build_for(model, *first);
  }
  if (!options.class_weight.empty()) data_ = data_.map(class_weigher(model, options.class_weight));
  if (const std::optional<Dataset> validation = validation_for(model, options, split_off)) {
    check_classes(data_.class_names(), validation->class_names());
    const bool inherits = !options.validation_batch_size && !validation->is_batched();
    validation_ = in_batches(*validation, inherits ? options.batch_size : options.validation_batch_size)
                      .shard(replicas.size(), replicas.rank());
  }
  steps = options.steps_per_epoch ? options.steps_per_epoch : data_.steps();
  data_ = data_.shard(replicas.size(), replicas.rank());
  number = model.as<Network>()->finished_fits;
  seed_ = random::new_seed();  // After the build, which draws from the same generator

  for (const CallbackHandle& callback : options.callbacks) {
    if ((*callback).run_ != nullptr) fail("a callback is in use by another call to fit");
  }
  for (const CallbackHandle& callback : options.callbacks) (*callback).run_ = this;
}

TrainingRun::~TrainingRun() {
  for (const CallbackHandle& callback : options.callbacks) (*callback).run_ = nullptr;
}

void TrainingRun::list_state(SavedState& state) {
  Index epoch_steps = steps.value_or(0);
  state("steps", epoch_steps);
  if (epoch_steps != steps.value_or(0))
    fail("its epochs have {} steps, not {}", epoch_steps, steps.value_or(0));
  state("epoch", epoch);
  state("step", step);
  state("steps_taken", steps_taken);
  state("stopped", stopped);
  state("seed", seed_);
  state("stream_pass", stream_pass_);
  state("stream_pass_start", stream_pass_start_);
  state.group("history", [&](SavedState& inner) { list_history(inner, history_); });

  state("weights", model.weights());
  int count = 0;
  for (const Model& part : optimized_parts(model)) {
    state(count == 0 ? "optimizer" : fmt::format("part.{}.optimizer", count),
          part.optimizer().variables(part.trainable_weights()));
    ++count;
  }
  count = 0;
  for (const auto& generator : model.seed_generators()) state(fmt::format("random.{}", count++), generator);
  state("random.global", random::global_generator());
  count = 0;
  for (const auto totals : Compiled::of(model, "fit")->split_totals())
    state(fmt::format("totals.{}", count++), totals);
  if (model.compiled()->options.step)
    state.group("figures", [&](SavedState& inner) { model.compiled()->figures.list_state(inner); });

  // A callback's state goes by its class, so a resumed run may add or drop callbacks.
  std::map<std::string, int> seen;
  for (const CallbackHandle& handle : options.callbacks) {
    Callback& callback = *handle;
    const std::string type = handle.class_name();
    state.group(fmt::format("callbacks.{}.{}", type, seen[type]++),
                [&](SavedState& inner) { callback.list_state(inner); });
  }
}

TrainingRun& Callback::run() const {
  if (run_ == nullptr) fail("a callback has a model only while fit runs");
  return *run_;
}

const Model& Callback::model() const { return run().model; }
const Replicas& Callback::replicas() const { return run().replicas; }
void Callback::stop_training() { run().stopped = true; }

}  // namespace spool
