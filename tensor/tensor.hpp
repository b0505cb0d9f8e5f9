#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "spool/tensor/device.hpp"
#include "spool/tensor/dtype.hpp"
#include "spool/tensor/shape.hpp"
#include "spool/tensor/storage.hpp"

namespace xt {
template <class Derived>
class xexpression;  // NOLINT(readability-identifier-naming)
}

namespace spool {

class Tensor;

/// The use of a layer or an op that gave a symbolic tensor.
struct LayerCall {
  std::vector<Tensor> inputs;  ///< those that are not symbolic are an op's constants, and may be undefined
};

template <class Derived>
void match_expression(const xt::xexpression<Derived>&);

/// An xtensor container, view or lazy expression.
template <class T>
concept Expression = requires(const T& value) {
  spool::match_expression(value);
};

namespace detail {

/// The element type that stores a `T`.
template <class T>
using StoredAs =
    std::conditional_t<Element<T>, T,
                       std::conditional_t<std::is_same_v<T, bool>, std::uint8_t,
                                          std::conditional_t<std::is_integral_v<T>, std::int32_t, double>>>;

/// `value` as that type. An integer that does not fit is an error.
template <class T>
StoredAs<T> to_stored(T value) {
  if constexpr (std::is_integral_v<T> && sizeof(T) >= sizeof(std::int32_t)) {
    if (!std::in_range<std::int32_t>(value)) fail("Tensor: the integer {} does not fit int32", value);
  }
  return static_cast<StoredAs<T>>(value);
}

template <class T>
concept Arithmetic = std::is_arithmetic_v<T>;

}  // namespace detail

/// A handle to an immutable, contiguous, row-major array. Copies share the elements.
///
/// The members that speak xtensor are defined in <spool/tensor/xtensor.hpp>.
class Tensor {
 public:
  /// An undefined tensor, which stands for "none": no bias, no gradient.
  Tensor() = default;

  /// Evaluates an expression, or takes over a container that is moved in. bool becomes uint8, and other
  /// integers become int32 if they fit.
  template <Expression E>
  Tensor(E&& expression);  // NOLINT(bugprone-forwarding-reference-overload): the concept excludes Tensor

  /// A copy of `values`, in row-major order, converted likewise. An integer that does not fit is an error.
  template <detail::Arithmetic T, std::size_t N>
  Tensor(const Shape& shape, std::span<T, N> values)
      : Tensor(
            uninitialized(filled_by(shape, values.size()), dtype_of<detail::StoredAs<std::remove_cv_t<T>>>)) {
    using Value = std::remove_cv_t<T>;
    if constexpr (Element<Value>) {
      std::copy(values.begin(), values.end(), mutable_data<Value>());
    } else {
      std::transform(values.begin(), values.end(), mutable_data<detail::StoredAs<Value>>(),
                     [](Value value) { return detail::to_stored(value); });
    }
  }
  template <detail::Arithmetic T>
  Tensor(const Shape& shape, const std::vector<T>& values) : Tensor(shape, std::span(values)) {}

  /// A tensor that reads `values` where they lie, and never writes to them. They must stay alive and
  /// unchanged until it and all that share its elements are gone: copies, views, Datasets and tapes that took
  /// it, and the result of an op or layer that leaves the elements as they are. The last of those releases
  /// `owner`. Variables and models copy what they keep, and predict's results never share.
  template <class T, std::size_t N>
  static Tensor borrow(const Shape& shape, std::span<T, N> values, std::shared_ptr<const void> owner = {}) {
    static_assert(Element<std::remove_const_t<T>>, "only float, double, int32_t and uint8_t can be borrowed");
    return borrow_bytes(shape, dtype_of<std::remove_const_t<T>>, std::as_bytes(values), std::move(owner));
  }

  /// `value` in every element. An integer dtype must hold it exactly.
  static Tensor full(const Shape& shape, double value, DType dtype = DType::float32, Device device = {});
  /// For its maker to fill through mutable_data() before anyone else sees it.
  static Tensor uninitialized(const Shape& shape, DType dtype, Device device = {});

  bool defined() const { return storage_ != nullptr; }
  /// Whether this stands for a value while a model is described. It then has a shape, in which any size may
  /// be None, and a dtype, but no elements. Ops and layers give symbolic tensors for it.
  bool is_symbolic() const { return output_ >= 0 && defined(); }
  const Shape& shape() const { return shape_; }
  int rank() const { return shape_.rank(); }
  Index size() const { return size_; }
  DType dtype() const { return dtype_; }
  Device device() const { return device_; }

  /// This tensor on `device`: itself if it is there already or undefined, and else a copy. Differentiable.
  Tensor to(Device device) const;
  /// Always a new copy, which is a constant to tapes.
  Tensor copy_to(Device device) const;

