#include "spool/tensor/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <new>
#include <thread>
#include <vector>

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define SPOOL_EXACT_BUFFERS
#endif
#endif

namespace spool {
namespace {

// AddressSanitizer sees overruns only in buffers that are neither rounded up nor reused.
#if defined(__SANITIZE_ADDRESS__) || defined(SPOOL_EXACT_BUFFERS)
constexpr bool pooled = false;
#else
constexpr bool pooled = true;
#endif

constexpr std::size_t cache_line = 64;
constexpr std::size_t huge_page = std::size_t{2} << 20;
constexpr std::size_t spare_bytes = std::size_t{16} << 20;
constexpr std::size_t max_cached_buffers = 1024;

/// Rounds up to one of four sizes in each power of two, so that similar shapes share buffers.
std::size_t size_class(std::size_t bytes) {
  if (!pooled) return bytes;
  const std::size_t step = std::max(cache_line, std::bit_floor(bytes) / 4);
  return (bytes + step - 1) / step * step;
}

void* system_allocate(std::size_t bytes) {
  void* buffer = nullptr;
  const bool huge = pooled && bytes >= huge_page;
  if (posix_memalign(&buffer, huge ? huge_page : cache_line, bytes) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
  if (huge) madvise(buffer, bytes, MADV_HUGEPAGE);
#endif
  return buffer;
}

/// Keeps freed buffers, because fresh pages cost more than most ops that fill them.
class BufferPool {
 public:
  BufferPool() { cached_.reserve(max_cached_buffers + 1); }

  void* take(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    void* buffer = reuse(bytes);
    if (buffer == nullptr) {
      const std::size_t needed = use_.live + bytes;
      const std::size_t peak = std::max(peak_, needed);
      trim(peak + peak / 2 + spare_bytes - needed);
      while ((buffer = system_allocate(bytes)) == nullptr) {
        if (use_.cached == 0) throw std::bad_alloc();
        trim(0);  // under a memory limit, the cache gives way
      }
      use_.from_system += bytes;
    }
    use_.live += bytes;
    peak_ = std::max(peak_, use_.live);
    return buffer;
  }

  void give(void* buffer, std::size_t bytes) noexcept {
    const std::lock_guard lock(mutex_);
    use_.live -= bytes;
    use_.cached += bytes;
    cached_.push_back({buffer, bytes, std::this_thread::get_id()});
    trim(pooled ? use_.cached : 0);
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    trim(0);
    peak_ = use_.live;
  }

  MemoryUse use() {
    const std::lock_guard lock(mutex_);
    return use_;
  }

 private:
  struct Cached {
    void* buffer;
    std::size_t bytes;
    std::thread::id freed_by;
  };

  /// The newest buffer of this size, and this thread's if it has one: that one is still in its cache.
  void* reuse(std::size_t bytes) {
    const auto newest = [&](auto matches) { return std::find_if(cached_.rbegin(), cached_.rend(), matches); };
    const std::thread::id self = std::this_thread::get_id();
    auto found = newest([&](const Cached& each) { return each.bytes == bytes && each.freed_by == self; });
    if (found == cached_.rend()) found = newest([&](const Cached& each) { return each.bytes == bytes; });
    if (found == cached_.rend()) return nullptr;
    void* buffer = found->buffer;
    cached_.erase(std::next(found).base());
    use_.cached -= bytes;
    return buffer;
  }

  /// Frees the oldest buffers until at most `bytes` are cached.
  void trim(std::size_t bytes) {
    auto kept = cached_.begin();
    for (; use_.cached > bytes || cached_.end() - kept > std::ptrdiff_t{max_cached_buffers}; ++kept) {
      use_.cached -= kept->bytes;
      std::free(kept->buffer);
    }
    cached_.erase(cached_.begin(), kept);
  }

  std::mutex mutex_;
  std::vector<Cached> cached_;  // oldest first
  MemoryUse use_;
  std::size_t peak_ = 0;
};

// Never destroyed, so that a user's static tensors may outlive everything else.
BufferPool& pool() {
  static auto* const instance = new BufferPool;
  return *instance;
}

}  // namespace

MemoryUse memory_use() { return pool().use(); }

void release_cached_memory() { pool().clear(); }

void* detail::allocate_buffer(std::size_t bytes) {
  return pool().take(size_class(std::max<std::size_t>(bytes, 1)));
}

void detail::free_buffer(void* buffer, std::size_t bytes) noexcept {
  pool().give(buffer, size_class(std::max<std::size_t>(bytes, 1)));
}

}  // namespace spool
