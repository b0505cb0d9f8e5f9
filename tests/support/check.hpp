#pragma once

#include <doctest/doctest.h>

#include <functional>
#include <string>
#include <vector>

#include "spool/tensor/tensor.hpp"

namespace spool::test {

/// The outcome of a comparison; doctest prints the reason when a CHECK of it fails.
struct Verdict {
  bool holds = true;
  std::string reason{};
  explicit operator bool() const { return holds; }
};
doctest::String toString(const Verdict& verdict);  // NOLINT(readability-identifier-naming): doctest's hook

/// Whether each element is within `tolerance * (1 + |expected|)`. A NaN matches nothing, since one fault
/// can put it on both sides.
Verdict close(const Tensor& actual, const std::vector<double>& expected, double tolerance = 1e-6);
/// The same, and the shapes are equal.
Verdict close(const Tensor& actual, const Tensor& expected, double tolerance = 1e-6);

/// For values that are written out, where a NaN is meant and matches NaN.
Verdict close(const Tensor& actual, std::initializer_list<double> expected, double tolerance = 1e-6);

/// For tests of how NaN spreads, whose expected values do not come from spool.
Verdict close_or_both_nan(const Tensor& actual, const std::vector<double>& expected, double tolerance = 1e-6);
Verdict close_or_both_nan(const Tensor& actual, const Tensor& expected, double tolerance = 1e-6);

/// Whether `action` throws a spool::Error whose message holds each of `parts`.
Verdict refuses(const std::function<void()>& action, const std::vector<std::string>& parts);

/// Whether freed buffers are kept for reuse, as they are except under AddressSanitizer.
bool buffers_are_pooled();

/// A tensor of `values`, in row-major order.
Tensor tensor(const Shape& shape, const std::vector<double>& values, DType dtype = DType::float32);
/// Standard normal values that depend on `seed` alone.
Tensor noise(const Shape& shape, unsigned seed, DType dtype = DType::float32);

}  // namespace spool::test
