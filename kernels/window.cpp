#include "spool/kernels/window.hpp"

#include "spool/kernels/pool.hpp"
#include "spool/tensor/names.hpp"

namespace spool {
namespace {

std::vector<std::string_view> padding_names() { return {"valid", "same", "causal"}; }

}  // namespace

Padding::Padding(std::string_view name)
    : kind_(static_cast<Kind>(find_name("padding", name, padding_names()))) {}

std::string to_string(Padding padding) { return std::string(padding_names()[padding.kind()]); }

}  // namespace spool

namespace spool::kernels {
namespace {

/// Appends the window from `begin` up to `end`.
void add_window(PoolAxis& axis, Index output, Index begin, Index end) {
  if (!axis.runs.empty() && axis.runs.back().size == end - begin) {
    PoolAxis::Run& run = axis.runs.back();
    if (run.count == 1) run.step = begin - run.first_input;
    if (begin == run.first_input + run.count * run.step) {
      ++run.count;
      return;
    }
  }
  axis.runs.push_back({output, 1, begin, end - begin, end - begin});
}

}  // namespace

PoolAxis PoolAxis::sliding(const WindowAxis& axis) {
  PoolAxis result{axis.input, axis.output};
  for (Index i = 0; i < axis.output; ++i) {
    const Index begin = i * axis.stride - axis.before;
    add_window(result, i, std::max<Index>(begin, 0), std::min(begin + axis.size, axis.input));
  }
  return result;
}

PoolAxis PoolAxis::adaptive(Index input, Index output) {
  PoolAxis result{input, output};
  for (Index i = 0; i < output; ++i)
    add_window(result, i, i * input / output, ceil_div((i + 1) * input, output));
  return result;
}

}  // namespace spool::kernels
