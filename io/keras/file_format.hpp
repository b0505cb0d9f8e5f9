#pragma once

#include <filesystem>

namespace spool {

enum class FileFormat { keras, hdf5 };

/// Which of the two a file is, by its content. Any other file is an error that says what it seems to be.
FileFormat format_of(const std::filesystem::path& path);

}  // namespace spool
