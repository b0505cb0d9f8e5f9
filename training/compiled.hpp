#pragma once

#include <unordered_set>

#include "spool/models/model.hpp"

namespace spool {

/// How much of a batch this replica holds. Without replicas, that is all of it.
struct Share {
  Share(const Batch& part, const Replicas& replicas);

  double batch_size;      ///< The samples on all replicas together
  double of_samples = 1;  ///< This replica's fraction of them
  double of_weight = 1;   ///< Its fraction of the sample weights
};

/// What the forward pass gives for a batch. Among replicas, each loss is multiplied by this one's Share, so
/// the sum over the replicas is the loss of the whole batch.
struct Scores {
  std::vector<Tensor> logits;  ///< The outputs, without their final softmax or sigmoid
  std::vector<Tensor> losses;  ///< One for each output, before its loss weight; undefined if it has no loss
  Tensor total;                ///< What training minimizes: the weighted losses and the penalties
  double batch_size;           ///< The samples on all replicas together
  bool is_penalized = false;   ///< Whether a regularizer added to `total`
};

/// The running sums behind the logs: the number of samples, the total loss, the loss of each output, and then
/// the totals of each metric. Those of several batches or replicas simply add up.
using Totals = std::vector<double>;

/// What compile() made: the losses, the optimizer, and the figures that the logs show.
struct Compiled {
  Compiled(const Model& model, CompileOptions given);

  /// That of `model`. An error in the name of `caller` if it has none.
  static std::shared_ptr<Compiled> of(const Model& model, std::string_view caller);

  /// Runs the model and its losses on this replica's part of a batch, which must not be empty.
  Scores score(const Model& model, const Batch& batch, const Share& share, bool training) const;
  /// Adds the batch's losses and metrics to `sums`. Under a Readback, they may change until it finishes.
  void add(Totals& sums, const Model& model, const Batch& batch, const Scores& scores) const;
  Logs logs(const Totals& sums) const;
  Logs logs() const { return logs(totals); }
  /// Nothing if that is not known, or the logs have no such name.
  std::optional<bool> higher_is_better(std::string_view name) const;
  /// `totals` as a backup keeps them: those of the losses, then those of each metric.
  std::vector<std::span<double>> split_totals();

  CompileOptions options;  ///< With one entry for each output in each of its lists
  Totals totals;           ///< Of the training steps since reset_metrics()
  /// The identities of the weights that refuse_cut_weights has accepted.
  std::unordered_set<const void*> inspected;

 private:
  struct LoggedMetric {
    std::string name;
    metrics::Metric metric;
    std::size_t output;
    bool weighted;
    std::size_t first;  ///< Where its totals start

    auto part_of(auto& sums) const { return std::span(sums).subspan(first, metric.formula().total_count()); }
  };

  std::vector<std::string> loss_names_;  ///< Empty for an output whose loss is not logged
  std::vector<LoggedMetric> metrics_;
};

}  // namespace spool
