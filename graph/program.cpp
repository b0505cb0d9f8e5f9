#include "spool/graph/program.hpp"

namespace spool {

Program::Program(OpGraph graph) : graph_(std::move(graph)), slots_(graph_.values.size()) {
  std::vector<std::size_t> readers = graph_.reader_counts();
  std::vector<std::size_t> free;
  for (; slot_count_ < graph_.input_count; ++slot_count_) slots_[slot_count_] = slot_count_;
  for (const OpGraph::Node& node : graph_.nodes) {
    std::vector<std::size_t>& freed = freed_.emplace_back();
    for (const OpGraph::Id id : node.outputs) {
      if (free.empty()) free.push_back(slot_count_++);
      slots_[id] = free.back();
      free.pop_back();
      if (readers[id] == 0) freed.push_back(slots_[id]);
    }
    for (const OpGraph::Id id : node.inputs) {
      if (--readers[id] == 0 && graph_.values[id].is_computed) freed.push_back(slots_[id]);
    }
    free.insert(free.end(), freed.begin(), freed.end());
  }
}

bool Program::is_current() const {
  return std::ranges::all_of(graph_.assumptions, [](const auto& flag) { return *flag.first == flag.second; });
}

std::vector<Tensor> Program::run(std::vector<Tensor> inputs, const Observer& observer) const {
  std::vector<Tensor> slots = std::move(inputs);
  slots.resize(slot_count_);
  std::vector<Tensor> arguments;
  arguments.reserve(8);
  const auto gather = [&](const std::vector<OpGraph::Id>& ids) {
    for (const OpGraph::Id id : ids) {
      const OpGraph::Value& value = graph_.values[id];
      if (value.variable.defined()) {
        arguments.emplace_back(value.variable);
      } else {
        arguments.push_back(value.is_computed ? slots[slots_[id]] : value.constant);
      }
    }
  };

  std::vector<Tensor> results;
  for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
    const OpGraph::Node& node = graph_.nodes[i];
    gather(node.inputs);
    in_context([&] { return node.origins[0].title; },
               [&] {
                 node.op.run(arguments, results);
                 if (results.size() != node.outputs.size())
                   fail("gave {} outputs, not {}", results.size(), node.outputs.size());
               });
    if (observer) observer(node, arguments, results);
    for (std::size_t j = 0; j < results.size(); ++j) slots[slots_[node.outputs[j]]] = std::move(results[j]);
    for (const std::size_t slot : freed_[i]) slots[slot] = {};
    arguments.clear();
    results.clear();
  }
  gather(graph_.outputs);
  return arguments;
}

}  // namespace spool
