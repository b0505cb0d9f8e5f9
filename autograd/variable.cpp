#include "spool/autograd/variable.hpp"

#include "spool/autograd/tape.hpp"

namespace spool {
namespace {

Tensor copy_of(const Tensor& tensor) {
  Tensor copy = Tensor::uninitialized(tensor.shape(), tensor.dtype());
  std::ranges::copy(tensor.bytes(), copy.mutable_bytes().begin());
  return copy;
}

}  // namespace

Variable::Variable(const Tensor& initial, VariableOptions options)
    : state_(std::make_shared<State>(State{{}, std::move(options.name)})) {
  if (!initial.defined()) fail(R"(Variable "{}": the initial value is an undefined tensor)", name());
  adopt(copy_of(initial));
  set_trainable(options.trainable);
}

Tensor Variable::value() const {
  return detail::tracing == nullptr ? state().value.detached() : stop_gradient(*this);
}

void Variable::set_trainable(bool trainable) const {
  state().value.trainable_ = trainable && is_float(dtype());
}

void Variable::assign(const Tensor& value) const {
  if (!value.defined() || value.shape() != shape() || value.dtype() != dtype()) {
    fail(R"(Variable "{}": a new value must be {} of shape {}; received {} of shape {})", name(), dtype(),
         shape(), value.dtype(), value.shape());
  }
  adopt(copy_of(value));
}

Tensor& Variable::overwrite() const {
  const Tensor& value = state().value;
  adopt(value.storage_.use_count() == 1 ? value.detached() : copy_of(value));
  return state_->value;
}

Variable::State& Variable::state() const {
  if (!defined()) fail("the Variable is undefined; give it an initial value, or build its layer first");
  return *state_;
}

// Each value has a new id, so that a tape never takes an older reading for the current one.
void Variable::adopt(Tensor value) const {
  value.trainable_ = trainable();
  if (state_->value.defined()) state_->value.storage_->reset_forms();  // or a snapshot would keep them alive
  value.storage_->reset_forms();
  state_->value = std::move(value);
}

}  // namespace spool
