#include "spool/data/files/unicode.hpp"

#include <iconv.h>
#include <utf8proc.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <memory>

#include "spool/tensor/error.hpp"
#include "spool/tensor/locks.hpp"

namespace spool::detail {
namespace {

std::string in_normal_form(std::string_view text, utf8proc_uint8_t* (*form)(const utf8proc_uint8_t*)) {
  const std::string copy(text);
  const std::unique_ptr<void, void (*)(void*)> result(
      form(reinterpret_cast<const utf8proc_uint8_t*>(copy.c_str())), std::free);
  return result ? static_cast<const char*>(result.get()) : copy;
}

}  // namespace

Utf8 to_utf8(std::string bytes, const std::string& encoding) {
  const auto no_fork = delay_forks();
  iconv_t opened = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<std::intptr_t>(opened) == -1) fail("the encoding \"{}\" is unknown", encoding);
  const std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> converter(opened, iconv_close);

  Utf8 result;
  result.text.reserve(bytes.size());
  char* from = bytes.data();
  for (std::size_t left = bytes.size(); left > 0 && result.is_whole;) {
    std::array<char, 16384> chunk{};
    char* to = chunk.data();
    std::size_t room = chunk.size();
    result.is_whole = iconv(opened, &from, &left, &to, &room) != SIZE_MAX || errno == E2BIG;
    result.text.append(chunk.data(), to);
  }
  return result;
}

std::string composed(std::string_view text) { return in_normal_form(text, utf8proc_NFC); }

std::string case_folded(std::string_view text) { return in_normal_form(text, utf8proc_NFKC_Casefold); }

std::vector<std::int32_t> code_points(std::string_view text) {
  std::vector<std::int32_t> codes;
  while (!text.empty()) {
    const auto length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                         std::ssize(text), &codes.emplace_back());
    text.remove_prefix(length > 0 ? static_cast<std::size_t>(length) : 1);
  }
  return codes;
}

int character_width(std::int32_t code) { return utf8proc_charwidth(code); }

}  // namespace spool::detail
