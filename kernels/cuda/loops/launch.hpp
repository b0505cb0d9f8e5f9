#pragma once

// The two ways to start a kernel of spool's own. Neither has atomics, so the order of the threads cannot
// matter: results repeat, and a host that runs them in turn gets what a GPU gets.

#include <cmath>
#include <limits>

#include "spool/kernels/cuda/gpu.hpp"

/// Marks a function or lambda that runs on the GPU.
#ifdef __CUDACC__
#define SPOOL_GPU __device__
#else
#define SPOOL_GPU
#endif

// The instance of a function template for a dtype. nvcc allows no kernel inside visit's generic lambda.
#define SPOOL_FOR_FLOAT(dtype, name) ((dtype) == DType::float32 ? name<float> : name<double>)
#define SPOOL_FOR_ANY(dtype, name) spool::visit(dtype, []<class T>(T) { return &name<T>; })

namespace spool::kernels::cuda {

inline constexpr int max_block = 512;

#ifdef __CUDACC__

template <class Body>
__global__ void each_kernel(Index count, const __grid_constant__ Body body) {
  const Index i = Index{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) body(i);
}

template <class State, class Body>
__global__ __launch_bounds__(max_block) void block_kernel(const __grid_constant__ Body body) {
  alignas(State) __shared__ std::byte shared[max_block * sizeof(State)];
  body(blockIdx.x, reinterpret_cast<State*>(shared), [](const auto& step) {
    step(static_cast<int>(threadIdx.x));
    __syncthreads();
  });
}

template <class Kernel, class... Arguments>
cudaError_t start_kernel(cudaStream_t stream, Index blocks, int threads, Kernel kernel,
                         const Arguments&... arguments) {
  const cudaLaunchConfig_t grid{static_cast<unsigned>(blocks), static_cast<unsigned>(threads), 0, stream};
  return cudaLaunchKernelEx(&grid, kernel, arguments...);
}

template <class Body>
cudaError_t start_each(cudaStream_t stream, Index count, const Body& body) {
  constexpr int threads = 256;
  return start_kernel(stream, ceil_div(count, threads), threads, each_kernel<Body>, count, body);
}

template <class State, class Body>
cudaError_t start_blocks(cudaStream_t stream, Index count, int threads, const Body& body) {
  return start_kernel(stream, count, threads, block_kernel<State, Body>, body);
}

#else  // The tests' build, whose "GPU" is the host

template <class Body>
cudaError_t start_each(cudaStream_t stream, Index count, const Body& body) {
  static_assert(std::is_trivially_copyable_v<Body>, "a GPU gets only the bytes of what a kernel captures");
  return launch_on_host(stream, [=] {
    for (Index i = 0; i < count; ++i) body(i);
  });
}

template <class State, class Body>
cudaError_t start_blocks(cudaStream_t stream, Index count, int threads, const Body& body) {
  return start_each(stream, count, [=](Index block) {
    std::vector<State> shared(static_cast<std::size_t>(threads));
    body(block, shared.data(), [&](const auto& step) {
      for (int thread = 0; thread < threads; ++thread) step(thread);
    });
  });
}

#endif

/// Puts `body(i)`, for each i below `count`, in the device's queue. The calls share nothing.
template <class Body>
void for_each(Device device, Index count, const Body& body) {
  if (count == 0) return;
  enqueue(device, [=](cudaStream_t stream) { check(start_each(stream, count, body), "starting a kernel"); });
}

/// The same for `body(block, shared, each_thread)`, where `shared` has a State for each of a block's
/// `threads`. `each_thread(step)` calls `step(thread)` for them all, and then waits for them all.
template <class State, class Body>
void for_each_block(Device device, Index count, int threads, const Body& body) {
  if (count == 0) return;
  enqueue(device, [=](cudaStream_t stream) {
    check(start_blocks<State>(stream, count, threads, body), "starting a kernel");
  });
}

template <class T>
inline constexpr T infinity = std::numeric_limits<T>::infinity();

/// False for an integer.
template <class T>
SPOOL_GPU bool is_nan(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::isnan(x);
  } else {
    return false;
  }
}

}  // namespace spool::kernels::cuda
