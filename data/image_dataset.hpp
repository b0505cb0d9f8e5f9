#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "spool/data/dataset.hpp"
#include "spool/data/image.hpp"

namespace spool {

struct ImageDatasetOptions {
  /// "int" for int32 (batch,), "categorical" for one-hot rows, "binary" for float32 (batch, 1), or "none" for
  /// a folder of images without classes.
  std::string label_mode = "int";
  /// The folders to use, in label order. By default all, sorted by their bytes. A class that is named here
  /// may be empty or have no folder, so a validation set can count its classes as the training set does.
  std::vector<std::string> class_names{};
  std::string color_mode = "rgb";  ///< or "grayscale" or "rgba"
  Index batch_size = Dataset::default_batch_size;
  Ints image_size = {256, 256};
  bool shuffle = true;
  /// Without one, the subsets are still the same in every run, so they never overlap.
  std::optional<std::uint64_t> seed{};
  double validation_split = 0;
  std::string subset{};  ///< "training" or "validation", with validation_split
  std::string interpolation = "bilinear";
  bool crop_to_aspect_ratio = false;
  bool pad_to_aspect_ratio = false;
  bool antialias = false;  ///< whether shrinking averages all the pixels that it covers, as Pillow does
};

/// Batches of float32 images with values from 0 to 255, decoded on other threads just ahead of their use.
class ImageDataset : public Dataset {
 public:
  /// In the order of the samples before an epoch shuffles them.
  const std::vector<std::string>& file_paths() const;

 private:
  struct Files;
  friend ImageDataset image_dataset_from_directory(const std::filesystem::path& directory,
                                                   const ImageDatasetOptions& options);
  ImageDataset(const Dataset& dataset, std::shared_ptr<const Files> files);

  std::shared_ptr<const Files> files_;
};

/// The images under `directory`, which has a folder for each class. Each is read as by load_image.
///
/// Hidden files and notes are passed over. Any other file in a class is an error, as is a class without
/// images. With `shuffle`, the classes are mixed from the start, so split() and take() give fair parts.
ImageDataset image_dataset_from_directory(const std::filesystem::path& directory,
                                          const ImageDatasetOptions& options = {});

struct SegmentationDatasetOptions {
  std::string color_mode = "rgb";  ///< of the images
  Index batch_size = Dataset::default_batch_size;
  Ints image_size = {256, 256};
  bool shuffle = true;
  std::optional<std::uint64_t> seed{};
  bool crop_to_aspect_ratio = false;
  std::vector<Color> colors{};  ///< as for load_mask
  std::string mask_suffix{};    ///< what a mask's name has after its image's, such as "_mask"
};

/// Batches of float32 images from 0 to 255, with their int32 masks of (batch, height, width, 1) as targets. A
/// mask may be smaller or larger than its image, but not of other proportions.
Dataset segmentation_dataset_from_files(std::vector<std::string> images, std::vector<std::string> masks,
                                        const SegmentationDatasetOptions& options = {});

/// The same for the files in two folders, or in one if `mask_suffix` is given. An image and its mask have the
/// same path within their folders, but for the extension. One without the other is an error.
Dataset segmentation_dataset_from_directory(const std::filesystem::path& images,
                                            const std::filesystem::path& masks,
                                            const SegmentationDatasetOptions& options = {});

}  // namespace spool
