#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string_view>

#include "spool/data/image.hpp"

namespace spool {

class Model;

/// Writes a new event file into a folder, which TensorBoard shows as one run. Give each writer a folder of
/// its own, and use it on one thread at a time.
///
/// A value is in the file when its call returns. If it cannot be written, as on a full disk, that is an
/// error, and the file keeps the values before it. Tensors may be on any device.
class SummaryWriter {
 public:
  /// Makes the folder, if need be.
  explicit SummaryWriter(const std::filesystem::path& folder);

  /// TensorBoard keeps it as float32.
  void scalar(std::string_view name, double value, Index step);
  /// 30 buckets of one width, from the least value to the greatest. Those that are not finite are left out.
  void histogram(std::string_view name, const Tensor& values, Index step);
  /// One picture, as save_image takes it.
  void image(std::string_view name, const Tensor& image, Index step, SaveImageOptions options = {});
  /// The model's layers and their connections.
  void graph(const Model& model);

 private:
  void append(std::string_view event);

  std::filesystem::path path_;
  std::ofstream file_;
  std::uint64_t bytes_ = 0;  ///< Of its whole records
};

}  // namespace spool
