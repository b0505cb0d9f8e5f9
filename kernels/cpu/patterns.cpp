// The chains of ops that the CPU fuses.

#include "spool/kernels/cpu/backend.hpp"

namespace spool::kernels::cpu {
namespace {

template <Primitive::Kind... Kinds>
bool is(const Primitive& op) {
  return ((op.kind == Kinds) || ...);
}

using enum Primitive::Kind;
constexpr auto linear = is<conv, dense>;

bool moving_norm(const Primitive& op) { return op.kind == batch_norm && !op.batch_statistics; }
bool measuring_norm(const Primitive& op) { return op.kind == batch_norm && op.batch_statistics; }

/// An activation that needs no copy of its input for the backward pass.
bool keeps_no_input(const Primitive& op) { return op.kind == activation && slope_from_output(op.function); }

/// ReLU or ReLU6.
bool clamp(const Primitive& op) {
  return op.kind == activation && op.function.function == Function::relu && op.function.alpha == 0;
}

constexpr Pattern::Element maybe(bool (*accepts)(const Primitive&)) { return {accepts, true}; }

// clang-format off
const std::vector<Pattern> cpu_patterns{
    // At inference a batch norm is a scale and a bias in the product's store.
    {Pattern::epilogue, false, {{is<conv>}}, {}, {maybe(moving_norm), maybe(is<add>), maybe(is<activation>), maybe(is<pool>)}},
    {Pattern::epilogue, false, {{is<dense>}}, {}, {maybe(moving_norm), maybe(is<add>), maybe(is<activation>)}},
    {Pattern::epilogue, true, {{is<conv>}}, {}, {maybe(keeps_no_input), maybe(is<pool>)}},
    {Pattern::epilogue, true, {{is<dense>}}, {}, {maybe(keeps_no_input)}},
    // A convolution normalizes its input as it reads it, so only the last norm's result is stored.
    {Pattern::normalize, true, {maybe(linear), {is<batch_norm>}}, {maybe(clamp), {linear}, {measuring_norm}}, {maybe(is<add>), maybe(clamp)}},
};
// clang-format on

}  // namespace

const std::vector<Pattern>& patterns() { return cpu_patterns; }

}  // namespace spool::kernels::cpu
