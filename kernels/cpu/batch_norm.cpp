#include "spool/kernels/cpu/batch_norm.hpp"

#include <cmath>

#include "spool/kernels/cpu/backend.hpp"
#include "spool/kernels/cpu/buffer.hpp"
#include "spool/kernels/cpu/simd/elementwise/pointwise.hpp"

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
      mean_(value.norm.mean.data<T>()),
      finish_{value.norm.scale.data<T>(), value.norm.beta.data<T>(), nullptr,
              value.activation.function == Function::relu && is_clamp(value.activation),
              static_cast<T>(value.activation.limit)} {
  if (rows_.period() == rows_.channels()) return;
  repeated_.reserve(static_cast<std::size_t>(3 * rows_.period()));
  for (const T** parameter : {&mean_, &finish_.scale, &finish_.bias}) {
    const std::vector<T> row = rows_.repeat(*parameter);
    *parameter = &*repeated_.insert(repeated_.end(), row.begin(), row.end());
  }
}

template <class T>
template <class Step>
void NormalizedParts<T>::for_each_source(Index first, Index size, const Step& step) const {
  if (value_.joined.empty())
    return step(
        {0, first, 0, {size, rows_.period()}, stored_in<const T>(value_.x, rows_.channels()) + first});
  const Index first_cell = first / rows_.channels();
  const Index cells = size / rows_.channels();
  Index channel = 0;
  for (std::size_t i = 0; i <= value_.joined.size(); ++i) {
    const Tensor& x = i == 0 ? value_.x : value_.joined[i - 1];
    const Index width = x.shape()[-1];
    if (width > 0)
      step({i,
            first_cell * width,
            channel,
            {cells * width, width, rows_.channels()},
            x.data<T>() + first_cell * width});
    channel += width;
  }
}

template <class T>
template <class Step>
void NormalizedParts<T>::for_each_piece(Index size, const Step& step) const {
  if (value_.joined.empty() && is_clamp(value_.activation)) return step(0, size);
  const Index rows = std::max<Index>(2048 / rows_.period(), value_.joined.empty() ? 1 : 32);
  const Index piece = round_up(rows, 4) * rows_.period();
  for (Index at = 0; at < size; at += piece) step(at, std::min(piece, size - at));
}

template <class T>
simd::Upstream<T> NormalizedParts<T>::upstream(const Source& source, const T* y,
                                               simd::Stored<const T> dy) const {
  const Index c = source.channel;
  return {source.x, mean_ + c, finish_.at(0, c), offset_or_null(y, c), dy + c};
}

template <class T>
void NormalizedParts<T>::write_clamped(Index first, Index size, const T* residual, T* y) const {
  simd::Finish<T> finish = finish_;
  finish.residual = residual;
  for_each_source(first, size, [&](const Source& source) {
    const Index c = source.channel;
    simd::run(simd::Normalize<T>{source.rows, source.x, mean_ + c, finish.at(c, c), y + c});
  });
}

template <class T>
void NormalizedParts<T>::write(Index first, Index size, const T* residual, T* y) const {
  rows_.for_each_part(size, [&](Index start, simd::Rows part) {
    for_each_piece(part.size, [&](Index offset, Index count) {
      const Index at = start + offset;
      write_clamped(first + at, count, offset_or_null(residual, at), y + at);
      if (!is_clamp(value_.activation)) simd::run(simd::Map<T>{value_.activation, y + at, y + at, count});
    });
  });
}

template <class T>
std::vector<double> NormalizedParts<T>::sums(Index first, Index size, const T* dy, const T* y,
                                             simd::Stored<T> passed) const {
  const Pointwise& activation = value_.activation;
  return rows_.sum<T>(size, [&](Index start, simd::Rows block, T* sums, T* products) {
    Scratch<T> scratch;
    for_each_piece(block.size, [&](Index offset, Index count) {
      const Index at = start + offset;
      const T* from = dy + at;
      simd::Stored<T> to = passed + at;
      if (!is_clamp(activation)) {
        T* const saved = scratch.reserve(count);
        write_clamped(first + at, count, nullptr, saved);
        if (slope_from_output(activation)) simd::run(simd::Map<T>{activation, saved, saved, count});
        T* const sloped = to.wide ? std::exchange(to.wide, nullptr) : saved;
        simd::run(simd::MapGradient<T>{activation, saved, from, sloped, count});
        from = sloped;
      }
      for_each_source(first + at, count, [&](const Source& source) {
        const Index c = source.channel;
        simd::run(simd::NormalizeSums<T>{source.rows, upstream(source, offset_or_null(y, at), from), sums + c,
                                         products + c, to + c});
      });
    });
  });
}

