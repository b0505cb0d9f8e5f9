#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "spool/tensor/error.hpp"

namespace spool {

/// Every size, offset and count.
using Index = std::int64_t;

/// A size that is not known until the data arrives, as in `Input({None, None, 3})`.
inline constexpr Index None = -1;  // NOLINT(readability-identifier-naming): Keras's spelling

inline constexpr int max_rank = 10;
inline constexpr Index max_elements = Index{1} << 40;

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index multiple) { return ceil_div(a, multiple) * multiple; }

/// Up to max_rank integers, one for each axis. A negative axis counts from the end.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<Index> sizes) : Shape(sizes.begin(), sizes.end()) {}
  template <std::input_iterator Iterator>
  Shape(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(static_cast<Index>(*first));
  }
  /// `rank` copies of `size`.
  static Shape filled(int rank, Index size);

  int rank() const { return rank_; }
  bool empty() const { return rank_ == 0; }
  /// The number of elements. Throws if a size is negative or the product passes max_elements.
  Index size() const;
  /// That, or None if a size is None.
  Index size_if_known() const;

  Index operator[](int axis) const { return sizes_[position(axis)]; }
  Index& operator[](int axis) { return sizes_[position(axis)]; }
  const Index* begin() const { return sizes_.data(); }
  const Index* end() const { return sizes_.data() + rank_; }

  void push_back(Index size);
  /// A copy with one size replaced.
  Shape with(int axis, Index size) const;
  /// The axes from `first` up to `last`, or to the end; negative ones count from the end.
  Shape slice(int first, int last = max_rank) const;

  friend Shape operator+(Shape front, const Shape& back) {
    for (const Index size : back) front.push_back(size);
    return front;
  }
  friend bool operator==(const Shape& a, const Shape& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  std::size_t position(int axis) const {
    if (axis < -rank_ || axis >= rank_) refuse_axis(axis);
    return static_cast<std::size_t>(axis < 0 ? axis + rank_ : axis);
  }
  [[noreturn]] void refuse_axis(int axis) const;

  std::array<Index, max_rank> sizes_{};
  int rank_ = 0;
};

/// An argument that is written `3` or `{3, 5}`: sizes, strides or axes. Empty means "not given".
class Ints : public Shape {
 public:
  Ints() = default;
  Ints(std::initializer_list<Index> values) : Shape(values) {}
  Ints(const Shape& values) : Shape(values) {}
  template <std::integral T>
  Ints(T value) : Shape{static_cast<Index>(value)} {}

  /// One positive value for each of `rank` axes; a single value serves them all. `what` starts the error.
  Shape per_axis(std::string_view what, int rank) const;
};

/// `axis` counted from the front. One outside `rank` axes is an error in the name of `op`.
int normalize_axis(std::string_view op, Index axis, int rank);

/// The shape that `a` and `b` broadcast to by NumPy's rule, which lets None match any size.
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);

/// As Python writes it: `(None, 28, 28, 1)`, `(3,)` or `()`.
std::string to_string(const Shape& shape);

}  // namespace spool

template <>
struct fmt::formatter<spool::Shape> : spool::FormatsAsString {};
/// Prints -1 as a number, since it is an axis here and not an unknown size.
template <>
struct fmt::formatter<spool::Ints> : fmt::formatter<fmt::string_view> {
  fmt::format_context::iterator format(const spool::Ints& values, fmt::format_context& context) const;
};
