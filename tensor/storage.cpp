#include "spool/tensor/storage.hpp"

#include <vector>

#include "spool/tensor/locks.hpp"
#include "spool/tensor/pool_allocator.hpp"
#include "spool/tensor/xtensor_headers.hpp"

namespace spool::detail {
namespace {

constexpr std::size_t max_cached = 6;

// A few elements live inside the storage itself, which spares a scalar op the visit to the pool.
using SmallContainer = std::array<std::byte, 64>;
using PooledContainer = xt::uvector<std::byte, PoolAllocator<std::byte>>;

class DeviceStorage final : public Storage {
 public:
  DeviceStorage(std::size_t bytes, Device device)
      : Storage(device), free_(device.memory().free), buffer_(device.memory().allocate(device, bytes)) {}
  ~DeviceStorage() override { free_(device(), buffer_); }
  void* data() override { return buffer_; }

 private:
  decltype(DeviceMemory::free) free_;
  void* buffer_;
};

}  // namespace

struct Storage::Cache {
  struct Entry {
    const void* origin;
    Shape shape;
    CacheKey key;
    Cached value;
  };
  WorkMutex mutex;
  std::vector<Entry> entries;
};

Storage::Storage(Device device) : device_(device) {}
Storage::~Storage() = default;

std::shared_ptr<Storage> Storage::allocate(std::size_t bytes, Device device) {
  if (!device.is_cpu()) return std::make_shared<DeviceStorage>(bytes, device);
  if (bytes <= sizeof(SmallContainer)) return std::make_shared<StorageIn<SmallContainer>>();
  return std::make_shared<StorageIn<PooledContainer>>(bytes);
}

void Storage::reset_cache() {
  if (!cache_) cache_ = std::make_unique<Cache>();
  const std::lock_guard lock(cache_->mutex);
  if (cache_->entries.empty()) return;
  const std::lock_guard publishing(table_mutex);
  cache_->entries.clear();
}

Storage::Cached Storage::cached(const void* origin, const Shape& shape, const CacheKey& key,
                                const std::function<Cached()>& make) {
  if (!cache_) return make();
  const std::lock_guard lock(cache_->mutex);
  auto& entries = cache_->entries;
  for (const Cache::Entry& entry : entries) {
    if (entry.origin == origin && entry.key == key && entry.shape == shape) return entry.value;
  }
  Cache::Entry made{origin, shape, key, make()};
  const std::lock_guard publishing(table_mutex);
  if (entries.size() == max_cached) entries.erase(entries.begin());
  entries.push_back(std::move(made));
  return entries.back().value;
}

}  // namespace spool::detail
