#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "spool/models/plan.hpp"

namespace spool {

struct Compiled;

/// A model may use its layers this many times in all, counting those in the models nested in it.
inline constexpr Index max_layer_calls = 100'000;

/// What a Model is a handle to: a layer that is a graph of layers.
class Network final : public LayerBase {
 public:
  /// Without layers, for connect() or, if it is sequential, append().
  Network(bool sequential, const LayerOptions& options);
  /// With clones of the layers.
  Network(const Network& other);

  void connect(const std::vector<SymbolicTensor>& inputs, const std::vector<SymbolicTensor>& outputs);
  /// Lengthens the chain, and connects it if its input is known.
  void append(const std::vector<Layer>& layers);

  void build_all(std::span<const Shape> inputs) override;
  std::vector<Tensor> call_all(std::span<const Tensor> inputs, bool training) const override;
  std::vector<Shape> output_shapes(std::span<const Shape> inputs) const override;
  void fields(Fields& field) override;
  std::string class_name() const override { return sequential_ ? "Sequential" : "Functional"; }
  std::string keras_module() const override { return sequential_ ? "keras" : "keras.src.models.functional"; }
  bool is_samplewise() const override { return samplewise_; }

  bool is_sequential() const { return sequential_; }
  Index layer_calls() const { return layer_calls_; }
  /// A Sequential's layers, with its InputLayer if it has one.
  const std::vector<Layer>& chain() const { return chain_; }
  /// Those that Keras lists: no operations, and no InputLayer in a Sequential.
  std::vector<Layer> layers() const;

  // These fail unless the model is built.

  const Graph& graph() const;
  const std::vector<SymbolicTensor>& inputs() const;
  const std::vector<SymbolicTensor>& outputs() const;
  const Plan& plan(bool logits) const;
  /// Checks the inputs and casts them, then runs the plan.
  std::vector<Tensor> run(std::span<const Tensor> inputs, bool training, bool logits,
                          const Plan::Observer& observer = {}) const;

  void set_fusion(bool enabled);

  /// How a file arranged the inputs and outputs, in lists and dicts, so that saving can do the same.
  Config input_layout;
  Config output_layout;
  std::shared_ptr<Compiled> compiled;

 private:
  void expect_built() const;
  void expect_input_count(std::size_t count) const;
  bool fits(const Shape& shape, std::size_t input) const;
  [[noreturn]] void refuse_input(const Shape& shape, std::size_t input) const;

  bool sequential_;
  std::vector<Layer> chain_;
  std::vector<SymbolicTensor> inputs_;
  std::vector<SymbolicTensor> outputs_;
  Graph graph_;
  Index layer_calls_ = 0;
  bool samplewise_ = false;

  bool fuse_ = true;
  mutable std::mutex planning_;
  mutable std::atomic<bool> planned_ = false;
  mutable Plan plan_;
  mutable Plan logits_plan_;
};

}  // namespace spool
