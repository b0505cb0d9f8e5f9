// GCC 12 sees an overflow that cannot happen in std::string::insert (its bug 105329).
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#pragma GCC diagnostic ignored "-Wrestrict"
#endif

#include <locale>
#include <ostream>
#include <sstream>

#include "spool/tensor/xtensor.hpp"

namespace spool {

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "undefined";
  if (tensor.is_symbolic()) return fmt::format("symbolic shape={} dtype={}", tensor.shape(), tensor.dtype());
  if (!tensor.device().is_cpu()) return fmt::format("{} device={}", tensor.copy_to("cpu"), tensor.device());
  std::ostringstream text;
  text.imbue(std::locale::classic());
  visit(tensor.dtype(), [&]<class T>(T) { text << tensor.array<T>(); });
  return fmt::format("{} shape={} dtype={}", text.str(), tensor.shape(), tensor.dtype());
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) { return stream << to_string(tensor); }

}  // namespace spool
