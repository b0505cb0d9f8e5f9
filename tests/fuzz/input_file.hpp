#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <string>

#include "spool/tensor/error.hpp"

namespace spool::test {

/// Gives `read` the path of a file that holds the fuzzer's input. All that it may throw is an Error that
/// names the file.
template <class Read>
int read_as_file(const std::uint8_t* data, std::size_t size, const Read& read) {
  static const int file = ::memfd_create("input", 0);
  static const std::string path = fmt::format("/proc/self/fd/{}", file);
  if (::ftruncate(file, 0) != 0 || ::pwrite(file, data, size, 0) != static_cast<ssize_t>(size)) std::abort();
  try {
    read(path);
  } catch (const Error& error) {
    if (!std::string_view(error.what()).starts_with(path)) throw;
  }
  return 0;
}

}  // namespace spool::test
