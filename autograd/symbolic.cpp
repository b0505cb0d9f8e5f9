#include "spool/autograd/symbolic.hpp"

#include "spool/kernels/precision.hpp"

namespace spool {

std::vector<TensorSpec> specs_of(Inputs tensors) {
  std::vector<TensorSpec> specs;
  specs.reserve(tensors.size());
  for (const Tensor& x : tensors) specs.push_back({x.shape(), x.dtype()});
  return specs;
}

// Frees the nodes upstream one at a time, since a long chain would overflow the stack. They wait in a list
// that they make up themselves, as a destructor may not allocate.
Node::~Node() {
  std::shared_ptr<Node> waiting;
  const auto release_inputs = [&](Node& node) {
    for (Tensor& input : node.inputs) {
      std::shared_ptr<Node> source = input.is_symbolic() ? of(input) : nullptr;
      input = {};
      if (source.use_count() != 1) continue;
      source->next_to_free_ = std::move(waiting);
      waiting = std::move(source);
    }
  };
  release_inputs(*this);
  while (const std::shared_ptr<Node> next = std::move(waiting)) {
    waiting = std::move(next->next_to_free_);
    release_inputs(*next);
  }
}

const LayerCall& Tensor::call() const {
  if (!is_symbolic()) fail("the tensor must be symbolic: an Input, or what layers and ops give for one");
  return static_cast<const Node&>(*storage_);
}

Tensor Node::output(std::shared_ptr<Node> node, std::size_t index) {
  Tensor x;
  x.shape_ = node->outputs.at(index).shape;
  x.dtype_ = node->outputs[index].dtype;
  x.size_ = x.shape_.size_if_known();
  x.output_ = static_cast<int>(index);
  x.storage_ = std::move(node);
  return x;
}

std::vector<Tensor> defer_all(Op op, std::vector<Tensor> inputs, std::vector<TensorSpec> outputs) {
  if (std::ranges::any_of(inputs, &Tensor::is_trainable)) {
    fail(
        "{}: a model would neither train nor save a Variable between its layers. Make it a weight of a layer "
        "of your own, or pass its value()",
        op.name);
  }
  if (const auto precision = kernels::PrecisionScope::current();
      precision != kernels::Precision::full && op.run) {
    op.run.function::operator=([precision, run = op.run](Inputs in, std::vector<Tensor>& out) {
      const kernels::PrecisionScope scope(precision);
      run(in, out);
    });
  }
  const auto node = std::make_shared<Node>();
  node->op = std::move(op);
  node->inputs = std::move(inputs);
  for (Tensor& input : node->inputs) input = input.owned();  // a model outlives the buffers that it was shown
  node->outputs = std::move(outputs);
  std::vector<Tensor> results;
  for (std::size_t i = 0; i < node->outputs.size(); ++i) results.push_back(Node::output(node, i));
  if (Tracing* tracing = Tracing::current()) {
    node->origin = tracing->origin;
    tracing->nodes.push_back(node);
  }
  return results;
}

Tensor defer(Op op, std::vector<Tensor> inputs, const TensorSpec& output) {
  return defer_all(std::move(op), std::move(inputs), {output}).front();
}

Tensor Variable::symbol() const {
  Tensor x = defer({"variable", {}}, {}, {shape(), dtype()});
  Node::of(x)->variable = *this;
  return x;
}

}  // namespace spool
