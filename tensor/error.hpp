#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string_view>

namespace spool {

/// What spool throws. The message names the op, layer or file, the rule and the value received.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {
[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args arguments);
}

/// Throws an Error with a formatted message.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> format, const Args&... arguments) {
  if constexpr (requires { format.get(); }) {  // fmt 9 lacks it, and fmt 12 deprecates the conversion
    detail::throw_error(format.get(), fmt::make_format_args(arguments...));
  } else {
    detail::throw_error(format, fmt::make_format_args(arguments...));
  }
}

/// Base of the fmt::formatter of each type that has a `to_string`.
struct FormatsAsString : fmt::formatter<fmt::string_view> {
  template <class T>
  fmt::format_context::iterator format(const T& value, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(to_string(value), context);
  }
};

}  // namespace spool
