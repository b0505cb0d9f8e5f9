#pragma once

// The settings of the "cuda" devices. Linking spool::cuda is enough to use the devices themselves.

#include "spool/tensor/device.hpp"

namespace spool::cuda {

/// Lets float32 convolutions and matrix products use tensor cores, which round their factors to the 11
/// significant bits of TF32. It is off until this is called.
void allow_tf32(bool allowed);
bool tf32_is_allowed();

/// Lets a run of kernels that keeps repeating, such as a training step, start as one CUDA graph. It is on at
/// first. The results are the same either way.
void allow_graphs(bool allowed);
bool graphs_are_allowed();

/// How many kernels, calls of cuDNN and cuBLAS, and copies have started so far.
struct LaunchCounts {
  std::int64_t alone = 0;
  std::int64_t in_graphs = 0;
  std::int64_t uploads = 0;  ///< the copies from the host among them
};
LaunchCounts launch_counts(Device device);

/// Bytes of one GPU's memory.
struct MemoryUse {
  std::size_t live = 0;      ///< in tensors now
  std::size_t reserved = 0;  ///< taken from the driver: those, and what is kept for the next step
};
/// Waits for the device first.
MemoryUse memory_use(Device device);

/// Gives the driver back the memory that no tensor is using.
void release_cached_memory(Device device);

}  // namespace spool::cuda
