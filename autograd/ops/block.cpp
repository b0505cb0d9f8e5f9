#include "spool/autograd/ops/block.hpp"

#include "spool/autograd/ops/arithmetic.hpp"
#include "spool/autograd/ops/pointwise.hpp"
#include "spool/autograd/ops/reduce.hpp"
#include "spool/autograd/ops/window/conv.hpp"
#include "spool/autograd/ops/window/geometry.hpp"
#include "spool/autograd/record.hpp"

namespace spool::ops {
namespace {

using kernels::Function;

enum class Stage { linear, norm, residual, activation, pool, end };

/// A block's tensors, in the order of their gradients. Each but `x` may be undefined.
struct Inputs {
  Inputs(const Tensor& input, const Block& stages) : x(input), residual(stages.residual) {
    if (stages.linear) {
      auto prepared = detail::prepare_conv("", input, stages.linear->kernel, stages.linear->options);
      conv = prepared.geometry;
      x = std::move(prepared.x);
      kernel = stages.linear->kernel;
      bias = checked("bias", stages.linear->bias);
    }
    if (stages.norm) {
      gamma = checked("gamma", stages.norm->gamma);
      beta = checked("beta", stages.norm->beta);
      checked("moving mean", stages.norm->moving_mean);
      checked("moving variance", stages.norm->moving_variance);
    }
  }

  /// The shape after the linear stage.
  const Shape& shape() const { return conv ? conv->output : x.shape(); }
  bool are_tracked() const {
    return spool::detail::is_tracked(
        std::initializer_list<TensorRef>{x, kernel, bias, gamma, beta, residual});
  }

  const Tensor& checked(std::string_view name, const Tensor& weight) const {
    detail::check_dtype("", name, weight, x);
    if (weight.defined() && weight.shape() != shape().slice(-1)) {
      fail("the {} has shape {}, which does not match the last axis of {}", name, weight.shape(), shape());
    }
    return weight;
  }

  Tensor x, kernel, bias, gamma, beta, residual;
  std::optional<kernels::Conv> conv;
};

kernels::Moments moving_moments(const BatchNorm& norm) { return {norm.moving_mean, norm.moving_variance}; }

void move_towards(const BatchNorm& norm, const kernels::Moments& batch) {
  kernels::update_moving_average(norm.moving_mean.overwrite(), batch.mean, norm.momentum);
  kernels::update_moving_average(norm.moving_variance.overwrite(), batch.variance, norm.momentum);
}

Tensor composed_norm(const Tensor& x, const BatchNorm& norm) {
  kernels::Moments moments{norm.moving_mean.value(), norm.moving_variance.value()};
  if (norm.training && x.size() > 0) {
    ReduceOptions leading;
    for (int axis = 0; axis + 1 < x.rank(); ++axis) leading.axis.push_back(axis);
    moments = {mean(x, leading), var(x, leading)};
    move_towards(norm, moments);
  }
  Tensor y = (x - moments.mean) * rsqrt(moments.variance + norm.epsilon);
  if (norm.gamma.defined()) y *= norm.gamma;
  return norm.beta.defined() ? y + norm.beta : y;
}

/// The block's specification: the stages from `first` on, as separate ops.
Tensor composed(Tensor x, const Inputs& in, const Block& stages, Stage first) {
  if (first <= Stage::linear && in.conv) x = detail::convolve(*in.conv, x, in.kernel);
  if (first <= Stage::linear && in.bias.defined()) x += in.bias;
  if (first <= Stage::norm && stages.norm) x = composed_norm(x, *stages.norm);
  if (first <= Stage::residual && in.residual.defined()) x += in.residual;
  if (first <= Stage::activation && stages.activation.function != Function::identity)
    x = ops::map(stages.activation, x);
  if (first <= Stage::pool && stages.pool) {
    const auto& [is_max, size, options] = *stages.pool;
    x = is_max ? max_pool(x, size, options) : average_pool(x, size, options);
  }
  return x;
}

/// The stages before `end` in a convolution's epilogue. A batch norm is folded in, which no tape can follow.
Tensor fused_linear(const Inputs& in, const Block& stages, Stage end, bool tracked) {
  kernels::ConvEpilogue epilogue{.bias = in.bias, .for_backward = tracked};
  if (stages.norm) {
    kernels::Folded folded =
        kernels::fold(in.bias, in.gamma, in.beta, moving_moments(*stages.norm), stages.norm->epsilon);
    epilogue.scale = std::move(folded.scale);
    epilogue.bias = std::move(folded.bias);
  }
  if (end > Stage::residual) epilogue.residual = in.residual;
  if (end > Stage::activation) epilogue.activation = stages.activation;
  if (end > Stage::pool && stages.pool) {
    epilogue.pool = detail::pool_geometry("", stages.pool->is_max, in.shape(), stages.pool->pool_size,
                                          stages.pool->options);
  }
  kernels::ConvResult result = kernels::conv(*in.conv, in.x, in.kernel, epilogue);
  if (!tracked) return result.y;
  return record(
      result.y, {in.x, in.kernel, in.bias},
      [conv = *in.conv, x = in.x, kernel = in.kernel,
       way_back = kernels::ConvPrologue(std::move(result.way_back))](const Tensor& dy, Needs needs) {
        const auto d = kernels::conv_backward(conv, x, kernel, dy,
                                              {needs[0] != 0, needs[1] != 0, needs[2] != 0}, way_back);
        return not_differentiable("conv", {d.x, d.kernel, d.bias}, {dy, x, kernel});
      });
}

/// Batch norms with a convolution before each (the first may lack it), as one op. A convolution measures
/// the moments of its output as it goes, and normalizes its input as it reads it. On the way back it does
/// the like, so only the convolutions' own results are ever stored.
class NormChain {
 public:
  bool empty() const { return links_.empty(); }
  /// The last norm's input, which stands in for its result where only the shape matters.
  const Tensor& stand_in() const { return value_.x; }

