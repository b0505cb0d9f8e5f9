#include "spool/tensor/names.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "spool/tensor/error.hpp"

namespace spool {
namespace {

char lower(char letter) {
  return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string result(text);
  std::ranges::transform(result, result.begin(), lower);
  return result;
}

std::size_t find_name(std::string_view what, std::string_view name,
                      const std::vector<std::string_view>& names) {
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (std::ranges::equal(names[i], name, {}, lower, lower)) return i;
  }
  fail(R"({} must be one of "{}"; received "{}")", what, fmt::format("{}", fmt::join(names, R"(", ")")),
       name);
}

}  // namespace spool
