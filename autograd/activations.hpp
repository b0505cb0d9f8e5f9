#pragma once

#include <string>
#include <string_view>

#include "spool/kernels/pointwise.hpp"

namespace spool {

/// An activation, written as Keras's name for it, such as "relu" or "softmax". docs/keras.md lists them.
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
  bool is_sigmoid() const { return pointwise_.function == kernels::Function::sigmoid; }
  bool is_softmax() const { return name_ == "softmax"; }
  /// Whether it is pointwise(), which a kernel can apply in passing, and not a formula in ops.
  bool is_pointwise() const { return formula_ == nullptr; }
  const kernels::Pointwise& pointwise() const { return pointwise_; }

 private:
  std::string_view name_ = "linear";
  kernels::Pointwise pointwise_{};
  Tensor (*formula_)(const Tensor&) = nullptr;
};

}  // namespace spool
