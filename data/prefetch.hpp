#pragma once

#include "spool/data/dataset.hpp"

namespace spool::detail {

/// The same batches as `source`, made up to `depth` ahead on a thread that ends with the result. An exception
/// reaches the caller in its turn, after the batches before it.
Generator prefetched(Generator source, int depth);

}  // namespace spool::detail
