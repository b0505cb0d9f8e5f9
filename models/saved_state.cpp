#include "spool/models/saved_state.hpp"

#include <algorithm>
#include <utility>

namespace spool {

NamedArrays SavedState::write(const List& list) {
  SavedState state;
  list(state);
  return std::move(state.written_);
}

void SavedState::read(NamedArrays arrays, const List& list) {
  SavedState state;
  for (auto& entry : arrays) state.saved_.insert(std::move(entry));
  state.reading_ = true;
  list(state);
}

void SavedState::group(std::string_view prefix, const List& list) {
  const std::string outer = std::exchange(prefix_, fmt::format("{}{}.", prefix_, prefix));
  list(*this);
  prefix_ = outer;
}

void SavedState::operator()(std::string_view name, Tensor& tensor) {
  const std::string key = prefix_ + std::string(name);
  if (reading_ && saved_.contains(key)) tensor = saved_[key];
  if (!reading_ && tensor.defined()) written_.emplace_back(key, tensor.to(Device()));
}

void SavedState::operator()(std::string_view name, std::vector<Tensor>& tensors) {
  group(name, [&](SavedState& state) {
    Index count = std::ssize(tensors);
    state("count", count);
    if (reading_ && (count < 0 || count > std::ssize(saved_) + std::ssize(tensors))) {
      fail("{}count is out of range: {}", prefix_, count);
    }
    tensors.resize(static_cast<std::size_t>(count));
    for (std::size_t i = 0; i < tensors.size(); ++i) state(fmt::to_string(i), tensors[i]);
  });
}

void SavedState::operator()(std::string_view name, std::vector<double>& numbers) {
  Tensor tensor({std::ssize(numbers)}, numbers);
  (*this)(name, tensor);
  numbers = tensor.to_vector();
}

void SavedState::operator()(std::string_view name, std::string& text) {
  Tensor tensor({std::ssize(text)}, std::vector<std::uint8_t>(text.begin(), text.end()));
  (*this)(name, tensor);
  text.assign(tensor.data<std::uint8_t>(), tensor.data<std::uint8_t>() + tensor.size());
}

void SavedState::operator()(std::string_view name, std::uint64_t& number) {
  auto high = static_cast<std::uint32_t>(number >> 32);  // A double holds only 53 bits
  auto low = static_cast<std::uint32_t>(number);
  group(name, [&](SavedState& state) {
    state("high", high);
    state("low", low);
  });
  number = std::uint64_t{high} << 32 | low;
}

void SavedState::operator()(std::string_view name, std::span<double> numbers) {
  std::vector<double> copy(numbers.begin(), numbers.end());
  (*this)(name, copy);
  if (copy.size() != numbers.size()) {
    fail("{}{} must have {} values; it has {}", prefix_, name, numbers.size(), copy.size());
  }
  std::ranges::copy(copy, numbers.begin());
}

void SavedState::operator()(std::string_view name, const std::vector<Variable>& variables) {
  std::vector<Tensor> values;
  if (!reading_) values.assign(variables.begin(), variables.end());
  (*this)(name, values);
  if (values.size() != variables.size()) {
    fail("{}{} must have {} arrays; it has {}", prefix_, name, variables.size(), values.size());
  }
  for (std::size_t i = 0; reading_ && i < values.size(); ++i) variables[i].assign(values[i]);
}

void SavedState::operator()(std::string_view name, const random::SeedGenerator& generator) {
  random::Seed seed = generator.state();
  group(name, [&](SavedState& state) {
    state("seed", seed.seed);
    state("counter", seed.counter);
  });
  if (reading_) generator.set_state(seed);
}

}  // namespace spool
