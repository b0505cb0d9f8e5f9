#pragma once

// Reading and replacing the ops::Link of a node, for the passes that rewrite convolutions and pools.

#include "spool/autograd/ops/chain.hpp"
#include "spool/graph/op_graph.hpp"

namespace spool::passes {

/// Null unless there is a node, and it is a link of that kind.
template <class Kind>
const Kind* link_as(const OpGraph::Node* node) {
  return node != nullptr ? std::get_if<Kind>(node->parameters<ops::Link>()) : nullptr;
}

/// Makes `node` compute `link` from the same inputs.
inline void set_link(OpGraph::Node& node, const ops::Link& link) {
  node.op.run = ops::chain_of({link});
  node.op.parameters = link;
}

}  // namespace spool::passes
