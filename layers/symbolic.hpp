#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "spool/tensor/tensor.hpp"

namespace spool {

class Layer;
struct LayerCall;

/// Stands for a layer's output while a model is described: a shape and a dtype, and where it comes from.
class SymbolicTensor {
 public:
  SymbolicTensor(std::shared_ptr<const LayerCall> call, std::size_t index)
      : call_(std::move(call)), index_(index) {}
  /// Moving copies too, so no handle is ever empty.
  SymbolicTensor(const SymbolicTensor&) = default;
  SymbolicTensor& operator=(const SymbolicTensor&) = default;

  /// With None for the batch size, and for any other that is not known yet.
  const Shape& shape() const;
  int rank() const { return shape().rank(); }
  DType dtype() const;

  /// This is output `index()` of `call()`.
  const LayerCall& call() const { return *call_; }
  std::size_t index() const { return index_; }

 private:
  friend struct LayerCall;

  std::shared_ptr<const LayerCall> call_;
  std::size_t index_;
};

/// One side of arithmetic in a graph: a symbolic tensor, or a number.
struct SymbolicOperand {
  SymbolicOperand(const SymbolicTensor& x) : tensor(x) {}
  SymbolicOperand(double x) : number(x) {}

  std::optional<SymbolicTensor> tensor;
  double number = 0;
};

SymbolicTensor operator+(const SymbolicOperand& x1, const SymbolicOperand& x2);
SymbolicTensor operator-(const SymbolicOperand& x1, const SymbolicOperand& x2);
SymbolicTensor operator*(const SymbolicOperand& x1, const SymbolicOperand& x2);
SymbolicTensor operator/(const SymbolicOperand& x1, const SymbolicOperand& x2);
SymbolicTensor operator-(const SymbolicTensor& x);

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

  /// The InputLayer, for a Sequential's list.
  operator Layer() const;
};

}  // namespace layers
}  // namespace spool
