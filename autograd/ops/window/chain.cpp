#include "spool/autograd/ops/chain.hpp"

#include "spool/autograd/fused.hpp"
#include "spool/autograd/ops/arithmetic.hpp"
#include "spool/autograd/ops/pointwise.hpp"
#include "spool/autograd/ops/reduce.hpp"
#include "spool/autograd/ops/shape.hpp"
#include "spool/autograd/ops/window/conv.hpp"
#include "spool/autograd/ops/window/geometry.hpp"
#include "spool/autograd/symbolic.hpp"

namespace spool::ops {
namespace {

using kernels::Pointwise;
using kernels::Primitive;

std::size_t operand_count(const Link& link) {
  if (std::holds_alternative<Linear>(link) || std::holds_alternative<BatchNorm>(link)) return 2;
  return std::holds_alternative<Residual>(link) ? 1 : 0;
}

/// A link whose operands have been checked, with the geometry of its windows.
struct Checked {
  const Link* link;
  Inputs operands;
  std::variant<std::monostate, kernels::Conv, kernels::Pool> geometry{};

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(link);
  }
  const kernels::Conv& conv() const { return std::get<kernels::Conv>(geometry); }
};
using Links = std::span<const Checked>;

/// `x` is the chain's input, and `shape` that of the link's, which becomes that of its output.
Checked check(const Link& link, Inputs operands, const Tensor& x, Shape& shape) {
  const auto per_channel = [&](std::string_view name, const Tensor& weight) {
    detail::check_dtype("", name, weight, x);
    if (weight.defined() && weight.shape() != shape.slice(-1))
      fail("the {} has shape {}, which does not match the last axis of {}", name, weight.shape(), shape);
  };
  Checked checked{&link, operands};
  if (const auto* linear = checked.as<Linear>()) {
    detail::check_dtype("", "kernel", operands[0], x);
    auto& conv = checked.geometry.emplace<kernels::Conv>(
        detail::conv_geometry("", shape, operands[0].shape(), linear->options, linear->margins));
    conv.exactness = detail::exactness_for(x);
    shape = conv.output;
    per_channel("bias", operands[1]);
  } else if (const auto* norm = checked.as<BatchNorm>()) {
    per_channel("gamma", operands[0]);
    per_channel("beta", operands[1]);
    per_channel("moving mean", norm->moving_mean);
    per_channel("moving variance", norm->moving_variance);
  } else if (const auto* pool = checked.as<Pool>()) {
    shape = checked.geometry.emplace<kernels::Pool>(detail::pool_geometry("", *pool, shape)).output;
  }
  return checked;
}

kernels::Moments moving_moments(const BatchNorm& norm) { return {norm.moving_mean, norm.moving_variance}; }

void move_towards(const BatchNorm& norm, const kernels::Moments& batch) {
  kernels::update_moving_average(norm.moving_mean.overwrite(), batch.mean, norm.momentum);
  kernels::update_moving_average(norm.moving_variance.overwrite(), batch.variance, norm.momentum);
}

// The specification: each link by plain ops.

Tensor composed_norm(const Tensor& x, const Tensor& gamma, const Tensor& beta, const BatchNorm& norm) {
  kernels::Moments moments = moving_moments(norm);
  if (norm.training && x.size() > 0) {
    ReduceOptions leading;
    for (int axis = 0; axis + 1 < x.rank(); ++axis) leading.axis.push_back(axis);
    moments = {mean(x, leading), var(x, leading)};
    move_towards(norm, moments);
  }
  Tensor y = (x - moments.mean) * rsqrt(moments.variance + norm.epsilon);
  if (gamma.defined()) y *= gamma;
  return beta.defined() ? y + beta : y;
}

Tensor composed(Tensor x, Links links) {
  for (const Checked& link : links) {
    const Inputs& operands = link.operands;
    if (link.as<Linear>()) {
      x = detail::convolve(link.conv(), x, operands[0]);
      if (operands[1].defined()) x += operands[1];
    }
    if (const auto* norm = link.as<BatchNorm>()) x = composed_norm(x, operands[0], operands[1], *norm);
    if (link.as<Residual>()) x += operands[0];
    if (const auto* activation = link.as<Pointwise>()) x = ops::map(*activation, x);
    if (link.as<Pool>()) x = detail::pool(std::get<kernels::Pool>(link.geometry), x);
  }
  return x;
}

// A Linear, with the other links in its epilogue.

Tensor with_epilogue(const Tensor& x, Links links, std::span<const TensorRef> inputs) {
  const Tensor& kernel = links[0].operands[0];
  struct Saved {
    kernels::Conv conv;
    Tensor x, kernel;
    kernels::ConvPrologue prologue;
  };
  const auto forward = [&](bool tracked) {
    kernels::ConvEpilogue epilogue{.bias = links[0].operands[1], .for_backward = tracked};
    for (const Checked& link : links.subspan(1)) {
      if (const auto* norm = link.as<BatchNorm>()) {
        auto [scale, bias] = kernels::fold(epilogue.bias, link.operands[0], link.operands[1],
                                           moving_moments(*norm), norm->epsilon);
        epilogue.scale = std::move(scale);
        epilogue.bias = std::move(bias);
      }
      if (link.as<Residual>()) epilogue.residual = link.operands[0];
      if (const auto* activation = link.as<Pointwise>()) epilogue.activation = *activation;
      if (link.as<Pool>()) epilogue.pool = std::get<kernels::Pool>(link.geometry);
    }
    kernels::ConvResult result = kernels::conv(links[0].conv(), x, kernel, epilogue);
    auto saved =
        tracked ? std::make_shared<const Saved>(Saved{links[0].conv(), x, kernel, std::move(result.backward)})
                : nullptr;
    return std::pair(std::move(result.y), std::move(saved));
  };
  const auto backward = [](const std::shared_ptr<const Saved>& saved, const Tensor& dy, Needs needs) {
    const kernels::ConvParts<bool> wanted{needs[0] != 0, needs[1] != 0, needs[2] != 0};
    const auto d = kernels::conv_backward(saved->conv, saved->x, saved->kernel, dy, wanted, saved->prologue);
    return Gradients{d.x, d.kernel, d.bias};
  };
  return fused_op("conv", inputs, forward, backward, [&] { return composed(x, links); });
}

// Batch norms with a Linear before each, which the first may lack. A convolution measures the moments of its
// output as it goes, and normalizes its input as it reads it. Its backward pass does the like.

struct NormChain {
  struct Stage {
    std::optional<kernels::Conv> conv;
    kernels::ConvInput input;
    Tensor kernel;
  };
  std::vector<Stage> stages;
  kernels::Normalized last;
  Tensor y;  ///< kept only if a residual was added
};

std::pair<Tensor, NormChain> norms_forward(const Tensor& x, Links links) {
  NormChain saved;
  Tensor residual;
  const Checked* linear = nullptr;
  for (const Checked& link : links) {
    if (link.as<Linear>()) linear = &link;
    if (link.as<Residual>()) residual = link.operands[0];
    if (const auto* activation = link.as<Pointwise>()) saved.last.activation = *activation;
    const auto* norm = link.as<BatchNorm>();
    if (norm == nullptr) continue;

    kernels::ConvInput input = saved.stages.empty() ? kernels::ConvInput(x) : saved.last;
    kernels::ConvResult result{x};
    if (linear != nullptr) {
      result = kernels::conv(linear->conv(), input, linear->operands[0],
                             {.bias = linear->operands[1], .moments = norm->training});
      saved.stages.push_back({linear->conv(), std::move(input), linear->operands[0]});
    } else {
      if (norm->training) result.moments = kernels::moments(x);
      saved.stages.emplace_back();
    }
    if (norm->training) move_towards(*norm, result.moments);
    const kernels::Moments moments = norm->training ? result.moments : moving_moments(*norm);
    saved.last = {result.y,
                  kernels::normalizer(moments, link.operands[0], link.operands[1], norm->epsilon),
                  {},
                  norm->training};
  }
  Tensor y = kernels::normalize(saved.last, residual);
  if (residual.defined()) saved.y = y;
  return {std::move(y), std::move(saved)};
}

Gradients norms_backward(const NormChain& saved, const Tensor& dy, Needs needs) {
  kernels::BatchNormGradient norm = kernels::normalize_backward(saved.last, saved.y, dy);
  Gradients gradients(needs.size());
  std::size_t end = needs.size();  // of the inputs that have no gradient yet
  if (saved.y.defined()) gradients[--end] = norm.dy;
  for (auto stage = saved.stages.rbegin(); stage != saved.stages.rend(); ++stage) {
    gradients[--end] = norm.beta;
    gradients[--end] = norm.gamma;
    if (!stage->conv) {
      if (needs[0]) gradients[0] = kernels::input_gradient(norm);
      break;
    }
    end -= 2;
    const kernels::ConvParts<bool> wanted{std::ranges::any_of(needs.first(end), std::identity()),
                                          needs[end] != 0, needs[end + 1] != 0};
    kernels::ConvGradients d =
        kernels::conv_backward(*stage->conv, stage->input, stage->kernel, norm.dy, wanted, norm);
    gradients[end] = d.kernel;
    gradients[end + 1] = d.bias;
    if (end == 1) gradients[0] = d.x;
    if (!wanted.x) break;
    norm = std::move(d.norm);
  }
  return gradients;
}

/// Runs the longest start of the chain that the back end fuses, or else one link, and drops that from the
/// lists.
Tensor run_start(Tensor x, std::span<const Link>& links, Inputs& operands) {
  if (std::holds_alternative<Linear>(links[0]))
    x = detail::with_channel_for_each_filter(x, operands[0].shape());
  std::vector<Checked> checked;
  std::vector<Primitive> primitives;
  checked.reserve(links.size());
  primitives.reserve(links.size());
  Shape shape = x.shape();
  Inputs rest = operands;
  for (const Link& link : links) {
    const Inputs own = rest.first(operand_count(link));
    const Primitive primitive =
        primitive_of(link, shape, own.empty() ? shape : own[0].shape(), checked.empty());
    const bool ends_chain = primitive.kind == Primitive::other ||
                            (primitive.kind == Primitive::add && own[0].dtype() != x.dtype());
    if (ends_chain && !checked.empty()) break;
    checked.push_back(check(link, own, x, shape));
    rest = rest.subspan(own.size());
    if (ends_chain) break;
    primitives.push_back(primitive);
  }

  std::vector<TensorRef> inputs;
  inputs.reserve(1 + operands.size());
  inputs.emplace_back(x);
  inputs.insert(inputs.end(), operands.begin(), rest.begin());
  const kernels::Match match =
      x.size() == 0 ? kernels::Match()
                    : kernels::longest_match(primitives, spool::detail::is_tracked(inputs), x.device());
  const Links taken = Links(checked).first(std::max<std::size_t>(match.length, 1));
  const auto operands_taken =
      static_cast<std::size_t>(taken.back().operands.data() - operands.data()) + taken.back().operands.size();
  links = links.subspan(taken.size());
  operands = operands.subspan(operands_taken);

  const std::span<const TensorRef> read = std::span(inputs).first(1 + operands_taken);
  if (match.length == 0) return composed(x, taken);
  if (match.kernel == kernels::Pattern::epilogue) return with_epilogue(x, taken, read);
  return fused_op(
      "batch norm", read, [&](bool /*tracked*/) { return norms_forward(x, taken); }, norms_backward,
      [&] { return composed(x, taken); });
}

Tensor deferred(std::string_view name, const Link& link, std::vector<Tensor> inputs, bool mixes_samples) {
  TensorSpec output{inputs[0].shape(), inputs[0].dtype()};
  check(link, Inputs(inputs).subspan(1), inputs[0], output.shape);
  return defer({name,
                [link](Inputs in) {
                  return chain({&link, 1}, in);
                },
                {},
                mixes_samples,
                link},
               std::move(inputs), output);
}

}  // namespace

