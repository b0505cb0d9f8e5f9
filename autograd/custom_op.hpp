#pragma once

#include <string>
#include <tuple>
#include <utility>

#include "spool/autograd/ops/create.hpp"
#include "spool/autograd/record.hpp"
#include "spool/tensor/xtensor.hpp"

namespace spool {

/// A differentiable op made of two functions of xtensor arrays:
///
///     const CustomOp cube("cube", [](const auto& x) { return x * x * x; },
///                         [](const auto& dy, const auto& x) { return 3 * x * x * dy; });
///     const Tensor y = cube(x);
///
/// `forward` takes the inputs. `backward` takes the output's gradient and then the inputs, and returns the
/// input's gradient, or a std::tuple with one for each. Both are generic, since the arrays are float32 or
/// float64. A lazy expression that they return may refer to their arguments, but not to their locals.
///
/// They run on the host, so inputs on another device are copied there, and the results back.
/// No tape can see inside `backward`, so asking for a second derivative is an error.
template <class Forward, class Backward>
class CustomOp {
 public:
  CustomOp(std::string name, Forward forward, Backward backward)
      : name_(std::move(name)), forward_(std::move(forward)), backward_(std::move(backward)) {}

  template <std::convertible_to<Tensor>... Rest>
  Tensor operator()(const Tensor& first, const Rest&... rest) const {
    return apply(first, Tensor(rest)...);
  }

 private:
  template <class... Inputs>
  Tensor apply(const Inputs&... inputs) const {
    return record(call(forward_, inputs...)[0], {inputs...}, [*this, inputs...](const Tensor& dy, Needs) {
      Gradients gradients = call(backward_, dy, inputs...);
      if (gradients.size() != sizeof...(inputs)) {
        fail("{}: backward must return a gradient for each of the {} inputs; received {}", name_,
             sizeof...(inputs), gradients.size());
      }
      return not_differentiable(name_, std::move(gradients), {dy, inputs...},
                                "Write its gradient in ops, with spool::record");
    });
  }

  /// Evaluates what `function` returns while the arrays that it may refer to still live.
  template <class Function, class... Rest>
  std::vector<Tensor> call(const Function& function, const Tensor& first, const Rest&... rest) const {
    const DType dtype = first.dtype();
    if (((rest.dtype() != dtype) || ...)) fail("{}: every input must be {}, as the first is", name_, dtype);
    const Device device = first.device();
    for (const Device other : {device, rest.device()...}) {
      if (other != device)
        fail("{}: the tensors must be on one device; received {} and {}", name_, device, other);
    }
    std::vector<Tensor> results = visit_float(name_, dtype, [&]<class T>(T) {
      return evaluate(dtype,
                      function(on_host(first).template array<T>(), on_host(rest).template array<T>()...));
    });
    for (Tensor& result : results) result = result.to(device);
    return results;
  }

  static Tensor on_host(const Tensor& x) { return x.detached().to("cpu"); }

  template <class Result>
  static std::vector<Tensor> evaluate(DType dtype, Result&& result) {
    if constexpr (Expression<Result>) {
      return {ops::cast(Tensor(std::forward<Result>(result)), dtype)};
    } else {
      return std::apply([&](const auto&... each) { return std::vector{ops::cast(Tensor(each), dtype)...}; },
                        result);
    }
  }

  std::string name_;
  Forward forward_;
  Backward backward_;
};

}  // namespace spool
