#pragma once

// Text beyond ASCII, through iconv and utf8proc. All but to_utf8 take UTF-8.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace spool::detail {

/// `bytes` in UTF-8, up to the first that are not text in `encoding`.
struct Utf8 {
  std::string text{};
  bool is_whole = true;
};
Utf8 to_utf8(std::string bytes, const std::string& encoding);

/// The same for texts that look the same: systems store an accent with its letter or after it.
std::string composed(std::string_view text);
/// The same for texts that differ only in letter case or width.
std::string case_folded(std::string_view text);

/// The characters' numbers. A byte that is not UTF-8 gives -1.
std::vector<std::int32_t> code_points(std::string_view text);
/// The columns that a character takes in a terminal: 0, 1 or 2.
int character_width(std::int32_t code);

}  // namespace spool::detail
