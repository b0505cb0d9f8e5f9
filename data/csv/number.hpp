#pragma once

#include <cmath>
#include <optional>
#include <string_view>

namespace spool::detail {

/// The finite number that `text` spells with the mark `decimal`, '.' or ','. The other mark, a space or an
/// apostrophe may stand between groups of three digits.
double number_or_nan(std::string_view text, char decimal);

/// The same, or nothing.
inline std::optional<double> parse_number(std::string_view text, char decimal) {
  const double value = number_or_nan(text, decimal);
  return std::isnan(value) ? std::nullopt : std::optional(value);
}

/// Whether it is one with either mark.
inline bool is_number(std::string_view text) { return parse_number(text, '.') || parse_number(text, ','); }

}  // namespace spool::detail
