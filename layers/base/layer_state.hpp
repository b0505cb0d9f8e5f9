#pragma once

// What spool keeps for each layer, and the parts of the layer machinery that models and files use.

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "spool/autograd/symbolic.hpp"
#include "spool/layers/base/keywords.hpp"
#include "spool/layers/layer.hpp"
#include "spool/tensor/locks.hpp"

namespace spool {

struct LayerBase::State {
  /// Keras treats a few kinds of node specially: an operation, such as `a + b`, is no layer at all to it.
  enum class Role { layer, merge, input, operation, model };

  struct Weight {
    Variable variable;
    bool learns;  ///< as it was declared, frozen or not
    Regularizer regularizer;
  };
  struct Part {
    std::string path;  ///< of its group in a weights file, from this layer's
    Layer layer;
  };

  Role role = Role::layer;
  std::string name;
  bool name_is_automatic = false;
  bool trainable = true;
  bool augments = false;  ///< whether it runs in training mode where a call gives none
  bool autocasts = true;  ///< whether inputs are cast to its dtype
  bool makes_masks = false;
  std::vector<std::string_view> keywords;  ///< the CallOptions that it takes, beside `training` and `mask`
  Regularizer activity_regularizer;
  std::optional<DType> dtype;
  std::string_view policy;      ///< a name that lives for ever; a float64 layer ignores it
  bool takes_bfloat16 = false;  ///< whether that is "mixed_bfloat16", as a flag that a trace can assume

  detail::WorkMutex mutex;  ///< held to build the layer
  bool building = false;
  std::atomic<bool> built = false;
  std::vector<Shape> input_shapes;
  std::vector<Weight> weights;  ///< those that learn come first
  std::vector<Part> parts;
  std::vector<random::SeedGenerator> generators;
  std::vector<DType> output_dtypes;        ///< of a model
  std::vector<std::weak_ptr<Node>> calls;  ///< its uses in graphs, oldest first; under `table_mutex`

  const detail::LayerClass* own_class = nullptr;  ///< null until a handle takes the layer over
  std::shared_ptr<const State*> token = std::make_shared<const State*>(this);  ///< for weak references
  bool is_clone = false;
  const State* original = nullptr;  ///< while a clone of a built layer is being built
};

namespace detail {

using Role = LayerBase::State::Role;

inline Role role_of(const Layer& layer) { return layer.base().state().role; }

/// Runs `action` with the layer's class and name in front of any Error.
template <class Action>
decltype(auto) in_layer(const LayerBase& layer, const Action& action) {
  return in_context([&] { return layer.title(); }, action);
}

/// Whether the layer's code is the user's.
inline bool is_custom(const LayerBase& layer) { return layer.keras_module().empty(); }

/// Runs the layer's call_all(). The layers that it calls in turn inherit `training`.
std::vector<Tensor> call(const LayerBase& layer, std::span<const Tensor> inputs,
                         std::optional<bool> training);
/// Casts the inputs and calls the layer. Under a Tracing, one that is not traceable becomes a single node,
/// whose parameters are an OpaqueCall. `shapes` are then its outputs', if they are known already.
std::vector<Tensor> apply(const LayerBase& layer, const Arguments& arguments,
                          const std::vector<Shape>& shapes = {});
struct OpaqueCall {
  const LayerBase* layer;
  std::optional<bool> training;
};
/// Refuses a layer with weights that no layer which is calling it holds, since nothing would train or save
/// them.
void expect_held(const LayerBase& layer);
/// What a built layer gives for such inputs.
std::vector<TensorSpec> output_specs(const LayerBase& layer, const std::vector<TensorSpec>& inputs,
                                     const Keywords& keywords = {});

/// The mode of the innermost call on this thread.
std::optional<bool> inherited_mode();
/// The options of that call, for the layer that it runs.
const CallOptions& call_options();

/// Marks a call of a layer on this thread. The outermost one forgets what the layer's last call gave
/// add_loss.
class ForwardPass {
 public:
  explicit ForwardPass(const LayerBase& layer);
  ~ForwardPass();
  ForwardPass(const ForwardPass&) = delete;
  ForwardPass& operator=(const ForwardPass&) = delete;
};
void add_loss(const LayerBase& layer, const Tensor& loss);
/// What `root` and the layers inside it have added on this thread.
std::vector<Tensor> added_losses(const LayerBase& root);
/// While it lives, it gets what this thread adds, so that a trace or a trial call changes no layer's
/// losses().
class LossCollector {
 public:
  LossCollector();
  ~LossCollector();
  LossCollector(const LossCollector&) = delete;
  LossCollector& operator=(const LossCollector&) = delete;

