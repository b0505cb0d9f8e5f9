#include "spool/kernels/cpu/simd/elementwise/pointwise.hpp"
#include "spool/kernels/cpu/backend.hpp"
#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool::kernels::cpu {
namespace {

constexpr Index block = 64;  // so that threads share no cache line

}  // namespace

Tensor map(const Pointwise& function, const Tensor& x) {
  Tensor y = Tensor::uninitialized(x.shape(), x.dtype());
  visit_float(name_of(function.function), x.dtype(), [&]<class T>(T) {
    const T* from = x.data<T>();
    for_blocks(x.size(), block, block * simd::cycles_of(function.function) / 2, [&](Index begin, Index end) {
      simd::run(simd::Map<T>{function, from + begin, y.mutable_data<T>() + begin, end - begin});
    });
  });
  return y;
}

Tensor map_gradient(const Pointwise& function, const Tensor& saved, const Tensor& dy) {
  Tensor dx = Tensor::uninitialized(dy.shape(), dy.dtype());
  visit_float(name_of(function.function), dy.dtype(), [&]<class T>(T) {
    for_blocks(dy.size(), block, block * simd::cycles_of(function.function) / 2, [&](Index begin, Index end) {
      simd::run(simd::MapGradient<T>{function, saved.data<T>() + begin, dy.data<T>() + begin,
                                     dx.mutable_data<T>() + begin, end - begin});
    });
  });
  return dx;
}

}  // namespace spool::kernels::cpu
