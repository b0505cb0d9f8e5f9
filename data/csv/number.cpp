#include "spool/data/csv/number.hpp"

#include <fast_float/fast_float.h>

#include <cmath>
#include <string>

namespace spool::detail {
namespace {

bool take(std::string_view& text, std::initializer_list<std::string_view> choices) {
  for (const std::string_view choice : choices) {
    if (!text.starts_with(choice)) continue;
    text.remove_prefix(choice.size());
    return true;
  }
  return false;
}

std::string_view take_digits(std::string_view& text) {
  std::size_t count = 0;
  while (count < text.size() && text[count] >= '0' && text[count] <= '9') ++count;
  const std::string_view digits = text.substr(0, count);
  text.remove_prefix(count);
  return digits;
}

double parse_plain(std::string_view text) {
  double value = 0;
  const auto [end, error] = fast_float::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size() && std::isfinite(value) ? value : NAN;
}

double parse_grouped(std::string_view text, char decimal) {
  std::string plain;
  if (take(text, {"-", "\u2212"})) {
    plain = "-";
  } else {
    take(text, {"+"});
  }
  const std::string_view first_group = take_digits(text);
  plain += first_group;
  const bool may_group = !first_group.empty() && first_group.size() <= 3 && first_group[0] != '0';
  while (may_group && take(text, {decimal == '.' ? "," : ".", " ", "\u00A0", "\u202F", "'", "\u2019"})) {
    const std::string_view group = take_digits(text);
    if (group.size() != 3) return NAN;
    plain += group;
  }
  if (take(text, {{&decimal, 1}})) {
    plain += '.';
  } else if (!text.empty() && text[0] != 'e' && text[0] != 'E') {
    return NAN;
  }
  return parse_plain(plain += text);
}

}  // namespace

double number_or_nan(std::string_view text, char decimal) {
  const double value = decimal == '.' ? parse_plain(text) : NAN;
  return std::isnan(value) ? parse_grouped(text, decimal) : value;
}

}  // namespace spool::detail
