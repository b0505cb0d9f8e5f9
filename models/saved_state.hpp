#pragma once

#include <functional>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "spool/autograd/random.hpp"
#include "spool/autograd/variable.hpp"
#include "spool/data/npy.hpp"

namespace spool {

/// Visits the state of a training run, to write it into arrays on the host or to read it back, exactly. A
/// member that the arrays lack keeps its value.
class SavedState {
 public:
  using List = std::function<void(SavedState&)>;

  static NamedArrays write(const List& list);
  static void read(NamedArrays arrays, const List& list);

  bool reading() const { return reading_; }
  /// Visits members whose names get `prefix` in front.
  void group(std::string_view prefix, const List& list);

  void operator()(std::string_view name, Tensor& tensor);
  void operator()(std::string_view name, std::vector<Tensor>& tensors);
  void operator()(std::string_view name, std::vector<double>& numbers);
  void operator()(std::string_view name, std::string& text);
  void operator()(std::string_view name, std::uint64_t& number);

  /// Any other number is kept as a double.
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  void operator()(std::string_view name, T& number) {
    auto wide = static_cast<double>(number);
    (*this)(name, std::span(&wide, 1));
    using Limits = std::numeric_limits<T>;
    if (Limits::is_integer &&
        !(wide >= static_cast<double>(Limits::min()) && wide < static_cast<double>(Limits::max()) + 1)) {
      fail("{}{} is out of range: {}", prefix_, name, wide);
    }
    number = static_cast<T>(wide);
  }

  // These have a fixed size and shape, which the arrays must match.

  void operator()(std::string_view name, std::span<double> numbers);
  void operator()(std::string_view name, const std::vector<Variable>& variables);
  void operator()(std::string_view name, const random::SeedGenerator& generator);

 private:
  NamedArrays written_;
  std::map<std::string, Tensor> saved_;
  std::string prefix_;
  bool reading_ = false;
};

}  // namespace spool
