#include "spool/kernels/cpu/conv/algorithms.hpp"

namespace spool::kernels::cpu {
namespace {

template <class Option>
Option cheapest(std::initializer_list<Option> options) {
  return *std::ranges::min_element(options, {}, &Option::cycles);
}

}  // namespace

template <class T>
PassChoice<T> PlainSums<T>::forward(const Geometry& conv) {
  if (is_depthwise(conv)) return {Depthwise<T>::cycles(conv), Depthwise<T>::forward};
  return cheapest<PassChoice<T>>({{Abreast<T>::cycles(conv), Abreast<T>::forward},
                                  {TapByTap<T>::cycles(conv), TapByTap<T>::forward},
                                  {Folded<T>::cycles(conv), Folded<T>::forward}});
}

template <class T>
PassChoice<T> PlainSums<T>::input_gradient(const Geometry& conv) {
  if (is_depthwise(conv)) return {Depthwise<T>::cycles(conv), Depthwise<T>::input_gradient};
  const auto phases = [](const Geometry& whole, const Tensor& kernel) {
    return Phases<T>::input_gradient(whole, kernel);
  };
  return cheapest<PassChoice<T>>({{Phases<T>::cycles(conv), phases},
                                  {Scatter<T>::cycles(conv), Scatter<T>::input_gradient},
                                  {TapByTap<T>::cycles(conv), TapByTap<T>::input_gradient},
                                  {Folded<T>::input_gradient_cycles(conv), Folded<T>::input_gradient}});
}

template <class T>
KernelPassChoice<T> PlainSums<T>::kernel_gradient(const Geometry& conv) {
  if (is_depthwise(conv)) return {Depthwise<T>::cycles(conv), Depthwise<T>::kernel_gradient};
  return cheapest<KernelPassChoice<T>>(
      {{Abreast<T>::cycles(conv), Abreast<T>::kernel_gradient},
       {TapByTap<T>::cycles(conv), TapByTap<T>::kernel_gradient},
       {Folded<T>::kernel_gradient_cycles(conv), Folded<T>::kernel_gradient}});
}

template struct PlainSums<float>;
template struct PlainSums<double>;

}  // namespace spool::kernels::cpu
