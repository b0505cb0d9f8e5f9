#include "spool/models/model.hpp"

#include <fmt/ranges.h>

#include "spool/layers/base/layer_state.hpp"
#include "spool/models/network.hpp"

namespace spool {
namespace {

SymbolicTensor only(const Layer& model, const std::vector<SymbolicTensor>& tensors, std::string_view what) {
  if (tensors.size() != 1)
    fail("{}: has {} {}s; use {}s()", model.base().title(), tensors.size(), what, what);
  return tensors.front();
}

}  // namespace

Model::Model(const SymbolicTensors& inputs, const SymbolicTensors& outputs, const LayerOptions& options)
    : Layer(Network(false, options)) {
  detail::in_layer(base(), [&] { network().connect(inputs, outputs); });
  if (!options.trainable) set_trainable(false);
}

Model::Model(const Layer& layer) : Layer(layer) {
  if (as<Network>() == nullptr) fail("{}: is a layer, not a model", base().title());
}

Network& Model::network() const { return static_cast<Network&>(base()); }

std::vector<Layer> Model::layers() const {
  std::vector<Layer> listed;
  for (const LayerBase::State::Part& part : base().state().parts) listed.push_back(part.layer);
  return listed;
}

Layer Model::get_layer(std::string_view name) const {
  std::vector<std::string> names;
  for (const Layer& layer : layers()) {
    if (layer.name() == name) return layer;
    names.push_back(layer.name());
  }
  fail(R"({}: has no layer "{}"; its layers are {})", base().title(), name,
       fmt::format("{}", fmt::join(names, ", ")));
}

Layer Model::get_layer(int index) const {
  const std::vector<Layer> all = layers();
  if (index < -std::ssize(all) || index >= std::ssize(all)) {
    fail("{}: has {} layers; received the index {}", base().title(), all.size(), index);
  }
  return index < 0 ? all.end()[index] : all.begin()[index];
}

const std::vector<SymbolicTensor>& Model::inputs() const { return network().inputs(); }
const std::vector<SymbolicTensor>& Model::outputs() const { return network().outputs(); }
SymbolicTensor Model::input() const { return only(*this, inputs(), "input"); }
SymbolicTensor Model::output() const { return only(*this, outputs(), "output"); }

std::vector<std::string> Model::output_names() const {
  const Config& layout = network().output_layout;
  if (layout.is_dict() && layout.keys().size() == outputs().size()) return layout.keys();
  std::vector<std::string> names;
  for (const SymbolicTensor& output : outputs()) names.push_back(detail::layer_of(output).name());
  return names;
}

const ActivationFunction& Model::output_activation(std::size_t output) const {
  return network().final_activations().at(output);
}

std::vector<Tensor> Model::call_for_logits(const std::vector<Tensor>& inputs,
                                           const CallOptions& options) const {
  if (!built() && !inputs.empty()) build(inputs[0].shape(), inputs[0].dtype());
  return detail::in_layer(base(), [&] { return network().run(inputs, options.training == true, true); });
}

Device Model::device() const { return network().device(); }
bool Model::is_samplewise() const { return network().is_samplewise(); }
void Model::set_fusion(bool enabled) const { network().set_fusion(enabled); }
std::shared_ptr<Compiled>& Model::compiled() const { return network().compiled; }

Sequential::Sequential(const std::vector<Layer>& layers, const LayerOptions& options)
    : Model(Network(true, options)) {
  network().append(layers);
  if (!options.trainable) set_trainable(false);
}

void Sequential::add(const Layer& layer) const { network().append({layer}); }

}  // namespace spool
