#include "spool/io/onnx/onnx.hpp"
#include "input_file.hpp"
#include "spool/data/files/read_file.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's entry
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return spool::test::read_as_file(data, size, [](const std::string& path) {
    try {
      spool::onnx::load(std::filesystem::path(path), {});
    } catch (...) {
      spool::rethrow_naming(path);
    }
  });
}
