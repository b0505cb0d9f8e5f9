#include "spool/data/csv.hpp"
#include "input_file.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's entry
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return spool::test::read_as_file(data, size, [](const std::string& path) {
    const spool::Table table = spool::load_csv(path);
    table.labels(table.columns().back());
    table.numbers(table.columns_except({table.columns().back()}));
  });
}
