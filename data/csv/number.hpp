#pragma once

#include <optional>
#include <string_view>

namespace spool::detail {

/// The finite number that `text` spells with the mark `decimal`, '.' or ','. The other mark, a space or an
/// apostrophe may stand between groups of three digits.
std::optional<double> parse_number(std::string_view text, char decimal);

}  // namespace spool::detail
