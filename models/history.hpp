#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "spool/tensor/error.hpp"

namespace spool {

/// Figures by name, in the order in which they were first set: "loss", then the metrics.
class Logs {
 public:
  using Entry = std::pair<std::string, double>;

  /// A wrong name is an error that lists the right ones.
  double operator[](std::string_view name) const;
  bool contains(std::string_view name) const;
  void set(std::string_view name, double value);

  std::vector<Entry>::const_iterator begin() const { return entries_.begin(); }
  std::vector<Entry>::const_iterator end() const { return entries_.end(); }

 private:
  std::vector<Entry> entries_;
};

/// `loss: 0.4312 - accuracy: 0.8450`.
std::string to_string(const Logs& logs);

/// The logs of each epoch of a call to fit. Those of validation have names that start with "val_".
class History {
 public:
  /// The figure's value in each epoch that has it. A wrong name is an error that lists the right ones.
  const std::vector<double>& operator[](std::string_view name) const& { return find(name).values; }
  std::vector<double> operator[](std::string_view name) && { return find(name).values; }
  /// The numbers of those epochs, from 0.
  const std::vector<int>& epochs(std::string_view name = "loss") const { return find(name).epochs; }

  bool contains(std::string_view name) const;
  std::vector<std::string> names() const;
  /// Whether fit's `stop_token` ended it early. Only the epochs that had ended are logged, which may be none.
  bool cancelled() const { return cancelled_; }

  void append(int epoch, const Logs& logs);
  void append(int epoch, std::string_view name, double value);

 private:
  friend struct TrainingRun;
  struct Series {
    std::string name;
    std::vector<int> epochs;
    std::vector<double> values;
  };
  const Series& find(std::string_view name) const;

  std::vector<Series> series_;
  bool cancelled_ = false;
};

}  // namespace spool

template <>
struct fmt::formatter<spool::Logs> : spool::FormatsAsString {};
