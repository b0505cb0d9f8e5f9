#pragma once

// A GPU's memory, and the way in and out of it. Both give a step the addresses that the step before had,
// which is what lets a Queue repeat it.

#include <array>
#include <map>
#include <set>
#include <span>

#include "spool/kernels/cuda/queue.hpp"

namespace spool::kernels::cuda {

/// Buffers from a stream-ordered pool. A released one is kept for the next request of its size.
///
/// That is safe at once, but its next user would have to wait for its last. So it first *rests* until the
/// queue's run ends. And a buffer that outlives a wait, as a moving mean does, would shift the addresses of
/// the next step. So it gets a *home*: from then on, it only serves the request of the same number.
class Buffers {
 public:
  Buffers(Device device, cudaStream_t stream, Queue& queue);

  void* allocate(std::size_t bytes);
  void release(void* buffer) noexcept;
  /// For when the GPU has done all that it was given.
  void rewind() { ++waits_, requests_ = 0; }
  /// Gives the driver all that is not in use. It waits for the GPU.
  void trim();
  spool::cuda::MemoryUse use() const;
  /// A FindBuffer.
  std::uintptr_t start_of(std::uintptr_t address) const;

 private:
  struct Buffer {
    auto operator<=>(const Buffer&) const = default;  // NOLINT(modernize-use-nullptr)

    std::size_t size;
    std::int64_t home;  ///< or 0
    void* address;
  };
  using BySize = std::set<Buffer>;
  struct Lease {
    BySize::node_type node;  ///< With it, the buffer can always be released
    std::int64_t request;
    std::int64_t waits;
  };

  void end_rest() noexcept;
  void* from_pool(std::size_t bytes);
  void return_unused_to_pool();

  Device device_;
  cudaStream_t stream_;
  Queue& queue_;
  cudaMemPool_t pool_ = nullptr;
  std::map<std::uintptr_t, std::size_t> sizes_;  // of all, by address
  std::unordered_map<void*, Lease> live_;
  BySize resting_;
  BySize idle_;
  std::int64_t waits_ = 0;
  std::int64_t requests_ = 0;    // since the last wait
  std::int64_t rest_began_ = 0;  // in the queue's count of runs
  std::size_t all_bytes_ = 0;
  std::size_t live_bytes_ = 0;
  std::size_t peak_live_bytes_ = 0;
  std::size_t resting_bytes_ = 0;
  std::size_t max_resting_bytes_ = 0;
};

/// A ring of page-locked blocks, which everything to and from the host goes through. A kernel does the
/// copying, since a graph loses several microseconds at each node of another kind.
class Staging {
 public:
  Staging(Device device, cudaStream_t stream, Queue& queue);

  /// Waits only if the GPU is a whole ring behind.
  void upload(std::span<const std::byte> source, std::byte* target);
  void download(const std::byte* source, std::span<std::byte> target);
  /// For when the GPU has done all that it was given.
  void rewind() { current_ = used_ = 0; }

 private:
  struct Block {
    void* memory = nullptr;
    cudaEvent_t was_read = nullptr;
  };

  /// Room for at most that many bytes.
  std::span<std::byte> take(std::size_t bytes);
  void turn();

  Device device_;
  cudaStream_t stream_;
  Queue& queue_;
  std::array<Block, 4> blocks_;
  std::size_t current_ = 0;
  std::size_t used_ = 0;
};

}  // namespace spool::kernels::cuda
