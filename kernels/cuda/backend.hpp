#pragma once

// Declares the GPU's function for each entry of the table.

#include "spool/kernels/backend.hpp"
#include "spool/kernels/device_sums.hpp"

namespace spool::kernels::cuda {

#define SPOOL_DECLARE(name, ...) std::remove_pointer_t<decltype(Backend::name)> name;
SPOOL_KERNELS(SPOOL_DECLARE, SPOOL_DECLARE)
SPOOL_DECLARE(device_count)
SPOOL_DECLARE(allocate)
SPOOL_DECLARE(copy)
#undef SPOOL_DECLARE

void release(Device device, void* buffer) noexcept;
AllReduce connect(Device device, int rank, int size, const DeviceSums::Broadcast& broadcast);

// What the entries share.

/// Only the fused forms that this back end's patterns give rise to are built.
inline void require_listed(bool is_listed) {
  if (!is_listed) fail("the CUDA back end was given a fused form that its patterns do not list");
}

/// Tensor::full, without a copy from the host.
Tensor filled(const Shape& shape, double value, DType dtype, Device device);

/// A copy by a kernel of at most that many threads. Either side may be page-locked memory of the host's.
void copy_bytes(Device device, std::span<const std::byte> source, std::byte* target,
                Index threads = max_elements);

/// For each group, a matrix with a row for each window of `x`: (groups, windows, taps * a group's channels).
Tensor patches(const Conv& conv, const Tensor& x);
/// Adds each entry of such matrices to the input cell that it stands for.
Tensor patches_adjoint(const Conv& conv, const Tensor& matrices);

/// Applies an epilogue's scale, bias, residual and activation to `y`, in place.
void finish(const ConvEpilogue& epilogue, Tensor& y);

}  // namespace spool::kernels::cuda
