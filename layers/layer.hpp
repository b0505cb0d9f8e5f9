#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "spool/autograd/activations.hpp"
#include "spool/autograd/ops/window.hpp"
#include "spool/autograd/random.hpp"
#include "spool/autograd/variable.hpp"
#include "spool/config/config.hpp"
#include "spool/layers/symbolic.hpp"
#include "spool/layers/weights/constraints.hpp"
#include "spool/layers/weights/initializers.hpp"
#include "spool/layers/weights/regularizers.hpp"

namespace spool {

class Layer;
class LayerBase;

Config to_config(const ActivationFunction& activation);
void from_config(const Config& config, ActivationFunction& activation);

struct CallOptions {
  /// If not given, a call within another layer's takes that one's mode. Elsewhere it runs as at inference,
  /// except that the random image layers act unless they are inside something that has weights.
  std::optional<bool> training{};
  Tensor mask{};  ///< takes the place of the first input's; a step is real where it is not 0

  std::vector<Tensor> initial_state{};  ///< for recurrent layers

  // For MultiHeadAttention.

  Tensor query_mask{};
  Tensor value_mask{};
  Tensor key_mask{};
  Tensor attention_mask{};  ///< not 0 where a query may see a key: (batch, queries, keys), or with heads too
  bool return_attention_scores = false;
  bool use_causal_mask = false;
};

/// The options that every layer has.
struct LayerOptions {
  std::string name{};  ///< by default the class's name in snake case, with a counter
  bool trainable = true;
};

struct WeightOptions {
  Initializer initializer = "glorot_uniform";
  bool trainable = true;  ///< false for state that no optimizer may change, such as a moving mean
  Regularizer regularizer{};
  std::optional<DType> dtype{};  ///< the layer's, if not given
  Constraint constraint{};
};

/// `{2}`. Without an overload for it, `MaxPooling1D({2})` could also mean a copy of `MaxPooling1D{2}`.
template <class T>
using OneInBraces = const T (&)[1];  // NOLINT(modernize-avoid-c-arrays): no class binds as closely

namespace detail {
/// What is noted of a layer's class when a handle takes it over.
struct LayerClass {
  bool has_rtti;
  const std::type_info& (*id)();
  void (*throw_pointer)(LayerBase&);  ///< a handler then casts it, with or without RTTI
  std::shared_ptr<LayerBase> (*copy)(const LayerBase&);
  std::optional<Layer> (*make)();  ///< makes another of the class, if numbers are enough for that
};
}  // namespace detail

/// A handle to a layer: a copy shares the weights, and clone() does not.
///
/// A layer is built, which makes its weights, when it first sees an input. Its dtype is float64 if that
/// input is, and else float32; later inputs are cast to it. Several threads may call it for inference,
/// also the first time.
class Layer {
 public:
  /// Takes over a layer of your own: `Layer scale = Scale();`.
  template <std::derived_from<LayerBase> T>
  Layer(T&& layer)  // NOLINT(bugprone-forwarding-reference-overload): a reference type derives from nothing
      : Layer(std::make_shared<T>(std::forward<T>(layer)), class_of<T>) {}
  /// Moving copies too, so no handle is ever empty.
  Layer(const Layer&) = default;
  Layer& operator=(const Layer&) = default;

  /// Computes the only output. On symbolic tensors, it adds a use of the layer to a graph instead, and a
  /// shape that does not fit fails here. A mode that is given then holds whatever mode the model runs in.
  Tensor operator()(const Tensor& input, const CallOptions& options = {}) const;
  Tensor operator()(const std::vector<Tensor>& inputs, const CallOptions& options = {}) const;
  /// The same for every output.
  std::vector<Tensor> call(const std::vector<Tensor>& inputs, const CallOptions& options = {}) const;

  /// The input and output of the layer's first use in a graph.
  SymbolicTensor input() const;
  SymbolicTensor output() const;

  /// Makes the weights, if that is still to do. The shape includes the batch axis.
  void build(const Shape& input_shape, DType dtype = DType::float32) const;
  bool built() const;
  /// Builds the layer if need be.
  Shape compute_output_shape(const Shape& input_shape) const;

  const std::string& name() const;
  std::string class_name() const;
  DType dtype() const;
  /// See mixed_precision.hpp. Setting it reaches all layers inside this one; those of float64 stay so.
  std::string dtype_policy() const;
  void set_dtype_policy(std::string_view policy) const;
  /// The options, as Keras saves them.
  Config get_config() const;

  bool trainable() const;
  /// Freezes or thaws the layer and all inside it. A frozen BatchNormalization runs as at inference.
  void set_trainable(bool trainable) const;

  /// In Keras's order, each once: the layer's own, the trainable kind first, then those of the layers in it.
  std::vector<Variable> weights() const;
  std::vector<Variable> trainable_weights() const;
  std::vector<Variable> non_trainable_weights() const;
  /// A snapshot of weights().
  std::vector<Tensor> get_weights() const;
  /// Changes every weight or, if a shape is wrong, none. Values are cast to the layer's dtype.
  void set_weights(const std::vector<Tensor>& values) const;
  Index count_params() const;
  /// Scalars for training to add to the loss: the regularizers' penalties on the trainable weights, then what
  /// activity regularizers and add_loss gave in this thread's last call of the layer.
  std::vector<Tensor> losses() const;
  /// The random streams of this layer and all inside it. Their states and the weights make a resume exact.
  std::vector<random::SeedGenerator> seed_generators() const;

  /// A layer of the same options and name with its own copy of the weights, cast to `dtype` if one is given.
  Layer clone(std::optional<DType> dtype = {}) const;

