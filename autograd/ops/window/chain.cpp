#include "spool/autograd/ops/chain.hpp"

#include <atomic>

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

/// A chain's input, then the operands of its links.
using Tensors = std::span<const TensorRef>;

/// A link whose operands have been checked, with the geometry of its windows.
struct Checked {
  const Link* link;
  std::size_t first;  ///< the place of its operands among the chain's tensors
  std::variant<std::monostate, kernels::Conv, kernels::Pool> geometry{};

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(link);
  }
  const Tensor& operand(Tensors tensors, std::size_t i) const { return tensors[first + i]; }
  const kernels::Conv& conv() const { return std::get<kernels::Conv>(geometry); }
};
using Links = std::span<const Checked>;

/// `shape` is that of the link's input, and becomes that of its output.
Checked check(const Link& link, Tensors tensors, std::size_t first, Shape& shape) {
  const Tensor& x = tensors[0];
  const Tensors operands = tensors.subspan(first);
  const auto per_channel = [&](std::string_view name, const Tensor& weight) {
    detail::check_dtype("", name, weight, x);
    if (weight.defined() && weight.shape() != shape.slice(-1))
      fail("the {} has shape {}, which does not match the last axis of {}", name, weight.shape(), shape);
  };
  Checked checked{&link, first};
  if (const auto* linear = checked.as<Linear>()) {
    detail::check_dtype("", "kernel", operands[0], x);
    auto& conv = checked.geometry.emplace<kernels::Conv>(
        detail::conv_geometry("", shape, operands[0].get().shape(), linear->options, linear->margins));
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

Tensor composed(Links links, Tensors in) {
  Tensor x = in[0];
  for (const Checked& link : links) {
    if (link.as<Linear>()) {
      x = detail::convolve(link.conv(), x, link.operand(in, 0));
      if (link.operand(in, 1).defined()) x += link.operand(in, 1);
    }
    if (const auto* norm = link.as<BatchNorm>())
      x = composed_norm(x, link.operand(in, 0), link.operand(in, 1), *norm);
    if (link.as<Residual>()) x += link.operand(in, 0);
    if (const auto* activation = link.as<Pointwise>()) x = ops::map(*activation, x);
    if (link.as<Pool>()) x = detail::pool(std::get<kernels::Pool>(link.geometry), x);
  }
  return x;
}

// A Linear, with the other links in its epilogue.

Tensor with_epilogue(Links links, Tensors in) {
  const Tensor& x = in[0];
  const Tensor& kernel = links[0].operand(in, 0);
  struct Saved {
    kernels::Conv conv;
    Tensor x, kernel;
    kernels::ConvPrologue prologue;
  };
  const auto forward = [&](bool tracked) {
    kernels::ConvEpilogue epilogue{.bias = links[0].operand(in, 1), .for_backward = tracked};
    for (const Checked& link : links.subspan(1)) {
      if (const auto* norm = link.as<BatchNorm>()) {
        auto [scale, bias] = kernels::fold(epilogue.bias, link.operand(in, 0), link.operand(in, 1),
                                           moving_moments(*norm), norm->epsilon);
        epilogue.scale = std::move(scale);
        epilogue.bias = std::move(bias);
      }
      if (link.as<Residual>()) epilogue.residual = link.operand(in, 0);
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
  return fused_op("conv", in, forward, backward, [&] { return composed(links, in); });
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

std::pair<Tensor, NormChain> norms_forward(Links links, Tensors in) {
  const Tensor& x = in[0];
  NormChain saved;
  Tensor residual;
  const Checked* linear = nullptr;
  for (const Checked& link : links) {
    if (link.as<Linear>()) linear = &link;
    if (link.as<Residual>()) residual = link.operand(in, 0);
    if (const auto* activation = link.as<Pointwise>()) saved.last.activation = *activation;
    const auto* norm = link.as<BatchNorm>();
    if (norm == nullptr) continue;

    kernels::ConvInput input = saved.stages.empty() ? kernels::ConvInput(x) : saved.last;
    kernels::ConvResult result{x};
    if (linear != nullptr) {
      result = kernels::conv(linear->conv(), input, linear->operand(in, 0),
                             {.bias = linear->operand(in, 1), .moments = norm->training});
      saved.stages.push_back({linear->conv(), std::move(input), linear->operand(in, 0)});
    } else {
      if (norm->training) result.moments = kernels::moments(x);
      saved.stages.emplace_back();
    }
    if (norm->training) move_towards(*norm, result.moments);
    const kernels::Moments moments = norm->training ? result.moments : moving_moments(*norm);
    saved.last = {result.y,
                  kernels::normalizer(moments, link.operand(in, 0), link.operand(in, 1), norm->epsilon),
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

/// The links at the start of a chain that run together: as many as the back end fuses, or else one.
class Group {
 public:
  Group(std::span<const Link> links, Tensors tensors) {
    const Tensor& x = tensors[0];
    std::vector<Primitive> primitives;
    links_.reserve(links.size());
    primitives.reserve(links.size());
    Shape shape = x.shape();
    for (const Link& link : links) {
      const std::size_t first = tensor_count();
      const Tensor& operand = tensors[operand_count(link) > 0 ? first : 0];
      const Primitive primitive = primitive_of(link, shape, operand.shape(), links_.empty());
      const bool stands_alone = primitive.kind == Primitive::other || operand.dtype() != x.dtype();
      if (stands_alone && !links_.empty()) break;
      links_.push_back(check(link, tensors, first, shape));
      if (stands_alone) break;
      primitives.push_back(primitive);
    }
    const bool tracked = spool::detail::is_tracked(tensors.first(tensor_count()));
    if (x.size() > 0) match_ = kernels::longest_match(primitives, tracked, x.device());
    links_.erase(links_.begin() + std::max<Index>(static_cast<Index>(match_.length), 1), links_.end());
  }

  std::size_t link_count() const { return links_.size(); }
  std::size_t tensor_count() const {
    return links_.empty() ? 1 : links_.back().first + operand_count(*links_.back().link);
  }

  Tensor run(Tensors tensors) const {
    const Tensors in = tensors.first(tensor_count());
    if (match_.length == 0) return composed(links_, in);
    if (match_.kernel == kernels::Pattern::epilogue) return with_epilogue(links_, in);
    return fused_op(
        "batch norm", in, [&](bool /*tracked*/) { return norms_forward(links_, in); }, norms_backward,
        [&] { return composed(links_, in); });
  }

 private:
  std::vector<Checked> links_;
  kernels::Match match_;
};

/// A chain that remembers how it ran at inference on its first few shapes. On one small sample, working that
/// out again would take a tenth of the time. Threads share it without a lock, since an entry never changes.
class RememberingChain {
 public:
  explicit RememberingChain(std::vector<Link> links) : links_(std::move(links)) {}
  ~RememberingChain() {
    for (const auto& entry : entries_) delete entry.load();
  }

  Tensor run(Inputs inputs) {
    if (recording_tapes() > 0 || repeats_channels(inputs)) return chain(links_, inputs);
    const std::vector<TensorRef> tensors(inputs.begin(), inputs.end());
    for (std::atomic<const Entry*>& slot : entries_) {
      const Entry* entry = slot;
      if (entry == nullptr) {
        auto made = std::make_unique<Entry>(Entry{{links_, tensors}, specs_of(inputs), inputs[0].device()});
        if (slot.compare_exchange_strong(entry, made.get())) entry = made.release();
      }
      if (entry->fits(inputs) && entry->group.link_count() == links_.size()) return entry->group.run(tensors);
      if (entry->fits(inputs)) break;
    }
    return chain(links_, inputs);
  }

 private:
  struct Entry {
    bool fits(Inputs inputs) const {
      const auto is = [](const Tensor& x, const TensorSpec& spec) {
        return x.shape() == spec.shape && x.dtype() == spec.dtype;
      };
      return inputs[0].device() == device && std::ranges::equal(inputs, specs, is);
    }

    Group group;
    std::vector<TensorSpec> specs;
    Device device;
  };

  bool repeats_channels(Inputs inputs) const {
    return std::holds_alternative<Linear>(links_[0]) && inputs[0].rank() > 0 &&
           detail::depth_multiplier(inputs[0].shape()[-1], inputs[1].shape()) > 1;
  }

  std::vector<Link> links_;
  std::array<std::atomic<const Entry*>, 4> entries_{};
};

Tensor deferred(std::string_view name, const Link& link, std::vector<Tensor> inputs, bool mixes_samples) {
  TensorSpec output{inputs[0].shape(), inputs[0].dtype()};
  check(link, std::vector<TensorRef>(inputs.begin(), inputs.end()), 1, output.shape);
  return defer({name, chain_of({link}), {}, mixes_samples, link}, std::move(inputs), output);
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
  std::vector<TensorRef> tensors(inputs.begin(), inputs.end());
  for (std::span<TensorRef> rest = tensors; !links.empty();) {
    if (std::holds_alternative<Linear>(links[0]))
      x = detail::with_channel_for_each_filter(x, rest[1].get().shape());
    rest[0] = x;
    const Group group(links, rest);
    x = group.run(rest);
    links = links.subspan(group.link_count());
    rest = rest.subspan(group.tensor_count() - 1);
  }
  return x;
}

std::function<Tensor(Inputs)> chain_of(std::vector<Link> links) {
  return [kept = std::make_shared<RememberingChain>(std::move(links))](Inputs inputs) {
    return kept->run(inputs);
  };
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
