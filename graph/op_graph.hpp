#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "spool/autograd/symbolic.hpp"

namespace spool {

/// What a model computes, as flat lists of primitive ops and of the values between them.
struct OpGraph {
  using Id = std::size_t;

  /// An input, a node's output, a constant or a variable.
  struct Value {
    TensorSpec spec;
    Tensor constant{};
    Variable variable{};
    bool is_computed = true;  ///< false for the last two; a constant may be undefined
  };
  struct Node {
    Op op;
    std::vector<Id> inputs;
    std::vector<Id> outputs;
    std::vector<Origin> origins;  ///< the layers that it is made of

    template <class Parameters>
    const Parameters* parameters() const {
      return std::any_cast<Parameters>(&op.parameters);
    }
  };

  std::vector<Value> values;  ///< the inputs first
  std::size_t input_count = 0;
  std::vector<Node> nodes;  ///< each after those that it reads
  std::vector<Id> outputs;
  Device device;                                          ///< whose back end it is made for
  std::vector<std::pair<const bool*, bool>> assumptions;  ///< as in Tracing

  /// For each value, the node that makes it, or null.
  std::vector<const Node*> producers() const;
  /// For each value, how often the nodes and the outputs read it.
  std::vector<std::size_t> reader_counts() const;
  /// Whether each sample's outputs depend on that sample alone.
  bool is_samplewise() const;
};

/// The ops that `function` runs on symbolic tensors of these specs.
OpGraph trace(const std::vector<TensorSpec>& inputs,
              const std::function<std::vector<Tensor>(Inputs)>& function);

}  // namespace spool
