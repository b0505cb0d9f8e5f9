#include "spool/graph/passes.hpp"

namespace spool::passes {

std::vector<std::string_view> final_activations(const OpGraph& graph) {
  const std::vector<const OpGraph::Node*> producers = graph.producers();
  std::vector<std::string_view> names;
  for (const OpGraph::Id id : graph.outputs) {
    const std::string_view op = producers[id] != nullptr ? producers[id]->op.name : "";
    const auto is_on_last_axis = [&] {
      return normalize_axis(op, Config::dict(producers[id]->op.options)["axis"].integer(),
                            graph.values[id].spec.shape.rank()) == graph.values[id].spec.shape.rank() - 1;
    };
    names.push_back(op == "sigmoid" || (op == "softmax" && is_on_last_axis()) ? op : "linear");
  }
  return names;
}

OpGraph stop_at_logits(OpGraph graph, const std::vector<std::string_view>& left_off) {
  const std::vector<std::string_view> found = final_activations(graph);
  const std::vector<const OpGraph::Node*> producers = graph.producers();
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    if (left_off[i] == "linear") continue;
    if (found[i] != left_off[i]) fail("output {} ends in a {} only in training", i, left_off[i]);
    graph.outputs[i] = producers[graph.outputs[i]]->inputs[0];
  }
  return graph;
}

}  // namespace spool::passes
