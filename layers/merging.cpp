#include "spool/layers/merging.hpp"

#include <algorithm>

#include "spool/autograd/ops.hpp"
#include "spool/layers/base/builtin.hpp"
#include "spool/layers/base/layer_state.hpp"

namespace spool::layers {
namespace {

class ElementwiseMerge final : public Builtin {
 public:
  using Combine = Tensor (*)(const Operand&, const Operand&);

  ElementwiseMerge(std::string_view class_name, Combine combine, const LayerOptions& options = {})
      : Builtin(std::string(class_name), options), combine_(combine), averages_(class_name == "Average") {
    state().role = detail::Role::merge;
  }

  std::vector<Tensor> call_all(std::span<const Tensor> inputs, bool /*training*/) const override {
    if (combine_ == ops::subtract && inputs.size() != 2) fail("takes two inputs; received {}", inputs.size());
    const int rank = std::ranges::max_element(inputs, {}, &Tensor::rank)->rank();
    Tensor y;
    for (Tensor x : inputs) {
      while (x.rank() < rank) x = ops::expand_dims(x, std::min(x.rank(), 1));
      y = y.defined() ? combine_(y, x) : x;
    }
    return {averages_ ? y / inputs.size() : y};
  }

 private:
  Combine combine_;
  bool averages_;
};

class ConcatenateLayer final : public Builtin {
 public:
  explicit ConcatenateLayer(const ConcatenateOptions& options = {})
      : Builtin("Concatenate", options), options_(options) {
    state().role = detail::Role::merge;
  }

  void fields(Fields& field) override { field("axis", options_.axis); }
  std::vector<Tensor> call_all(std::span<const Tensor> inputs, bool /*training*/) const override {
    return {ops::concatenate({inputs.begin(), inputs.end()}, options_.axis)};
  }

 private:
  ConcatenateOptions options_;
};

}  // namespace

Add::Add(const LayerOptions& options) : Layer(ElementwiseMerge("Add", ops::add, options)) {}
Subtract::Subtract(const LayerOptions& options)
    : Layer(ElementwiseMerge("Subtract", ops::subtract, options)) {}
Multiply::Multiply(const LayerOptions& options)
    : Layer(ElementwiseMerge("Multiply", ops::multiply, options)) {}
Average::Average(const LayerOptions& options) : Layer(ElementwiseMerge("Average", ops::add, options)) {}
Maximum::Maximum(const LayerOptions& options) : Layer(ElementwiseMerge("Maximum", ops::maximum, options)) {}
Minimum::Minimum(const LayerOptions& options) : Layer(ElementwiseMerge("Minimum", ops::minimum, options)) {}
Concatenate::Concatenate(const ConcatenateOptions& options) : Layer(ConcatenateLayer(options)) {}

Family merging_family() {
  using Merge = ElementwiseMerge;
  return {Merge("Add", ops::add),     Merge("Subtract", ops::subtract), Merge("Multiply", ops::multiply),
          Merge("Average", ops::add), Merge("Maximum", ops::maximum),   Merge("Minimum", ops::minimum),
          ConcatenateLayer()};
}

}  // namespace spool::layers