  std::vector<Tensor> losses;

 private:
  LossCollector* outer_;
};

template <class Value>
const Value& only_input(std::span<const Value> inputs) {
  if (inputs.size() != 1) fail("takes one input; received {}", inputs.size());
  return inputs.front();
}

/// Keras's spelling of a class in names and weight files: "conv2d_transpose", "re_lu".
std::string snake_case(std::string_view class_name);
/// "dense" for 0, then "dense_1", and so on.
std::string numbered(const std::string& stem, Index number);
/// The class's next such name, over the whole process.
std::string automatic_name(std::string_view class_name);

/// The layer's dtype policy, as Keras names it.
std::string policy_of(const LayerBase& layer);
/// Gives the layer the global policy, unless it has one.
void start_policy(LayerBase& layer);
void read_policy(LayerBase& layer, const Config& policy);

/// Lists the options that all layers have, then the layer's own.
void all_fields(LayerBase& layer, Fields& field);
/// Refuses a bad name, then bad options.
void validate(LayerBase& layer);

/// Notes a use of `layer` in a graph, and returns its outputs. The node's parameters are its Keywords.
std::vector<SymbolicTensor> add_call(const Layer& layer, std::vector<SymbolicTensor> inputs,
                                     std::vector<TensorSpec> outputs, const Keywords& keywords = {});
/// The oldest use of the layer that is still in a graph, or null.
std::shared_ptr<Node> first_call(const LayerBase& layer);
/// The layer that gave a symbolic tensor. For an op, it is one of the role `operation`.
Layer layer_of(const SymbolicTensor& x);
/// The tensor that an InputLayer stands for.
SymbolicTensor input_tensor(const Layer& layer);

/// `root` and the layers inside it, each once, parents first.
std::vector<LayerBase*> all_layers(LayerBase& root);

/// The weights of `root` and the layers inside it.
std::vector<Variable> weights_of(const LayerBase& root);
/// The device of the first of them, if there are any.
std::optional<Device> device_of(const LayerBase& root);
void move_weights(const LayerBase& root, Device device);
/// Layer::build, for any number of inputs.
void build(const Layer& layer, const std::vector<Shape>& inputs);

/// What the layer gives at inference for zeros, in the shapes of `inputs` and with such masks as they have.
std::vector<Tensor> call_on_zeros_like(const LayerBase& layer, Inputs inputs);
/// The shapes that the layer gives for zeros. A size that follows an unknown one is None.
std::vector<Shape> shapes_by_calling(const LayerBase& layer, std::span<const Shape> inputs);

/// The dtype that the running clone() was asked for. A clone() inside it joins it, and so a part that occurs
/// twice is cloned once.
std::optional<DType> clone_dtype();

/// While it lives, this thread's new weights are zeros, for values that are about to replace them. More than
/// `limit` elements in all is an error, so a file cannot claim more memory than its own size.
class PlaceholderWeights {
 public:
  explicit PlaceholderWeights(Index limit);
  ~PlaceholderWeights();
  PlaceholderWeights(const PlaceholderWeights&) = delete;
  PlaceholderWeights& operator=(const PlaceholderWeights&) = delete;

 private:
  std::optional<Index> outer_;
};

}  // namespace detail
}  // namespace spool
