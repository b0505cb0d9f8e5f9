#pragma once

// Makes libFuzzer change a JSON text value by value. For one source of a fuzzer to include.

#include <cstdint>
#include <nlohmann/json.hpp>
#include <random>

namespace spool::test {

using Json = nlohmann::json;

inline void collect(Json& value, std::vector<Json*>& values) {
  values.push_back(&value);
  if (!value.is_structured()) return;
  for (Json& part : value) collect(part, values);
}

/// Changes one value, since nearly every change of a byte would stop at the JSON parser.
inline void mutate(Json& config, std::minstd_rand& random) {
  static const Json odd = Json::parse(
      R"([null, true, false, 0, 1, 2, 3, 5, -1, -2, -11, 0.5, -0.5, 1e-320, 1e308, 65536, 2147483647, 2147483648,
          -2147483649, 4294967297, 1099511627776, 4611686018427387904, 9223372036854775807, -9223372036854775808,
          "", "same", "causal", "float64", "uint8", "softmax", [], [[]], [null], [0, 0], [1, 1, 1], {}])");
  std::vector<Json*> values;
  collect(config, values);
  Json& target = *values[random() % values.size()];
  const Json other = *values[random() % values.size()];
  const auto action = random() % 4;
  if (action == 0 && target.is_structured() && !target.empty()) {
    target.erase(std::next(target.begin(), static_cast<long>(random() % target.size())));
  } else if (action == 1 && target.is_array() && !target.empty()) {
    target.push_back(Json(target[random() % target.size()]));
  } else if (action == 2 && target.is_object()) {
    target["shared_object_id"] = random() % 3;
  } else {
    target = other.type() == target.type() && random() % 2 == 0 ? other : odd[random() % odd.size()];
  }
}

}  // namespace spool::test

// NOLINTBEGIN(readability-identifier-naming, misc-definitions-in-headers): libFuzzer's names
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t capacity);

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t capacity,
                                               unsigned seed) {
  using namespace spool::test;
  std::minstd_rand random(seed);
  Json config = Json::parse(std::string(data, data + size), nullptr, false);
  if (config.is_discarded() || random() % 8 == 0) return LLVMFuzzerMutate(data, size, capacity);
  for (auto count = 1 + random() % 3; count > 0; --count) mutate(config, random);
  return config.dump().copy(reinterpret_cast<char*>(data), capacity);
}
// NOLINTEND(readability-identifier-naming, misc-definitions-in-headers)
