#include "spool/layers/merging.hpp"

#include <algorithm>

#include "spool/autograd/ops.hpp"
#include "spool/layers/base/builtin.hpp"
#include "spool/layers/base/layer_state.hpp"

namespace spool::layers {
namespace {

class ElementwiseMerge final : public BuiltinLayer {
 public:
  using Combine = Tensor (*)(const Operand&, const Operand&);

  ElementwiseMerge(std::string_view class_name, Combine combine, const LayerOptions& options = {})
      : BuiltinLayer(std::string(class_name), options),
        combine_(combine),
        averages_(class_name == "Average") {
    state().role = detail::Role::merge;
  }

  std::vector<Shape> output_shapes(std::span<const Shape> inputs) const override {
    expect_count(inputs.size());
    const int rank = std::ranges::max(inputs, {}, &Shape::rank).rank();
    Shape shape;
    for (const Shape& input : inputs) shape = broadcast_shapes("its inputs", shape, raised(input, rank));
    return {shape};
  }

  std::vector<Tensor> call_all(std::span<const Tensor> inputs, bool /*training*/) const override {
    expect_count(inputs.size());
    const int rank = std::ranges::max_element(inputs, {}, &Tensor::rank)->rank();
    Tensor y;
    for (const Tensor& input : inputs) {
      const Tensor x = input.rank() == rank ? input : ops::reshape(input, raised(input.shape(), rank));
      y = y.defined() ? combine_(y, x) : x;
    }
    return {averages_ ? y / inputs.size() : y};
  }

  std::optional<BlockPart> block_part() const override {
    if (combine_ != ops::add || averages_) return {};
    return BlockPart{BlockPart::Stage::residual};
  }

 private:
  static Shape raised(const Shape& shape, int rank) {
    return shape.slice(0, 1) + Shape::filled(rank - shape.rank(), 1) + shape.slice(1);
  }
  void expect_count(std::size_t count) const {
    if (combine_ == ops::subtract && count != 2) fail("takes two inputs; received {}", count);
  }

  Combine combine_;
  bool averages_;
};

class ConcatenateLayer final : public Builtin<ConcatenateOptions> {
 public:
  explicit ConcatenateLayer(const ConcatenateOptions& options = {}) : Builtin("Concatenate", options) {
    state().role = detail::Role::merge;
  }

  void fields(Fields& field) override { field("axis", options_.axis); }
  bool is_samplewise() const override { return options_.axis != 0 && options_.axis != -rank_; }

  void build_all(std::span<const Shape> inputs) override { rank_ = inputs.front().rank(); }
  std::vector<Shape> output_shapes(std::span<const Shape> inputs) const override {
    Shape shape = inputs.front();
    const int joined = normalize_axis("axis", options_.axis, shape.rank());
    for (const Shape& input : inputs.subspan(1)) {
      bool fits = input.rank() == shape.rank();
      for (int axis = 0; fits && axis < shape.rank(); ++axis) {
        const bool known = shape[axis] != None && input[axis] != None;
        fits = axis == joined || !known || shape[axis] == input[axis];
        if (axis != joined) shape[axis] = std::max(shape[axis], input[axis]);
        if (axis == joined) shape[axis] = known ? shape[axis] + input[axis] : None;
      }
      if (fits) continue;
      fail("the inputs may differ only on axis {}; received {} and {}", options_.axis, inputs.front(), input);
    }
    return {shape};
  }
  std::vector<Tensor> call_all(std::span<const Tensor> inputs, bool /*training*/) const override {
    return {ops::concatenate({inputs.begin(), inputs.end()}, options_.axis)};
  }

 private:
  int rank_ = 0;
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
