#include "spool/kernels/cuda/gpu.hpp"

#include "spool/kernels/cuda/memory.hpp"

namespace spool::kernels::cuda {
namespace {

cudaStream_t new_stream(Device device) {
  cudaStream_t stream = nullptr;
  check(cudaSetDevice(device.index()), "starting the GPU");
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  return stream;
}

struct Gpu {
  explicit Gpu(Device device)
      : stream(new_stream(device)),
        queue(stream, [this](std::uintptr_t address) { return buffers.start_of(address); }),
        buffers(device, stream, queue),
        staging(device, stream, queue) {}

  detail::WorkMutex mutex;  // guards the rest, and the handles of cuDNN and cuBLAS
  cudaStream_t stream;
  Queue queue;
  Buffers buffers;
  Staging staging;
};

/// use(), of a device that the user named.
auto use_named(std::string_view op, Device device) {
  if (!device_sums.serves(device)) fail("cuda::{}: needs a CUDA device; received {}", op, device);
  return use(device);
}

constinit std::atomic<bool> tf32 = false;
constinit std::atomic<bool> graphs = true;

}  // namespace

void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  forget_error();
  fail("CUDA failed while {}: {}", doing, cudaGetErrorString(status));
}

std::unique_lock<detail::WorkMutex> use(Device device) {
  std::unique_lock lock(state_of<Gpu>(device).mutex);
  check(cudaSetDevice(device.index()), "choosing the GPU");
  return lock;
}

Queue& queue_of(Device device) { return state_of<Gpu>(device).queue; }

cudaStream_t flushed_stream(Device device) {
  queue_of(device).flush();
  return state_of<Gpu>(device).stream;
}

void synchronize(Device device) {
  const auto lock = use(device);
  queue_of(device).wait();
  state_of<Gpu>(device).buffers.rewind();
  state_of<Gpu>(device).staging.rewind();
}

int device_count() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) return count;
  forget_error();
  fail(R"(cannot use the device "cuda": {})",
       status == cudaErrorInsufficientDriver
           ? fmt::format("there is no NVIDIA driver, or it is too old for CUDA {}", CUDART_VERSION / 1000)
           : cudaGetErrorString(status));
}

void* allocate(Device device, std::size_t bytes) {
  if (bytes == 0) return nullptr;
  Gpu& gpu = state_of<Gpu>(device);
  const std::lock_guard lock(gpu.mutex);
  return gpu.buffers.allocate(bytes);
}

void release(Device device, void* buffer) noexcept {
  if (buffer == nullptr) return;
  Gpu& gpu = state_of<Gpu>(device);
  const std::lock_guard lock(gpu.mutex);
  gpu.buffers.release(buffer);
}

void copy(Device to, void* target, Device from, const void* source, std::size_t bytes) {
  const std::span given(static_cast<const std::byte*>(source), bytes);
  const std::span room(static_cast<std::byte*>(target), bytes);
  if (from.is_cpu()) {
    const auto lock = use(to);
    state_of<Gpu>(to).staging.upload(given, room.data());
  } else if (to.is_cpu()) {
    const auto lock = use(from);
    state_of<Gpu>(from).staging.download(given.data(), room);
  } else if (to == from) {
    copy_bytes(to, given, room.data());
  } else {  // One GPU cannot reach another's pool.
    std::vector<std::byte> on_host(bytes);
    cuda::copy(Device(), on_host.data(), from, source, bytes);
    cuda::copy(to, target, Device(), on_host.data(), bytes);
  }
}

}  // namespace spool::kernels::cuda

namespace spool::cuda {

using namespace kernels::cuda;

void allow_tf32(bool allowed) { tf32 = allowed; }
bool tf32_is_allowed() { return tf32; }

void allow_graphs(bool allowed) { graphs = allowed; }
bool graphs_are_allowed() { return graphs; }

LaunchCounts launch_counts(Device device) {
  const auto lock = use_named("launch_counts", device);
  return queue_of(device).counts();
}

MemoryUse memory_use(Device device) {
  const auto lock = use_named("memory_use", device);
  synchronize(device);
  return state_of<Gpu>(device).buffers.use();
}

void release_cached_memory(Device device) {
  const auto lock = use_named("release_cached_memory", device);
  state_of<Gpu>(device).buffers.trim();
}

}  // namespace spool::cuda
