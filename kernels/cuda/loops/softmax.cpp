#include "spool/kernels/cuda/loops/fold.hpp"

namespace spool::kernels::cuda {
namespace {

/// The sum of the exponentials of some logits, which is `total * exp(top)`.
template <class T>
struct Exponentials {
  SPOOL_GPU Exponentials operator+(const Exponentials& other) const {
    if (top == other.top) return {top, total + other.total};  // even if both are -infinity
    const Exponentials high = top > other.top ? *this : other;
    const Exponentials low = top > other.top ? other : *this;
    return {high.top, high.total + low.total * std::exp(low.top - high.top)};
  }

  SPOOL_GPU T softmax(T logit) const { return std::exp(logit - top) / static_cast<T>(total); }
  SPOOL_GPU T log_softmax(T logit) const { return logit - top - std::log(static_cast<T>(total)); }

  T top = -infinity<T>;
  double total = 0;
};

template <class T>
DeviceArray<Exponentials<T>> exponentials_of_rows(const Tensor& logits) {
  const Around axes = each_row(logits);
  const DeviceArray<Exponentials<T>> result(logits.device(), axes.outer);
  const T* x = elements<T>(logits);
  const auto rows = result.writable();
  fold<Exponentials<T>>(
      logits.device(), axes,
      [=] SPOOL_GPU(Index row, Index k, Index) {
        const T logit = x[row * axes.size + k];
        return Exponentials<T>{logit, logit == infinity<T> ? std::numeric_limits<double>::quiet_NaN() : 1};
      },
      [=] SPOOL_GPU(Index row, Exponentials<T> sum) { rows[row] = sum; });
  return result;
}

template <class T>
Tensor softmax_as(const Tensor& logits, bool logarithm) {
  Tensor result = empty_like(logits);
  const auto sums = exponentials_of_rows<T>(logits);
  const Exponentials<T>* rows = sums.data();
  const Divisor width = logits.shape()[-1];
  const T* x = elements<T>(logits);
  const Writable<T> y = writable<T>(result);
  for_each(logits.device(), logits.size(), [=] SPOOL_GPU(Index i) {
    y[i] = logarithm ? rows[i / width].log_softmax(x[i]) : rows[i / width].softmax(x[i]);
  });
  return result;
}

template <class T>
Tensor softmax_gradient_as(const Tensor& output, const Tensor& gradient, bool logarithm) {
  Tensor result = empty_like(output);
  const Around axes = each_row(output);
  const DeviceArray<T> sums(output.device(), axes.outer);
  const T* y = elements<T>(output);
  const T* dy = elements<T>(gradient);
  const Writable<T> found = sums.writable();
  const Writable<T> dx = writable<T>(result);
  fold<Sums>(
      output.device(), axes,
      [=] SPOOL_GPU(Index row, Index k, Index) {
        const Index i = row * axes.size + k;
        return Sums{logarithm ? dy[i] : y[i] * dy[i]};
      },
      [=] SPOOL_GPU(Index row, Sums sum) { found[row] = static_cast<T>(sum.first); });
  const T* totals = sums.data();
  const Divisor width = axes.size;
  for_each(output.device(), output.size(), [=] SPOOL_GPU(Index i) {
    const T total = totals[i / width];
    dx[i] = logarithm ? dy[i] - std::exp(y[i]) * total : y[i] * (dy[i] - total);
  });
  return result;
}

template <class T>
Crossentropy crossentropy_as(const Tensor& logits, const Tensor& classes) {
  Crossentropy result{empty_like(logits, classes.shape()), empty_like(logits)};
  const auto sums = exponentials_of_rows<T>(logits);
  const Exponentials<T>* rows = sums.data();
  const Divisor width = logits.shape()[-1];
  const T* x = elements<T>(logits);
  const std::int32_t* labels = elements<std::int32_t>(classes);
  const Writable<T> losses = writable<T>(result.losses);
  const Writable<T> slopes = writable<T>(result.slopes);
  for_each(logits.device(), logits.size(), [=] SPOOL_GPU(Index i) {
    const Index row = i / width;
    const bool is_label = i % width == labels[row];
    slopes[i] = rows[row].softmax(x[i]) - T(is_label);
    if (is_label) losses[row] = 0 - rows[row].log_softmax(x[i]);
  });
  return result;
}

}  // namespace

Tensor softmax(const Tensor& x, bool logarithm) {
  return SPOOL_FOR_FLOAT(x.dtype(), softmax_as)(x, logarithm);
}

Tensor softmax_gradient(const Tensor& y, const Tensor& dy, bool logarithm) {
  return SPOOL_FOR_FLOAT(y.dtype(), softmax_gradient_as)(y, dy, logarithm);
}

Crossentropy softmax_crossentropy(const Tensor& logits, const Tensor& labels) {
  return SPOOL_FOR_FLOAT(logits.dtype(), crossentropy_as)(logits, labels);
}

}  // namespace spool::kernels::cuda
