#include "spool/io/safetensors/weights.hpp"

#include <algorithm>

#include "spool/io/safetensors/format.hpp"
#include "spool/models/weight_update.hpp"

namespace spool::safetensors {
namespace {

using Paths = std::vector<std::string>;

/// The note that lists the paths in the model's order.
constexpr const char* order_key = "spool_order";

Paths paths_of(const Model& model) {
  Paths paths;
  for (const auto& entry : model.named_weights()) paths.push_back(entry.first);
  return paths;
}

/// "sequential/dense/kernel" for "sequential_1/dense_12/kernel".
std::string without_counters(std::string_view path) {
  std::string plain;
  for (const char letter : path) {
    const std::size_t last = letter == '/' ? plain.find_last_not_of("0123456789") : std::string::npos;
    if (last != std::string::npos && plain[last] == '_') plain.resize(last);
    plain += letter;
  }
  return plain;
}

/// Automatic names count through a process, so the same code gives "dense" at one time and "dense_2" at
/// another. If the file's paths differ from the model's by such counters alone, they become the model's.
void follow_counters(const Paths& own, const Source& source, std::map<std::string, Tensor>& arrays) {
  if (std::ranges::all_of(own, [&](const std::string& name) { return arrays.contains(name); })) return;
  const std::map<std::string, std::string> metadata = read_metadata(source);
  if (!metadata.contains(order_key) || arrays.size() != own.size()) return;
  Paths saved;
  from_config(parse_json(metadata.at(order_key)), saved);
  if (!std::ranges::equal(own, saved, {}, without_counters, without_counters)) return;
  std::map<std::string, Tensor> renamed;
  for (std::size_t i = 0; i < own.size(); ++i) renamed[own[i]] = std::exchange(arrays[saved[i]], {});
  arrays = std::move(renamed);
}

}  // namespace

void save_weights(const Model& model, const Destination& destination, const std::string& dtype) {
  std::map<std::string, Tensor> arrays;
  for (const auto& [name, weight] : model.named_weights()) {
    if (!arrays.emplace(name, weight.value()).second)
      fail(R"(two weights have the path "{}"; rename one)", name);
  }
  write(destination, arrays, {dtype, {{order_key, to_json(to_config(paths_of(model)))}}});
}

WeightsReport load_weights(const Model& model, const Source& source, const LoadWeightsOptions& options) {
  if (options.optimizer == true) fail("is in the safetensors format, which holds no optimizer's state");
  std::map<std::string, Tensor> arrays = read(source);
  if (!options.by_name) follow_counters(paths_of(model), source, arrays);
  return detail::pair_by_name(model, std::move(arrays)).apply(options);
}

}  // namespace spool::safetensors
