#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "spool/graph/program.hpp"
#include "spool/models/graph.hpp"
#include "spool/tensor/locks.hpp"

namespace spool {

struct Compiled;

/// A model may use its layers this many times in all, counting those in the models nested in it.
inline constexpr Index max_layer_calls = 100'000;
/// Models may lie this deep inside one another.
inline constexpr int max_model_nesting = 100;

/// What a Model is a handle to: a layer that is a graph of layers.
class Network final : public LayerBase {
 public:
  /// Without layers, for connect() or, if it is sequential, append().
  Network(bool sequential, const LayerOptions& options);
  /// With clones of the layers.
  Network(const Network& other);

  /// Gives a functional model its layers, once.
  void connect(const std::vector<SymbolicTensor>& inputs, const std::vector<SymbolicTensor>& outputs);
  /// Lengthens the chain, and connects it if its input is known. A layer that is refused changes nothing.
  void append(const std::vector<Layer>& layers);

  void build_all(std::span<const Shape> inputs) override;
  std::vector<Tensor> call_all(std::span<const Tensor> inputs, bool training) const override;
  std::vector<Shape> output_shapes(std::span<const Shape> inputs) const override;
  void fields(Fields& field) override;
  std::string class_name() const override { return sequential_ ? "Sequential" : "Functional"; }
  std::string keras_module() const override { return sequential_ ? "keras" : "keras.src.models.functional"; }
  bool is_samplewise() const override;
  bool is_traceable() const override { return true; }

  bool is_sequential() const { return sequential_; }
  /// A Sequential's layers, with its InputLayer if it has one.
  const std::vector<Layer>& chain() const { return chain_; }

  // These fail unless the model is built.

  const Graph& graph() const;
  const std::vector<SymbolicTensor>& inputs() const;
  const std::vector<SymbolicTensor>& outputs() const;
  /// The model's ops in that mode. With `logits`, each output stops short of its final_activations() entry.
  /// If the model has masked outputs or adds losses, the outputs are followed by their masks, then the
  /// losses.
  const Program& program(std::optional<bool> training, bool logits) const;
  const std::vector<ActivationFunction>& final_activations() const;
  /// Refuses inputs that do not fit the model's, or that hold a token which its Embedding lacks.
  void check_inputs(std::span<const Tensor> inputs) const;
  /// Checks the inputs and casts them, then runs the program.
  std::vector<Tensor> run(std::span<const Tensor> inputs, std::optional<bool> training, bool logits,
                          const Program::Observer& observer = {}) const;

  void set_fusion(bool enabled);
  Device device() const;
  void move_to(Device device);

  /// How a file arranged the inputs and outputs, in lists and dicts, so that saving can do the same.
  Config input_layout;
  Config output_layout;
  std::shared_ptr<Compiled> compiled;
  Index finished_fits = 0;

 private:
  /// A value that the first thread to need it makes.
  template <class T>
  class Lazy {
   public:
    const T& get(const auto& make) const {
      return get(make, [](const T& /*value*/) { return true; });
    }
    /// Makes it again if `is_current(value)` is false.
    const T& get(const auto& make, const auto& is_current) const {
      if (const T* seen = ready_; seen != nullptr && is_current(*seen)) return *seen;
      const std::scoped_lock lock(mutex_);
      if (const T* seen = ready_; seen != nullptr && is_current(*seen)) return *seen;
      auto made = std::make_unique<const T>(make());
      const std::scoped_lock publishing(detail::table_mutex);
      std::swap(value_, made);
      std::swap(previous_, made);
      return *(ready_ = value_.get());
    }
    void forget() const { ready_ = nullptr; }

   private:
    mutable detail::WorkMutex mutex_;
    mutable std::atomic<const T*> ready_ = nullptr;
    mutable std::unique_ptr<const T> value_;
    mutable std::unique_ptr<const T> previous_;  // which another thread may still be passing to `is_current`
  };

  OpGraph trace_ops(std::optional<bool> training) const;
  void append_one(const Layer& layer);
  void admit(const Layer& layer);
  void claim_name(LayerBase& layer);
  void add_part(const Layer& layer);
  void set_ends(std::vector<SymbolicTensor> inputs, std::vector<SymbolicTensor> outputs);
  void expect_built() const;
  void expect_input_count(std::size_t count) const;
  void check_shapes(std::span<const Tensor> inputs) const;
  void check_input(const Shape& shape, std::size_t input) const;

  bool sequential_;
  bool fuse_ = true;
  std::optional<Device> moved_to_;  // where weights that are made later go too
  Device default_device_ = default_device();
  std::vector<Layer> chain_;
  std::vector<SymbolicTensor> inputs_;
  std::vector<SymbolicTensor> outputs_;

  Index layer_calls_ = 0;
  int nesting_ = 1;
  std::unordered_map<std::string, LayerBase*> names_;
  std::unordered_map<std::string, Index> class_counts_;

  // Made when first needed, so that adding a layer takes the same time however many there are.
  Lazy<Graph> graph_;
  std::array<Lazy<Program>, 6> programs_;  // for three modes, each with and without logits
  Lazy<std::vector<ActivationFunction>> final_activations_;
  Lazy<bool> is_samplewise_;
};

}  // namespace spool
