#pragma once

#include "spool/tensor/memory.hpp"

namespace spool::detail {

/// Gives a container its memory from the tensors' pool.
template <class T>
struct PoolAllocator {
  using value_type = T;

  PoolAllocator() = default;
  template <class Other>
  PoolAllocator(const PoolAllocator<Other>&) {}

  T* allocate(std::size_t count) { return static_cast<T*>(allocate_buffer(count * sizeof(T))); }
  void deallocate(T* buffer, std::size_t count) noexcept { free_buffer(buffer, count * sizeof(T)); }
  bool operator==(const PoolAllocator&) const = default;
};

}  // namespace spool::detail
