#include "spool/graph/passes.hpp"
#include "spool/io/onnx/arrays.hpp"
#include "spool/io/onnx/export/writer.hpp"
#include "spool/io/onnx/onnx.hpp"
#include "spool/layers/base/layer_state.hpp"

namespace spool::onnx {
namespace {

/// The first in which reductions take their axes alike. Runtimes have had it since 2023.
constexpr Index opset = 18;

proto::End end_of(std::string name, const Shape& shape, DType dtype, bool has_batch) {
  return {std::move(name), type_of(dtype), shape, has_batch ? Names{"batch"} : Names()};
}

}  // namespace

void save(const Model& model, const Destination& destination) {
  Writer writer;
  proto::Model& file = writer.file;
  file.opset = opset;
  file.name = model.name();
  std::vector<TensorSpec> specs;
  std::vector<Written> inputs;
  for (const SymbolicTensor& x : model.inputs()) {
    const TensorSpec& spec = specs.emplace_back(TensorSpec{x.shape().with(0, None), x.dtype()});
    inputs.emplace_back(writer.new_name(detail::layer_of(x).name()), spec, all_axes(x.rank()));
    file.inputs.push_back(end_of(inputs.back().name, spec.shape, spec.dtype, true));
  }
  Names names = model.output_names();
  for (std::string& name : names) name = writer.new_name(name);

  const detail::LossCollector dropped;
  OpGraph graph = trace(specs, [&](Inputs symbols) { return detail::call(model.base(), symbols, false); });

  graph = passes::fold_padding(passes::remove_dead_nodes(std::move(graph)));
  const bool has_batch = graph.is_samplewise();
  for (std::size_t i = 0; const Written& y : writer.write(graph, std::move(inputs))) {
    const std::string& name = names[i++];
    file.nodes.push_back({"Identity", {writer.plain(y)}, {name}, Config::dict(), name});
    file.outputs.push_back(end_of(name, y.shape, y.dtype, has_batch));
  }
  destination.write(proto::serialize(file).content<std::vector<std::byte>>());
}

}  // namespace spool::onnx
