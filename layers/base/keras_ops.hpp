#pragma once

// The classes that Keras has for the nodes of keras.ops, and the ops that they stand for.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "spool/autograd/symbolic.hpp"

namespace spool::detail {

class KerasArguments;

struct KerasOp {
  std::string_view module;
  /// Those of the class's `call`, in order; "xs" is a list of tensors. Its other arguments are in its config.
  std::vector<std::string_view> parameters;
  std::function<std::vector<Tensor>(KerasArguments&)> run;
  bool has_data_format = false;

  /// `arguments` is a dict of those of the call and of the config, in which `{"input": i, "dtype": ...}`
  /// stands for `inputs[i]`. One that the op does not take is refused by name.
  std::vector<Tensor> call(const Config& arguments, Inputs inputs) const;
};

/// Null if spool has no such op.
const KerasOp* find_keras_op(std::string_view class_name);

/// "HardSigmoid" for hard_sigmoid, whether Keras has that class or not.
std::string keras_class_of(const Op& op);

}  // namespace spool::detail
