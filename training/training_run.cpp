#include "spool/training/training_run.hpp"

#include <map>
#include <typeinfo>

#include "spool/layers/base/layer_state.hpp"
#include "spool/models/network.hpp"
#include "spool/models/options/saved_state.hpp"
#include "spool/training/compiled.hpp"

namespace spool {
namespace {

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

TrainingRun::TrainingRun(Model trained, const FitOptions& given, std::optional<Index> data_steps,
                         bool has_validation)
    : model(std::move(trained)),
      options(given),
      steps(given.steps_per_epoch ? given.steps_per_epoch : data_steps),
      number(model.as<Network>()->finished_fits),
      validates(has_validation) {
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
  state("seed", seed);
  state("stream_pass", stream_pass);
  state("stream_pass_start", stream_pass_start);
  state.group("history", [&](SavedState& inner) { list_history(inner, history); });

  state("weights", model.weights());
  state("optimizer", model.optimizer().variables(model.trainable_weights()));
  int count = 0;
  for (const auto& generator : model.seed_generators()) state(fmt::format("random.{}", count++), generator);
  state("random.global", random::global_generator());
  count = 0;
  for (const auto totals : model.compiled()->tracker.split(model.compiled()->totals))
    state(fmt::format("totals.{}", count++), totals);

  // Keyed by class, so that a resumed run may have a callback more or less.
  std::map<std::string, int> seen;
  for (const CallbackHandle& handle : options.callbacks) {
    Callback& callback = *handle;
    const std::string type = detail::unqualified_name(typeid(callback).name());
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
