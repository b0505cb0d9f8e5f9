#include "spool/kernels/fusion.hpp"

#include <optional>

#include "spool/kernels/backend.hpp"

namespace spool::kernels {
namespace {

/// Where `elements` end if they are matched from `position` on.
std::optional<std::size_t> advance(const std::vector<Pattern::Element>& elements,
                                   std::span<const Primitive> chain, std::size_t position) {
  for (const Pattern::Element& element : elements) {
    if (position < chain.size() && element.accepts(chain[position])) {
      ++position;
    } else if (!element.is_optional) {
      return {};
    }
  }
  return position;
}

}  // namespace

Match longest_match(std::span<const Primitive> chain, bool needs_backward, Device device) {
  Match best;
  for (const Pattern& pattern : backend_of(device).patterns()) {
    if (needs_backward && !pattern.has_backward) continue;
    std::optional<std::size_t> end = advance(pattern.head, chain, 0);
    if (!end) continue;
    for (std::optional<std::size_t> next; (next = advance(pattern.middle, chain, *end)) > end;) end = next;
    end = advance(pattern.tail, chain, *end);
    if (end > best.length) best = {*end, pattern.kernel};
  }
  return best;
}

}  // namespace spool::kernels
