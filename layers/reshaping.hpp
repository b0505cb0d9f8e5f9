#pragma once

// Layers that rearrange, add or drop the cells of each sample.

#include <concepts>
#include <initializer_list>
#include <string>
#include <vector>

#include "spool/layers/layer.hpp"

namespace spool::layers {

struct Flatten : Layer {
  explicit Flatten(const LayerOptions& options = {});
};

/// `target_shape` is that of one sample. One size may be -1, which takes what is left.
struct Reshape : Layer {
  explicit Reshape(const Shape& target_shape, const LayerOptions& options = {});
};

/// `dims` orders the axes after the batch's, counted from 1: `{2, 1}` swaps the first two.
struct Permute : Layer {
  explicit Permute(const Shape& dims, const LayerOptions& options = {});
};

/// Cells at both ends of the spatial axes: `1` for all, `{1, 2}` for both ends of each axis in turn, or
/// `{{1, 0}, {2, 3}}` for each end. With one spatial axis, `{1, 2}` is its two ends.
struct Margins {
  template <std::integral T>
  Margins(T all) : axes{Ints(all)} {}
  Margins(std::initializer_list<Ints> each) : axes(each) {}

  std::vector<Ints> axes;
};

struct BorderOptions {
  std::string name{};
};

template <int Rank>
struct ZeroPadding : Layer {
  explicit ZeroPadding(const Margins& padding = 1, const BorderOptions& options = {});
  explicit ZeroPadding(OneInBraces<Index> padding) : ZeroPadding(padding[0]) {}
};
using ZeroPadding1D = ZeroPadding<1>;
using ZeroPadding2D = ZeroPadding<2>;
using ZeroPadding3D = ZeroPadding<3>;

template <int Rank>
struct Cropping : Layer {
  explicit Cropping(const Margins& cropping = Rank == 2 ? 0 : 1, const BorderOptions& options = {});
  explicit Cropping(OneInBraces<Index> cropping) : Cropping(cropping[0]) {}
};
using Cropping1D = Cropping<1>;
using Cropping2D = Cropping<2>;
using Cropping3D = Cropping<3>;

struct UpSamplingOptions {
  std::string interpolation = "nearest";  ///< or, in 2D, "bilinear"
  std::string name{};
};

/// Makes each spatial axis `size` times as long.
template <int Rank>
struct UpSampling : Layer {
  explicit UpSampling(const Ints& size = 2, const UpSamplingOptions& options = {});
  explicit UpSampling(OneInBraces<Index> size) : UpSampling(size[0]) {}
};
using UpSampling1D = UpSampling<1>;
using UpSampling2D = UpSampling<2>;
using UpSampling3D = UpSampling<3>;

}  // namespace spool::layers
