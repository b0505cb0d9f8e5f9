#pragma once

// What spool needs to know of a user's class. A class that was compiled with -fno-rtti has no type
// information in its objects, and `typeid` or `dynamic_cast` on one crashes. Exceptions carry their types
// even there.

#include <string>
#include <typeinfo>

namespace spool::detail {

#ifdef __cpp_rtti
constexpr bool has_rtti = true;
#else
constexpr bool has_rtti = false;
#endif

/// The type of the exception that is being handled.
const std::type_info& current_exception_type();
/// Whether that is Error itself, and not a user's type derived from it.
bool is_plain_error();

/// Tells a class from all others: `typeid(T*)`.
template <class T>
const std::type_info& class_id() {
#ifdef __cpp_rtti
  return typeid(T*);
#else
  try {
    throw static_cast<T*>(nullptr);  // NOLINT(misc-throw-by-value-catch-by-reference)
  } catch (...) {
    return current_exception_type();
  }
#endif
}

/// The name of a class, or of a pointer's class, without its namespaces and template arguments, from its
/// type_info's.
std::string unqualified_name(const char* mangled);

}  // namespace spool::detail
