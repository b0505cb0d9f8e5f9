#pragma once

// Every kind of file that spool writes, for the tests of what all of them must do.

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "spool/tensor/tensor.hpp"

namespace spool::test {

using ReadFile = std::function<std::vector<Tensor>(const std::filesystem::path&)>;

struct FileKind {
  std::string name;
  /// Writes a small file whose content depends on `version` alone, which is 1 or more.
  std::function<void(const std::filesystem::path&, int version)> write;
  /// All that the file holds.
  ReadFile read;
  bool has_checksums = false;
};

const std::vector<FileKind>& file_kinds();

}  // namespace spool::test
