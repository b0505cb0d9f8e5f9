#pragma once

#include "spool/models/plan.hpp"

namespace spool {

/// Refuses a model that runs, but whose training would go wrong unseen. `plan` is the one for logits.
void refuse_to_train_mistakes(const Graph& graph, const Plan& plan);

}  // namespace spool
