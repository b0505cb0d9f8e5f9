#pragma once

// One GPU, as the CUDA runtime gives it. All its work goes in order through one queue, from any thread.

#include <cuda_runtime_api.h>

#include <array>
#include <atomic>
#include <vector>

#include "spool/kernels/cuda/backend.hpp"
#include "spool/kernels/cuda/queue.hpp"
#include "spool/tensor/locks.hpp"

namespace spool::kernels::cuda {

/// Throws unless a call of the runtime succeeded. `doing` ends the sentence "CUDA failed while ...".
void check(cudaError_t status, std::string_view doing);

/// The runtime keeps an error until it is fetched, and a library could take it for that of its next call.
inline void forget_error() { cudaGetLastError(); }

/// Makes `device` this thread's current GPU. No other thread uses it while the result lives.
[[nodiscard]] std::unique_lock<detail::WorkMutex> use(Device device);

// These two are for a thread that has the use of the device.
Queue& queue_of(Device device);
/// The stream, with all the queue's work on it.
cudaStream_t flushed_stream(Device device);

/// Adds a Launch to the device's queue. Its type and its bytes are its key, so what it does must follow from
/// the values that it has captured. What changes from step to step belongs in a DeviceArray.
template <class Closure>
void enqueue(Device device, const Closure& launch) {
  // Outside a union, GCC 12.2 clears bytes that are not padding if there is a long array of structs.
  union {
    Closure bytes;
  } key{launch};
#if __has_builtin(__builtin_clear_padding) && !defined(__CUDA_ARCH__)
  __builtin_clear_padding(&key);  // Stray bytes would make equal launches look new
#endif
  static char of_this_type = 0;
  const auto lock = use(device);
  Queue& queue = queue_of(device);
  queue.describe(&of_this_type);
  queue.describe(key);
  queue.add(launch);
}

/// Waits until the GPU has done all that it was given.
void synchronize(Device device);

inline detail::WorkMutex setup_mutex;

/// The one `State(device)`, which is made on first use. It is never destroyed, since a tensor may outlive
/// main. Once it exists, this takes no lock. Call it before use(), whose lock comes after `setup_mutex`.
template <class State>
State& state_of(Device device) {
  static constinit std::array<std::atomic<State*>, 256> states{};
  std::atomic<State*>& state = states[static_cast<std::size_t>(device.index())];
  if (state == nullptr) {
    const std::lock_guard lock(setup_mutex);
    if (state == nullptr) state = new State(device);
  }
  return *state;
}

/// Where a tensor's elements are in the GPU's memory, or null if it is undefined.
template <Element T>
const T* elements(const Tensor& x) {
  if (x.defined() && (x.device().is_cpu() || x.dtype() != dtype_of<T>))
    fail("a CUDA kernel for {} was given {} on {}", dtype_of<T>, x.dtype(), x.device());
  return static_cast<const T*>(x.address());
}
template <Element T>
Writable<T> writable(const Tensor& x) {
  return const_cast<T*>(elements<T>(x));
}

inline Tensor empty_like(const Tensor& x, const Shape& shape) {
  return Tensor::uninitialized(shape, x.dtype(), x.device());
}
inline Tensor empty_like(const Tensor& x) { return empty_like(x, x.shape()); }

/// An array of plain structs in a GPU's memory. It may end as soon as the work that uses it is queued.
template <class T>
class DeviceArray {
 public:
  DeviceArray(Device device, Index count)
      : bytes_(Tensor::uninitialized({count * Index{sizeof(T)}}, DType::uint8, device)) {}
  DeviceArray(Device device, const std::vector<T>& values) : DeviceArray(device, std::ssize(values)) {
    cuda::copy(device, bytes_.address(), Device(), values.data(), values.size() * sizeof(T));
  }

  const T* data() const { return writable().get(); }
  Writable<T> writable() const { return static_cast<T*>(bytes_.address()); }

 private:
  Tensor bytes_;
};

}  // namespace spool::kernels::cuda
