#pragma once

#include <optional>
#include <string_view>

namespace spool::detail {

/// The finite number that `text` spells with the mark `decimal`, '.' or ','. The other mark, a space or an
/// apostrophe may stand between groups of three digits.
std::optional<double> parse_number(std::string_view text, char decimal);

/// Whether it is one with either mark.
inline bool is_number(std::string_view text) { return parse_number(text, '.') || parse_number(text, ','); }

}  // namespace spool::detail
