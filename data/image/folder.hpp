#pragma once

// Which files of a folder are images, and of which class. The rules are in image_dataset.hpp.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace spool::detail {

struct ImageFiles {
  std::vector<std::string> class_names{};
  std::vector<std::string> paths{};
  /// For each path, an index into `class_names`; 0 if there are none.
  std::vector<std::int32_t> labels{};
};

/// All the images under `directory`, sorted.
ImageFiles list_images(const std::filesystem::path& directory);

/// Those under each of the folders `class_names`, or of all the folders if that is empty.
ImageFiles list_images_by_class(const std::filesystem::path& directory,
                                const std::vector<std::string>& class_names);

}  // namespace spool::detail
