#include "spool/tensor/shape.hpp"

#include <fmt/ranges.h>

namespace spool {

Shape Shape::filled(int rank, Index size) {
  Shape result;
  for (int axis = 0; axis < rank; ++axis) result.push_back(size);
  return result;
}

Index Shape::size() const {
  Index product = 1;  // of the sizes other than 0, so that strides cannot overflow either
  bool has_zero = false;
  for (const Index size : *this) {
    if (size < 0) fail("shape {}: every size must be known and not negative", *this);
    has_zero |= size == 0;
    if (__builtin_mul_overflow(product, std::max<Index>(size, 1), &product) || product > max_elements) {
      fail("shape {}: a tensor holds at most {} elements", *this, max_elements);
    }
  }
  return has_zero ? 0 : product;
}

Index Shape::size_if_known() const {
  Shape known;
  for (const Index size : *this) known.push_back(size == None ? 1 : size);
  const Index product = known.size();
  return known == *this ? product : None;
}

void Shape::push_back(Index size) {
  if (rank_ == max_rank) fail("shape {} cannot take another axis: the limit is {}", *this, max_rank);
  sizes_[static_cast<std::size_t>(rank_++)] = size;
}

Shape Shape::with(int axis, Index size) const {
  Shape result = *this;
  result[axis] = size;
  return result;
}

Shape Shape::slice(int first, int last) const {
  const auto clamped = [&](int axis) { return std::clamp(axis < 0 ? axis + rank_ : axis, 0, rank_); };
  return {begin() + clamped(first), begin() + std::max(clamped(first), clamped(last))};
}

void Shape::refuse_axis(int axis) const { fail("shape {} has no axis {}", *this, axis); }

Shape Ints::per_axis(std::string_view what, int rank) const {
  if (this->rank() != 1 && this->rank() != rank) {
    fail("{} must be one integer, or {} with one for each spatial axis; received {}", what, rank, *this);
  }
  if (std::any_of(begin(), end(), [](Index value) { return value <= 0 || value > INT32_MAX; })) {
    fail("{} must be positive and below 2^31; received {}", what, *this);
  }
  return this->rank() == rank ? Shape(*this) : filled(rank, (*this)[0]);
}

int normalize_axis(std::string_view op, Index axis, int rank) {
  if (axis < -rank || axis >= rank) fail("{}: axis {} does not exist in a tensor of rank {}", op, axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  Shape result = a.rank() >= b.rank() ? a : b;
  for (int axis = -std::min(a.rank(), b.rank()); axis < 0; ++axis) {
    const Index left = a[axis];
    const Index right = b[axis];
    if (left == 1 || right == 1) {
      result[axis] = left == 1 ? right : left;
    } else if (left == right || left == None || right == None) {
      result[axis] = std::max(left, right);
    } else {
      fail("{}: shapes {} and {} do not broadcast", op, a, b);
    }
  }
  return result;
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const Index size : shape) {
    text += text.empty() ? "" : ", ";
    text += size == None ? "None" : std::to_string(size);
  }
  return fmt::format("({}{})", text, shape.rank() == 1 ? "," : "");
}

}  // namespace spool

fmt::format_context::iterator fmt::formatter<spool::Ints>::format(const spool::Ints& values,
                                                                  fmt::format_context& context) const {
  const std::string list = fmt::format("{}", fmt::join(values.begin(), values.end(), ", "));
  return formatter<fmt::string_view>::format(values.rank() == 1 ? list : fmt::format("({})", list), context);
}
