#pragma once

#include "spool/training/compiled.hpp"

namespace spool {

/// Refuses a weight among `suspects` that the loss depends on but gives no gradient, because a user's layer
/// or loss computes off the tape. The error names both. A weight behind a stop_gradient passes, and so does
/// one that the loss does not depend on. This runs the model on `batch`, and leaves it as it was.
void refuse_cut_weights(const Model& model, const Compiled& compiled, const Batch& batch,
                        const std::vector<Variable>& suspects);

}  // namespace spool
