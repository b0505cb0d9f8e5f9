#pragma once

// The arguments of a keras.ops node in a file, as spool's ops take them.

#include <initializer_list>
#include <string_view>
#include <vector>

#include "spool/autograd/ops/arithmetic.hpp"
#include "spool/autograd/symbolic.hpp"

namespace spool::detail {

/// Operands in the dtype that Keras computes them in, except that its bool and uint8 are widened to int32.
struct Promoted {
  /// Keras's result has the highest kind among the operands. `number` is a Python integer.
  enum class Kind { boolean, number, uint8, int32, real };

  std::vector<Tensor> tensors;
  Kind kind = Kind::boolean;

  Operand operator[](std::size_t i) const;
  /// `y`, which was computed from the operands, in the dtype that Keras gives it.
  Tensor narrowed(const Tensor& y) const;
};

class KerasArguments {
 public:
  /// Takes what KerasOp::call does. Each argument that is read is marked in `field`.
  KerasArguments(const Config& arguments, Inputs inputs, Fields& field)
      : arguments_(arguments), inputs_(inputs), field_(field) {}

  /// Null if it is missing.
  const Config& operator[](std::string_view key);

  template <class T>
  T get(std::string_view key) {
    T value{};
    field_.required(key, value);
    return value;
  }
  /// `fallback` if it is missing or null.
  template <class T>
  T get(std::string_view key, T fallback) {
    if (!(*this)[key].is_null()) field_(key, fallback);
    return fallback;
  }
  /// One axis, a list of them, or none for all.
  Ints axes(std::string_view key = "axis");
  /// Refuses any other value but null.
  void only(std::string_view key, const Config& value) { field_.only(key, value); }

  /// A tensor of the graph, or a constant.
  Tensor tensor(std::string_view key = "x");
  /// That as int32, since Keras takes floats for indices.
  Tensor indices(std::string_view key);
  Promoted operands(std::initializer_list<std::string_view> keys);
  /// The tensors in a list.
  std::vector<Tensor> tensors(std::string_view key);

 private:
  const Config& arguments_;
  Inputs inputs_;
  Fields& field_;
};

}  // namespace spool::detail