  void add(const Inputs& in, const BatchNorm& norm, const kernels::Pointwise& activation) {
    if (empty()) sources_.push_back(in.x);
    sources_.insert(sources_.end(), {in.kernel, in.bias, in.gamma, in.beta});
    links_.push_back({in.conv, empty() ? kernels::ConvInput(in.x) : value_, in.kernel});

    kernels::ConvResult linear{in.x};
    if (in.conv)
      linear = kernels::conv(*in.conv, links_.back().input, in.kernel,
                             {.bias = in.bias, .moments = norm.training});
    if (!in.conv && norm.training) linear.moments = kernels::moments(in.x);
    if (norm.training) move_towards(norm, linear.moments);
    const kernels::Moments moments = norm.training ? linear.moments : moving_moments(norm);
    value_ = {linear.y, kernels::normalizer(moments, in.gamma, in.beta, norm.epsilon), activation,
              norm.training};
  }

  Tensor finish(const Tensor& residual) && {
    Tensor y = kernels::normalize(value_, residual);
    sources_.push_back(residual);
    const std::vector<TensorRef> sources(sources_.begin(), sources_.end());
    if (!spool::detail::is_tracked(sources)) return y;
    spool::detail::record(
        y, sources,
        [links = std::move(links_), value = value_, read = std::vector(sources_.begin(), sources_.end() - 1),
         y = residual.defined() ? y : Tensor()](const Tensor& dy, Needs needs) {
          Gradients gradients = backward(links, kernels::normalize_backward(value, y, dy), needs);
          for (const Tensor& source : read)
            gradients = not_differentiable("batch norm", std::move(gradients), {dy, source});
          return gradients;
        });
    return y;
  }

 private:
  struct Link {
    std::optional<kernels::Conv> conv;
    kernels::ConvInput input;
    Tensor kernel;
  };

  static Gradients backward(const std::vector<Link>& links, kernels::BatchNormGradient step, Needs needs) {
    Gradients gradients(needs.size());
    gradients.back() = step.dy;
    for (std::size_t i = links.size(); i-- > 0;) {
      const Link& link = links[i];
      const std::size_t first = 1 + 4 * i;  // of this link's weights among the sources
      const kernels::ConvParts<bool> wanted{std::ranges::any_of(needs.first(first), std::identity()),
                                            needs[first] != 0, needs[first + 1] != 0};
      kernels::ConvGradients d;
      if (link.conv) d = kernels::conv_backward(*link.conv, link.input, link.kernel, step.dy, wanted, step);
      if (!link.conv && wanted.x) d.x = kernels::input_gradient(step);
      std::ranges::copy(std::array{d.kernel, d.bias, step.gamma, step.beta}, &gradients[first]);
      if (i == 0) gradients[0] = d.x;
      if (!wanted.x) break;
      step = std::move(d.norm);
    }
    return gradients;
  }

  std::vector<Link> links_;
  std::vector<Tensor> sources_;  // the input, four weights for each link, and the residual
  kernels::Normalized value_;
};

/// Whether the convolution of `next` can read the result of `stages` without its being stored.
bool hands_on(const Block& stages, const Block& next, Index channels) {
  if (stages.residual.defined() || stages.pool || !kernels::is_clamp(stages.activation)) return false;
  return next.linear && next.norm && next.norm->training &&
         detail::depth_multiplier(channels, next.linear->kernel.shape()) == 1;
}

/// The first stage that a fused kernel cannot take: a batch norm's if it `normalizes`, else a convolution's.
Stage first_unfused(const Inputs& in, const Block& stages, bool normalizes, bool tracked) {
  const Tensor& residual = in.residual;
  if (residual.defined() &&
      (residual.shape() != in.shape() || residual.dtype() != in.x.dtype() || (tracked && !normalizes))) {
    return Stage::residual;
  }
  if (normalizes ? !kernels::is_clamp(stages.activation)
                 : tracked && !kernels::slope_from_output(stages.activation)) {
    return Stage::activation;
  }
  return normalizes || in.kernel.rank() == 2 ? Stage::pool : Stage::end;
}

}  // namespace

Tensor block(const Tensor& inputs, const Block& stages) { return blocks(inputs, {&stages, 1}); }

Tensor blocks(Tensor x, std::span<const Block> list) {
  NormChain chain;
  for (; !list.empty(); list = list.subspan(1)) {
    const Block& stages = list[0];
    const Inputs in(x, stages);
    if (needs_composed_twin() || (!stages.linear && !stages.norm) || x.size() == 0) {
      x = composed(in.x, in, stages, Stage::linear);
      continue;
    }
    const bool tracked = in.are_tracked();
    const bool normalizes = stages.norm && (stages.norm->training || tracked || !stages.linear);
    const Stage end = first_unfused(in, stages, normalizes, tracked);
    if (!normalizes) {
      x = composed(fused_linear(in, stages, end, tracked), in, stages, end);
      continue;
    }
    chain.add(in, *stages.norm, end > Stage::activation ? stages.activation : kernels::Pointwise{});
    if (list.size() > 1 && hands_on(stages, list[1], in.shape()[-1])) {
      x = chain.stand_in();
    } else {
      x = composed(std::exchange(chain, {}).finish(end > Stage::residual ? in.residual : Tensor()), in,
                   stages, end);
    }
  }
  return x;
}

}  // namespace spool::ops
