#pragma once

#include <cstddef>
#include <memory>

#include "spool/tensor/memory.hpp"
#include "spool/tensor/tensor.hpp"

namespace spool::kernels::cpu {

/// Uninitialized working memory from the buffer pool. A whole vector may be read from any element.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(Index size) {
    if (size == 0) return;
    const std::size_t bytes = static_cast<std::size_t>(size) * sizeof(T) + widest_vector;
    elements_ = {static_cast<T*>(detail::allocate_buffer(bytes)), Release{bytes}};
  }

  /// Null if the size is 0.
  T* data() const { return elements_.get(); }

 private:
  static constexpr std::size_t widest_vector = 64;
  struct Release {
    std::size_t bytes;
    void operator()(T* elements) const { detail::free_buffer(elements, bytes); }
  };
  std::unique_ptr<T, Release> elements_{nullptr, Release{0}};
};

/// A buffer for uses of varying size.
template <class T>
class Scratch {
 public:
  /// Room for `size` elements. What was there may be lost.
  T* reserve(Index size) {
    if (size > size_) buffer_ = Buffer<T>(size_ = size);
    return buffer_.data();
  }

 private:
  Buffer<T> buffer_;
  Index size_ = 0;
};

template <class T>
T* offset_or_null(T* elements, Index offset) {
  return elements ? elements + offset : nullptr;
}

/// The elements of `tensor` from `offset` on, or null if it is undefined. Write only to a new tensor.
template <class T>
T* elements_of(const Tensor& tensor, Index offset = 0) {
  return tensor.defined() ? const_cast<T*>(tensor.data<T>()) + offset : nullptr;
}

}  // namespace spool::kernels::cpu
