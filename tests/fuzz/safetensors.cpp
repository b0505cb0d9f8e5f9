#include "spool/io/safetensors/safetensors.hpp"
#include "input_file.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's entry
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  spool::test::read_as_file(data, size,
                            [](const std::string& path) { spool::load_safetensors_metadata(path); });
  return spool::test::read_as_file(data, size,
                                   [](const std::string& path) { spool::load_safetensors(path); });
}
