#pragma once

#include <string>

#include "spool/autograd/ops/arithmetic.hpp"

namespace spool {

class Layer;

namespace layers {

struct InputOptions {
  Index batch_size = None;
  DType dtype = DType::float32;  ///< data is cast to it; float64 makes the layers that follow float64
  std::string name{};
};

/// Where a model starts. `shape` is that of one sample; None leaves a size open.
class Input : public SymbolicTensor {
 public:
  explicit Input(const Shape& shape, const InputOptions& options = {});
  /// Moving copies too, so no handle is ever empty.
  Input(const Input&) = default;
  Input& operator=(const Input&) = default;
  /// So that `auto x = Input(...); x = layer(x);` compiles.
  using SymbolicTensor::operator=;

  /// The InputLayer, for a Sequential's list.
  operator Layer() const;
};

}  // namespace layers
}  // namespace spool
