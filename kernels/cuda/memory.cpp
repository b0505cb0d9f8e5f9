#include "spool/kernels/cuda/memory.hpp"

#include <algorithm>
#include <limits>

#include "spool/kernels/cpu/threads/parallel.hpp"
#include "spool/kernels/cuda/gpu.hpp"

namespace spool::kernels::cuda {
namespace {

constexpr std::size_t block_size = 16 << 20;
constexpr Index staging_alignment = 128;
// Enough to fill the bus, and few enough to leave the GPU to the kernels beside them.
constexpr Index bus_threads = 16384;

/// One thread would take longer over a batch of pictures than the bus does.
void copy_on_host(const std::byte* source, std::byte* target, std::size_t bytes) {
  constexpr Index piece = 1 << 20;
  cpu::for_blocks(static_cast<Index>(bytes), piece, piece / 4,
                  [&](Index begin, Index end) { std::copy(source + begin, source + end, target + begin); });
}

}  // namespace

Buffers::Buffers(Device device, cudaStream_t stream, Queue& queue)
    : device_(device), stream_(stream), queue_(queue) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = device.index();
  check(cudaMemPoolCreate(&pool_, &properties), "making a memory pool");
  // Or else the pool would give its free memory back at the end of every step.
  std::uint64_t kept = std::numeric_limits<std::uint64_t>::max();
  check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept), "making a memory pool");
  std::size_t available = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&available, &total), "measuring its memory");
  max_resting_bytes_ = total / 256;
}

void* Buffers::allocate(std::size_t bytes) {
  end_rest();
  const auto lowest = [&](std::int64_t home) {
    const auto found = idle_.lower_bound({bytes, home, nullptr});
    return found != idle_.end() && found->size == bytes && found->home == home ? found : idle_.end();
  };
  auto chosen = lowest(++requests_);
  if (chosen == idle_.end()) chosen = lowest(0);
  if (chosen == idle_.end()) chosen = idle_.insert({bytes, 0, from_pool(bytes)}).first;
  void* const buffer = chosen->address;
  Lease& lease = live_[buffer];
  lease = {idle_.extract(chosen), requests_, waits_};
  live_bytes_ += bytes;
  peak_live_bytes_ = std::max(peak_live_bytes_, live_bytes_);
  return buffer;
}

void Buffers::release(void* buffer) noexcept {
  end_rest();
  Lease lease = std::move(live_.extract(buffer).mapped());
  Buffer& own = lease.node.value();
  live_bytes_ -= own.size;
  if (lease.waits != waits_) own.home = lease.request;
  if (own.home == 0) resting_bytes_ += own.size;
  (own.home == 0 ? resting_ : idle_).insert(std::move(lease.node));
}

void Buffers::end_rest() noexcept {
  if (rest_began_ == queue_.ended_runs() && resting_bytes_ <= max_resting_bytes_) return;
  idle_.merge(resting_);
  rest_began_ = queue_.ended_runs();
  resting_bytes_ = 0;
}

void Buffers::trim() {
  return_unused_to_pool();
  peak_live_bytes_ = live_bytes_;
  synchronize(device_);
  check(cudaMemPoolTrimTo(pool_, 0), "releasing memory");
}

spool::cuda::MemoryUse Buffers::use() const {
  std::uint64_t reserved = 0;
  check(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemCurrent, &reserved), "measuring its memory");
  return {live_bytes_, reserved};
}

std::uintptr_t Buffers::start_of(std::uintptr_t address) const {
  const auto next = sizes_.upper_bound(address);
  if (next == sizes_.begin()) return 0;
  const auto [start, size] = *std::prev(next);
  return address - start < size ? start : 0;
}

void* Buffers::from_pool(std::size_t bytes) {
  const auto in_use = cuda::use(device_);
  void* buffer = nullptr;
  const auto is_granted = [&] {
    const cudaError_t status = cudaMallocFromPoolAsync(&buffer, bytes, pool_, stream_);
    status == cudaErrorMemoryAllocation ? forget_error() : check(status, "allocating");
    return status == cudaSuccess;
  };
  // Sizes that never come again would pile up here, whereas the pool can cut them to any size.
  if (all_bytes_ > 3 * peak_live_bytes_ + 8 * max_resting_bytes_) return_unused_to_pool();
  if (!is_granted()) {
    trim();
    if (!is_granted())
      fail("{} is out of memory: {} bytes are needed, beside the {} in use. Try a smaller batch", device_,
           bytes, live_bytes_);
  }
  sizes_.emplace(reinterpret_cast<std::uintptr_t>(buffer), bytes);
  all_bytes_ += bytes;
  return buffer;
}

void Buffers::return_unused_to_pool() {
  queue_.forget();
  end_rest();
  while (!idle_.empty()) {
    const auto [bytes, home, buffer] = idle_.extract(idle_.begin()).value();
    sizes_.erase(reinterpret_cast<std::uintptr_t>(buffer));
    all_bytes_ -= bytes;
    check(cudaFreeAsync(buffer, stream_), "releasing memory");
  }
}

Staging::Staging(Device device, cudaStream_t stream, Queue& queue)
    : device_(device), stream_(stream), queue_(queue) {
  for (Block& block : blocks_) {
    check(cudaMallocHost(&block.memory, block_size), "locking pages of the host's memory");
    check(cudaEventCreateWithFlags(&block.was_read, cudaEventDisableTiming), "making an event");
  }
}

void Staging::upload(std::span<const std::byte> source, std::byte* target) {
  ++queue_.counts().uploads;
  while (!source.empty()) {
    const std::span<std::byte> staged = take(source.size());
    copy_on_host(source.data(), staged.data(), staged.size());
    copy_bytes(device_, staged, target, bus_threads);
    source = source.subspan(staged.size());
    target += staged.size();
  }
}

void Staging::download(const std::byte* source, std::span<std::byte> target) {
  while (!target.empty()) {
    const std::span<std::byte> staged = take(target.size());
    copy_bytes(device_, {source, staged.size()}, staged.data(), bus_threads);
    synchronize(device_);
    copy_on_host(staged.data(), target.data(), staged.size());
    source += staged.size();
    target = target.subspan(staged.size());
  }
}

std::span<std::byte> Staging::take(std::size_t bytes) {
  if (used_ == block_size) turn();
  const std::span room(static_cast<std::byte*>(blocks_[current_].memory) + used_,
                       std::min(bytes, block_size - used_));
  used_ += static_cast<std::size_t>(round_up(std::ssize(room), staging_alignment));
  return room;
}

void Staging::turn() {
  queue_.flush();
  check(cudaEventRecord(blocks_[current_].was_read, stream_), "copying to the GPU");
  current_ = (current_ + 1) % blocks_.size();
  check(cudaEventSynchronize(blocks_[current_].was_read), "waiting for the GPU");
  used_ = 0;
}

}  // namespace spool::kernels::cuda
