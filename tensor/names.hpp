#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace spool {

/// `text` with its ASCII letters in lower case, whatever the locale.
std::string lower_case(std::string_view text);

/// The position of `name` in `names`, in any letter case. A wrong name throws an Error that starts with
/// `what` and lists the valid ones.
std::size_t find_name(std::string_view what, std::string_view name,
                      const std::vector<std::string_view>& names);

/// The value that `name` stands for, found as by find_name.
template <class T>
T parse_name(std::string_view what, std::string_view name,
             std::initializer_list<std::pair<std::string_view, T>> choices) {
  std::vector<std::string_view> names;
  names.reserve(choices.size());
  for (const auto& choice : choices) names.push_back(choice.first);
  return std::data(choices)[find_name(what, name, names)].second;
}

}  // namespace spool
