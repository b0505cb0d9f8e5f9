#include "spool/kernels/cuda/loops/fold.hpp"
#include "spool/kernels/cuda/loops/functions.hpp"

namespace spool::kernels::cuda {
namespace {

/// A Normalized, as a kernel reads it.
template <class T, class Activation>
struct Norm {
  explicit Norm(const Normalized& value)
      : x(elements<T>(value.x)),
        mean(elements<T>(value.norm.mean)),
        inverse_deviation(elements<T>(value.norm.inverse_deviation)),
        scale(elements<T>(value.norm.scale)),
        beta(elements<T>(value.norm.beta)),
        channels(value.norm.mean.size()),
        activation(value.activation) {
    require_listed(value.joined.empty());
  }

  // Element i is in channel c.
  SPOOL_GPU T standard(Index i, Index c) const { return (x[i] - mean[c]) * inverse_deviation[c]; }
  SPOOL_GPU T normalized(Index i, Index c) const { return (x[i] - mean[c]) * scale[c] + beta[c]; }

  const T *x, *mean, *inverse_deviation, *scale, *beta;
  Index channels;
  Activation activation;
};

template <class T>
Moments moments_as(const Tensor& input) {
  const Around axes = each_column(input);
  Moments result{empty_like(input, {axes.inner}), empty_like(input, {axes.inner})};
  const T* x = elements<T>(input);
  const Writable<T> mean = writable<T>(result.mean);
  const Writable<T> variance = writable<T>(result.variance);
  fold<Sums>(
      input.device(), axes,
      [=] SPOOL_GPU(Index, Index row, Index c) { return Spread::term(x[row * axes.inner + c], x[c]); },
      [=] SPOOL_GPU(Index c, Sums sums) {
        const Spread spread(sums, axes.size > 0 ? x[c] : 0, axes.size);
        mean[c] = static_cast<T>(spread.mean);
        variance[c] = static_cast<T>(spread.variance);
      });
  return result;
}

template <class T>
Normalizer normalizer_as(const Moments& moments, const Tensor& weights, const Tensor& beta, double epsilon) {
  const Tensor& mean = moments.mean;
  Normalizer result{mean, empty_like(mean), empty_like(mean),
                    beta.defined() ? beta : filled(mean.shape(), 0, mean.dtype(), mean.device())};
  const T* variance = elements<T>(moments.variance);
  const T* gamma = elements<T>(weights);
  const Writable<T> inverse = writable<T>(result.inverse_deviation);
  const Writable<T> scale = writable<T>(result.scale);
  for_each(mean.device(), mean.size(), [=] SPOOL_GPU(Index c) {
    inverse[c] = 1 / std::sqrt(variance[c] + static_cast<T>(epsilon));
    scale[c] = gamma != nullptr ? inverse[c] * gamma[c] : inverse[c];
  });
  return result;
}

template <class T>
void move_average_as(Tensor& moving, const Tensor& batch, double momentum) {
  const Writable<T> average = writable<T>(moving);
  const T* now = elements<T>(batch);
  for_each(moving.device(), moving.size(), [=] SPOOL_GPU(Index c) {
    average[c] = static_cast<T>(average[c] * momentum + now[c] * (1 - momentum));
  });
}

template <class T, class Activation>
Tensor normalize_as(const Normalized& value, const Tensor& added) {
  Tensor y = empty_like(value.x);
  const Norm<T, Activation> norm(value);
  const T* residual = elements<T>(added);
  fill<T>(y, norm.channels, [=] SPOOL_GPU(Index i, Index c) {
    const T normalized = norm.normalized(i, c);
    return norm.activation(residual != nullptr ? normalized + residual[i] : normalized);
  });
  return y;
}

template <class T, class Activation>
BatchNormGradient normalize_backward_as(const Normalized& value, const Tensor& dy_given) {
  const Norm<T, Activation> norm(value);
  BatchNormGradient result{empty_like(value.norm.mean), empty_like(value.norm.mean), dy_given, value};
  const T* dy = elements<T>(dy_given);
  const Writable<T> dgamma = writable<T>(result.gamma);
  const Writable<T> dbeta = writable<T>(result.beta);
  fold<Sums>(
      dy_given.device(), each_column(dy_given),
      [=] SPOOL_GPU(Index, Index row, Index c) {
        const Index i = row * norm.channels + c;
        const T share = norm.activation.backward_from_input(norm.normalized(i, c), dy[i]);
        return Sums{share * norm.standard(i, c), share};
      },
      [=] SPOOL_GPU(Index c, Sums sums) {
        dgamma[c] = static_cast<T>(sums.first);
        dbeta[c] = static_cast<T>(sums.second);
      });
  return result;
}

template <class T, class Activation>
Tensor input_gradient_as(const BatchNormGradient& gradient, const Tensor& added) {
  Tensor dx = empty_like(gradient.dy);
  const Norm<T, Activation> norm(gradient.value);
  const bool was_measured = gradient.value.batch_statistics;
  const T weight = 1 / static_cast<T>(each_column(dx).size);
  const T* dy = elements<T>(gradient.dy);
  const T* dgamma = elements<T>(gradient.gamma);
  const T* dbeta = elements<T>(gradient.beta);
  const T* addend = elements<T>(added);
  fill<T>(dx, norm.channels, [=] SPOOL_GPU(Index i, Index c) {
    T share = norm.activation.backward_from_input(norm.normalized(i, c), dy[i]);
    // The batch's mean and variance depend on this input too.
    if (was_measured) share -= (dbeta[c] + norm.standard(i, c) * dgamma[c]) * weight;
    return addend != nullptr ? share * norm.scale[c] + addend[i] : share * norm.scale[c];
  });
  return dx;
}

}  // namespace

Moments moments(const Tensor& x) { return SPOOL_FOR_FLOAT(x.dtype(), moments_as)(x); }

Normalizer normalizer(const Moments& moments, const Tensor& gamma, const Tensor& beta, double epsilon) {
  return SPOOL_FOR_FLOAT(moments.mean.dtype(), normalizer_as)(moments, gamma, beta, epsilon);
}

void update_moving_average(Tensor& moving, const Tensor& batch, double momentum) {
  SPOOL_FOR_FLOAT(moving.dtype(), move_average_as)(moving, batch, momentum);
}

Tensor normalize(const Normalized& value, const Tensor& residual) {
  return SPOOL_FOR_CURVE(value.x.dtype(), value.activation, normalize_as)(value, residual);
}

BatchNormGradient normalize_backward(const Normalized& value, const Tensor& y, const Tensor& dy) {
  if (y.defined() && value.activation.function != Function::identity) {
    // The residual needs the gradient from behind the activation.
    const Normalized linear{value.x, value.norm, {}, value.batch_statistics};
    return cuda::normalize_backward(linear, {}, cuda::map_gradient(value.activation, y, dy));
  }
  return SPOOL_FOR_CURVE(dy.dtype(), value.activation, normalize_backward_as)(value, dy);
}

std::vector<Tensor> input_gradient(const BatchNormGradient& gradient, std::span<const Tensor> addends) {
  const Tensor addend = addends.empty() ? Tensor() : addends[0];
  return {
      SPOOL_FOR_CURVE(gradient.dy.dtype(), gradient.value.activation, input_gradient_as)(gradient, addend)};
}

}  // namespace spool::kernels::cuda
