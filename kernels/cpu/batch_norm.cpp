#include "spool/kernels/batch_norm.hpp"

#include <cmath>

#include "spool/kernels/cpu/buffer.hpp"
#include "spool/kernels/cpu/channels.hpp"

namespace spool::kernels {
namespace {

using cpu::ChannelRows;
using cpu::elements_of;
namespace simd = cpu::simd;

/// A tensor of `value(c)` for each channel c.
template <class T, class Value>
Tensor per_channel(Index channels, const Value& value) {
  Tensor result = Tensor::uninitialized({channels}, dtype_of<T>);
  T* elements = result.mutable_data<T>();
  for (Index c = 0; c < channels; ++c) elements[c] = static_cast<T>(value(c));
  return result;
}

/// A normalizer and its activation, repeated across a row as the jobs want them.
template <class T>
struct RowNormalizer {
  RowNormalizer(const Normalizer& norm, const Pointwise& function)
      : rows(norm.mean.size()),
        mean(rows.repeat(norm.mean.data<T>())),
        scale(rows.repeat(norm.scale.data<T>())),
        beta(rows.repeat(norm.beta.data<T>())),
        activation(function) {}

  simd::Finish<T> finish(const T* residual = nullptr) const {
    return {scale.data(), beta.data(), residual, activation.function == Function::relu,
            static_cast<T>(activation.limit)};
  }

  simd::Upstream<T> upstream(const Tensor& x, const Tensor& y, const Tensor& dy, Index offset) const {
    return {x.data<T>() + offset, mean.data(), finish(), elements_of<T>(y, offset), dy.data<T>() + offset};
  }

  ChannelRows rows;
  std::vector<T> mean;
  std::vector<T> scale;
  std::vector<T> beta;
  Pointwise activation;
};

}  // namespace

Moments moments(const Tensor& x) {
  return visit_float("batch_norm", x.dtype(), [&]<class T>(T) {
    const ChannelRows rows(x.shape()[-1]);
    return cpu::merge({cpu::measure(rows, x.data<T>(), x.size())}, rows.channels(), x.dtype());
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

Tensor folded_bias(const Normalizer& norm, const Tensor& bias) {
  return visit_float("batch_norm", norm.mean.dtype(), [&]<class T>(T) {
    const T* own = elements_of<T>(bias);
    const T* mean = norm.mean.data<T>();
    const T* scale = norm.scale.data<T>();
    const T* beta = norm.beta.data<T>();
    return per_channel<T>(norm.mean.size(),
                          [&](Index c) { return ((own ? own[c] : 0) - mean[c]) * scale[c] + beta[c]; });
  });
}

void update_moving_average(Tensor& moving, const Tensor& batch, double momentum) {
  visit_float("batch_norm", moving.dtype(), [&]<class T>(T) {
    T* values = moving.mutable_data<T>();
    std::transform(values, values + moving.size(), batch.data<T>(), values,
                   [&](T old, T now) { return static_cast<T>(old * momentum + now * (1 - momentum)); });
  });
}

bool is_clamp(const Pointwise& activation) {
  return activation.function == Function::identity ||
         (activation.function == Function::relu && activation.alpha == 0);
}

Tensor normalize(const Tensor& x, const Normalizer& norm, const Tensor& residual,
                 const Pointwise& activation) {
  Tensor y = Tensor::uninitialized(x.shape(), x.dtype());
  visit_float("batch_norm", x.dtype(), [&]<class T>(T) {
    const RowNormalizer<T> row(norm, activation);
    row.rows.for_each_part(x.size(), [&](Index offset, simd::Rows part) {
      simd::run(simd::Normalize<T>{part, x.data<T>() + offset, row.mean.data(),
                                   row.finish(elements_of<T>(residual, offset)),
                                   y.mutable_data<T>() + offset});
    });
  });
  return y;
}

BatchNormGradient normalize_backward(const Tensor& x, const Normalizer& norm, const Pointwise& activation,
                                     const Tensor& y, const Tensor& dy, bool batch_statistics) {
  const bool passes_now = y.defined() && activation.function != Function::identity;
  const Tensor passed = passes_now ? Tensor::uninitialized(dy.shape(), dy.dtype()) : Tensor();
  return visit_float("batch_norm", x.dtype(), [&]<class T>(T) {
    const RowNormalizer<T> row(norm, activation);
    const std::vector<double> totals =
        row.rows.template sum<T>(x.size(), [&](Index offset, simd::Rows block, T* sums, T* products) {
          simd::run(simd::NormalizeSums<T>{block, row.upstream(x, y, dy, offset), sums, products,
                                           elements_of<T>(passed, offset)});
        });
    const Index channels = row.rows.channels();
    const double* sums = totals.data();
    const T* inverse = norm.inverse_deviation.data<T>();
    return BatchNormGradient{
        .gamma = per_channel<T>(channels, [&](Index c) { return sums[channels + c] * inverse[c]; }),
        .beta = per_channel<T>(channels, [&](Index c) { return sums[c]; }),
        .dy = passes_now ? passed : dy,
        .x = x,
        .norm = norm,
        .activation = passes_now ? Pointwise{} : activation,
        .batch_statistics = batch_statistics};
  });
}

template <class T>
std::function<void(Index, Index, T*)> cpu::input_gradient_writer(const BatchNormGradient& gradient) {
  RowNormalizer<T> row(gradient.norm, gradient.activation);
  // Through the batch's mean and variance, each input also moves every other output of its channel.
  const Index channels = row.rows.channels();
  const T share =
      gradient.batch_statistics ? static_cast<T>(channels) / static_cast<T>(gradient.x.size()) : 0;
  const T* beta = gradient.beta.data<T>();
  const T* gamma = gradient.gamma.data<T>();
  const T* inverse = gradient.norm.inverse_deviation.data<T>();
  const auto repeated = [&](const auto& value) {
    return row.rows.repeat(per_channel<T>(channels, value).template data<T>());
  };
  std::vector<T> offset = repeated([&](Index c) { return beta[c] * share; });
  std::vector<T> slope = repeated([&](Index c) { return gamma[c] * inverse[c] * share; });

  return [&gradient, row = std::move(row), offset = std::move(offset), slope = std::move(slope)](
             Index first, Index size, T* dx) {
    row.rows.for_each_part(size, [&](Index at, simd::Rows part) {
      simd::run(simd::NormalizeGradient<T>{part, row.upstream(gradient.x, {}, gradient.dy, first + at),
                                           offset.data(), slope.data(), dx + at});
    });
  };
}
template std::function<void(Index, Index, float*)> cpu::input_gradient_writer(const BatchNormGradient&);
template std::function<void(Index, Index, double*)> cpu::input_gradient_writer(const BatchNormGradient&);

Tensor input_gradient(const BatchNormGradient& gradient) {
  Tensor dx = Tensor::uninitialized(gradient.x.shape(), gradient.x.dtype());
  visit_float("batch_norm", dx.dtype(), [&]<class T>(T) {
    cpu::input_gradient_writer<T>(gradient)(0, dx.size(), dx.mutable_data<T>());
  });
  return dx;
}

}  // namespace spool::kernels
