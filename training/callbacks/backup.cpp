// BackupAndRestore. Beside the state of its run, a backup says which run that is, and which calls to fit the
// program had finished with the same folder before it. A restarted program makes those calls again first.

#include <fmt/ranges.h>
#include <zlib.h>

#include <map>

#include "spool/data/files/atomic_file.hpp"
#include "spool/layers/base/layer_state.hpp"
#include "spool/models/network.hpp"
#include "spool/tensor/locks.hpp"
#include "spool/training/callbacks/callbacks.hpp"
#include "spool/training/loops.hpp"
#include "spool/training/training_run.hpp"

namespace spool::callbacks {
namespace {

namespace fs = std::filesystem;

/// The calls to fit that this process has made with one folder.
class Calls {
 public:
  /// Notes that a call begins, and returns the ids of those that its program has finished.
  static std::vector<double> begin(const fs::path& folder, double id, Index first_weights) {
    return change(folder, [&](Calls& calls) {
      // After a call has failed, the next one either tries it again or starts the program again.
      const bool is_first = !calls.finished_.empty() && id == calls.finished_[0] &&
                            (id != calls.open_ || first_weights == calls.first_weights_);
      if (calls.open_ && is_first) calls.finished_.clear();
      if (calls.finished_.empty()) calls.first_weights_ = first_weights;
      calls.open_ = id;
    });
  }

  static void finish(const fs::path& folder, std::vector<double> ids) {
    change(folder, [&](Calls& calls) {
      calls.finished_ = std::move(ids);
      calls.open_.reset();
    });
  }

 private:
  static std::vector<double> change(const fs::path& folder, const std::function<void(Calls&)>& action) {
    const fs::path key = fs::weakly_canonical(fs::absolute(folder) / ".");
    const std::scoped_lock lock(detail::table_mutex);
    static std::map<fs::path, Calls> all;
    action(all[key]);
    return all[key].finished_;
  }

