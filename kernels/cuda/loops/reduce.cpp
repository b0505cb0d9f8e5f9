#include "spool/kernels/cuda/loops/fold.hpp"

namespace spool::kernels::cuda {
namespace {

struct Product {
  SPOOL_GPU Product operator+(const Product& other) const { return {value * other.value}; }

  double value = 1;
};

/// The first NaN, or else the first of the largest.
struct Largest {
  SPOOL_GPU Largest operator+(const Largest& other) const {
    const bool ties = value == other.value || (is_nan(value) && is_nan(other.value));
    return (ties ? position < other.position : is_nan(value) || value > other.value) ? *this : other;
  }

  double value = -infinity<double>;
  Index position = max_elements;
};

/// The terms of a reduction over any axes. The kept axes at the end are fold's inner axis.
template <class T>
struct Terms {
  static Terms of(const Tensor& x, const Shape& kept) {
    int end = x.rank();
    while (end > 0 && kept[end - 1] == x.shape()[end - 1]) --end;
    Shape reduced;
    for (int axis = 0; axis < end; ++axis) reduced.push_back(kept[axis] == 1 ? x.shape()[axis] : 1);
    const Strides strides = strides_of(x.shape(), x.rank());
    return {elements<T>(x),
            {kept.slice(0, end), {strides}},
            {reduced, {strides}},
            {{kept.slice(0, end).size(), reduced.size(), kept.slice(end).size()}, 1}};
  }

  SPOOL_GPU double operator()(Index outer, Index k, Index inner) const {
    return values[find_outer.element(outer)[0] + find_term.element(k)[0] + inner];
  }

  const T* values;
  Strided<1> find_outer;
  Strided<1> find_term;
  Around axes;
};

/// The minimum is the largest of the negated terms.
double sign_for(Reduction reduction) { return reduction == Reduction::min ? -1 : 1; }

template <class T>
Tensor reduce_as(Reduction reduction, const Tensor& input, const Shape& shape) {
  Tensor result = empty_like(input, shape);
  const Terms<T> x = Terms<T>::of(input, shape);
  const Writable<T> y = writable<T>(result);
  if (reduction == Reduction::sum) {
    fold<Sums>(
        input.device(), x.axes,
        [=] SPOOL_GPU(Index outer, Index k, Index inner) { return Sums{x(outer, k, inner)}; },
        [=] SPOOL_GPU(Index i, Sums sums) { y[i] = static_cast<T>(sums.first); });
  } else if (reduction == Reduction::prod) {
    fold<Product>(
        input.device(), x.axes,
        [=] SPOOL_GPU(Index outer, Index k, Index inner) { return Product{x(outer, k, inner)}; },
        [=] SPOOL_GPU(Index i, Product product) { y[i] = static_cast<T>(product.value); });
  } else {
    const double sign = sign_for(reduction);
    fold<Largest>(
        input.device(), x.axes,
        [=] SPOOL_GPU(Index outer, Index k, Index inner) {
          return Largest{sign * x(outer, k, inner), k};
        },
        [=] SPOOL_GPU(Index i, Largest largest) { y[i] = static_cast<T>(sign * largest.value); });
  }
  return result;
}

template <class T>
Tensor arg_reduce_as(Reduction reduction, const Tensor& input, int axis) {
  Tensor result = Tensor::uninitialized(input.shape().with(axis, 1), DType::int32, input.device());
  const Around axes(input.shape(), axis);
  const double sign = sign_for(reduction);
  const T* x = elements<T>(input);
  const Writable<std::int32_t> y = writable<std::int32_t>(result);
  fold<Largest>(
      input.device(), axes,
      [=] SPOOL_GPU(Index outer, Index k, Index inner) {
        return Largest{sign * x[(outer * axes.size + k) * axes.inner + inner], k};
      },
      [=] SPOOL_GPU(Index i, Largest largest) { y[i] = static_cast<std::int32_t>(largest.position); });
  return result;
}

template <class T>
Tensor first_outside_as(const Tensor& input, Range range) {
  Tensor result = Tensor::uninitialized({}, DType::float64, input.device());
  const T* x = elements<T>(input);
  const Writable<double> found = writable<double>(result);
  fold<Largest>(
      input.device(), {{input.size()}, 0},
      [=] SPOOL_GPU(Index, Index k, Index) {
        const double value = x[k];
        const bool counts = !range.whole_numbers || value == std::trunc(value);
        return Largest{counts && value >= range.lowest && value <= range.highest ? 0.0 : 1.0, k};
      },
      [=] SPOOL_GPU(Index, Largest first) {
        found[0] = first.value > 0 ? static_cast<double>(first.position) : -1;
      });
  return result;
}

}  // namespace

Tensor reduce(Reduction reduction, const Tensor& x, const Shape& shape) {
  return SPOOL_FOR_FLOAT(x.dtype(), reduce_as)(reduction, x, shape);
}

Tensor arg_reduce(Reduction reduction, const Tensor& x, int axis) {
  return SPOOL_FOR_ANY(x.dtype(), arg_reduce_as)(reduction, x, axis);
}

Tensor first_outside(const Tensor& x, const Range& range) {
  return SPOOL_FOR_ANY(x.dtype(), first_outside_as)(x, range);
}

}  // namespace spool::kernels::cuda
