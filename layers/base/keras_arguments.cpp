#include "spool/layers/base/keras_arguments.hpp"

#include <algorithm>
#include <cmath>

#include "spool/autograd/ops/deferred.hpp"
#include "spool/autograd/ops/pointwise.hpp"
#include "spool/config/edit.hpp"

namespace spool::detail {
namespace {

using Kind = Promoted::Kind;

Kind kind_named(const std::string& dtype) {
  if (dtype == "bool") return Kind::boolean;
  if (dtype == "uint8") return Kind::uint8;
  if (dtype.starts_with("int") || dtype.starts_with("uint")) return Kind::int32;
  parse_dtype(dtype);  // refuses half precision and complex numbers
  return Kind::real;
}

/// Python's numbers, truth values or nested lists of them, as numbers. Raises `kind` to theirs.
Config as_numbers(const Config& value, Kind& kind) {
  if (value.kind() == Config::Kind::boolean) return value.boolean() ? 1 : 0;
  if (value == "inf" || value == "-inf") return as_numbers(value == "inf" ? INFINITY : -INFINITY, kind);
  if (!value.is_list()) {
    kind = std::max(kind, value.kind() == Config::Kind::integer ? Kind::number : Kind::real);
    return value.number();
  }
  return map_items(value, [&](const Config& item) { return as_numbers(item, kind); });
}

/// A constant comes as float64.
std::pair<Tensor, Kind> tensor_in(const Config& value, Inputs inputs) {
  if (value.contains("input")) {
    const auto number = static_cast<std::size_t>(value["input"].integer());
    if (number >= inputs.size()) fail("expected a tensor; received {}", value);
    const Tensor& x = inputs[number];
    if (x.dtype() == DType::uint8) return {x, value["dtype"] == "bool" ? Kind::boolean : Kind::uint8};
    return {x, is_float(x.dtype()) ? Kind::real : Kind::int32};
  }
  const bool is_array = value["class_name"] == "__numpy__" || value["class_name"] == "__tensor__";
  Kind kind = Kind::boolean;
  Tensor x;
  from_config(as_numbers(is_array ? value["config"].at("value") : value, kind), x);
  return {x, is_array ? kind_named(value["config"].at("dtype").text()) : kind};
}

Tensor in_own_dtype(const Config& value, Inputs inputs) {
  const auto [x, kind] = tensor_in(value, inputs);
  if (x.is_symbolic()) return x;
  if (kind == Kind::real) return ops::cast(x, ops::common_dtype(inputs, DType::float32));
  return ops::cast(x, kind == Kind::boolean || kind == Kind::uint8 ? DType::uint8 : DType::int32);
}

}  // namespace

Operand Promoted::operator[](std::size_t i) const {
  const Tensor& x = tensors[i];
  return kind == Kind::real && !x.is_symbolic() && x.rank() == 0 ? Operand(x.item()) : Operand(x);
}

Tensor Promoted::narrowed(const Tensor& y) const {
  if (kind == Kind::real) return y;
  if (kind == Kind::boolean) return ops::not_equal(y, 0);
  if (kind == Kind::uint8) return ops::cast(y - 256 * ops::floor(y / 256), DType::uint8);  // it wraps around
  return is_float(y.dtype()) ? ops::cast(ops::round(y), DType::int32) : y;
}

const Config& KerasArguments::operator[](std::string_view key) {
  field_.ignore(key);
  return arguments_[key];
}

Ints KerasArguments::axes(std::string_view key) {
  // NumPy takes an empty list for no axis at all.
  if (arguments_[key] == Config::list()) fail("{} must be null, or name an axis; received []", key);
  return get(key, Ints());
}

Tensor KerasArguments::tensor(std::string_view key) {
  return in_context([&] { return key; }, [&] { return in_own_dtype((*this)[key], inputs_); });
}

Tensor KerasArguments::indices(std::string_view key) { return ops::cast(tensor(key), DType::int32); }

Promoted KerasArguments::operands(std::initializer_list<std::string_view> keys) {
  Promoted all;
  for (const std::string_view key : keys) {
    const auto [x, kind] = in_context([&] { return key; }, [&] { return tensor_in((*this)[key], inputs_); });
    all.tensors.push_back(x);
    all.kind = std::max(all.kind, kind);
  }
  const DType dtype = all.kind == Kind::real ? ops::common_dtype(all.tensors, DType::float32) : DType::int32;
  for (Tensor& x : all.tensors) {
    const bool is_number = all.kind == Kind::real && !x.is_symbolic() && x.rank() == 0;
    if (!is_number) x = ops::cast(x, dtype);
  }
  return all;
}

std::vector<Tensor> KerasArguments::tensors(std::string_view key) {
  std::vector<Tensor> all;
  for (const Config& item : (*this)[key].items()) all.push_back(in_own_dtype(item, inputs_));
  return all;
}

}  // namespace spool::detail