  std::vector<double> finished_;
  std::optional<double> open_;  // the call that is running, or has failed
  Index first_weights_ = 0;     // of the first call
};

Index checksum(std::span<const std::byte> bytes, Index start = 0) {
  return static_cast<Index>(
      crc32_z(static_cast<uLong>(start), reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

Index checksum(const std::vector<Tensor>& weights) {
  Index sum = 0;
  for (const Tensor& weight : weights) sum = checksum(weight.to("cpu").bytes(), sum);
  return sum;
}

/// The same in any order of the samples, which a program may shuffle anew when it restarts.
Index checksum(const Batch& samples) {
  std::vector<Tensor> tensors = samples.x;
  tensors.insert(tensors.end(), samples.y.begin(), samples.y.end());
  if (samples.sample_weight.defined()) tensors.push_back(samples.sample_weight);
  for (Tensor& tensor : tensors) tensor = tensor.to("cpu");
  const Index count = samples.size();
  std::uint32_t sum = 0;
  for (Index row = 0; row < count; ++row) {
    Index of_row = 0;
    for (const Tensor& tensor : tensors) of_row = checksum(tensor.rows(row, 1).bytes(), of_row);
    sum += static_cast<std::uint32_t>(of_row);
  }
  return sum;
}

/// `config` without what may differ each time that the same program runs.
Config repeatable(const Config& config) {
  Config kept = config.is_dict() ? Config::dict() : config.is_list() ? Config::list() : config;
  for (std::size_t i = 0; (config.is_dict() || config.is_list()) && i < config.items().size(); ++i) {
    if (config.is_list())
      kept.push_back(repeatable(config.items()[i]));
    else if (config.keys()[i] != "name" && config.keys()[i] != "seed")
      kept.set(config.keys()[i], repeatable(config.items()[i]));
  }
  return kept;
}

Config describe_run(const TrainingRun& run) {
  Config layers = Config::list();
  Config connections = Config::list();
  for (LayerBase* layer : detail::all_layers(run.model.base())) {
    if (layer->state().role == detail::Role::model) {
      const auto* network = static_cast<const Network*>(layer);
      if (!network->state().built) continue;
      for (const Graph::Node& node : network->graph().nodes)
        connections.push_back(
            fmt::format("{} of {}", node.layer.class_name(), fmt::join(node.inputs, " and ")));
      continue;
    }
    Config options = Fields::write([&](Fields& field) { detail::all_fields(*layer, field); });
    options.set("class", layer->class_name());
    layers.push_back(std::move(options));
  }
  Config losses = Config::list();
  for (const auto& loss : run.model.compiled()->options.loss) {
    const Config object = to_config(loss);  // A function's name counts as little as a layer's
    losses.push_back(object["class_name"] == "function" ? keras_function("custom_loss") : object);
  }
  Config optimizers = Config::list();
  for (const Model& part : optimized_parts(run.model))
    optimizers.push_back(part.optimizer().initial_config());
  Config class_weight = Config::list();
  for (const auto& [label, weight] : run.options.class_weight)
    class_weight.push_back(Config::list({label, weight}));
  Config description = Config::dict({{"layers", std::move(layers)},
                                     {"wiring", std::move(connections)},
                                     {"optimizer", run.model.optimizer().initial_config()},
                                     {"loss", std::move(losses)},
                                     {"loss_weights", to_config(run.model.compiled()->options.loss_weights)},
                                     {"class_weight", std::move(class_weight)},
                                     {"steps_per_epoch", to_config(run.steps)},
                                     {"initial_epoch", run.options.initial_epoch}});
  if (run.model.compiled()->options.step) description.set("optimizers", std::move(optimizers));
  if (run.samples != nullptr) description.set("data_checksum", checksum(*run.samples));
  return repeatable(description);
}

/// The first way in which `saved` differs from `now`, or "". A key that only one has may be of another
/// release.
std::string difference(const Config& saved, const Config& now, const std::string& where) {
  if (saved == now) return "";
  const bool are_lists = saved.is_list() && now.is_list();
  if (are_lists && saved.items().size() != now.items().size())
    return fmt::format("its {} has {} entries, not {}", where, saved.items().size(), now.items().size());
  if (!are_lists && !(saved.is_dict() && now.is_dict()))
    return fmt::format("its {} is {}, not {}", where, saved, now);
  for (std::size_t i = 0; i < now.items().size(); ++i) {
    const std::string key = are_lists ? fmt::to_string(i) : now.keys()[i];
    if (!are_lists && !saved.contains(key)) continue;
    std::string found = difference(are_lists ? saved.items()[i] : saved[key], now.items()[i],
                                   where.empty() ? key : where + "." + key);
    if (!found.empty()) return found;
  }
  return "";
}

/// Releases before 0.3 named a callback's state by its mangled class name.
NamedArrays with_current_names(NamedArrays arrays) {
  for (auto& [name, array] : arrays) {
    if (name.find_first_of("NZ123456789") != 0) continue;
    const std::size_t dot = std::min(name.find('.'), name.size());
    name = "callbacks." + detail::unqualified_name(name.substr(0, dot).c_str()) + name.substr(dot);
  }
  return arrays;
}

}  // namespace

void BackupAndRestore::Origin::list_state(SavedState& state) {
  state("origin.description", description);
  state("origin.id", id);
  state("origin.first_weights", first_weights);
  state("origin.earlier_calls", earlier_calls);
}

BackupAndRestore::BackupAndRestore(const fs::path& backup_dir, const BackupAndRestoreOptions& options)
    : folder_(backup_dir), options_(options) {
  require_positive("BackupAndRestore: save_freq", options.save_freq);
}

void BackupAndRestore::on_rest() {
  if (!run().leads()) return;
  if (!std::exchange(started_, true)) return start();
  if (run().step == 0 || (options_.save_freq && run().steps_taken % *options_.save_freq == 0)) {
    save_npz(path_, SavedState::write([this](SavedState& state) {
               origin_.list_state(state);
               run().list_state(state);
             }));
  }
}

void BackupAndRestore::start() {
  make_folder("BackupAndRestore", folder_);
  origin_ = {.description = to_json(describe_run(run())), .first_weights = checksum(model().get_weights())};
  const std::string call = fmt::format("{} {} {}", origin_.description, run().options.epochs, run().number);
  origin_.id = static_cast<double>(checksum(std::as_bytes(std::span(call))));
  origin_.earlier_calls = Calls::begin(folder_, origin_.id, origin_.first_weights);
  for (int number = 0;; ++number) {
    path_ = folder_ / (number == 0 ? "backup.npz" : fmt::format("backup.{}.npz", number));
    if (!fs::exists(path_) || claim()) return;
  }
}

bool BackupAndRestore::claim() try {
  const NamedArrays arrays = with_current_names(load_npz(path_));
  Origin saved{.description = "{}", .first_weights = origin_.first_weights};
  SavedState::read(arrays, [&](SavedState& state) { saved.list_state(state); });

  const std::vector<double>& before = origin_.earlier_calls;
  const std::size_t saved_position = saved.earlier_calls.size();
  if (before.size() < saved_position && saved.earlier_calls[before.size()] == origin_.id) return false;
  // One that an earlier call on this model has kept is of no more use.
  if (run().number > 0 && saved_position < before.size() && before[saved_position] == saved.id) return true;
  const std::string found = difference(parse_json(saved.description), parse_json(origin_.description), "");
  if (!found.empty()) fail("{}", found);
  resume(arrays, saved.first_weights == origin_.first_weights);
  origin_.first_weights = saved.first_weights;
  origin_.earlier_calls = saved.earlier_calls;
  return true;
} catch (const Error& error) {
  fail("BackupAndRestore: {} does not fit this run: {}. Delete it, or use another folder", path_.string(),
       error.what());
}

void BackupAndRestore::resume(const NamedArrays& arrays, bool began_alike) const {
  TrainingRun& now = run();
  const SavedState::List everything = [&](SavedState& state) { now.list_state(state); };
  const NamedArrays fresh = SavedState::write(everything);
  try {
    SavedState::read(arrays, everything);
    const int epochs_begun = now.epoch + (now.step > 0 ? 1 : 0);
    if (epochs_begun > now.options.epochs)
      fail("it has reached epoch {}, and this run ends at {}", epochs_begun, now.options.epochs);
    // Without set_random_seed a program starts from new weights each time, so that alone proves nothing.
    if (!began_alike && now.step == 0 && (now.epoch == now.options.epochs || now.stopped))
      fail("it began with other weights, and leaves nothing to train");
  } catch (const Error&) {
    SavedState::read(fresh, everything);
    throw;
  }
  now.say(now.options.verbose, "Resuming from {} at epoch {}, step {}", path_.string(), now.epoch + 1,
          now.step + 1);
}

void BackupAndRestore::on_train_end(const Logs& /*logs*/) {
  if (!run().leads() || run().cancelled) return;
  if (options_.delete_checkpoint) fs::remove(path_);
  origin_.earlier_calls.push_back(origin_.id);
  Calls::finish(folder_, std::move(origin_.earlier_calls));
}

}  // namespace spool::callbacks
