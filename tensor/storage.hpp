#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "spool/tensor/device.hpp"
#include "spool/tensor/shape.hpp"

namespace spool {

/// Tells apart the values that are cached with one tensor; see Tensor::cached.
using CacheKey = std::vector<Index>;

namespace detail {

/// Owns the elements that tensors share: an xtensor container, pooled or moved in by the user, or a
/// buffer on another device.
class Storage {
 public:
  using Cached = std::shared_ptr<const void>;

  explicit Storage(Device device = {});
  virtual ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  static std::shared_ptr<Storage> allocate(std::size_t bytes, Device device);
  virtual void* data() = 0;
  Device device() const { return device_; }

  /// Empties the cache, and turns it on. Only a sole owner may make the first call.
  void reset_cache();
  /// What `make` gives, or gave for the same key. Nothing is kept before the first reset_cache().
  Cached cached(const void* origin, const Shape& shape, const CacheKey& key,
                const std::function<Cached()>& make);

 private:
  struct Cache;
  std::unique_ptr<Cache> cache_;
  Device device_;
};

template <class Container>
class StorageIn final : public Storage {
 public:
  template <class... Args>
  explicit StorageIn(Args&&... arguments) : container_(std::forward<Args>(arguments)...) {}
  void* data() override { return container_.data(); }

 private:
  alignas(Container) alignas(double) Container container_;
};

}  // namespace detail
}  // namespace spool
