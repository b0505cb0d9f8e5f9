#pragma once

#include <array>
#include <string>
#include <string_view>

#include "spool/tensor/shape.hpp"

namespace spool {

/// "valid" pads nothing. "same" gives ceil(size / stride) outputs, with the odd cell of padding at the
/// end. "causal" pads only the start, so that no output sees a later input.
class Padding {
 public:
  enum Kind { valid, same, causal };

  Padding(Kind kind) : kind_(kind) {}
  Padding(std::string_view name);
  Padding(const char* name) : Padding(std::string_view(name)) {}
  Padding(const std::string& name) : Padding(std::string_view(name)) {}

  Kind kind() const { return kind_; }
  bool operator==(const Padding&) const = default;

 private:
  Kind kind_;
};
std::string to_string(Padding padding);

namespace kernels {

/// How a window slides along one axis: tap t of output o reads input `o * stride + t * dilation - before`.
struct WindowAxis {
  Index input = 1;
  Index output = 1;
  Index size = 1;
  Index stride = 1;
  Index dilation = 1;
  Index before = 0;

  /// Input cells from the first tap to the last.
  Index span() const { return (size - 1) * dilation + 1; }
  /// Cells from the first tap of the first output to the last tap of the last.
  Index reach() const { return (output - 1) * stride + span(); }
};

/// Depth, height and width. A lower rank leaves the first ones at size 1, so one kernel serves all.
using Window = std::array<WindowAxis, 3>;

}  // namespace kernels
}  // namespace spool

template <>
struct fmt::formatter<spool::Padding> : spool::FormatsAsString {};
