#include "spool/graph/passes.hpp"

namespace spool::passes {

OpGraph place(OpGraph graph, Device device) {
  graph.device = device;
  for (OpGraph::Value& value : graph.values) {
    if (value.constant.rank() > 0 || !value.constant.device().is_cpu())
      value.constant = value.constant.to(device);
  }
  return graph;
}

}  // namespace spool::passes
