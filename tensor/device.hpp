#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "spool/tensor/error.hpp"

namespace spool {

struct DeviceMemory;

/// Where a tensor's elements lie, and where ops on it run: "cpu", "cuda", "cuda:1".
class Device {
 public:
  /// The CPU.
  constexpr Device() = default;
  /// A back end's name, and after a colon which of its devices; the first if none is given. One that this
  /// program lacks is an error.
  Device(std::string_view name);
  Device(const char* name) : Device(std::string_view(name)) {}
  Device(const std::string& name) : Device(std::string_view(name)) {}

  bool is_cpu() const { return kind_ == 0; }
  int index() const { return index_; }
  /// What its back end registered. The CPU has none, as its memory is the host's.
  const DeviceMemory& memory() const;
  bool operator==(const Device&) const = default;

 private:
  std::uint8_t kind_ = 0;
  std::uint8_t index_ = 0;
};
std::string to_string(Device device);

/// Where new layers keep their weights: what set_default_device was given, or else what the environment
/// variable SPOOL_DEVICE names, or else the CPU.
Device default_device();
void set_default_device(Device device);

/// The part of a back end's table that holds memory; kernels::Backend adds the operations.
struct DeviceMemory {
  std::string_view name;
  int (*device_count)();
  void* (*allocate)(Device device, std::size_t bytes);
  void (*free)(Device device, void* buffer) noexcept;
  /// Either side may be the host, or another device of this back end. A copy to the host is complete when
  /// this returns, and the source of a copy from the host may be freed at once.
  void (*copy)(Device to, void* target, Device from, const void* source, std::size_t bytes);
};

namespace detail {
/// For kernels::register_backend.
void register_memory(const DeviceMemory& memory);
}  // namespace detail

}  // namespace spool

template <>
struct fmt::formatter<spool::Device> : spool::FormatsAsString {};
