#include "spool/kernels/crossentropy.hpp"

#include <cmath>
#include <numeric>

#include "spool/kernels/cpu/backend.hpp"
#include "spool/kernels/cpu/simd/elementwise/pointwise.hpp"
#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool::kernels {
namespace {

// Rows are too short for vectors, so the exponentials of all of them are taken as one run.
template <class T>
void crossentropy_rows(const T* logits, const std::int32_t* labels, Index rows, Index classes, T* losses,
                       T* slopes) {
  for (Index row = 0; row < rows; ++row) {
    const T* x = logits + row * classes;
    T largest = x[0];
    for (Index i = 1; i < classes; ++i) largest = std::max(largest, x[i]);
    for (Index i = 0; i < classes; ++i) slopes[row * classes + i] = x[i] - largest;
    losses[row] = largest - x[labels[row]];
  }
  cpu::simd::run(cpu::simd::Map<T>{{Function::exp}, slopes, slopes, rows * classes});
  for (Index row = 0; row < rows; ++row) {
    T* slope = slopes + row * classes;
    const auto total = static_cast<T>(std::accumulate(slope, slope + classes, 0.0));
    const T share = 1 / total;
    for (Index i = 0; i < classes; ++i) slope[i] *= share;
    slope[labels[row]] -= 1;
    losses[row] += std::log(total);
  }
}

}  // namespace

Crossentropy cpu::softmax_crossentropy(const Tensor& logits, const Tensor& labels) {
  Crossentropy result{Tensor::uninitialized(labels.shape(), logits.dtype()),
                      Tensor::uninitialized(logits.shape(), logits.dtype())};
  const Index classes = logits.shape()[-1];
  visit_float("softmax_crossentropy", logits.dtype(), [&]<class T>(T) {
    cpu::parallel_for(labels.size(), 40 + 6 * classes, [&](Index begin, Index end) {
      crossentropy_rows(logits.data<T>() + begin * classes, labels.data<std::int32_t>() + begin, end - begin,
                        classes, result.losses.mutable_data<T>() + begin,
                        result.slopes.mutable_data<T>() + begin * classes);
    });
  });
  return result;
}

}  // namespace spool::kernels
