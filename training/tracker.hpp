#pragma once

#include "spool/models/model.hpp"

namespace spool {

/// A batch's outputs and losses. Each replica's losses are scaled so that they add up to the whole batch's.
struct Scores {
  std::vector<Tensor> logits;  ///< The outputs, short of a final softmax or sigmoid
  std::vector<Tensor> losses;  ///< Each output's, before its loss weight; undefined if it has none
  Tensor total;                ///< With the regularizers' penalties
  double batch_size;           ///< Of the whole
  bool is_penalized = false;   ///< Whether `total` has any penalty
};

/// The running losses and metrics of a pass over the data. Two of these merge by addition.
using Totals = std::vector<double>;

/// Names the figures of the logs, and knows their places in the Totals.
class Tracker {
 public:
  Tracker(const CompileOptions& options, const std::vector<std::string>& output_names);

  Totals zeros() const { return Totals(count_); }
  void add(Totals& totals, const Model& model, const Batch& batch, const Scores& scores) const;
  Logs logs(const Totals& totals) const;

  /// Those of the losses, then those of each metric.
  std::vector<std::span<double>> split(Totals& totals) const;
  /// Nothing if that is not known, or the logs have no such name.
  std::optional<bool> higher_is_better(std::string_view name) const;

 private:
  struct Entry {
    std::string name;
    std::size_t output;
    metrics::Metric metric;
    std::optional<losses::Loss> loss;  ///< The output's, which says whether it gives logits
    bool weighted;
    std::size_t first;

    auto part_of(auto& totals) const {
      return std::span(totals).subspan(first, metric.formula().total_count());
    }
  };

  /// The totals start with the number of samples, the sum of the total loss, and that of each output's.
  static constexpr std::size_t first_output = 2;

  std::vector<std::string> loss_names_;  ///< Empty for an output whose loss is not logged
  std::vector<Entry> metrics_;
  std::size_t count_;
};

}  // namespace spool
