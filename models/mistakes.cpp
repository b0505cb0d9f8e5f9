#include "spool/models/mistakes.hpp"

#include "spool/layers/layer_state.hpp"

namespace spool {
namespace {

/// Only the data itself is judged, since a convolution's features may have any shape.
void check_channels(const Graph& graph) {
  for (const Graph::Node& node : graph.nodes) {
    if (node.layer.class_name() != "Conv2D") continue;
    std::size_t source = node.inputs[0];
    const Graph::Node& before = graph.nodes[graph.values[source].node];
    if (before.layer.class_name() == "Rescaling") source = before.inputs[0];
    if (source >= graph.input_count) continue;
    detail::refuse_channels_first(graph.values[source].shape,
                                  ". If that is its height, start with Identity()");
  }
}

void check_softmaxes(const Graph& graph, const Plan& plan) {
  std::vector<const Plan::Step*> makers(plan.slot_count);
  for (const Plan::Step& step : plan.steps) {
    for (const std::size_t slot : step.outputs) makers[slot] = &step;
  }
  for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
    if (!plan.left_off[i].is_softmax()) continue;
    const Graph::Value& output = graph.values[graph.outputs[i]];
    if (output.shape[-1] == 1) {
      fail(R"({}: a softmax over one unit always gives 1; use "sigmoid", or a unit for each class)",
           graph.nodes[output.node].layer.base().title());
    }
    if (const Plan::Step* before = makers[plan.outputs[i]];
        before != nullptr && before->activation.is_softmax()) {
      fail("{}: its softmax is followed by a second one; remove one of them", before->layer->title());
    }
  }
}

}  // namespace

void refuse_to_train_mistakes(const Graph& graph, const Plan& plan) {
  check_channels(graph);
  check_softmaxes(graph, plan);
}

}  // namespace spool
