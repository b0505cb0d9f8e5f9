#pragma once

// Layers that join a list of inputs: `Add()({a, b})`. All but Concatenate and Dot broadcast; an input of
// lower rank gains axes after its first, so that batch meets batch.

#include <string>

#include "spool/layers/layer.hpp"

namespace spool::layers {

struct Add : Layer {
  explicit Add(const LayerOptions& options = {});
};
/// Takes exactly two inputs.
struct Subtract : Layer {
  explicit Subtract(const LayerOptions& options = {});
};
struct Multiply : Layer {
  explicit Multiply(const LayerOptions& options = {});
};
struct Average : Layer {
  explicit Average(const LayerOptions& options = {});
};
struct Maximum : Layer {
  explicit Maximum(const LayerOptions& options = {});
};
struct Minimum : Layer {
  explicit Minimum(const LayerOptions& options = {});
};

struct ConcatenateOptions {
  int axis = -1;
  std::string name{};
};

struct Concatenate : Layer {
  explicit Concatenate(const ConcatenateOptions& options = {});
  explicit Concatenate(int axis) : Concatenate(ConcatenateOptions{axis}) {}
};

struct DotOptions {
  bool normalize = false;  ///< scale both inputs to length 1 along their axes, which gives cosines
  std::string name{};
};

/// Each sample's dot products of two inputs, along one axis of both or, as `{1, 2}`, an axis of each. The
/// result has the first input's other axes, then the second's.
struct Dot : Layer {
  explicit Dot(const Ints& axes, const DotOptions& options = {});
};

}  // namespace spool::layers
