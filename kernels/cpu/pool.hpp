#pragma once

// Pooling of a few samples, for the kernels that fuse it. `winners` may be null.

#include "spool/kernels/pool.hpp"

namespace spool::kernels::cpu {

template <class T>
void pool_samples(const Pool& pool, const T* x, Index samples, T* y, T* winners);

template <class T>
void unpool_samples(const Pool& pool, const T* dy, Index samples, T* dx, const T* winners);

}  // namespace spool::kernels::cpu
