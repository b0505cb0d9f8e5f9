#pragma once

// Pairing arrays with a model's weights, for every format that weights come in.

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "spool/models/model.hpp"

namespace spool::detail {

/// New values for a model's weights, gathered before any weight changes.
class WeightUpdate {
 public:
  explicit WeightUpdate(const Model& model) : weights_(model.named_weights()) {}

  /// A weight that is given no value counts as missing, and one whose value has another shape as mismatched.
  void add(const Variable& weight, const Tensor& value) { values_[weight.identity()] = value; }
  void add_unexpected(std::string name) { unexpected_.push_back(std::move(name)); }

  /// Assigns the values that fit. If `options` do not allow for the rest, it lists that in an Error instead.
  WeightsReport apply(const LoadWeightsOptions& options);

 private:
  std::vector<std::pair<std::string, Variable>> weights_;
  std::unordered_map<const void*, Tensor> values_;
  std::vector<std::string> unexpected_;
};

/// Pairs them as Model::set_named_weights describes.
WeightUpdate pair_by_name(const Model& model, std::map<std::string, Tensor> arrays);

/// "Weights without an array (2): a, b. Arrays without ...", with long lists cut short. Empty if all matched.
std::string describe_misfits(const WeightsReport& report);

}  // namespace spool::detail
