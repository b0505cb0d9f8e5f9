#include "spool/models/plan.hpp"

#include <algorithm>

#include "spool/autograd/ops/block.hpp"
#include "spool/autograd/ops/create.hpp"
#include "spool/layers/base/layer_state.hpp"
#include "spool/models/network.hpp"

namespace spool {
namespace {

using Stage = BlockPart::Stage;
using Step = Plan::Step;
using Ids = std::vector<std::size_t>;

/// Until assign_slots(), steps name values, which are numbered in the order that they are made.
class Planner {
 public:
  Plan plan(const Graph& graph, const PlanOptions& options) {
    Ids inputs;
    for (std::size_t i = 0; i < graph.input_count; ++i)
      inputs.push_back(new_value(graph.values[i].dtype, no_step));
    plan_.outputs = lower(graph, inputs, {});
    plan_.left_off.resize(plan_.outputs.size());
    if (options.logits) stop_at_logits();
    count_readers();
    if (options.fuse) fuse();
    std::erase_if(plan_.steps, [](const Step& step) { return step.layer == nullptr; });
    if (options.fuse) link_blocks();
    assign_slots(graph.input_count);
    return std::move(plan_);
  }

 private:
  static constexpr std::size_t no_step = SIZE_MAX;

  struct Value {
    DType dtype;
    std::size_t step;
    std::size_t readers = 0;
  };

  std::size_t new_value(DType dtype, std::size_t step) {
    values_.push_back({dtype, step});
    return values_.size() - 1;
  }

  Ids add(Step step, std::size_t output_count = 1) {
    while (step.outputs.size() < output_count)
      step.outputs.push_back(new_value(step.layer->dtype(), plan_.steps.size()));
    return plan_.steps.emplace_back(std::move(step)).outputs;
  }

  /// Gives each call, each stage of a block and each activation a step of its own.
  Ids lower(const Graph& graph, const Ids& inputs, std::optional<bool> outer_mode) {
    return graph.evaluate(inputs, [&](const Graph::Node& node, Ids ids) {
      const std::optional<bool> mode = node.training.has_value() ? node.training : outer_mode;
      if (const Network* nested = node.layer.as<Network>()) return lower(nested->graph(), ids, mode);
      const LayerBase* layer = &node.layer.base();
      const std::optional<BlockPart> part = layer->block_part();
      const bool is_residual = part && part->stage == Stage::residual;
      const bool is_pair =
          ids.size() == 2 && graph.values[node.inputs[0]].shape == graph.values[node.inputs[1]].shape;
      if (!part || (is_residual && !is_pair))
        return add({.layer = layer, .inputs = ids, .training = mode}, node.outputs.size());

      if (part->stage != Stage::none) ids = add({layer, true, {layer}, {}, part->stage, ids, {}, {}, mode});
      const bool changes_nothing = part->activation.is_linear() && values_[ids[0]].dtype == layer->dtype();
      return changes_nothing ? ids : add({layer, true, {}, part->activation, Stage::none, ids});
    });
  }

  void stop_at_logits() {
    for (std::size_t i = 0; i < plan_.outputs.size(); ++i) {
      const Value& output = values_[plan_.outputs[i]];
      if (output.step == no_step) continue;
      const Step& step = plan_.steps[output.step];
      if (!step.activation.is_softmax() && !step.activation.is_sigmoid()) continue;
      if (values_[step.inputs[0]].dtype != output.dtype) continue;
      plan_.left_off[i] = step.activation;
      plan_.outputs[i] = step.inputs[0];
    }
  }

  /// Drops the steps whose outputs nothing reads.
  void count_readers() {
    for (const std::size_t id : plan_.outputs) ++values_[id].readers;
    for (auto step = plan_.steps.rbegin(); step != plan_.steps.rend(); ++step) {
      if (std::ranges::all_of(step->outputs, [&](std::size_t id) { return values_[id].readers == 0; }))
        *step = {};
      for (const std::size_t id : step->inputs) ++values_[id].readers;
    }
  }

  void fuse() {
    for (Step& step : plan_.steps) {
      if (!step.is_block || !step.activation.is_pointwise()) continue;
      // Of a residual's two operands only the later one's block can add the other, which is ready by then.
      if (step.inputs.size() == 2 && step.inputs[0] < step.inputs[1])
        std::swap(step.inputs[0], step.inputs[1]);
      const Value& between = values_[step.inputs[0]];
      if (between.step == no_step || between.readers != 1 || between.dtype != step.layer->dtype()) continue;
      Step& block = plan_.steps[between.step];
      if (!block.is_block || block.last_stage >= step.last_stage || !block.activation.is_pointwise())
        continue;
      if (!step.stages.empty() && step.training != block.training) continue;
      if (step.inputs.size() == 2 && !is_ready(step.inputs[1], between.step)) continue;

      block.stages.insert(block.stages.end(), step.stages.begin(), step.stages.end());
      block.inputs.insert(block.inputs.end(), step.inputs.begin() + 1, step.inputs.end());
      if (step.last_stage == Stage::none) block.activation = step.activation;
      block.last_stage = step.last_stage;
      block.outputs = step.outputs;
      values_[block.outputs[0]].step = between.step;
      step = {};
    }
  }

