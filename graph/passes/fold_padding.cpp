#include "spool/autograd/ops/shape.hpp"
#include "spool/graph/passes.hpp"
#include "spool/graph/passes/links.hpp"

namespace spool::passes {
namespace {

using Margins = std::vector<ops::Margin>;

/// The spatial margins, if `padding` has no others and each window of these spans still holds a real cell.
std::optional<Ints> foldable(const Margins& padding, const Shape& spans) {
  if (std::ssize(padding) != spans.rank() + 2) return {};
  Ints margins;
  for (int axis = 0; axis < spans.rank() + 2; ++axis) {
    const auto [before, after] = padding[static_cast<std::size_t>(axis)];
    const bool is_spatial = axis > 0 && axis <= spans.rank();
    if (std::max(before, after) >= (is_spatial ? spans[axis - 1] : 1)) return {};
    if (is_spatial) margins = margins + Shape{before, after};
  }
  return margins;
}

bool is_never_negative(const OpGraph::Node* node) {
  const auto* activation = link_as<kernels::Pointwise>(node);
  return activation != nullptr && activation->function == kernels::Function::relu && activation->alpha == 0;
}

}  // namespace

OpGraph fold_padding(OpGraph graph) {
  const std::vector<const OpGraph::Node*> producers = graph.producers();
  for (OpGraph::Node& node : graph.nodes) {
    const OpGraph::Node* pad = node.parameters<ops::Link>() != nullptr ? producers[node.inputs[0]] : nullptr;
    const Margins* zeros = pad != nullptr ? pad->parameters<Margins>() : nullptr;
    if (zeros == nullptr) continue;

    ops::Link link = *node.parameters<ops::Link>();
    std::optional<Ints> margins;
    if (auto* linear = std::get_if<ops::Linear>(&link);
        linear != nullptr && linear->options.padding == Padding::valid && linear->margins.empty()) {
      // With a dilation, a window could hold nothing but margin.
      const bool is_dense =
          std::ranges::all_of(linear->options.dilation_rate, [](Index rate) { return rate == 1; });
      const Shape& kernel = graph.values[node.inputs[1]].spec.shape;
      if (is_dense && kernel.rank() > 2) margins = foldable(*zeros, kernel.slice(0, -2));
      if (margins) linear->margins = *margins;
    }
    // Where a zero of the padding would win, so does a zero of the ReLU, whose slope there is 0.
    if (auto* pool = std::get_if<ops::Pool>(&link);
        pool != nullptr && pool->is_max && pool->options.padding == Padding::valid && pool->margins.empty() &&
        is_never_negative(producers[pad->inputs[0]])) {
      const int rank = static_cast<int>(zeros->size()) - 2;
      if (pool->pool_size.rank() <= rank)
        margins = foldable(*zeros, pool->pool_size.per_axis("pool_size", rank));
      if (margins) pool->margins = *margins;
    }
    if (!margins) continue;
    node.inputs[0] = pad->inputs[0];
    set_link(node, link);
  }
  return remove_dead_nodes(std::move(graph));
}

}  // namespace spool::passes
