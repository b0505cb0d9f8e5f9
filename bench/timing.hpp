#pragma once

#include <algorithm>
#include <chrono>
#include <functional>

namespace spool::bench {

/// The fastest of `passes` passes, after one that warms up.
inline double best_seconds(const std::function<void()>& pass, int passes = 3) {
  pass();
  double best = 1e30;
  for (int i = 0; i < passes; ++i) {
    const auto start = std::chrono::steady_clock::now();
    pass();
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace spool::bench
