#include "spool/config/class_info.hpp"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>

#include "spool/tensor/error.hpp"

namespace spool::detail {

const std::type_info& current_exception_type() { return *abi::__cxa_current_exception_type(); }

bool is_plain_error() { return current_exception_type() == typeid(Error); }

std::string unqualified_name(const char* mangled) {
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  std::string name = demangled ? demangled.get() : mangled;
  name = name.substr(0, name.find('<'));
  if (name.ends_with('*')) name.pop_back();
  return name.substr(name.rfind(':') + 1);
}

}  // namespace spool::detail
