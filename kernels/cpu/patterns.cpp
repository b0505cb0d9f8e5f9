// The chains of ops that the CPU fuses.

#include "spool/kernels/cpu/backend.hpp"

namespace spool::kernels::cpu {
namespace {

bool convolution(const Primitive& op) { return op.kind == Primitive::conv; }
bool dense(const Primitive& op) { return op.kind == Primitive::dense; }
bool linear(const Primitive& op) { return convolution(op) || dense(op); }
bool add(const Primitive& op) { return op.kind == Primitive::add; }
bool pooling(const Primitive& op) { return op.kind == Primitive::pool; }
bool activation(const Primitive& op) { return op.kind == Primitive::activation; }
bool norm(const Primitive& op) { return op.kind == Primitive::batch_norm; }
bool moving_norm(const Primitive& op) { return norm(op) && !op.batch_statistics; }
bool measuring_norm(const Primitive& op) { return norm(op) && op.batch_statistics; }

/// An activation that needs no copy of its input for the backward pass.
bool keeps_no_input(const Primitive& op) { return activation(op) && slope_from_output(op.function); }

/// ReLU or ReLU6.
bool clamp(const Primitive& op) {
  return activation(op) && op.function.function == Function::relu && op.function.alpha == 0;
}

constexpr Pattern::Element maybe(bool (*accepts)(const Primitive&)) { return {accepts, true}; }

// clang-format off
const std::vector<Pattern> cpu_patterns{
    // At inference a batch norm is a scale and a bias in the product's store.
    {Pattern::epilogue, false, {{convolution}}, {}, {maybe(moving_norm), maybe(add), maybe(activation), maybe(pooling)}},
    {Pattern::epilogue, false, {{dense}}, {}, {maybe(moving_norm), maybe(add), maybe(activation)}},
    {Pattern::epilogue, true, {{convolution}}, {}, {maybe(keeps_no_input), maybe(pooling)}},
    {Pattern::epilogue, true, {{dense}}, {}, {maybe(keeps_no_input)}},
    // A convolution normalizes its input as it reads it, so only the last norm's result is stored.
    {Pattern::normalize, true, {maybe(linear), {norm}}, {maybe(clamp), {linear}, {measuring_norm}}, {maybe(add), maybe(clamp)}},
};
// clang-format on

}  // namespace

const std::vector<Pattern>& patterns() { return cpu_patterns; }

}  // namespace spool::kernels::cpu
