#pragma once

#include <cstddef>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "spool/layers/layer.hpp"
#include "spool/models/training_options.hpp"

namespace spool {

class Network;
struct Compiled;

/// One symbolic tensor, or a list of them.
struct SymbolicTensors : std::vector<SymbolicTensor> {
  SymbolicTensors(const SymbolicTensor& only) : vector{only} {}
  SymbolicTensors(std::initializer_list<SymbolicTensor> list) : vector(list) {}
  SymbolicTensors(std::vector<SymbolicTensor> list) : vector(std::move(list)) {}
};

struct SaveOptions {
  bool overwrite = true;  ///< false makes an existing file an error
  /// For a `.safetensors` file, "float16" or "bfloat16" stores floats in half the space.
  std::string dtype{};
};

/// What did not match when weights were loaded. Those weights of the model are as they were.
struct WeightsReport {
  std::vector<std::string> missing{};     ///< the model's weights for which there was no array
  std::vector<std::string> unexpected{};  ///< the arrays for which there was no weight
  std::vector<std::string> mismatched{};  ///< the model's weights whose array had another shape

  bool all_matched() const { return missing.empty() && unexpected.empty() && mismatched.empty(); }
};

struct SetWeightsOptions {
  bool skip_mismatch = false;  ///< whether to take the arrays that match, and report the rest
};

struct LoadWeightsOptions {
  bool skip_mismatch = false;  ///< whether to take the arrays that match, and report the rest
  /// For the older `.h5` and `.safetensors`: pairs layers by name alone, and only reports those that have no
  /// partner. A wrong shape is still an error.
  bool by_name = false;
  /// Whether to take the optimizer's state too, with its step count and learning rate. If not given, it is
  /// taken only where it is that of the compiled optimizer, and a warning says why one that fits is not.
  std::optional<bool> optimizer{};
};

/// A graph of layers. It is a Layer itself, so it is a handle, can be called, and nests in other models.
class Model : public Layer {
 public:
  /// The layers that lead from `inputs` to `outputs`. Either may lie inside another model, whose layers the
  /// new one then shares: `Model(model.inputs(), model.get_layer("pool").output())`.
  Model(const SymbolicTensors& inputs, const SymbolicTensors& outputs, const LayerOptions& options = {});
  /// The model that `layer` is, such as a nested one that get_layer found.
  explicit Model(const Layer& layer);

  /// In Keras's order. A Sequential's list leaves out its Input.
  std::vector<Layer> layers() const;
  Layer get_layer(std::string_view name) const;
  /// A negative index counts from the end.
  Layer get_layer(int index) const;

  const std::vector<SymbolicTensor>& inputs() const;
  const std::vector<SymbolicTensor>& outputs() const;
  /// The only input or output, and its shape.
  SymbolicTensor input() const;
  SymbolicTensor output() const;
  Shape input_shape() const { return input().shape(); }
  Shape output_shape() const { return output().shape(); }
  /// The name of the layer that makes each output.
  std::vector<std::string> output_names() const;

  /// Prints a table of the layers, with their shapes, parameters and connections.
  void summary() const;
  std::string summary_text() const;

  Model clone(std::optional<DType> dtype = {}) const { return Model(Layer::clone(dtype)); }

  /// Moves the weights and the optimizer's state, and any weights that the model gains later. Models that
  /// share its layers move with them. No other thread may use the model meanwhile.
  const Model& to(Device device) const;
  /// Where its weights are.
  Device device() const;

  /// Sets what training minimizes, and how. The weights stay as they are.
  void compile(const CompileOptions& options) const;
  /// A handle to the optimizer that compile() was given.
  optim::Optimizer optimizer() const;
  /// The compile settings as Keras saves them, or null if there are none.
  Config get_compile_config() const;
  void compile_from_config(const Config& config) const;

  /// Trains the model. A loss or gradient that is not finite, or a bad label, is an error that names the
  /// step and leaves the weights as the step before left them.
  History fit(const Tensors& x, const Tensors& y, const FitOptions& options = {}) const;
  History fit(const Dataset& data, const FitOptions& options = {}) const;
  /// The loss and the metrics over all samples.
  Logs evaluate(const Tensors& x, const Tensors& y, const EvaluateOptions& options = {}) const;
  Logs evaluate(const Dataset& data, const EvaluateOptions& options = {}) const;
  /// The only output, or every output, for all samples. Several threads may predict at once.
  Tensor predict(const Tensors& x, const PredictOptions& options = {}) const;
  Tensor predict(const Dataset& data, const PredictOptions& options = {}) const;
  std::vector<Tensor> predict_all(const Tensors& x, const PredictOptions& options = {}) const;
  std::vector<Tensor> predict_all(const Dataset& data, const PredictOptions& options = {}) const;

