#include "support/keras_numbers.hpp"

#include "spool/autograd/ops/create.hpp"
#include "spool/data/files/read_file.hpp"

namespace spool::test {

const Config& keras_numbers(std::string_view part) {
  static const Config all = parse_json(read_file("fixtures/training.json"));
  return all.at(part);
}

Tensor array_of(const Config& numbers, DType dtype) {
  Tensor tensor;
  from_config(numbers, tensor);
  return ops::cast(tensor, dtype);
}

std::vector<Tensor> arrays_of(const Config& list, DType dtype) {
  std::vector<Tensor> arrays;
  for (const Config& numbers : list.items()) arrays.push_back(array_of(numbers, dtype));
  return arrays;
}

Tensor named_array(const Config& name, DType dtype) {
  return array_of(keras_numbers("arrays").at(name.text()), dtype);
}

Verdict written_alike(const Config& ours, const Config& theirs) {
  const auto differ = [&](std::string_view key) {
    return Verdict{false, fmt::format("{} differs in {}", key, ours)};
  };
  for (const char* key : {"module", "class_name"}) {
    if (ours[key] != theirs[key]) return differ(key);
  }
  for (const std::string& key : ours["config"].keys()) {
    const Config& option = ours["config"][key];
    const Config& expected = theirs["config"][key];
    if (key == "name" || expected.is_null())
      continue;  // Keras numbers its names, and has null for some defaults
    if (option.is_dict() ? !written_alike(option, expected) : option != expected) return differ(key);
  }
  return {};
}

}  // namespace spool::test
