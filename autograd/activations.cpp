#include "spool/autograd/activations.hpp"

#include <array>

#include "spool/autograd/ops/pointwise.hpp"
#include "spool/autograd/ops/reduce.hpp"
#include "spool/tensor/names.hpp"

namespace spool {
namespace {

using kernels::Function;

/// An activation is a function that the kernels have, or else a formula in ops.
struct Named {
  std::string_view name;
  kernels::Pointwise function{};
  Tensor (*formula)(const Tensor&) = nullptr;
};

constexpr std::array named{
    Named{"linear"},
    Named{"relu", {Function::relu}},
    Named{"relu6", {Function::relu, 0, 6}},
    Named{"leaky_relu", {Function::relu, 0.2}},
    Named{"elu", {Function::elu, 1}},
    Named{"selu", {Function::selu}},
    Named{"gelu", {Function::gelu}},
    Named{"silu", {Function::silu}},
    Named{"swish", {Function::silu}},
    Named{"tanh", {Function::tanh}},
    Named{"sigmoid", {Function::sigmoid}},
    Named{"hard_sigmoid", {Function::hard_sigmoid}},
    Named{"hard_silu", {Function::hard_silu}},
    Named{"hard_swish", {Function::hard_silu}},
    Named{"softplus", {Function::softplus}},
    Named{"softsign", {Function::softsign}},
    Named{"mish", {Function::mish}},
    Named{"exponential", {Function::exp}},
    Named{"log_sigmoid", {}, ops::log_sigmoid},
    Named{"softmax", {}, [](const Tensor& x) { return ops::softmax(x); }},
    Named{"log_softmax", {}, [](const Tensor& x) { return ops::log_softmax(x); }},
};

}  // namespace

ActivationFunction::ActivationFunction(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Named& entry : named) names.push_back(entry.name);
  const Named& found = named.at(find_name("activation", name, names));
  name_ = found.name;
  pointwise_ = found.function;
  formula_ = found.formula;
}

Tensor ActivationFunction::operator()(const Tensor& x) const {
  return is_pointwise() ? ops::map(pointwise_, x) : formula_(x);
}

}  // namespace spool
