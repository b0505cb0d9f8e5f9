#pragma once

// What ops do with symbolic tensors: instead of computing, each adds a node to a graph.

#include <any>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "spool/autograd/variable.hpp"
#include "spool/config/config.hpp"

namespace spool {

using Inputs = std::span<const Tensor>;

/// What is known of a symbolic tensor. Any size may be None.
struct TensorSpec {
  Shape shape;
  DType dtype;
};

std::vector<TensorSpec> specs_of(Inputs tensors);

/// An op with its arguments, but for the tensors.
struct Op {
  /// Appends the op's outputs to a list. It is made from a function that returns one tensor, or a vector.
  struct Run : std::function<void(Inputs, std::vector<Tensor>&)> {
    Run() = default;
    template <std::invocable<Inputs> Compute>
    Run(Compute compute)
        : function([compute = std::move(compute)](Inputs inputs, std::vector<Tensor>& outputs) {
            if constexpr (std::same_as<decltype(compute(inputs)), Tensor>) {
              outputs.push_back(compute(inputs));
            } else {
              for (Tensor& output : compute(inputs)) outputs.push_back(std::move(output));
            }
          }) {}
  };

  std::string_view name;  ///< as in keras.ops, where that has the op
  Run run;
  std::vector<std::pair<std::string, Config>> options{};  ///< under Keras's names
  bool mixes_samples = false;  ///< whether a row of an output may depend on other rows of the inputs
  std::any parameters{};       ///< for passes to read, such as an ops::Link
};

/// The layer whose call made a node.
struct Origin {
  std::string name{};
  std::string title{};
};

/// One use of an op. Its outputs own it, in the place of their elements.
class Node final : public detail::Storage, public LayerCall {
 public:
  ~Node() override;
  void* data() override { return nullptr; }

  /// Shares node_of(x).
  static std::shared_ptr<Node> of(const Tensor& x) { return std::static_pointer_cast<Node>(x.storage_); }
  static Tensor output(std::shared_ptr<Node> node, std::size_t index);

  Op op;
  std::vector<TensorSpec> outputs;
  Variable variable{};  ///< defined if the node stands for that one's value
  Origin origin{};
  std::any layer{};  ///< the Layer that lists the node in a model

 private:
  std::shared_ptr<Node> next_to_free_;
};

inline const Node& node_of(const Tensor& x) { return static_cast<const Node&>(x.call()); }

/// Makes a node, and returns its outputs.
std::vector<Tensor> defer_all(Op op, std::vector<Tensor> inputs, std::vector<TensorSpec> outputs);
Tensor defer(Op op, std::vector<Tensor> inputs, const TensorSpec& output);

inline bool any_is_symbolic(Inputs inputs) { return std::ranges::any_of(inputs, &Tensor::is_symbolic); }

/// While it lives, this thread's variables read as symbolic tensors, and it lists the nodes that are made. So
/// a layer's call() leaves the graph of its ops. Without one, nodes are those between a model's layers.
class Tracing {
 public:
  Tracing() : outer_(std::exchange(detail::tracing, this)) {}
  ~Tracing() { detail::tracing = outer_; }
  Tracing(const Tracing&) = delete;
  Tracing& operator=(const Tracing&) = delete;

  static Tracing* current() { return detail::tracing; }

  /// While it lives, there is no current Tracing.
  class Pause {
   public:
    Pause() = default;
    ~Pause() { detail::tracing = paused_; }
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;

   private:
    Tracing* paused_ = std::exchange(detail::tracing, nullptr);
  };

  std::vector<std::shared_ptr<const Node>> nodes;  ///< in the order that they were made
  Origin origin;                                   ///< of the next ones
  /// Flags that the traced code read, and their values. The nodes hold only while none changes.
  std::vector<std::pair<const bool*, bool>> assumptions;

 private:
  Tracing* outer_;
};

}  // namespace spool
