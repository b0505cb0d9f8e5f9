#include "spool/tensor/dtype.hpp"

#include "spool/tensor/names.hpp"

namespace spool {
namespace {

std::vector<std::string_view> dtype_names() { return {"float32", "float64", "int32", "uint8"}; }

}  // namespace

std::string to_string(DType dtype) { return std::string(dtype_names()[static_cast<std::size_t>(dtype)]); }

DType parse_dtype(std::string_view name) {
  return static_cast<DType>(find_name("dtype", name, dtype_names()));
}

}  // namespace spool
