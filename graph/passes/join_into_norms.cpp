#include "spool/autograd/ops/chain.hpp"
#include "spool/graph/passes.hpp"

namespace spool::passes {
namespace {

/// More would make the graph grow with the square of a chain of concatenations.
constexpr std::size_t max_parts = 64;

bool joins_channels(const OpGraph& graph, const OpGraph::Node& node) {
  if (node.op.name != "concatenate" || node.inputs.size() < 2) return false;
  const TensorSpec& result = graph.values[node.outputs[0]].spec;
  const Index axis = Config::dict(node.op.options)["axis"].integer();
  return is_float(result.dtype) && result.shape.rank() > 1 && (axis == -1 || axis == result.shape.rank() - 1);
}

}  // namespace

OpGraph join_into_norms(OpGraph graph) {
  const std::array<kernels::Primitive, 2> chain{
      {{kernels::Primitive::join}, {kernels::Primitive::batch_norm}}};
  if (kernels::longest_match(chain, true, graph.device).length < chain.size()) return graph;

  // For each concatenation's result: the values that it is made of, through any earlier concatenations.
  std::vector<std::vector<OpGraph::Id>> parts(graph.values.size());
  std::vector<std::vector<Origin>> origins(graph.values.size());
  std::vector<OpGraph::Node> nodes;
  for (OpGraph::Node& node : graph.nodes) {
    if (joins_channels(graph, node)) {
      std::vector<OpGraph::Id>& all = parts[node.outputs[0]];
      for (const OpGraph::Id id : node.inputs) {
        const bool opens = !parts[id].empty() && all.size() + parts[id].size() < max_parts;
        opens ? void(all.insert(all.end(), parts[id].begin(), parts[id].end())) : all.push_back(id);
      }
      origins[node.outputs[0]] = node.origins;
    }
    const auto* link = node.parameters<ops::Link>();
    if (link != nullptr && std::holds_alternative<ops::BatchNorm>(*link) && !parts[node.inputs[0]].empty()) {
      const OpGraph::Id joined = std::exchange(node.inputs[0], graph.values.size());
      const ops::Link join = ops::Join{parts[joined].size() - 1};
      const TensorSpec spec = graph.values[joined].spec;
      graph.values.push_back({spec});
      nodes.push_back({{"join", ops::chain_of({join}), {}, spec.shape[0] != None, join},
                       parts[joined],
                       {node.inputs[0]},
                       origins[joined]});
    }
    nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
  return remove_dead_nodes(std::move(graph));
}

}  // namespace spool::passes
