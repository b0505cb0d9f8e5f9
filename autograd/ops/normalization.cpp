#include "spool/autograd/ops/normalization.hpp"

#include "spool/autograd/fused.hpp"
#include "spool/autograd/ops.hpp"
#include "spool/autograd/symbolic.hpp"
#include "spool/kernels/group_norm.hpp"

namespace spool::ops {

Tensor standardize(const Tensor& x, const Ints& axes, double epsilon) {
  const Tensor centred = x - mean(x, {axes, true});
  return centred * rsqrt(mean(square(centred), {axes, true}) + epsilon);
}

Tensor group_norm(const Tensor& x, const Tensor& gamma, const Tensor& beta, const GroupNormOptions& options) {
  if (x.is_symbolic()) {
    const auto run = [options](Inputs in) { return group_norm(in[0], in[1], in[2], options); };
    return defer({"group_norm", run, {}, options.first_axis == 0, options}, {x, gamma, beta},
                 {x.shape(), x.dtype()});
  }
  const Shape weights = x.shape().slice(-options.weight_axes);
  const kernels::Grouping grouping{x.shape().slice(options.first_axis, -options.weight_axes).size(),
                                   options.groups, weights.size() / options.groups, options.epsilon};
  const Tensor scale = gamma.defined() ? gamma : ones(weights, x.dtype()).to(x.device());
  const Tensor offset = beta.defined() ? beta : zeros(weights, x.dtype()).to(x.device());

  const auto composed = [&] {
    const Shape grouped{x.shape().slice(0, options.first_axis).size(), grouping.cells, grouping.groups,
                        grouping.width};
    return reshape(standardize(reshape(x, grouped), {1, 3}, options.epsilon), x.shape()) * scale + offset;
  };
  const auto forward = [&](bool /*tracked*/) {
    kernels::GroupNormalized result = kernels::group_norm(grouping, x, scale, offset);
    return std::pair(std::move(result.y), std::move(result.statistics));
  };
  const auto backward = [grouping, x, scale](const Tensor& statistics, const Tensor& dy, Needs) {
    const auto d = kernels::group_norm_backward(grouping, x, scale, statistics, dy);
    return Gradients{d.x, d.gamma, d.beta};
  };
  if (x.size() == 0) return composed();
  return fused_op("normalization", std::initializer_list<TensorRef>{x, scale, offset}, forward, backward,
                  composed);
}

}  // namespace spool::ops
