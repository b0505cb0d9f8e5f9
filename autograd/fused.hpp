#pragma once

#include "spool/autograd/record.hpp"

namespace spool {

/// Runs an op that has kernels of its own for both passes. `inputs` may hold undefined tensors.
///
/// - `forward(tracked)` gives a pair: the output, and what `backward` needs if a tape tracks the op.
/// - `backward(saved, dy, needs)` gives a gradient for each input.
/// - `composed()` gives the output by plain ops. It is the op's specification, and runs in its place for a
///   second tape, to which `saved` would look constant, and for the gradient checker, which pins choices.
template <class Forward, class Backward, class Composed>
Tensor fused_op(std::string_view name, std::span<const TensorRef> inputs, const Forward& forward,
                Backward backward, const Composed& composed) {
  if (needs_composed_fallback()) return composed();
  const bool tracked = detail::is_tracked(inputs);
  auto [y, saved] = forward(tracked);
  if (!tracked) return y;
  detail::record(y, inputs,
                 [name, backward, saved = std::move(saved),
                  read = std::vector<Tensor>(inputs.begin(), inputs.end())](const Tensor& dy, Needs needs) {
                   Gradients gradients = backward(saved, dy, needs);
                   if (recording_tapes() == 0) return gradients;
                   for (const Tensor& input : read)
                     gradients = not_differentiable(name, std::move(gradients), {dy, input});
                   return gradients;
                 });
  return y;
}

}  // namespace spool
