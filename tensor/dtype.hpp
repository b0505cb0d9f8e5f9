#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

#include "spool/tensor/error.hpp"

namespace spool {

/// The type of a tensor's elements. Truth values are uint8.
enum class DType : std::uint8_t { float32, float64, int32, uint8 };

/// The C++ types that a tensor can hold.
template <class T>
concept Element = std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, std::int32_t> ||
    std::same_as<T, std::uint8_t>;

template <Element T>
inline constexpr DType dtype_of = std::same_as<T, float>          ? DType::float32
                                  : std::same_as<T, double>       ? DType::float64
                                  : std::same_as<T, std::int32_t> ? DType::int32
                                                                  : DType::uint8;

constexpr bool is_float(DType dtype) { return dtype == DType::float32 || dtype == DType::float64; }

std::string to_string(DType dtype);
DType parse_dtype(std::string_view name);

/// Calls `function` with a zero of the element type: `visit(dtype, [&]<class T>(T) { ... })`.
template <class Function>
constexpr decltype(auto) visit(DType dtype, Function&& function) {
  switch (dtype) {
    case DType::float32: return function(float{});
    case DType::float64: return function(double{});
    case DType::int32: return function(std::int32_t{});
    default: return function(std::uint8_t{});
  }
}

/// The same for the two floating-point types; any other is an error in the name of `op`.
template <class Function>
decltype(auto) visit_float(std::string_view op, DType dtype, Function&& function) {
  if (dtype == DType::float32) return function(float{});
  if (dtype == DType::float64) return function(double{});
  fail("{}: needs float32 or float64; received {}. Convert it with ops::cast", op, to_string(dtype));
}

/// Bytes in one element.
constexpr std::int64_t size_of(DType dtype) {
  return visit(dtype, [](auto zero) { return std::int64_t{sizeof(zero)}; });
}

}  // namespace spool

template <>
struct fmt::formatter<spool::DType> : spool::FormatsAsString {};
