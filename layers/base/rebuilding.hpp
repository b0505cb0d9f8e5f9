#pragma once

#include "spool/layers/layer.hpp"

namespace spool::detail {

/// Refuses a user's layer that would compute something else after a save and a load, as it does when
/// fields() leaves out an option. The layer is rebuilt as loading would, and both are run on random inputs.
///
/// A class that is neither registered nor made from numbers alone cannot be rebuilt here, and passes.
void check_rebuilds(const Layer& layer);

}  // namespace spool::detail
