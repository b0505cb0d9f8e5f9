#pragma once

// Ops that rearrange elements. They take every dtype.

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "spool/tensor/tensor.hpp"

namespace spool::ops {

/// One size may be -1, which takes what is left. It copies nothing, nor do expand_dims and squeeze.
Tensor reshape(const Tensor& x, const Shape& newshape);
Tensor expand_dims(const Tensor& x, int axis);
/// Removes the given axes, or all of size 1.
Tensor squeeze(const Tensor& x, const Ints& axis = {});

/// Axis i of the result is axis `axes[i]` of `x`. By default the axes are reversed.
Tensor transpose(const Tensor& x, const Ints& axes = {});
Tensor swapaxes(const Tensor& x, int axis1, int axis2);
/// Reverses the given axes, or all.
Tensor flip(const Tensor& x, const Ints& axis = {});
/// Moves the elements `shift` places along each of `axis`, or of the flattened tensor. Those that pass the
/// end come in at the start. One shift serves all axes.
Tensor roll(const Tensor& x, const Ints& shift, const Ints& axis = {});

Tensor broadcast_to(const Tensor& x, const Shape& shape);
/// Repeats each element along `axis`, or of the flattened tensor.
Tensor repeat(const Tensor& x, Index repeats, std::optional<int> axis = {});
/// Repeats the whole tensor; `repeats` lines up with the last axes.
Tensor tile(const Tensor& x, const Ints& repeats);

/// The block of `shape` that starts at `start_indices`. A size of -1 runs to the end of its axis.
Tensor slice(const Tensor& inputs, const Ints& start_indices, const Ints& shape);

/// Cuts into `sections` equal parts, or before each of `indices`.
std::vector<Tensor> split(const Tensor& x, Index sections, int axis = 0);
std::vector<Tensor> split(const Tensor& x, const std::vector<Index>& indices, int axis = 0);
std::vector<Tensor> split(const Tensor& x, std::initializer_list<Index> indices, int axis = 0);

Tensor concatenate(const std::vector<Tensor>& xs, int axis = 0);
Tensor stack(const std::vector<Tensor>& xs, int axis = 0);

/// The cells to add on either side of an axis.
struct Margin {
  Index before = 0;
  Index after = 0;
};

struct PadOptions {
  std::string_view mode = "constant";  ///< or "reflect" or "symmetric"
  double constant_values = 0;
};

/// `pad_width` has one entry for each axis: `{{0, 0}, {1, 2}}`.
Tensor pad(const Tensor& x, const std::vector<Margin>& pad_width, const PadOptions& options = {});

}  // namespace spool::ops
