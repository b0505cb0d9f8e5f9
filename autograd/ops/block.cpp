#include "spool/autograd/ops/block.hpp"

#include "spool/autograd/ops/arithmetic.hpp"
#include "spool/autograd/ops/conv.hpp"
#include "spool/autograd/ops/pointwise.hpp"
#include "spool/autograd/ops/reduce.hpp"
#include "spool/autograd/ops/window_geometry.hpp"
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
    const auto norm =
        kernels::normalizer(moving_moments(*stages.norm), in.gamma, in.beta, stages.norm->epsilon);
    epilogue.scale = norm.scale;
    epilogue.bias = kernels::folded_bias(norm, in.bias);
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

/// The stages before `end` in a batch norm's one pass. A convolution before it measures the moments as it
/// goes, and on the way back takes the norm's gradient without that ever being stored whole.
Tensor fused_norm(const Inputs& in, const Block& stages, Stage end) {
  const BatchNorm& stage = *stages.norm;
  kernels::ConvResult linear{in.x};
  if (in.conv)
    linear = kernels::conv(*in.conv, in.x, in.kernel, {.bias = in.bias, .moments = stage.training});
  if (!in.conv && stage.training) linear.moments = kernels::moments(in.x);
  if (stage.training) move_towards(stage, linear.moments);

  const auto norm = kernels::normalizer(stage.training ? linear.moments : moving_moments(stage), in.gamma,
                                        in.beta, stage.epsilon);
  const Tensor residual = end > Stage::residual ? in.residual : Tensor();
  const kernels::Pointwise activation = end > Stage::activation ? stages.activation : kernels::Pointwise{};
  const Tensor y = kernels::normalize(linear.y, norm, residual, activation);
  return record(
      y, {in.x, in.kernel, in.bias, in.gamma, in.beta, residual},
      [conv = in.conv, x = in.x, kernel = in.kernel, gamma = in.gamma, z = linear.y, norm, activation,
       training = stage.training, y = residual.defined() ? y : Tensor()](const Tensor& dy, Needs needs) {
        const auto step = kernels::normalize_backward(z, norm, activation, y, dy, training);
        const kernels::ConvParts<bool> wanted{needs[0] != 0, needs[1] != 0, needs[2] != 0};
        kernels::ConvParts<Tensor> d;
        if (conv) d = kernels::conv_backward(*conv, x, kernel, dy, wanted, step);
        if (!conv && wanted.x) d.x = kernels::input_gradient(step);
        return not_differentiable("batch norm", {d.x, d.kernel, d.bias, step.gamma, step.beta, step.dy},
                                  {dy, x, kernel, gamma});
      });
}

}  // namespace

Tensor block(const Tensor& inputs, const Block& stages) {
  const Inputs in(inputs, stages);
  if (needs_composed_twin() || (!stages.linear && !stages.norm) || in.x.size() == 0) {
    return composed(in.x, in, stages, Stage::linear);
  }
  const bool tracked = in.are_tracked();
  const bool normalizes = stages.norm && (stages.norm->training || tracked || !stages.linear);

  // The first stage that the fused kernel cannot take.
  Stage end = Stage::end;
  if (normalizes || in.kernel.rank() == 2) end = Stage::pool;
  if (normalizes ? !kernels::is_clamp(stages.activation)
                 : tracked && !kernels::slope_from_output(stages.activation)) {
    end = Stage::activation;
  }
  const Tensor& residual = in.residual;
  if (residual.defined() &&
      (residual.shape() != in.shape() || residual.dtype() != in.x.dtype() || (tracked && !normalizes))) {
    end = Stage::residual;
  }
  return composed(normalizes ? fused_norm(in, stages, end) : fused_linear(in, stages, end, tracked), in,
                  stages, end);
}

}  // namespace spool::ops