  /// Whether both are handles to the same layer.
  bool is(const Layer& other) const { return base_ == other.base_; }
  LayerBase& base() const { return *base_; }
  /// The object of your own class behind the handle, or null if it is of another class.
  template <std::derived_from<LayerBase> T>
  T* as() const {
#ifdef __cpp_rtti
    if (own_class().has_rtti) return dynamic_cast<T*>(base_.get());
#endif
    try {
      own_class().throw_pointer(*base_);
    } catch (T* object) {  // NOLINT(misc-throw-by-value-catch-by-reference)
      return object;
    } catch (...) {  // it is of another class
    }
    return nullptr;
  }

 private:
  Layer(std::shared_ptr<LayerBase> base, const detail::LayerClass& its_class);
  const detail::LayerClass& own_class() const;

  template <class T>
  static void throw_pointer(LayerBase& base) {
    throw static_cast<T*>(&base);  // NOLINT(misc-throw-by-value-catch-by-reference)
  }
  template <class T>
  static std::shared_ptr<LayerBase> copy_of(const LayerBase& base) {
    if constexpr (std::is_copy_constructible_v<T>) return std::make_shared<T>(static_cast<const T&>(base));
    return nullptr;
  }
  template <int>
  struct Unrelated {};
  /// A `T` from no arguments or else, as its options are about to be read, from up to three ones.
  template <class T, int... Ones>
  static std::optional<Layer> default_of() {
    if constexpr (std::is_constructible_v<T, Unrelated<Ones>...> && sizeof...(Ones) > 0) {
      return {};  // its constructor is a template, which may not compile for a number
    } else if constexpr (std::is_constructible_v<T, decltype(Ones)...>) {
      return Layer(T(Ones...));
    } else if constexpr (sizeof...(Ones) < 3) {
      return default_of<T, Ones..., 1>();
    }
    return {};
  }
  template <class T>
  static constexpr detail::LayerClass class_of{detail::has_rtti, &detail::class_id<T>, &throw_pointer<T>,
                                               &copy_of<T>, &default_of<T>};

  std::shared_ptr<LayerBase> base_;
};

/// `Dense(name="dense", units=3, ...)`.
std::string to_string(const Layer& layer);

/// What a layer does. Derive from it, make weights in build() and compute in call():
///
///     class Scale : public spool::LayerBase {
///       void build(const Shape& input) override { scale_ = add_weight("scale", {input[-1]}, {"ones"}); }
///       Tensor call(const Tensor& x, bool training) const override { return x * scale_; }
///       Variable scale_;
///     };
///
/// An Error thrown by any of these members gets the layer's class and name in front.
class LayerBase {
 public:
  explicit LayerBase(const LayerOptions& options = {});
  /// A copy has the options of `other`, and is not built.
  LayerBase(const LayerBase& other);
  LayerBase& operator=(const LayerBase&) = delete;
  virtual ~LayerBase();

  /// Makes the weights, once. `input` includes the batch axis, and any size may be None.
  virtual void build(const Shape& input);
  /// `x` has the layer's dtype.
  virtual Tensor call(const Tensor& x, bool training) const;
  /// By default this is found by calling the layer on zeros; override it to check the input or save that
  /// time.
  virtual Shape output_shape(const Shape& input) const;

  // A layer of several inputs or outputs overrides these instead. By default they lead to the three above.

  virtual void build_all(std::span<const Shape> inputs);
  virtual std::vector<Tensor> call_all(std::span<const Tensor> inputs, bool training) const;
  virtual std::vector<Shape> output_shapes(std::span<const Shape> inputs) const;

  /// Lists the options, for saving, loading and printing. Model::save refuses a layer that they do not
  /// rebuild.
  virtual void fields(Fields& field);
  /// Refuses bad options. It runs after construction, and again after loading.
  virtual void validate();
  /// By default the name given to register_layer, or else that of the C++ class.
  virtual std::string class_name() const;
  /// The Python module that has the class, or "" for a layer of your own.
  virtual std::string keras_module() const;
  /// Whether, at inference, each sample's output depends on that sample alone, and threads may call the
  /// layer at once. predict then takes a few samples on each thread through the whole model.
  virtual bool is_samplewise() const;

  /// Whether call() is made of ops alone: it reads no values, draws no random numbers, has no side effects
  /// and takes sizes that are None. A model then runs it once, on symbolic tensors, and fuses its ops with
  /// those around it. Its output_shape() and is_samplewise() follow from those ops.
  virtual bool is_traceable() const;
  /// Whether the layer heeds `x.mask()`, or treats each step alone. Its first output then has the first
  /// input's mask, unless call() gave it another.
  virtual bool supports_masking() const;

  const std::string& name() const;
  /// `Conv2D "conv2d_1"`, for messages.
  std::string title() const;
  DType dtype() const;
  bool trainable() const;

  /// What spool keeps for each layer.
  struct State;
  State& state() const { return *state_; }

 protected:
  // For build() to call.

  Variable add_weight(std::string name, const Shape& shape, const WeightOptions& options = {});
  /// Makes a member's weights part of this layer's; calling a member with weights is an error without it.
  /// `name` is the attribute's name in the matching Python class.
  void add_layer(std::string name, Layer& member);
  /// A random stream whose state is saved with the model.
  random::SeedGenerator add_seed_generator(std::optional<Index> seed = {});

  /// For call(): adds the sum of `loss` to losses(), and so to what fit minimizes.
  void add_loss(const Tensor& loss) const;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace spool

template <>
struct fmt::formatter<spool::Layer> : spool::FormatsAsString {};
