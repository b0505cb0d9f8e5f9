#include "spool/graph/op_graph.hpp"

#include <unordered_map>

namespace spool {

std::vector<const OpGraph::Node*> OpGraph::producers() const {
  std::vector<const Node*> made_by(values.size());
  for (const Node& node : nodes) {
    for (const Id id : node.outputs) made_by[id] = &node;
  }
  return made_by;
}

std::vector<std::size_t> OpGraph::reader_counts() const {
  std::vector<std::size_t> counts(values.size());
  for (const Id id : outputs) ++counts[id];
  for (const Node& node : nodes) {
    for (const Id id : node.inputs) ++counts[id];
  }
  return counts;
}

bool OpGraph::is_samplewise() const {
  std::vector<bool> has_samples(input_count, true);  // unlike what is computed from weights alone
  has_samples.resize(values.size());
  for (const Node& node : nodes) {
    if (std::ranges::none_of(node.inputs, [&](Id id) { return has_samples[id]; })) continue;
    if (node.op.mixes_samples) return false;
    for (const Id id : node.outputs) has_samples[id] = true;
  }
  return true;
}

OpGraph trace(const std::vector<TensorSpec>& inputs,
              const std::function<std::vector<Tensor>(Inputs)>& function) {
  Tracing tracing;
  const std::vector<Tensor> results = function(defer_all({"input", {}}, {}, inputs));

  OpGraph graph;
  graph.input_count = inputs.size();
  graph.assumptions = tracing.assumptions;
  std::unordered_map<const Node*, OpGraph::Id> first_outputs;
  const auto id_of = [&](const Tensor& x) {
    if (!x.is_symbolic()) {
      graph.values.push_back({{x.shape(), x.dtype()}, x, {}, false});
      return graph.values.size() - 1;
    }
    const auto found = first_outputs.find(&node_of(x));
    if (found == first_outputs.end())
      fail("call() uses a symbolic tensor that is not computed from its inputs");
    return found->second + x.index();
  };
  for (const std::shared_ptr<const Node>& node : tracing.nodes) {
    OpGraph::Node flat{node->op, {}, {}, {node->origin}};
    for (const Tensor& input : node->inputs) flat.inputs.push_back(id_of(input));
    first_outputs[node.get()] = graph.values.size();
    for (const TensorSpec& spec : node->outputs) {
      flat.outputs.push_back(graph.values.size());
      graph.values.push_back({spec, {}, node->variable, !node->variable.defined()});
    }
    if (node->op.run) graph.nodes.push_back(std::move(flat));
  }
  for (const Tensor& result : results) graph.outputs.push_back(id_of(result));
  return graph;
}

}  // namespace spool