  void link_blocks() {
    for (std::size_t i = 0; i + 1 < plan_.steps.size(); ++i) {
      Step& step = plan_.steps[i];
      const Step& next = plan_.steps[i + 1];
      if (step.stages.empty() || next.stages.empty() || step.layer->dtype() != next.layer->dtype()) continue;
      const bool is_norm = step.stages.back()->block_part()->stage == Stage::norm;
      step.hands_on = is_norm && next.inputs[0] == step.outputs[0] && values_[step.outputs[0]].readers == 1 &&
                      !next.layer->block_part()->works_on_input;
    }
  }

  bool is_ready(std::size_t id, std::size_t step) const {
    return values_[id].step == no_step || values_[id].step < step;
  }

  void assign_slots(std::size_t input_count) {
    Ids slots(values_.size());
    Ids free;
    for (std::size_t& count = plan_.slot_count; count < input_count; ++count) slots[count] = count;
    for (Step& step : plan_.steps) {
      const auto release_if_dead = [&](std::size_t id) {
        if (values_[id].readers == 0) step.freed.push_back(slots[id]);
      };
      for (std::size_t& id : step.outputs) {
        if (free.empty()) free.push_back(plan_.slot_count++);
        slots[id] = free.back();
        free.pop_back();
        release_if_dead(id);
        id = slots[id];
      }
      for (std::size_t& id : step.inputs) {
        --values_[id].readers;
        release_if_dead(id);
        id = slots[id];
      }
      free.insert(free.end(), step.freed.begin(), step.freed.end());
    }
    for (std::size_t& id : plan_.outputs) id = slots[id];
  }

  Plan plan_;
  std::vector<Value> values_;
};

/// A block that `waits` joins those in `waiting` and passes its input along, for a later step to run them
/// all.
void run_step(const Step& step, std::vector<Tensor>& slots, std::optional<bool> training,
              std::vector<ops::Block>& waiting, bool waits) {
  const DType dtype = step.layer->dtype();
  const auto input = [&](std::size_t i) {
    const Tensor& x = slots[step.inputs[i]];
    return x.dtype() == dtype ? x : ops::cast(x, dtype);
  };
  if (!step.is_block) {
    std::vector<Tensor> inputs;
    inputs.reserve(step.inputs.size());
    for (std::size_t i = 0; i < step.inputs.size(); ++i) inputs.push_back(input(i));
    std::vector<Tensor> outputs = detail::call(*step.layer, inputs, training);
    if (outputs.size() != step.outputs.size())
      fail("gave {} outputs, not {}", outputs.size(), step.outputs.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) slots[step.outputs[i]] = std::move(outputs[i]);
  } else if (step.stages.empty()) {
    slots[step.outputs[0]] = step.activation(input(0));
  } else {
    Tensor x = input(0);
    ops::Block& block = waiting.emplace_back();
    block.activation = step.activation.pointwise();
    if (step.inputs.size() == 2) block.residual = input(1);
    for (const LayerBase* stage : step.stages) stage->fill_block(x, block, training == true);
    slots[step.outputs[0]] = waits ? std::move(x) : ops::blocks(std::move(x), waiting);
    if (!waits) waiting.clear();
  }
}

}  // namespace

Plan make_plan(const Graph& graph, const PlanOptions& options) { return Planner().plan(graph, options); }

std::vector<Tensor> Plan::run(std::vector<Tensor> inputs, std::optional<bool> training,
                              const Observer& observer) const {
  std::vector<Tensor> slots = std::move(inputs);
  slots.resize(slot_count);
  std::vector<ops::Block> waiting;
  for (const Step& step : steps) {
    const std::optional<bool> mode = step.training.has_value() ? step.training : training;
    const bool waits = step.hands_on && training == true && !observer;
    detail::in_layer(*step.layer, [&] { run_step(step, slots, mode, waiting, waits); });
    if (observer) observer(step, slots);
    for (const std::size_t slot : step.freed) slots[slot] = {};
  }
  std::vector<Tensor> results;
  results.reserve(outputs.size());
  for (const std::size_t slot : outputs) results.push_back(slots[slot]);
  return results;
}

}  // namespace spool
