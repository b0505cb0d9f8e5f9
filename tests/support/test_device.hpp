#pragma once

#include "spool/tensor/tensor.hpp"

namespace spool::test {

/// "test:0" or "test:1". The host cannot reach their memory except by a copy, which is counted. Their back
/// end runs the CPU's kernels on copies of the arguments, so its results are the CPU's, bit for bit.
Device test_device(int index = 0);

/// The copies between the host and those devices since the program began.
Index host_reads();
Index host_writes();

/// The buffers that they hold now.
Index device_buffers();

/// The names of the entries of their table that have not run yet, with a space after each.
std::string entries_never_called();

/// Makes `device` the default for as long as this lives.
class DefaultDevice {
 public:
  explicit DefaultDevice(Device device) { set_default_device(device); }
  ~DefaultDevice() { set_default_device(previous_); }
  DefaultDevice(const DefaultDevice&) = delete;
  DefaultDevice& operator=(const DefaultDevice&) = delete;

 private:
  Device previous_ = default_device();
};

}  // namespace spool::test
