#include "support/test_device.hpp"

#include <atomic>
#include <cstring>
#include <deque>
#include <optional>

#include "support/for_each_tensor.hpp"

namespace spool::test {
namespace {

using kernels::Backend;
using kernels::UpdateTarget;

std::atomic<Index> reads = 0;
std::atomic<Index> writes = 0;
std::atomic<Index> buffers = 0;

void* allocate(Device /*device*/, std::size_t bytes) {
  ++buffers;
  return operator new(bytes);
}

void release(Device /*device*/, void* buffer) noexcept {
  --buffers;
  operator delete(buffer);
}

void copy(Device to, void* target, Device from, const void* source, std::size_t bytes) {
  reads += to.is_cpu() ? 1 : 0;
  writes += from.is_cpu() ? 1 : 0;
  std::memcpy(target, source, bytes);
}

/// One call of an entry. It lends the CPU's kernel copies of the arguments, which are not counted.
class Call {
 public:
  Call() = default;
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  template <class T>
  T on_host(const T& argument) {
    T result = argument;
    for_each_tensor(result, [&](Tensor& x) { x = lend(x); });
    return result;
  }
  Device on_host(const Device& device) {
    device_ = device;
    return "cpu";
  }
  std::vector<Tensor> on_host(const std::span<const Tensor>& list) {
    return on_host(std::vector(list.begin(), list.end()));
  }
  /// A tensor that the kernel overwrites.
  Tensor& on_host(Tensor& x) { return overwritten_.emplace_back(&x, lend(x)).second; }
  std::vector<UpdateTarget> on_host(const std::span<const UpdateTarget>& list) {
    std::vector targets(list.begin(), list.end());
    for (UpdateTarget& target : targets) {
      target.gradient = &read_.emplace_back(lend(*target.gradient));
      if (target.weight != nullptr) target.weight = &on_host(*target.weight);
      for (Tensor*& slot : target.slots) slot = slot != nullptr ? &on_host(*slot) : nullptr;
    }
    return targets;
  }

  void write_back() const {
    for (const auto& [original, host] : overwritten_) copy_elements(host, *original);
  }
  template <class T>
  T on_device(T result) const {
    write_back();
    for_each_tensor(result, [&](Tensor& x) { x = copy_to(x, device_.value()); });
    return result;
  }

 private:
  static void copy_elements(const Tensor& from, const Tensor& to) {
    std::memcpy(to.address(), from.address(), static_cast<std::size_t>(from.size() * size_of(from.dtype())));
  }
  static Tensor copy_to(const Tensor& x, Device device) {
    Tensor result = Tensor::uninitialized(x.shape(), x.dtype(), device);
    copy_elements(x, result);
    return result;
  }
  Tensor lend(const Tensor& x) {
    if (x.device().is_cpu() || x.device() != device_.value_or(x.device()))
      throw std::logic_error("an entry was given a tensor on " + to_string(x.device()));
    device_ = x.device();
    return copy_to(x, "cpu");
  }

  std::optional<Device> device_;
  std::deque<Tensor> read_;
  std::deque<std::pair<Tensor*, Tensor>> overwritten_;
};

template <auto Member>
std::atomic<bool> was_called = false;

template <auto Member, class Result, class... Arguments>
Result entry(Arguments... arguments) {
  was_called<Member> = true;
  Call call;
  const auto run = [&](auto&&... given) { return (kernels::cpu_backend.*Member)(call.on_host(given)...); };
  // Only what an entry takes by a plain reference may be overwritten.
  if constexpr (std::is_void_v<Result>) {
    run(static_cast<std::conditional_t<std::is_reference_v<Arguments>, Arguments, const Arguments&>>(
        arguments)...);
    call.write_back();
  } else {
    return call.on_device(run(std::as_const(arguments)...));
  }
}

const Backend& table() {
#define SPOOL_ENTRY(name, ...) entry<&Backend::name>,
  static const Backend backend{{"test", [] { return 2; }, allocate, release, copy},
                               kernels::cpu_backend.patterns,
                               SPOOL_KERNELS(SPOOL_ENTRY, SPOOL_ENTRY)};
  return backend;
}

[[maybe_unused]] const bool is_registered = (kernels::register_backend(table()), true);

}  // namespace

Device test_device(int index) { return fmt::format("test:{}", index); }

std::string entries_never_called() {
  std::string names;
#define SPOOL_LIST(name, ...) names += was_called<&Backend::name> ? "" : #name " ";
  SPOOL_KERNELS(SPOOL_LIST, SPOOL_LIST)
  return names;
}

Index host_reads() { return reads; }
Index host_writes() { return writes; }
Index device_buffers() { return buffers; }

}  // namespace spool::test
