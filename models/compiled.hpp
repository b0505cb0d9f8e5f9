#pragma once

#include "spool/models/model.hpp"

namespace spool {

/// The losses of one batch.
struct Scores {
  std::vector<Tensor> logits;  ///< The outputs, short of a final softmax or sigmoid
  std::vector<Tensor> losses;  ///< Each output's, before its loss weight; undefined if it has none
  Tensor total;                ///< With the regularizers' penalties
};

/// The running losses and metrics of a pass over the data.
class Tracker {
 public:
  Tracker(const CompileOptions& options, const std::vector<std::string>& output_names);

  void add(const Model& model, const Batch& batch, const Scores& scores);
  Logs logs() const;
  void reset();

  /// All the state. Adding another tracker's totals merges its batches in.
  std::vector<std::span<double>> totals();
  /// Nothing if that is not known, or the logs have no such name.
  std::optional<bool> higher_is_better(std::string_view name) const;

 private:
  struct Entry {
    std::string name;
    std::size_t output;
    metrics::Metric metric;
    bool weighted;
  };

  /// The number of samples, then the sums of the total loss and of each output's.
  std::vector<double> sums_;
  /// Empty for an output whose loss is not logged.
  std::vector<std::string> loss_names_;
  std::vector<Entry> metrics_;
};

/// What compile() made.
struct Compiled {
  Compiled(const Model& model, CompileOptions given);

  /// That of `model`. An error in the name of `caller` if it has none.
  static std::shared_ptr<Compiled> of(const Model& model, std::string_view caller);

  /// Runs the model and its losses on a batch.
  Scores score(const Model& model, const Batch& batch, bool training) const;
  /// The samples as a Dataset. Targets that score() would refuse in some batch are refused now, with their
  /// row in the whole.
  Dataset checked(const Model& model, const Batch& samples) const;

  /// With one entry for each output in each of its lists.
  CompileOptions options;
  Tracker tracker;
};

/// Builds a Sequential that has no Input and has seen no data.
void build_for(const Model& model, const Batch& batch);

/// Gives a batch the sample weights of its classes, times any that it has.
std::function<Batch(Batch)> class_weigher(const Model& model, const std::map<int, double>& class_weight);

}  // namespace spool
