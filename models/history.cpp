#include "spool/models/history.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

namespace spool {

double Logs::operator[](std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::first);
  if (found != end()) return found->second;
  std::vector<std::string_view> names;
  for (const Entry& entry : entries_) names.push_back(entry.first);
  fail(R"(the logs have no "{}"; they have {})", name, fmt::to_string(fmt::join(names, ", ")));
}

bool Logs::contains(std::string_view name) const {
  return std::ranges::count(entries_, name, &Entry::first) > 0;
}

void Logs::set(std::string_view name, double value) {
  const auto found = std::ranges::find(entries_, name, &Entry::first);
  (found == entries_.end() ? entries_.emplace_back(name, 0) : *found).second = value;
}

std::string to_string(const Logs& logs) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : logs) {
    const bool plain = value == 0 || (std::abs(value) >= 1e-3 && std::abs(value) < 1e7);
    parts.push_back(plain ? fmt::format("{}: {:.4f}", name, value) : fmt::format("{}: {:.4e}", name, value));
  }
  return fmt::to_string(fmt::join(parts, " - "));
}

const History::Series& History::find(std::string_view name) const {
  const auto found = std::ranges::find(series_, name, &Series::name);
  if (found == series_.end()) {
    fail(R"(the history has no "{}"; it has {})", name,
         series_.empty() ? "no epochs" : fmt::to_string(fmt::join(names(), ", ")));
  }
  return *found;
}

bool History::contains(std::string_view name) const {
  return std::ranges::count(series_, name, &Series::name) > 0;
}

std::vector<std::string> History::names() const {
  std::vector<std::string> result(series_.size());
  std::ranges::transform(series_, result.begin(), &Series::name);
  return result;
}

void History::append(int epoch, const Logs& logs) {
  for (const auto& [name, value] : logs) append(epoch, name, value);
}

void History::append(int epoch, std::string_view name, double value) {
  auto found = std::ranges::find(series_, name, &Series::name);
  if (found == series_.end()) found = series_.insert(found, {std::string(name), {}, {}});
  found->epochs.push_back(epoch);
  found->values.push_back(value);
}

}  // namespace spool
