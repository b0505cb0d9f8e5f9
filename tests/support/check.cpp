#include "support/check.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "spool/tensor/memory.hpp"

namespace spool::test {
namespace {

Verdict without_nan(const Verdict& verdict, const std::vector<double>& expected) {
  const auto nan = std::ranges::find_if(expected, [](double value) { return std::isnan(value); });
  if (!verdict || nan == expected.end()) return verdict;
  return {false, fmt::format("element {} is NaN on both sides", nan - expected.begin())};
}

}  // namespace

doctest::String toString(const Verdict& verdict) {  // NOLINT(readability-identifier-naming)
  return verdict.reason.c_str();
}

Verdict close_or_both_nan(const Tensor& actual, const std::vector<double>& expected, double tolerance) {
  const std::vector<double> values = actual.to_vector<double>();
  if (values.size() != expected.size()) {
    return {false, fmt::format("{} elements, expected {}", values.size(), expected.size())};
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double got = values[i];
    const double want = expected[i];
    const bool matches = std::isfinite(want) ? std::abs(got - want) <= tolerance * (1 + std::abs(want))
                                             : got == want || (std::isnan(got) && std::isnan(want));
    if (!matches) return {false, fmt::format("element {} is {}, expected {}", i, got, want)};
  }
  return {};
}

Verdict close_or_both_nan(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.shape() != expected.shape()) {
    return {false, fmt::format("shape {}, expected {}", actual.shape(), expected.shape())};
  }
  return close_or_both_nan(actual, expected.to_vector<double>(), tolerance);
}

Verdict close(const Tensor& actual, const std::vector<double>& expected, double tolerance) {
  return without_nan(close_or_both_nan(actual, expected, tolerance), expected);
}

Verdict close(const Tensor& actual, const Tensor& expected, double tolerance) {
  return without_nan(close_or_both_nan(actual, expected, tolerance), expected.to_vector<double>());
}

Verdict close(const Tensor& actual, std::initializer_list<double> expected, double tolerance) {
  return close_or_both_nan(actual, std::vector(expected), tolerance);
}

Verdict refuses(const std::function<void()>& action, const std::vector<std::string>& parts) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    for (const std::string& part : parts) {
      if (message.find(part) == std::string::npos)
        return {false, fmt::format("no '{}' in: {}", part, message)};
    }
    return {};
  }
  return {false, "nothing was thrown"};
}

bool buffers_are_pooled() {
  Tensor::full({1000}, 0);
  return memory_use().cached > 0;
}

Tensor tensor(const Shape& shape, const std::vector<double>& values, DType dtype) {
  REQUIRE(shape.size() == std::ssize(values));
  Tensor result = Tensor::uninitialized(shape, dtype);
  visit(dtype, [&]<class T>(T) {
    std::transform(values.begin(), values.end(), result.mutable_data<T>(),
                   [](double value) { return static_cast<T>(value); });
  });
  return result;
}

Tensor noise(const Shape& shape, unsigned seed, DType dtype) {
  std::mt19937 engine(seed);
  std::normal_distribution<double> normal;
  std::vector<double> values(static_cast<std::size_t>(shape.size()));
  for (double& value : values) value = normal(engine);
  return tensor(shape, values, dtype);
}

}  // namespace spool::test