  /// Whether the elements lie in a buffer that was given to borrow().
  bool is_borrowed() const { return borrowed_; }
  /// The same value, safe to keep: its elements and its mask are copied if they are borrowed.
  Tensor owned() const;

  // These five reach the elements in place, so they refuse a tensor that is not on the CPU.

  /// A read-only xtensor view of the elements, which it keeps alive. `T` must be the dtype.
  template <Element T>
  auto array() const;
  /// The elements, valid while this tensor or a copy lives. `T` must be the dtype.
  template <Element T>
  const T* data() const {
    if (dtype_ != dtype_of<T> || !defined() || output_ >= 0 || !device_.is_cpu()) refuse_access(dtype_of<T>);
    return static_cast<const T*>(data_);
  }
  template <Element T>
  T* mutable_data() {
    if (borrowed_) refuse_writing();
    return const_cast<T*>(data<T>());
  }
  std::span<const std::byte> bytes() const;
  std::span<std::byte> mutable_bytes();
  /// Where the elements start in the device's memory, for its back end.
  void* address() const { return data_; }

  // These two copy, so they work on any device.

  /// The only element, converted to `T`.
  template <class T = double>
  T item() const {
    if (size_ != 1) fail("item: the tensor must have one element; its shape is {}", shape_);
    if (!device_.is_cpu()) return copy_to({}).item<T>();
    return visit(dtype_, [&]<class Stored>(Stored) { return static_cast<T>(*data<Stored>()); });
  }
  /// The elements in row-major order, converted to `T`.
  template <class T = double>
  std::vector<T> to_vector() const {
    if (!device_.is_cpu()) return copy_to({}).to_vector<T>();
    return visit(
        dtype_, [&]<class Stored>(Stored) { return std::vector<T>(data<Stored>(), data<Stored>() + size_); });
  }

  // Views share the elements and are new values to a tape: no gradient flows through them. The
  // differentiable ones are ops::reshape and ops::slice.

  /// The same elements under another shape of the same size.
  Tensor view(const Shape& shape) const;
  /// `count` entries of the first axis, from `first`.
  Tensor rows(Index first, Index count) const;
  /// The same elements and shape.
  Tensor detached() const;

  /// Which steps of a padded sequence are real: uint8, in the shape of this tensor's first axes. It is
  /// undefined if all are. Layers pass a mask on and losses heed it; an op's result or a view has none.
  Tensor mask() const { return mask_ ? *mask_ : Tensor(); }
  bool has_mask() const { return mask_ != nullptr; }
  /// The same value with another mask, or with none if that is undefined.
  Tensor with_mask(const Tensor& mask) const;

  /// A symbolic tensor is output `index()` of `call()`.
  const LayerCall& call() const;
  std::size_t index() const { return static_cast<std::size_t>(output_); }

  /// What tapes know this value by. Copies share it.
  std::uint64_t id() const { return id_; }
  /// Whether this is the value of a trainable Variable, which tapes watch unasked.
  bool is_trainable() const { return trainable_; }

  /// What `make` computes from these elements, such as packed weights. For a Variable's value it is made once
  /// for each `key`, and kept until the variable changes; for any other tensor, each time.
  template <class Make>
  std::shared_ptr<const std::invoke_result_t<Make>> cached(const CacheKey& key, const Make& make) const {
    using Value = std::invoke_result_t<Make>;
    if (!defined()) refuse_access(dtype_);
    return std::static_pointer_cast<const Value>(
        storage_->cached(data_, shape_, key, [&make] { return std::make_shared<const Value>(make()); }));
  }

 private:
  friend class Node;
  friend class Variable;

  Tensor(const Shape& shape, DType dtype, std::shared_ptr<detail::Storage> storage);
  static Tensor borrow_bytes(const Shape& shape, DType dtype, std::span<const std::byte> bytes,
                             std::shared_ptr<const void> owner);
  /// Gives `shape` back if `count` values fill it.
  static const Shape& filled_by(const Shape& shape, std::size_t count);
  [[noreturn]] void refuse_access(DType wanted) const;
  [[noreturn]] static void refuse_writing();

  std::shared_ptr<detail::Storage> storage_;
  std::shared_ptr<const Tensor> mask_;
  void* data_ = nullptr;
  Shape shape_;
  Index size_ = 0;
  std::uint64_t id_ = 0;
  int output_ = -1;  // if symbolic, which output this is of the Node that `storage_` then holds
  DType dtype_ = DType::float32;
  bool trainable_ = false;
  bool borrowed_ = false;
  Device device_;  // that of `storage_`
};

/// A Tensor that is expected to be symbolic.
using SymbolicTensor = Tensor;

/// The elements as xtensor prints them, then the shape, the dtype and any device but the CPU.
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

}  // namespace spool

template <>
struct fmt::formatter<spool::Tensor> : spool::FormatsAsString {};
