#pragma once

// Changed copies of a Config.

#include <algorithm>
#include <initializer_list>

#include "spool/config/config.hpp"

namespace spool {

/// A list or dict with `change(item)` for each item. Any other value stays as it is.
template <class Change>
Config map_items(const Config& config, const Change& change) {
  if (!config.is_list() && !config.is_dict()) return config;
  std::vector<Config> items;
  for (const Config& item : config.items()) items.push_back(change(item));
  if (config.is_list()) return Config::list(std::move(items));
  std::vector<std::pair<std::string, Config>> entries;
  for (std::size_t i = 0; i < items.size(); ++i) entries.emplace_back(config.keys()[i], std::move(items[i]));
  return Config::dict(std::move(entries));
}

inline Config without(const Config& dict, std::initializer_list<std::string_view> keys) {
  std::vector<std::pair<std::string, Config>> entries;
  for (std::size_t i = 0; i < dict.keys().size(); ++i) {
    if (std::ranges::count(keys, dict.keys()[i]) == 0) entries.emplace_back(dict.keys()[i], dict.items()[i]);
  }
  return Config::dict(std::move(entries));
}

/// With the key `to` in place of `from`, if that is there.
inline Config renamed(const Config& dict, std::string_view from, std::string_view to) {
  Config result = without(dict, {from});
  if (dict.contains(from)) result.set(to, dict[from]);
  return result;
}

}  // namespace spool
