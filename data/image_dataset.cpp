#include "spool/data/image_dataset.hpp"

#include <fmt/ranges.h>

#include <atomic>
#include <future>
#include <map>

#include "spool/autograd/ops/create.hpp"
#include "spool/autograd/ops/image.hpp"
#include "spool/autograd/ops/index.hpp"
#include "spool/autograd/random.hpp"
#include "spool/data/image.hpp"
#include "spool/data/image/folder.hpp"
#include "spool/kernels/threads.hpp"
#include "spool/tensor/names.hpp"

namespace spool {
namespace {

namespace fs = std::filesystem;
using detail::ImageFiles;

enum class LabelMode { integer, categorical, binary, none };

ImageFiles find_images(const fs::path& directory, LabelMode mode,
                       const std::vector<std::string>& class_names) {
  if (mode == LabelMode::none && !class_names.empty())
    fail(R"(class_names need labels, but label_mode is "none"; received {})", class_names);
  if (mode == LabelMode::none) return detail::list_images(directory);
  ImageFiles files = detail::list_images_by_class(directory, class_names);
  if (mode == LabelMode::binary && files.class_names.size() != 2) {
    fail("{}: label_mode \"binary\" needs two classes; there are {}", directory.string(), files.class_names);
  }
  return files;
}

/// The subset that `options` ask for, mixed or in order.
ImageFiles choose(ImageFiles all, const ImageDatasetOptions& options) {
  auto order = random::permutation(std::ssize(all.paths), options.seed.value_or(0)).to_vector<std::size_t>();
  if (options.validation_split != 0 || !options.subset.empty()) {
    const auto cut = order.begin() + split_point(std::ssize(order), options.validation_split);
    const bool training =
        find_name("with validation_split, subset", options.subset, {"training", "validation"}) == 0;
    order = training ? std::vector(order.begin(), cut) : std::vector(cut, order.end());
  }
  if (!options.shuffle) std::sort(order.begin(), order.end());

  ImageFiles chosen{std::move(all.class_names)};
  for (const std::size_t index : order) {
    chosen.paths.push_back(std::move(all.paths[index]));
    chosen.labels.push_back(all.labels[index]);
  }
  return chosen;
}

/// Runs `task(i)` for each i below `count`, and throws the error of the lowest i that had one. It starts
/// threads of its own, because the kernels' are busy training while the next batch is decoded.
void run_on_threads(std::size_t count, const std::function<void(std::size_t)>& task) {
  std::vector<std::packaged_task<void(std::size_t)>> tasks;
  while (tasks.size() < count) tasks.emplace_back(std::cref(task));
  std::atomic<std::size_t> next{0};
  const int threads = num_threads();
  const auto workers = static_cast<int>(std::clamp<Index>(std::ssize(tasks), 1, threads));
  const auto work = [&] {
    const ThreadLimit share(threads / workers);  // for the kernels that a task calls
    for (std::size_t i = next++; i < count; i = next++) tasks[i](i);
  };
  std::vector<std::future<void>> helpers;  // each waits for its thread when it is destroyed
  while (std::ssize(helpers) + 1 < workers)
    helpers.push_back(std::async(std::launch::async, [&] {
      kernels::use_process_cores();
      work();
    }));
  work();
  helpers.clear();
  for (auto& each : tasks) each.get_future().get();
}

void copy_to_row(Tensor& batch, std::size_t row, const Tensor& image) {
  std::copy_n(image.data<float>(), image.size(),
              batch.mutable_data<float>() + static_cast<Index>(row) * image.size());
}

Tensor load_images(const ImageFiles& files, std::span<const Index> indices,
                   const ImageDatasetOptions& options) {
  Tensor batch = Tensor::uninitialized(
      Shape{std::ssize(indices)} + options.image_size + Shape{channels_of(options.color_mode)},
      DType::float32);
  run_on_threads(indices.size(), [&](std::size_t row) {
    const Tensor image = ops::image::resize(
        load_image(files.paths[static_cast<std::size_t>(indices[row])], {.color_mode = options.color_mode}),
        options.image_size,
        {.interpolation = options.interpolation,
         .antialias = options.antialias,
         .crop_to_aspect_ratio = options.crop_to_aspect_ratio,
         .pad_to_aspect_ratio = options.pad_to_aspect_ratio});
    copy_to_row(batch, row, image);
  });
  return batch;
}

std::vector<Tensor> load_labels(const ImageFiles& files, std::span<const Index> indices, LabelMode mode) {
  std::vector<std::int32_t> labels;
  for (const Index index : indices) labels.push_back(files.labels[static_cast<std::size_t>(index)]);
  const Index count = std::ssize(labels);
  switch (mode) {
    case LabelMode::integer: return {Tensor({count}, labels)};
    case LabelMode::categorical:
      return {ops::one_hot(Tensor({count}, labels), std::ssize(files.class_names))};
    case LabelMode::binary: return {Tensor({count, 1}, std::vector<float>(labels.begin(), labels.end()))};
    default: return {};
  }
}

struct Pair {
  std::string image;
  std::string mask;
};

/// A mask that was not turned with its photo would otherwise be stretched to fit it.
void check_proportions(const Pair& paths, const Shape& image, const Shape& mask) {
  const Index rounding = std::max({image[0], image[1], mask[0], mask[1]});
  if (std::abs(image[0] * mask[1] - image[1] * mask[0]) <= rounding) return;
  fail("{}: has {} by {} pixels, but its image {} has {} by {}", paths.mask, mask[0], mask[1], paths.image,
       image[0], image[1]);
}

Batch load_pairs(const std::vector<Pair>& pairs, std::span<const Index> indices,
                 const SegmentationDatasetOptions& options) {
  const Shape cells = Shape{std::ssize(indices)} + options.image_size;
  Tensor images = Tensor::uninitialized(cells + Shape{channels_of(options.color_mode)}, DType::float32);
  Tensor masks = Tensor::uninitialized(cells + Shape{1}, DType::float32);
  const auto resized = [&](const Tensor& picture, std::string_view interpolation) {
    return ops::image::resize(
        picture, options.image_size,
        {.interpolation = interpolation, .crop_to_aspect_ratio = options.crop_to_aspect_ratio});
  };
  run_on_threads(indices.size(), [&](std::size_t row) {
    const Pair& paths = pairs[static_cast<std::size_t>(indices[row])];
    const Tensor image = load_image(paths.image, {.color_mode = options.color_mode});
    const Tensor mask = load_mask(paths.mask, {.colors = options.colors});
    check_proportions(paths, image.shape(), mask.shape());
    copy_to_row(images, row, resized(image, "bilinear"));
    copy_to_row(masks, row, resized(ops::cast(mask, DType::float32), "nearest"));
  });
  return {{images}, {ops::cast(masks, DType::int32)}};
}

/// The pictures under `folder`, by their path within it without the extension.
std::map<std::string, std::string> by_stem(const fs::path& folder) {
  std::map<std::string, std::string> files;
  for (const std::string& path : detail::list_images(folder).paths) {
    const auto [other, is_new] =
        files.emplace(fs::path(path).lexically_relative(folder).replace_extension(), path);
    if (!is_new)
      fail("{} and {} differ only in their extensions, so they cannot be paired", other->second, path);
  }
  return files;
}

}  // namespace

struct ImageDataset::Files : ImageFiles {};

ImageDataset::ImageDataset(const Dataset& dataset, std::shared_ptr<const Files> files)
    : Dataset(dataset, files->class_names), files_(std::move(files)) {}

const std::vector<std::string>& ImageDataset::file_paths() const { return files_->paths; }

ImageDataset image_dataset_from_directory(const fs::path& directory, const ImageDatasetOptions& options) {
  const auto mode = parse_name<LabelMode>("label_mode", options.label_mode,
                                          {{"int", LabelMode::integer},
                                           {"categorical", LabelMode::categorical},
                                           {"binary", LabelMode::binary},
                                           {"none", LabelMode::none}});
  ImageDatasetOptions checked = options;
  checked.image_size = options.image_size.per_axis("image_size", 2);
  channels_of(options.color_mode);
  ops::image::check_resize_interpolation("interpolation", options.interpolation);

  const auto files = std::make_shared<const ImageDataset::Files>(
      ImageDataset::Files{choose(find_images(directory, mode, options.class_names), options)});
  const auto load = [files, checked, mode](std::span<const Index> indices) {
    return Batch{{load_images(*files, indices, checked)}, load_labels(*files, indices, mode)};
  };
  const Dataset batches =
      Dataset::from_loader(std::ssize(files->paths), load).batch(options.batch_size).prefetch();
  return {options.shuffle ? batches.shuffle(options.seed) : batches, files};
}

Dataset segmentation_dataset_from_files(std::vector<std::string> images, std::vector<std::string> masks,
                                        const SegmentationDatasetOptions& options) {
  if (images.size() != masks.size())
    fail("segmentation needs a mask for each of the {} images; received {}", images.size(), masks.size());
  SegmentationDatasetOptions checked = options;
  checked.image_size = options.image_size.per_axis("image_size", 2);
  channels_of(options.color_mode);

  auto pairs = std::make_shared<std::vector<Pair>>();
  for (std::size_t i = 0; i < images.size(); ++i)
    pairs->push_back({std::move(images[i]), std::move(masks[i])});
  const auto load = [pairs, checked](std::span<const Index> indices) {
    return load_pairs(*pairs, indices, checked);
  };
  const Dataset batches = Dataset::from_loader(std::ssize(*pairs), load).batch(options.batch_size).prefetch();
  return options.shuffle ? batches.shuffle(options.seed) : batches;
}

Dataset segmentation_dataset_from_directory(const fs::path& images, const fs::path& masks,
                                            const SegmentationDatasetOptions& options) {
  std::map<std::string, std::string> image_files = by_stem(images);
  std::map<std::string, std::string> mask_files = by_stem(masks);
  if (fs::equivalent(images, masks)) {
    if (options.mask_suffix.empty())
      fail("{}: holds both the images and the masks, so mask_suffix must tell them apart", images.string());
    const auto is_mask = [&](const auto& file) { return file.first.ends_with(options.mask_suffix); };
    std::erase_if(image_files, is_mask);
    std::erase_if(mask_files, std::not_fn(is_mask));
  }
  std::vector<std::string> image_paths;
  std::vector<std::string> mask_paths;
  for (const auto& [stem, path] : image_files) {
    const auto mask = mask_files.extract(stem + options.mask_suffix);
    if (mask.empty()) {
      fail("{}: has no mask {}.png. Set mask_suffix, or list the pairs for segmentation_dataset_from_files",
           path, (masks / (stem + options.mask_suffix)).string());
    }
    image_paths.push_back(path);
    mask_paths.push_back(mask.mapped());
  }
  if (!mask_files.empty())
    fail("{}: is the mask of no image in {}", mask_files.begin()->second, images.string());
  return segmentation_dataset_from_files(std::move(image_paths), std::move(mask_paths), options);
}

}  // namespace spool
