#include "spool/graph/passes.hpp"

namespace spool::passes {

OpGraph remove_dead_nodes(OpGraph graph) {
  std::vector<bool> is_read(graph.values.size());
  for (const OpGraph::Id id : graph.outputs) is_read[id] = true;
  std::vector<OpGraph::Node> live;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](OpGraph::Id id) { return is_read[id]; })) continue;
    for (const OpGraph::Id id : node->inputs) is_read[id] = true;
    live.push_back(std::move(*node));
  }
  graph.nodes.assign(std::make_move_iterator(live.rbegin()), std::make_move_iterator(live.rend()));
  return graph;
}

}  // namespace spool::passes