  /// One step of fit. The logs cover all steps since reset_metrics(). If it throws, nothing has changed.
  /// Among replicas, which must hold the same weights, `batch` is this one's part.
  Logs train_step(const Batch& batch, const Replicas& replicas = {}) const;
  void reset_metrics() const;
  /// These take their tensors as one batch, and their logs cover it alone.
  Logs train_on_batch(const Tensors& x, const Tensors& y, const TrainOnBatchOptions& options = {}) const;
  Logs test_on_batch(const Tensors& x, const Tensors& y, const TestOnBatchOptions& options = {}) const;
  Tensor predict_on_batch(const Tensors& x) const;

  /// weights(), each with its path: "dense/kernel", or "base/dense/kernel" in a nested model named "base".
  std::vector<std::pair<std::string, Variable>> named_weights() const;
  /// Sets the weights from arrays that are named by those paths, or as in a PyTorch `state_dict`. Then
  /// "layer1.0.conv.weight" is for the layer "layer1_0_conv", and is turned into spool's layout. Unless
  /// `skip_mismatch`, anything that does not match is an error that lists it all, and nothing changes.
  WeightsReport set_named_weights(const std::map<std::string, Tensor>& arrays,
                                  const SetWeightsOptions& options = {}) const;

  /// Writes the format that the extension names. An earlier file stays whole until the new one is.
  ///
  /// `.keras` holds the graph, the weights, the compile settings and the optimizer's state. `.onnx` holds
  /// what predict() computes.
  void save(const std::filesystem::path& path, const SaveOptions& options = {}) const;
  /// Likewise: `.weights.h5` holds the weights and the optimizer's state, and `.safetensors` named_weights().
  void save_weights(const std::filesystem::path& path, const SaveOptions& options = {}) const;
  /// The bytes that those two write to a file with `extension`, such as ".keras" or ".weights.h5".
  std::vector<std::byte> save_to_memory(std::string_view extension, const SaveOptions& options = {}) const;
  /// Reads the weights in a `.weights.h5`, `.keras`, `.h5` or `.safetensors` file; the last as
  /// set_named_weights does. After an error, none has changed.
  WeightsReport load_weights(const std::filesystem::path& path, const LoadWeightsOptions& options = {}) const;
  /// The same from the bytes of such a file, which are not needed afterwards.
  WeightsReport load_weights(std::span<const std::byte> bytes, const LoadWeightsOptions& options = {}) const;

  /// The softmax or sigmoid that an output ends in, or "linear" if it ends otherwise.
  const ActivationFunction& output_activation(std::size_t output) const;
  /// Like call(), but each output stops short of its output_activation(): what cross-entropy needs.
  std::vector<Tensor> call_for_logits(const std::vector<Tensor>& inputs,
                                      const CallOptions& options = {}) const;
  /// As LayerBase::is_samplewise defines it.
  bool is_samplewise() const;
  /// Whether neighbouring ops are fused, as they do by default. Only rounding differs.
  void set_fusion(bool enabled) const;

  /// What compile() made, or null. Copies of the handle share it.
  std::shared_ptr<Compiled>& compiled() const;

 protected:
  Network& network() const;
};

/// A model whose layers form a chain. Without an Input in front, it is built when it first sees data.
class Sequential : public Model {
 public:
  Sequential(std::initializer_list<Layer> layers) : Sequential(std::vector<Layer>(layers)) {}
  explicit Sequential(const std::vector<Layer>& layers, const LayerOptions& options = {});
  Sequential() : Sequential(std::vector<Layer>()) {}

  /// Puts a layer at the end. A compiled model must then be compiled again.
  void add(const Layer& layer) const;
};

/// The same layers and connections with newly initialized weights, where `clone()` copies them.
Model clone_model(const Model& model);

struct LoadOptions {
  bool compile = true;  ///< false passes over the file's loss, metrics and optimizer
  /// For an ONNX file, the shape of each input with its batch axis, to fix sizes that the file leaves open.
  std::vector<Shape> input_shapes{};
};

/// Opens a `.keras` or `.h5` file of spool, Keras 3 or Keras 2, or an `.onnx` file. It never runs code from
/// the file. If the optimizer's state does not fit the model, the optimizer starts afresh, and a warning
/// says so.
Model load_model(const std::filesystem::path& path, const LoadOptions& options = {});
/// The same from the bytes of such a file, which are not needed afterwards. ONNX's external data is refused.
Model load_model(std::span<const std::byte> bytes, const LoadOptions& options = {});

}  // namespace spool