Primitive primitive_of(const Link& link, const Shape& input, const Shape& operand, bool starts_chain) {
  if (std::holds_alternative<Linear>(link)) {
    // A depth multiplier needs its input's channels repeated first.
    if (!starts_chain && detail::depth_multiplier(input[-1], operand) > 1) return {};
    return {operand.rank() == 2 ? Primitive::dense : Primitive::conv};
  }
  if (const auto* norm = std::get_if<BatchNorm>(&link)) return {Primitive::batch_norm, {}, norm->training};
  if (const auto* activation = std::get_if<Pointwise>(&link)) return {Primitive::activation, *activation};
  if (std::holds_alternative<Pool>(link)) return {Primitive::pool};
  return {input == operand ? Primitive::add : Primitive::other};
}

Tensor chain(std::span<const Link> links, Inputs inputs) {
  Tensor x = inputs[0];
  for (Inputs operands = inputs.subspan(1); !links.empty();) x = run_start(std::move(x), links, operands);
  return x;
}

Tensor linear(const Tensor& x, const Tensor& kernel, const Tensor& bias, const ConvOptions& options,
              const Pointwise& activation) {
  const std::array<Link, 2> links{Linear{options}, activation};
  const std::array inputs{x, kernel, bias};
  if (any_is_symbolic(inputs))
    return ops::map(activation, deferred("linear", links[0], {x, kernel, bias}, false));
  return chain(std::span(links).first(activation.function == kernels::Function::identity ? 1 : 2), inputs);
}

Tensor batch_norm(const Tensor& x, const Tensor& gamma, const Tensor& beta, const BatchNorm& norm) {
  const Link link = norm;
  const std::array inputs{x, gamma, beta};
  if (any_is_symbolic(inputs)) return deferred("batch_norm", link, {x, gamma, beta}, norm.training);
  return chain({&link, 1}, inputs);
}

}  // namespace spool::ops