template <class T>
BatchNormGradient NormalizedParts<T>::gradient(const std::vector<double>& sums, const Tensor& dy,
                                               bool has_passed) const {
  const Index channels = rows_.channels();
  const double* totals = sums.data();
  const T* inverse = value_.norm.inverse_deviation.template data<T>();
  BatchNormGradient result{
      per_channel<T>(channels, [&](Index c) { return totals[channels + c] * inverse[c]; }),
      per_channel<T>(channels, [&](Index c) { return totals[c]; }), dy, value_};
  if (has_passed) result.value.activation = {};
  return result;
}

template <class T>
InputGradientParts<T>::InputGradientParts(const BatchNormGradient& gradient)
    : NormalizedParts<T>(gradient.value), dy_(stored_in<const T>(gradient.dy, this->rows_.channels())) {
  // Through the batch's mean and variance, each input also moves every other output of its channel.
  const Normalized& value = gradient.value;
  if (!value.batch_statistics) return;
  const Index channels = this->rows_.channels();
  const T share = static_cast<T>(channels) / static_cast<T>(value.shape().size());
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
void InputGradientParts<T>::write(const Source& source, simd::Stored<const T> dy, const T* addend,
                                  T* dx) const {
  const auto own = [&](const std::vector<T>& row) {
    return row.empty() ? nullptr : row.data() + source.channel;
  };
  simd::run(simd::NormalizeGradient<T>{source.rows, this->upstream(source, nullptr, dy), own(offset_),
                                       own(slope_), addend, dx});
}

template <class T>
void InputGradientParts<T>::write(Index first, Index size, T* dx) const {
  this->rows_.for_each_part(size, [&](Index at, simd::Rows part) {
    this->for_each_source(first + at, part.size,
                          [&](const Source& source) { write(source, dy_ + first + at, nullptr, dx + at); });
  });
}

template <class T>
std::vector<Tensor> InputGradientParts<T>::whole(std::span<const Tensor> addends) const {
  const Normalized& value = this->value_;
  std::vector<Tensor> dx{
      Tensor::uninitialized(value.joined.empty() ? value.shape() : value.x.shape(), dtype_of<T>)};
  for (const Tensor& x : value.joined) dx.push_back(Tensor::uninitialized(x.shape(), dtype_of<T>));
  this->rows_.for_each_part(value.shape().size(), [&](Index start, simd::Rows part) {
    this->for_each_piece(part.size, [&](Index offset, Index count) {
      this->for_each_source(start + offset, count, [&](const Source& source) {
        write(source, dy_ + start + offset,
              source.index < addends.size() ? elements_of<T>(addends[source.index], source.first) : nullptr,
              elements_of<T>(dx[source.index], source.first));
      });
    });
  });
  return dx;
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
  Tensor y = Tensor::uninitialized(value.shape(), value.x.dtype());
  visit_float("batch_norm", y.dtype(), [&]<class T>(T) {
    NormalizedParts<T>(value).write(0, y.size(), elements_of<T>(residual), y.mutable_data<T>());
  });
  return y;
}

BatchNormGradient normalize_backward(const Normalized& value, const Tensor& y, const Tensor& dy) {
  const bool passes_now =
      !is_clamp(value.activation) || (y.defined() && value.activation.function != Function::identity);
  const Tensor passed = passes_now ? Tensor::uninitialized(dy.shape(), dy.dtype()) : Tensor();
  return visit_float("batch_norm", dy.dtype(), [&]<class T>(T) {
    const NormalizedParts<T> parts(value);
    return parts.gradient(parts.sums(0, dy.size(), dy.data<T>(), elements_of<T>(y), elements_of<T>(passed)),
                          passes_now ? passed : dy, passes_now);
  });
}

std::vector<Tensor> input_gradient(const BatchNormGradient& gradient, std::span<const Tensor> addends) {
  return visit_float("batch_norm", gradient.dy.dtype(),
                     [&]<class T>(T) { return InputGradientParts<T>(gradient).whole(addends); });
}

}  // namespace spool::kernels::cpu
