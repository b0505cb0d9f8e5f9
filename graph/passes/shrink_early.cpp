#include "spool/graph/passes.hpp"
#include "spool/graph/passes/links.hpp"

namespace spool::passes {
namespace {

using Id = OpGraph::Id;
using Node = OpGraph::Node;

/// The strides of a convolution whose windows are single cells, or nothing for any other node.
std::optional<Shape> pointwise_strides(const OpGraph& graph, const Node* node) {
  const auto* linear = link_as<ops::Linear>(node);
  if (linear == nullptr || !linear->margins.empty()) return {};
  const Shape& kernel = graph.values[node->inputs[1]].spec.shape;
  if (kernel.rank() <= 2 || kernel.slice(0, -2).size() != 1) return {};
  return linear->options.strides.per_axis("strides", kernel.rank() - 2);
}

bool is_plain_pointwise(const OpGraph& graph, const Node* node) {
  const std::optional<Shape> strides = pointwise_strides(graph, node);
  return strides && strides->size() == 1;
}

void set_strides(Node& node, const Ints& strides) {
  set_link(node, ops::Linear{{.strides = strides}, {}, link_as<ops::Linear>(&node)->precision});
}

class Shrinker {
 public:
  explicit Shrinker(OpGraph& graph) : graph_(graph) {}

  /// An average of a pointwise convolution is that convolution of the average.
  void pool_first(Node& pool) {
    const auto* link = link_as<ops::Pool>(&pool);
    if (link == nullptr || link->is_max) return;
    const Id between = pool.inputs[0];
    Node* const conv = producer(between);
    if (readers_[between] != 1 || !is_plain_pointwise(graph_, conv)) return;
    shape(between) = shape(pool.outputs[0]).with(-1, shape(conv->inputs[0])[-1]);
    std::swap(conv->op, pool.op);
    std::swap(conv->origins, pool.origins);
    std::swap(conv->inputs, pool.inputs);
    std::swap(conv->inputs[0], pool.inputs[0]);
  }

  /// If only strided pointwise convolutions read `value`, the one that it comes from takes their strides.
  void stride_first(Id value, std::span<Node* const> readers) {
    if (readers.empty() || readers.size() != readers_[value]) return;
    const std::optional<Shape> strides = pointwise_strides(graph_, readers[0]);
    const auto agrees = [&](const Node* reader) { return pointwise_strides(graph_, reader) == strides; };
    if (!strides || strides->size() == 1 || !std::ranges::all_of(readers, agrees)) return;

    const std::vector<Node*> path = path_to_convolution(value);
    if (path.empty()) return;
    const Shape shrunk = shape(readers[0]->outputs[0]).with(-1, shape(value)[-1]);
    for (Node* const reader : readers) set_strides(*reader, 1);
    set_strides(*path.back(), *strides);
    for (std::size_t i = 0; i < path.size(); ++i) {
      shape(path[i]->outputs[0]) = shrunk;
      if (link_as<ops::Residual>(path[i]) == nullptr) continue;
      Id& other = path[i]->inputs[path[i]->inputs[0] == path[i + 1]->outputs[0] ? 1 : 0];
      other = subsampled(other, *strides, shrunk, *path[i]);
    }
  }

  /// Puts each new node right after the one that it reads.
  void insert_new_nodes() {
    for (Node& node : added_) {
      const auto source = std::ranges::find_if(graph_.nodes, [&](const Node& each) {
        return std::ranges::count(each.outputs, node.inputs[0]) > 0;
      });
      graph_.nodes.insert(source == graph_.nodes.end() ? graph_.nodes.begin() : source + 1, std::move(node));
    }
  }

 private:
  Shape& shape(Id value) { return graph_.values[value].spec.shape; }
  Node* producer(Id value) { return const_cast<Node*>(producers_[value]); }

  /// The nodes from the one that makes `value` back to a pointwise convolution, if each works cell by cell
  /// and only the next reads it.
  std::vector<Node*> path_to_convolution(Id value) {
    std::vector<Node*> path;
    while (true) {
      Node* const node = path.emplace_back(producer(value));
      if (is_plain_pointwise(graph_, node)) return path;
      const auto* norm = link_as<ops::BatchNorm>(node);
      const bool adds = link_as<ops::Residual>(node) && shape(node->inputs[0]) == shape(node->inputs[1]) &&
                        std::ranges::count(shape(value).slice(1), None) == 0;
      if (!adds && !link_as<kernels::Pointwise>(node) && (norm == nullptr || norm->training)) return {};
      value = adds ? std::max(node->inputs[0], node->inputs[1]) : node->inputs[0];
      if (value >= readers_.size() || readers_[value] != 1) return {};
    }
  }

  Id subsampled(Id value, const Shape& strides, const Shape& shrunk, const Node& reader) {
    const ops::Link link = ops::Pool{false, 1, {.strides = strides}};
    const Id result = graph_.values.size();
    graph_.values.push_back({{shrunk, graph_.values[value].spec.dtype}});
    added_.push_back(
        {{"subsample", ops::chain_of({link}), {}, false, link}, {value}, {result}, reader.origins});
    return result;
  }

  OpGraph& graph_;
  std::vector<const Node*> producers_ = graph_.producers();
  std::vector<std::size_t> readers_ = graph_.reader_counts();
  std::vector<Node> added_;
};

}  // namespace

OpGraph shrink_early(OpGraph graph) {
  Shrinker shrinker(graph);
  for (Node& node : graph.nodes) shrinker.pool_first(node);
  std::vector<std::vector<Node*>> readers(graph.values.size());
  for (Node& node : graph.nodes) {
    if (link_as<ops::Linear>(&node)) readers[node.inputs[0]].push_back(&node);
  }
  for (Id value = 0; value < readers.size(); ++value) shrinker.stride_first(value, readers[value]);
  shrinker.insert_new_nodes();
  return graph;
}

}  // namespace spool::passes
