#include "spool/tensor/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <thread>
#include <utility>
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
constexpr std::size_t page = std::size_t{64} << 10;  // a multiple of every system's
constexpr std::size_t huge_page = std::size_t{2} << 20;
constexpr std::size_t max_small_bytes = pooled ? std::size_t{512} << 10 : 0;
constexpr std::size_t spare_bytes = std::size_t{16} << 20;
constexpr std::size_t max_cached_buffers = 1024;

/// Large buffers bypass malloc, whose heaps would grow to hold them and keep the pages afterwards. Being
/// plain ranges of pages, they can be split and joined.
bool is_mapped(std::size_t bytes) { return pooled && bytes > max_small_bytes; }

/// `alignment` is a power of two, which spares each allocation the division in round_up.
std::size_t align_up(std::size_t bytes, std::size_t alignment) {
  return (bytes + alignment - 1) & -alignment;
}

/// A small buffer has one of four sizes in each power of two, so that similar shapes share buffers.
std::size_t size_class(std::size_t bytes) {
  if (!pooled) return bytes;
  return align_up(bytes, is_mapped(bytes) ? page : std::max(cache_line, std::bit_floor(bytes) / 4));
}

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

/// The last two buffers of each small size that a thread has freed. Kernels take and free such buffers all
/// the time, and a lock that the threads shared would cost more than many of those kernels.
class alignas(cache_line) Shelf {
 public:
  /// Null if there is none.
  void* take(std::size_t bytes) {
    for (std::atomic<void*>& slot : slots_of(bytes)) {
      if (void* buffer = slot.exchange(nullptr)) return buffer;
    }
    return nullptr;
  }

  /// Returns the buffer that had to make room, or null.
  void* put(void* buffer, std::size_t bytes) {
    for (std::atomic<void*>& slot : slots_of(bytes)) {
      if (buffer != nullptr) buffer = slot.exchange(buffer);
    }
    return buffer;
  }

  /// Calls `visit(slot, bytes)` for each slot that holds a buffer.
  template <class Visit>
  void for_each(const Visit& visit) {
    for (std::size_t bytes = cache_line; bytes <= max_small_bytes; bytes = size_class(bytes + 1)) {
      for (std::atomic<void*>& slot : slots_of(bytes)) {
        if (slot != nullptr) visit(slot, bytes);
      }
    }
  }

 private:
  using Slots = std::array<std::atomic<void*>, 2>;
  Slots& slots_of(std::size_t bytes) {
    const auto power = static_cast<std::size_t>(std::bit_width(bytes)) - 1;
    return slots_[4 * power + (bytes >> (power - 2) & 3)];
  }
  std::array<Slots, 4 * 20> slots_{};
};

constinit std::array<Shelf, 64> shelves;

/// Past the number of shelves, threads share them, which is safe.
Shelf& own_shelf() {
  static constinit std::atomic<std::size_t> threads = 0;
  thread_local constinit Shelf* own = nullptr;
  return *(own ? own : own = &shelves[threads++ % shelves.size()]);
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
      const std::size_t whole = is_mapped(bytes) ? align_up(bytes, huge_page) : bytes;
      while ((buffer = system_allocate(whole)) == nullptr) {
        empty_shelves();
        if (use_.cached == 0) throw std::bad_alloc();
        trim(0);  // under a memory limit, the cache gives way
      }
      use_.from_system += whole;
      if (whole > bytes) keep({static_cast<std::byte*>(buffer) + bytes, whole - bytes, true});
    }
    use_.live += bytes;
    peak_ = std::max(peak_, use_.live);
    return buffer;
  }

  void give(void* buffer, std::size_t bytes) noexcept {
    use_.live -= bytes;
    keep({static_cast<std::byte*>(buffer), bytes, is_mapped(bytes)});
  }

  void clear() {
    empty_shelves();
    trim(0);
    peak_ = use_.live;
  }

  MemoryUse use() const {
    MemoryUse use = use_;
    for (Shelf& shelf : shelves) {
      shelf.for_each([&](const std::atomic<void*>& /*slot*/, std::size_t bytes) {
        use.live -= std::min(use.live, bytes);
        use.cached += bytes;
      });
    }
    return use;
  }

 private:
  struct Cached {
    std::byte* buffer;
    std::size_t bytes;
    bool is_mapped;
    std::thread::id freed_by = std::this_thread::get_id();
  };

  /// Joins a range of pages with its neighbours.
  void keep(Cached freed) {
    use_.cached += freed.bytes;
    if (freed.is_mapped) {
      std::erase_if(cached_, [&](const Cached& each) {
        if (!each.is_mapped ||
            (each.buffer + each.bytes != freed.buffer && freed.buffer + freed.bytes != each.buffer))
          return false;
        freed.buffer = std::min(freed.buffer, each.buffer);
        freed.bytes += each.bytes;
        return true;
      });
    }
    cached_.push_back(freed);
    trim(pooled ? use_.cached : 0);
  }

  void empty_shelves() {
    for (Shelf& shelf : shelves) {
      shelf.for_each([&](std::atomic<void*>& slot, std::size_t bytes) {
        if (void* buffer = slot.exchange(nullptr)) give(buffer, bytes);
      });
    }
  }

  /// Of the buffers that fit, it prefers this thread's, which are still in its cache, then small and new
  /// ones.
  void* reuse(std::size_t bytes) {
    const auto rank = [self = std::this_thread::get_id()](const Cached& each) {
      return std::pair(each.freed_by != self, each.bytes);
    };
    auto found = cached_.rend();
    for (auto each = cached_.rbegin(); each != cached_.rend(); ++each) {
      const bool fits = each->is_mapped ? is_mapped(bytes) && each->bytes >= bytes : each->bytes == bytes;
      if (fits && (found == cached_.rend() || rank(*each) < rank(*found))) found = each;
      if (fits && rank(*each) == std::pair(false, bytes)) break;
    }
    if (found == cached_.rend()) return nullptr;
    void* const buffer = std::exchange(found->buffer, found->buffer + bytes);
    if ((found->bytes -= bytes) == 0) cached_.erase(std::next(found).base());
    use_.cached -= bytes;
    return buffer;
  }

  /// Frees the oldest buffers until at most `bytes` are cached.
  void trim(std::size_t bytes) {
    auto kept = cached_.begin();
    for (; use_.cached > bytes || cached_.end() - kept > std::ptrdiff_t{max_cached_buffers}; ++kept) {
      use_.cached -= kept->bytes;
      kept->is_mapped ? static_cast<void>(munmap(kept->buffer, kept->bytes)) : std::free(kept->buffer);
    }
    cached_.erase(cached_.begin(), kept);
  }

  std::vector<Cached> cached_;  // oldest first
  MemoryUse use_;               // in which the buffers on the shelves count as live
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
  bytes = size_class(std::max<std::size_t>(bytes, 1));
  if (void* buffer = bytes <= max_small_bytes ? own_shelf().take(bytes) : nullptr) return buffer;
  const std::lock_guard lock(buffer_mutex);
  return pool().take(bytes);
}

void detail::free_buffer(void* buffer, std::size_t bytes) noexcept {
  bytes = size_class(std::max<std::size_t>(bytes, 1));
  if (bytes <= max_small_bytes) buffer = own_shelf().put(buffer, bytes);
  if (buffer == nullptr) return;
  const std::lock_guard lock(buffer_mutex);
  pool().give(buffer, bytes);
}

}  // namespace spool
