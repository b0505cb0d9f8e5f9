#include "spool/tensor/device.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <optional>

#include "spool/tensor/locks.hpp"

namespace spool {
namespace {

// By Device::kind_, so the first stays null for the CPU. An entry never changes once it is set.
constinit std::array<std::atomic<const DeviceMemory*>, 8> registered{};
constinit std::optional<Device> chosen_default;  // guarded by `table_mutex`

/// The position of the back end of that name, or else the first free one, or else the end.
std::size_t find_kind(std::string_view name) {
  std::size_t kind = 1;
  while (kind < registered.size() && registered[kind] != nullptr && registered[kind].load()->name != name)
    ++kind;
  return kind;
}

}  // namespace

Device::Device(std::string_view name) {
  const std::string_view backend = name.substr(0, name.find(':'));
  if (backend.size() < name.size()) {
    const char* const end = name.data() + name.size();
    const auto parsed = std::from_chars(name.data() + backend.size() + 1, end, index_);
    if (parsed.ec != std::errc() || parsed.ptr != end)
      fail(R"(a device is named like "cpu", "cuda" or "cuda:1"; received "{}")", name);
  }
  if (backend != "cpu") {
    const std::size_t kind = find_kind(backend);
    if (kind == registered.size() || registered[kind] == nullptr)
      fail(R"(cannot use the device "{}": this build of spool has no "{}" back end)", name, backend);
    kind_ = static_cast<std::uint8_t>(kind);
  }
  const int count = is_cpu() ? 1 : memory().device_count();
  if (index_ >= count)
    fail(R"(cannot use the device "{}": there are {} of its kind, numbered from 0)", name, count);
}

const DeviceMemory& Device::memory() const {
  if (is_cpu()) fail("the CPU's memory is the host's, and has no table");
  return *registered[kind_];
}

std::string to_string(Device device) {
  return device.is_cpu() ? "cpu" : fmt::format("{}:{}", device.memory().name, device.index());
}

Device default_device() {
  if (const std::lock_guard lock(detail::table_mutex); chosen_default) return *chosen_default;
  const char* const name = std::getenv("SPOOL_DEVICE");
  try {
    return name == nullptr || *name == '\0' ? Device() : Device(name);
  } catch (const Error& error) {
    fail("SPOOL_DEVICE: {}", error.what());
  }
}

void set_default_device(Device device) {
  const std::lock_guard lock(detail::table_mutex);
  chosen_default = device;
}

void detail::register_memory(const DeviceMemory& memory) {
  const std::lock_guard lock(table_mutex);
  const std::size_t kind = find_kind(memory.name);
  if (kind == registered.size()) fail("at most {} back ends can be registered", kind - 1);
  if (memory.name == "cpu" || (registered[kind] != nullptr && registered[kind] != &memory))
    fail(R"(a back end named "{}" is registered already)", memory.name);
  registered[kind] = &memory;
}

}  // namespace spool
