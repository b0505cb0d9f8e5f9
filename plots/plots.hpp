#pragma once

// Pictures of a model and its training. Each function replaces its file in one step, or leaves it as it was.

#include <filesystem>
#include <string>
#include <vector>

#include "spool/models/model.hpp"

namespace spool {

/// An SVG with a panel for the loss and one for each metric, training beside validation.
void plot_history(const History& history, const std::filesystem::path& to_file);

/// An SVG of the layers from top to bottom, with their shapes, parameters and connections.
void plot_model(const Model& model, const std::filesystem::path& to_file);

inline constexpr Index max_confusion_classes = 4096;

/// int32 (classes, classes): how often the class of each row was taken for that of each column.
///
/// Each argument has a class number for each sample, or a row of scores or one-hot values. A single score
/// counts as class 1 above 0.5. `num_classes` is found from the arguments, if not given.
Tensor confusion_matrix(const Tensor& labels, const Tensor& predictions, Index num_classes = 0);

struct ConfusionPlotOptions {
  std::vector<std::string> class_names{};  ///< by default the classes' numbers
};

/// That matrix as an SVG, shaded by each cell's share of its row.
void plot_confusion_matrix(const Tensor& labels, const Tensor& predictions,
                           const std::filesystem::path& to_file, const ConfusionPlotOptions& options = {});

struct GridOptions {
  Index columns = 0;     ///< by default, as many as give a wide picture
  Index tile_size = 84;  ///< small tiles are enlarged by a whole factor to about this many pixels
};

/// A PNG with a tile for each channel of one sample's maps: (height, width, channels), or a batch of one.
/// Positive values are blue, negative ones orange and zero is white, on one scale.
void plot_feature_maps(const Tensor& maps, const std::filesystem::path& to_file, GridOptions options = {});

/// A PNG of a 2D kernel, (height, width, inputs, filters). Filters of three inputs are shown in colour.
/// Otherwise each filter has a column, with a row for each input, coloured as by plot_feature_maps.
void plot_filters(const Tensor& kernel, const std::filesystem::path& to_file, GridOptions options = {});

struct HeatmapOptions {
  double alpha = 0.4;  ///< the heat map's share of each pixel
};

/// `image` under a `heatmap` of any size, as uint8 RGB. Each is one picture, or a batch of one. The map is
/// stretched over the image, and runs from blue, for 0 and below, to red for its greatest value. An image
/// that is not uint8 may have any scale: its least value is black, and its greatest white.
Tensor overlay_heatmap(const Tensor& image, const Tensor& heatmap, HeatmapOptions options = {});

/// That picture as a PNG or JPEG.
void plot_heatmap(const Tensor& image, const Tensor& heatmap, const std::filesystem::path& to_file,
                  HeatmapOptions options = {});

}  // namespace spool
