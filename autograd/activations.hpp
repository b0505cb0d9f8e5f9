#pragma once

#include <string>
#include <string_view>

#include "spool/kernels/pointwise.hpp"

namespace spool {

/// An activation, written as Keras's name for it: "linear", "relu", "relu6", "leaky_relu", "elu", "selu",
/// "gelu", "silu" or "swish", "tanh", "sigmoid", "hard_sigmoid", "hard_silu" or "hard_swish", "softplus",
/// "softsign", "mish", "exponential", "softmax" or "log_softmax". The last two work on the last axis.
class ActivationFunction {
 public:
  /// "linear", which changes nothing.
  ActivationFunction() = default;
  ActivationFunction(std::string_view name);
  ActivationFunction(const char* name) : ActivationFunction(std::string_view(name)) {}
  ActivationFunction(const std::string& name) : ActivationFunction(std::string_view(name)) {}
  /// One with parameters of its own, which has no name.
  explicit ActivationFunction(const kernels::Pointwise& function) : name_(), pointwise_(function) {}

  Tensor operator()(const Tensor& x) const;

  std::string_view name() const { return name_; }
  bool is_linear() const { return is_pointwise() && pointwise_.function == kernels::Function::identity; }
  bool is_sigmoid() const { return pointwise_.function == kernels::Function::sigmoid; }
  bool is_softmax() const { return kind_ == Kind::softmax; }
  /// Whether each output depends on one input, so that a kernel can apply pointwise() in passing.
  bool is_pointwise() const { return kind_ == Kind::pointwise; }
  const kernels::Pointwise& pointwise() const { return pointwise_; }

 private:
  enum class Kind { pointwise, softmax, log_softmax };

  std::string_view name_ = "linear";
  Kind kind_ = Kind::pointwise;
  kernels::Pointwise pointwise_{};
};

}  // namespace spool
