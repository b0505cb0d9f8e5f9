#pragma once

#include <cstddef>

namespace spool {

/// Bytes in the buffers of tensors and kernels.
struct MemoryUse {
  std::size_t live = 0;         ///< in use now
  std::size_t cached = 0;       ///< freed, and kept for the next step; at most about the peak of `live`
  std::size_t from_system = 0;  ///< the running total that the cache could not serve
};
MemoryUse memory_use();

/// Returns the cached buffers to the system, for a program that has finished a large job.
void release_cached_memory();

namespace detail {

/// A buffer aligned to a cache line. It is one that this thread freed lately if there is such a one.
void* allocate_buffer(std::size_t bytes);
void free_buffer(void* buffer, std::size_t bytes) noexcept;

}  // namespace detail
}  // namespace spool
