#include "spool/tensor/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <thread>
#include <vector>

#include "spool/tensor/locks.hpp"

#ifdef __GLIBC__
#include <malloc.h>
#endif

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

/// Large buffers bypass malloc, whose heaps would grow to hold them and keep the pages afterwards.
bool is_mapped(std::size_t bytes) { return pooled && bytes >= huge_page; }

void* system_allocate(std::size_t bytes) {
  void* buffer = nullptr;
  if (!is_mapped(bytes)) return posix_memalign(&buffer, cache_line, bytes) == 0 ? buffer : nullptr;

  buffer = mmap(nullptr, bytes + huge_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (buffer == MAP_FAILED) return nullptr;
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(buffer) % huge_page;
  std::byte* const aligned = static_cast<std::byte*>(buffer) + skipped;
  if (skipped > 0) munmap(buffer, skipped);
  munmap(aligned + bytes, huge_page - skipped);
#ifdef MADV_HUGEPAGE
  madvise(aligned, bytes, MADV_HUGEPAGE);
#endif
  return aligned;
}

void system_free(void* buffer, std::size_t bytes) {
  if (!is_mapped(bytes)) return std::free(buffer);
  munmap(buffer, bytes);
}

/// Keeps freed buffers, because fresh pages cost more than most ops that fill them.
class alignas(cache_line) BufferPool {
 public:
  BufferPool() { cached_.reserve(max_cached_buffers + 1); }

  void* take(std::size_t bytes) {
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
    use_.live -= bytes;
    use_.cached += bytes;
    cached_.push_back({buffer, bytes, std::this_thread::get_id()});
    trim(pooled ? use_.cached : 0);
  }

  void clear() {
    trim(0);
    peak_ = use_.live;
  }

  MemoryUse use() const { return use_; }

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
      system_free(kept->buffer, kept->bytes);
    }
    cached_.erase(cached_.begin(), kept);
  }

  std::vector<Cached> cached_;  // oldest first
  MemoryUse use_;
  std::size_t peak_ = 0;
};

/// The caller holds `buffer_mutex`. It is never destroyed, so that a user's static tensors may outlive all
/// else.
BufferPool& pool() {
  static auto* const instance = new BufferPool;
  return *instance;
}

}  // namespace

MemoryUse memory_use() {
  const std::lock_guard lock(detail::buffer_mutex);
  return pool().use();
}

void release_cached_memory() {
  {
    const std::lock_guard lock(detail::buffer_mutex);
    pool().clear();
  }
#ifdef __GLIBC__
  malloc_trim(0);  // free() alone keeps every page that lies below a live block
#endif
}

void* detail::allocate_buffer(std::size_t bytes) {
  const std::lock_guard lock(buffer_mutex);
  return pool().take(size_class(std::max<std::size_t>(bytes, 1)));
}

void detail::free_buffer(void* buffer, std::size_t bytes) noexcept {
  const std::lock_guard lock(buffer_mutex);
  pool().give(buffer, size_class(std::max<std::size_t>(bytes, 1)));
}

}  // namespace spool
