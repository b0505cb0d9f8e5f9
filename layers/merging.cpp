#include "spool/layers/merging.hpp"

#include <algorithm>

#include "spool/autograd/ops.hpp"
#include "spool/layers/families.hpp"
#include "spool/layers/layer_state.hpp"

namespace spool::layers {
namespace {

class Merge : public BuiltinLayer {
 public:
  Merge(std::string class_name, const LayerOptions& options) : BuiltinLayer(std::move(class_name), options) {
    state().role = detail::Role::merge;
  }
  void build_all(std::span<const Shape> /*inputs*/) override {}
};

class ElementwiseMerge final : public Merge {
 public:
  using Combine = Tensor (*)(const Operand&, const Operand&);

  ElementwiseMerge(const char* class_name, Combine combine, const LayerOptions& options,
                   bool averages = false)
      : Merge(class_name, options), combine_(combine), averages_(averages) {}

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

class ConcatenateLayer final : public Merge {
 public:
  explicit ConcatenateLayer(const ConcatenateOptions& options)
      : Merge("Concatenate", {options.name}), axis_(options.axis) {}

  void fields(Fields& field) override { field("axis", axis_); }
  bool is_samplewise() const override { return axis_ != 0 && axis_ != -rank_; }

  void build_all(std::span<const Shape> inputs) override { rank_ = inputs.front().rank(); }
  std::vector<Shape> output_shapes(std::span<const Shape> inputs) const override {
    Shape shape = inputs.front();
    const int joined = normalize_axis("axis", axis_, shape.rank());
    for (const Shape& input : inputs.subspan(1)) {
      bool fits = input.rank() == shape.rank();
      for (int axis = 0; fits && axis < shape.rank(); ++axis) {
        const bool known = shape[axis] != None && input[axis] != None;
        fits = axis == joined || !known || shape[axis] == input[axis];
        if (axis != joined) shape[axis] = std::max(shape[axis], input[axis]);
        if (axis == joined) shape[axis] = known ? shape[axis] + input[axis] : None;
      }
      if (!fits)
        fail("the inputs may differ only on axis {}; received {} and {}", axis_, inputs.front(), input);
    }
    return {shape};
  }
  std::vector<Tensor> call_all(std::span<const Tensor> inputs, bool /*training*/) const override {
    return {ops::concatenate({inputs.begin(), inputs.end()}, axis_)};
  }

 private:
  int axis_;
  int rank_ = 0;
};

}  // namespace

Add::Add(const LayerOptions& options) : Layer(ElementwiseMerge("Add", ops::add, options)) {}
Subtract::Subtract(const LayerOptions& options)
    : Layer(ElementwiseMerge("Subtract", ops::subtract, options)) {}
Multiply::Multiply(const LayerOptions& options)
    : Layer(ElementwiseMerge("Multiply", ops::multiply, options)) {}
Average::Average(const LayerOptions& options) : Layer(ElementwiseMerge("Average", ops::add, options, true)) {}
Maximum::Maximum(const LayerOptions& options) : Layer(ElementwiseMerge("Maximum", ops::maximum, options)) {}
Minimum::Minimum(const LayerOptions& options) : Layer(ElementwiseMerge("Minimum", ops::minimum, options)) {}
Concatenate::Concatenate(const ConcatenateOptions& options) : Layer(ConcatenateLayer(options)) {}

Family merging_family() {
  return {{"Add", blank<Add>},
          {"Subtract", blank<Subtract>},
          {"Multiply", blank<Multiply>},
          {"Average", blank<Average>},
          {"Maximum", blank<Maximum>},
          {"Minimum", blank<Minimum>},
          {"Concatenate", blank<Concatenate>}};
}

}  // namespace spool::layers
