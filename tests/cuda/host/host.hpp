#pragma once

// Stand-ins for NVIDIA's libraries, which make the host two "GPUs".
//
// They are as strict as the manuals allow. Work waits on its stream until the host waits for it, new memory
// holds NaN, and each address must lie in a live buffer of the current device.

#include <cuda_runtime_api.h>

#include <bit>
#include <cstdint>
#include <functional>
#include <span>

namespace spool::test::host {

// For the tests.

/// What cudaGetDeviceCount reports.
inline cudaError_t driver_status = cudaSuccess;
/// Allocations fail once this has counted down to 0. A negative count stays.
inline std::int64_t allocations_left = -1;
/// How often the host has waited for a whole stream.
inline std::int64_t waits = 0;
/// Whether a kernel may be started while its stream is being captured.
inline bool kernels_can_be_captured = true;
/// How NCCL sums over the ranks. By default there is one.
inline std::function<void(std::span<double>)> sum_over_ranks = [](std::span<double>) {};
inline std::int64_t nccl_sums = 0;

// For the stand-ins.

int current_device();
/// Whether the stream is one of the current device's.
bool is_current(cudaStream_t stream);
bool is_capturing(cudaStream_t stream);
/// Whether these bytes lie within one live buffer of the current device.
bool is_on_device(const void* first, std::int64_t bytes);
void enqueue(cudaStream_t stream, std::function<void()> work);

/// What a tensor core keeps of a factor.
inline double as_tf32(double x) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(static_cast<float>(x)) & 0xFFFFE000);
}
inline double as_bfloat16(double x) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(static_cast<float>(x)) & 0xFFFF0000);
}

}  // namespace spool::test::host
