#include "spool/layers/symbolic.hpp"

#include <algorithm>

#include "spool/layers/base/builtin.hpp"
#include "spool/layers/base/layer_state.hpp"

namespace spool {
namespace {

/// The dtype that carries an input of one of Keras's.
DType carrier_of(const std::string& dtype) {
  if (dtype == "bool") return DType::uint8;
  const bool is_integer = dtype.starts_with("int") || dtype.starts_with("uint");
  return is_integer && dtype != "uint8" ? DType::int32 : parse_dtype(dtype);
}

class InputLayer final : public layers::BuiltinLayer {
 public:
  InputLayer(const Shape& batch_shape, DType dtype, const std::string& name)
      : BuiltinLayer("InputLayer", LayerOptions{name}), batch_shape_(batch_shape), dtype_(to_string(dtype)) {
    state().role = detail::Role::input;
  }

  void validate() override {
    if (batch_shape_.empty() ||
        std::ranges::any_of(batch_shape_, [](Index size) { return size == 0 || size < None; })) {
      fail("each size must be positive or None; received {}", batch_shape_);
    }
    state().built = true;
  }

  void fields(Fields& field) override {
    field.required("batch_shape", batch_shape_);
    field("dtype", dtype_, [](std::string_view, const std::string& name) { carrier_of(name); });
    for (const char* key : {"sparse", "ragged", "optional"}) field.only(key, false);
  }

  Tensor call(const Tensor& x, bool /*training*/) const override { return x; }
  Shape output_shape(const Shape& /*input*/) const override { fail("starts a model, and takes no input"); }

  const Shape& batch_shape() const { return batch_shape_; }
  DType data_dtype() const { return carrier_of(dtype_); }

 private:
  Shape batch_shape_;
  std::string dtype_;  // as Keras names it
};

}  // namespace

const Shape& SymbolicTensor::shape() const { return call_->shapes.at(index_); }
DType SymbolicTensor::dtype() const { return call_->dtype; }

// Lets go of the calls upstream one at a time, since a long chain would otherwise overflow the stack.
LayerCall::~LayerCall() {
  std::vector<SymbolicTensor> pending = std::move(inputs);
  while (!pending.empty()) {
    const std::shared_ptr<const LayerCall> call = std::move(pending.back().call_);
    pending.pop_back();
    if (call.use_count() != 1) continue;
    std::vector<SymbolicTensor>& upstream = const_cast<LayerCall&>(*call).inputs;
    pending.insert(pending.end(), upstream.begin(), upstream.end());
    upstream.clear();
  }
}

std::vector<SymbolicTensor> detail::add_call(const Layer& layer, std::vector<SymbolicTensor> inputs,
                                             std::vector<Shape> output_shapes, DType dtype,
                                             std::optional<bool> training) {
  for (Shape known : output_shapes) {
    for (int axis = 0; axis < known.rank(); ++axis) known[axis] = std::max<Index>(known[axis], 1);
    in_layer(layer.base(), [&] { known.size(); });  // refuses more elements than a tensor can hold
  }
  const std::shared_ptr<LayerCall> call(
      new LayerCall{layer, std::move(inputs), std::move(output_shapes), dtype, training});
  const std::scoped_lock lock(table_mutex);
  auto& calls = layer.base().state().calls;
  while (!calls.empty() && calls.back().expired()) calls.pop_back();
  calls.push_back(call);
  std::vector<SymbolicTensor> outputs;
  for (std::size_t i = 0; i < call->shapes.size(); ++i) outputs.emplace_back(call, i);
  return outputs;
}

std::shared_ptr<const LayerCall> detail::first_call(const LayerBase& layer) {
  const std::scoped_lock lock(table_mutex);
  for (const std::weak_ptr<const LayerCall>& call : layer.state().calls) {
    if (std::shared_ptr<const LayerCall> live = call.lock()) return live;
  }
  return nullptr;
}

SymbolicTensor detail::input_tensor(const Layer& layer) {
  if (std::shared_ptr<const LayerCall> call = first_call(layer.base())) return {std::move(call), 0};
  const InputLayer& input = *layer.as<InputLayer>();
  return add_call(layer, {}, {input.batch_shape()}, input.data_dtype()).front();
}

namespace layers {

Input::Input(const Shape& shape, const InputOptions& options)
    : SymbolicTensor(
          detail::input_tensor(InputLayer(Shape{options.batch_size} + shape, options.dtype, options.name))) {}

Input::operator Layer() const { return call().layer; }

Family input_family() { return {InputLayer({None}, DType::float32, {})}; }

}  // namespace layers
}  // namespace spool
