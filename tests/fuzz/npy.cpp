#include "spool/data/npy.hpp"
#include "input_file.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's entry
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return spool::test::read_as_file(data, size, spool::load_npy);
}
