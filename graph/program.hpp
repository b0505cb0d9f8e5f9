#pragma once

#include "spool/graph/op_graph.hpp"

namespace spool {

/// Runs a graph, and frees each value when its last reader has run. Several threads may run one at once.
class Program {
 public:
  explicit Program(OpGraph graph);

  /// Sees each node after it has run, and may replace its outputs.
  using Observer =
      std::function<void(const OpGraph::Node& node, Inputs inputs, std::vector<Tensor>& outputs)>;
  std::vector<Tensor> run(std::vector<Tensor> inputs, const Observer& observer = {}) const;

  const OpGraph& graph() const { return graph_; }
  /// The most values that are alive at once.
  std::size_t slot_count() const { return slot_count_; }
  /// Whether the flags that the graph was traced under still have those values.
  bool is_current() const;

 private:
  OpGraph graph_;
  std::size_t slot_count_ = 0;
  std::vector<std::size_t> slots_;               // of each computed value
  std::vector<std::vector<std::size_t>> freed_;  // the slots that fall free after each node
};

}  // namespace spool
