#pragma once

#include <unordered_set>

#include "spool/training/tracker.hpp"

namespace spool {

/// How much of a batch this replica holds.
struct Share {
  Share(const Batch& part, const Replicas& replicas);

  double batch_size;      ///< Of the whole
  double of_samples = 1;  ///< 0 for an empty part
  double of_weight = 1;
};

/// What compile() made.
struct Compiled {
  Compiled(const Model& model, CompileOptions given);

  /// That of `model`. An error in the name of `caller` if it has none.
  static std::shared_ptr<Compiled> of(const Model& model, std::string_view caller);

  /// Runs the model and its losses on this replica's part of a batch, which must not be empty.
  Scores score(const Model& model, const Batch& batch, const Share& share, bool training) const;
  /// The samples as a Dataset. Targets that score() would refuse in some batch are refused now, with their
  /// row in the whole.
  Dataset checked(const Model& model, const Batch& samples) const;
  Logs logs() const { return tracker.logs(totals); }

  CompileOptions options;  ///< With one entry for each output in each of its lists
  Tracker tracker;
  Totals totals = tracker.zeros();  ///< Of the training steps since reset_metrics()
  std::unordered_set<const void*>
      inspected;  ///< The identities of the weights that refuse_cut_weights passed
};

/// Builds a Sequential that has no Input and has seen no data.
void build_for(const Model& model, const Batch& batch);

/// Refuses inputs that do not fit the model. Before they are cut into batches, this shows the user's own
/// shapes.
void check_inputs(const Model& model, const std::vector<Tensor>& x);

/// Gives a batch the sample weights of its classes, times any that it has.
std::function<Batch(Batch)> class_weigher(const Model& model, const std::map<int, double>& class_weight);

}  // namespace spool
