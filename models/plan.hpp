#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "spool/models/graph.hpp"

namespace spool {

struct PlanOptions {
  bool fuse = true;
  bool logits = false;  ///< stop each output short of a final softmax or sigmoid
};

/// How to run a graph: nested models are written out, neighbouring layers are joined into one ops::block,
/// and each value has a slot only while it lives. It borrows the graph's layers.
struct Plan {
  struct Step {
    /// The layer to call or, for a block, the one that starts it.
    const LayerBase* layer = nullptr;
    bool is_block = false;
    std::vector<const LayerBase*> stages{};  ///< the layers that fill the block
    ActivationFunction activation{};
    BlockPart::Stage last_stage{};

    // Slots. A block's second input is its residual.
    std::vector<std::size_t> inputs{};
    std::vector<std::size_t> outputs{};
    std::vector<std::size_t> freed{};

    std::optional<bool> training{};  ///< the mode, if the graph fixes it
    bool hands_on = false;  ///< only the next block reads the output, so in training the two run as one op
  };

  std::vector<Step> steps;
  std::size_t slot_count = 0;  ///< the inputs start in the first slots
  std::vector<std::size_t> outputs;
  /// What was left off each output for the sake of `logits`, or "linear".
  std::vector<ActivationFunction> left_off;

  /// Sees the slots after each step, with its inputs still in them, and may replace its outputs.
  using Observer = std::function<void(const Step& step, std::vector<Tensor>& slots)>;

  std::vector<Tensor> run(std::vector<Tensor> inputs, std::optional<bool> training,
                          const Observer& observer = {}) const;
};

Plan make_plan(const Graph& graph, const PlanOptions& options = {});

}  // namespace spool
