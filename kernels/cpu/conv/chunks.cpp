#include "spool/kernels/cpu/conv/chunks.hpp"

#include <bit>

#include "spool/kernels/cpu/simd/target.hpp"

namespace spool::kernels::cpu {
namespace {

constexpr double operations_to_share = 1e6;

Index power_of_two_above(Index count) {
  return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

bool is_pointwise(const WindowAxis& axis) {
  return axis.size == 1 && axis.stride == 1 && axis.input == axis.output;
}

}  // namespace

Lookahead::Range Extent::in(const Tensor& tensor) const {
  if (!tensor.defined()) return {};
  const Index bytes = size_of(tensor.dtype());
  return tensor.bytes().subspan(static_cast<std::size_t>(first * bytes),
                                static_cast<std::size_t>(size * bytes));
}

Lookahead::Range Extent::in(const Tensor& tensor, Index channels) const {
  if (!tensor.defined() || size == 0) return {};
  const Index width = tensor.shape()[-1];
  return Extent{first / channels * width, size / channels * width}.in(tensor);
}

Chunks::Chunks(const Geometry& conv, bool whole_samples) : conv_(conv) {
  if (!whole_samples && std::ranges::all_of(conv.window, is_pointwise)) {
    conv_.batch *= input_of(conv).cells();
    conv_.window = {};
  }
  // Each chunk reads the whole kernel, so a large kernel asks for large chunks. Two are enough to give
  // two threads each its own half of the data, layer after layer.
  const Index elements = conv.batch * (input_of(conv).size() + output_of(conv).size());
  const Index least = 2 * kernel_of(conv).size();
  const Index cached_elements = std::max<Index>(40 << 10, simd::target().cache_bytes / 16);
  Index wanted = power_of_two_above(ceil_div(elements, std::max(cached_elements, least)));
  if (wanted == 1 && 2 * elements > least && operations(conv) > operations_to_share) wanted = 2;
  groups_ = std::min(conv_.batch, wanted);
  if (whole_samples || groups_ == 0 || wanted < 2 * groups_) return;

  // A strip holds whole Winograd tiles, and is much taller than its overlap with the next.
  while (axis_ < 2 && conv_.window[axis_].input == 1 && conv_.window[axis_].output == 1) ++axis_;
  const WindowAxis& along = conv_.window[axis_];
  if (along.stride == 1) unit_ = along.size == 4 ? 3 : 4;
  const Index shared = ceil_div(std::max<Index>(along.span() - along.stride, 1), along.stride);
  const Index most = std::max<Index>(1, along.output / std::max(unit_, 4 * shared));
  strips_ = static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(std::min(most, wanted / groups_))));
}

Chunk Chunks::cut(Index i, bool owns_inputs) const {
  if (i >= count()) return {};
  const Index group = i / strips_;
  const Index sample = conv_.batch * group / groups_;
  Chunk chunk{conv_, {sample * input_of(conv_).size()}, {sample * output_of(conv_).size()}};
  chunk.conv.batch = conv_.batch * (group + 1) / groups_ - sample;

  if (strips_ > 1) {
    WindowAxis& along = chunk.conv.window[axis_];
    const auto edge = [&](Index strip) {
      return std::min(ceil_div(along.output, unit_) * strip / strips_ * unit_, along.output);
    };
    Index first_output = edge(i % strips_);
    Index end_output = edge(i % strips_ + 1);
    Index first_input = std::max<Index>(first_output * along.stride - along.before, 0);
    Index end_input = std::min((end_output - 1) * along.stride + along.span() - along.before, along.input);
    if (owns_inputs) {
      first_input = first_output * along.stride;
      end_input = end_output == along.output ? along.input : end_output * along.stride;
      const Index first_reader =
          ceil_div(std::max<Index>(first_input + along.before - along.span() + 1, 0), along.stride);
      first_output = std::min(first_output, first_reader);
      end_output = std::clamp((end_input - 1 + along.before) / along.stride + 1, end_output, along.output);
    }
    along.before += first_input - first_output * along.stride;
    along.input = end_input - first_input;
    along.output = end_output - first_output;
    chunk.x.first += first_input * input_of(conv_).step(axis_);
    chunk.y.first += first_output * output_of(conv_).step(axis_);
  }
  chunk.x.size = chunk.conv.batch * input_of(chunk.conv).size();
  chunk.y.size = chunk.conv.batch * output_of(chunk.conv).size();
  return chunk;
}

}  // namespace spool::kernels::cpu
