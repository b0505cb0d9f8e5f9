#include "spool/kernels/cpu/batch_norm.hpp"

#include <cmath>

#include "spool/kernels/cpu/backend.hpp"
#include "spool/kernels/cpu/buffer.hpp"

namespace spool::kernels::cpu {
namespace {

/// A tensor of `value(c)` for each channel c.
template <class T, class Value>
Tensor per_channel(Index channels, const Value& value) {
  Tensor result = Tensor::uninitialized({channels}, dtype_of<T>);
  T* elements = result.mutable_data<T>();
  for (Index c = 0; c < channels; ++c) elements[c] = static_cast<T>(value(c));
  return result;
}

}  // namespace

template <class T>
NormalizedParts<T>::NormalizedParts(const Normalized& value)
    : value_(value),
      rows_(value.norm.mean.size()),
      mean_(rows_.repeat(value.norm.mean.data<T>())),
      scale_(rows_.repeat(value.norm.scale.data<T>())),
      beta_(rows_.repeat(value.norm.beta.data<T>())) {}

template <class T>
simd::Finish<T> NormalizedParts<T>::finish(const T* residual) const {
  const Pointwise& activation = value_.activation;
  return {scale_.data(), beta_.data(), residual, activation.function == Function::relu,
          static_cast<T>(activation.limit)};
}

template <class T>
simd::Upstream<T> NormalizedParts<T>::upstream(Index offset, const T* y, const T* dy) const {
  return {value_.x.template data<T>() + offset, mean_.data(), finish(nullptr), y, dy};
}

template <class T>
void NormalizedParts<T>::write(Index first, Index size, const T* residual, T* y) const {
  rows_.for_each_part(size, [&](Index at, simd::Rows part) {
    simd::run(simd::Normalize<T>{part, value_.x.template data<T>() + first + at, mean_.data(),
                                 finish(offset_or_null(residual, at)), y + at});
  });
}

template <class T>
std::vector<double> NormalizedParts<T>::sums(Index first, Index size, const T* dy, const T* y,
                                             T* passed) const {
  return rows_.sum<T>(size, [&](Index at, simd::Rows block, T* sums, T* products) {
    simd::run(simd::NormalizeSums<T>{block, upstream(first + at, offset_or_null(y, at), dy + at), sums,
                                     products, offset_or_null(passed, at)});
  });
}

template <class T>
BatchNormGradient NormalizedParts<T>::gradient(const std::vector<double>& sums, const Tensor& dy) const {
  const Index channels = rows_.channels();
  const double* totals = sums.data();
  const T* inverse = value_.norm.inverse_deviation.template data<T>();
  return {per_channel<T>(channels, [&](Index c) { return totals[channels + c] * inverse[c]; }),
          per_channel<T>(channels, [&](Index c) { return totals[c]; }), dy, value_};
}

template <class T>
InputGradientParts<T>::InputGradientParts(const BatchNormGradient& gradient)
    : NormalizedParts<T>(gradient.value), dy_(gradient.dy.data<T>()) {
  // Through the batch's mean and variance, each input also moves every other output of its channel.
  const Normalized& value = gradient.value;
  if (!value.batch_statistics) return;
  const Index channels = this->rows_.channels();
  const T share = static_cast<T>(channels) / static_cast<T>(value.x.size());
  const T* beta = gradient.beta.data<T>();
  const T* gamma = gradient.gamma.data<T>();
  const T* inverse = value.norm.inverse_deviation.data<T>();
  const auto repeated = [&](const auto& each) {
    return this->rows_.repeat(per_channel<T>(channels, each).template data<T>());
  };
  offset_ = repeated([&](Index c) { return beta[c] * share; });
  slope_ = repeated([&](Index c) { return gamma[c] * inverse[c] * share; });
}

template <class T>
void InputGradientParts<T>::write(Index first, Index size, T* dx) const {
  this->rows_.for_each_part(size, [&](Index at, simd::Rows part) {
    simd::run(simd::NormalizeGradient<T>{part, this->upstream(first + at, nullptr, dy_ + first + at),
                                         offset_.data(), slope_.empty() ? nullptr : slope_.data(), dx + at});
  });
}

template class NormalizedParts<float>;
template class NormalizedParts<double>;
template class InputGradientParts<float>;
template class InputGradientParts<double>;

Moments moments(const Tensor& x) {
  return visit_float("batch_norm", x.dtype(), [&]<class T>(T) {
    const ChannelRows rows(x.shape()[-1]);
    return merge({measure(rows, x.data<T>(), x.size())}, rows.channels(), x.dtype());
  });
}

Normalizer normalizer(const Moments& moments, const Tensor& gamma, const Tensor& beta, double epsilon) {
  return visit_float("batch_norm", moments.mean.dtype(), [&]<class T>(T) {
    const Index channels = moments.mean.size();
    const T* variance = moments.variance.data<T>();
    const Tensor inverse = per_channel<T>(
        channels, [&](Index c) { return 1 / std::sqrt(variance[c] + static_cast<T>(epsilon)); });
    const auto scale = [a = inverse.data<T>(), b = elements_of<T>(gamma)](Index c) { return a[c] * b[c]; };
    return Normalizer{moments.mean, inverse, gamma.defined() ? per_channel<T>(channels, scale) : inverse,
                      beta.defined() ? beta : Tensor::full({channels}, 0, dtype_of<T>)};
  });
}

void update_moving_average(Tensor& moving, const Tensor& batch, double momentum) {
  visit_float("batch_norm", moving.dtype(), [&]<class T>(T) {
    T* values = moving.mutable_data<T>();
    std::transform(values, values + moving.size(), batch.data<T>(), values,
                   [&](T old, T now) { return static_cast<T>(old * momentum + now * (1 - momentum)); });
  });
}

Tensor normalize(const Normalized& value, const Tensor& residual) {
  Tensor y = Tensor::uninitialized(value.x.shape(), value.x.dtype());
  visit_float("batch_norm", y.dtype(), [&]<class T>(T) {
    NormalizedParts<T>(value).write(0, y.size(), elements_of<T>(residual), y.mutable_data<T>());
  });
  return y;
}

BatchNormGradient normalize_backward(const Normalized& value, const Tensor& y, const Tensor& dy) {
  const bool passes_now = y.defined() && value.activation.function != Function::identity;
  const Tensor passed = passes_now ? Tensor::uninitialized(dy.shape(), dy.dtype()) : Tensor();
  BatchNormGradient result = visit_float("batch_norm", dy.dtype(), [&]<class T>(T) {
    const NormalizedParts<T> parts(value);
    return parts.gradient(parts.sums(0, dy.size(), dy.data<T>(), elements_of<T>(y), elements_of<T>(passed)),
                          passes_now ? passed : dy);
  });
  if (passes_now) result.value.activation = {};
  return result;
}

Tensor input_gradient(const BatchNormGradient& gradient) {
  Tensor dx = Tensor::uninitialized(gradient.dy.shape(), gradient.dy.dtype());
  visit_float("batch_norm", dx.dtype(),
              [&]<class T>(T) { InputGradientParts<T>(gradient).write(0, dx.size(), dx.mutable_data<T>()); });
  return dx;
}

}  // namespace spool::kernels::cpu
