#pragma once

#include "spool/tensor/shape.hpp"

namespace spool::kernels::cpu {

/// A borrowed callable that takes a range of items, `(Index begin, Index end)`.
class RangeBody {
 public:
  template <class Body>
  RangeBody(const Body& body)
      : body_(&body), call_([](const void* self, Index begin, Index end) {
          (*static_cast<const Body*>(self))(begin, end);
        }) {}
  void operator()(Index begin, Index end) const { call_(body_, begin, end); }

 private:
  const void* body_;
  void (*call_)(const void*, Index, Index);
};

/// Runs `body` over ranges that cover [0, count), in the kernels' FloatMode.
///
/// `cycles_each` is a rough cost of one item: little work stays on the calling thread. So does a loop
/// inside another parallel loop, or beside another thread's. The ranges depend on the thread count, so
/// a reduction must make its items from the shape alone and add their results in order. Each thread
/// starts on the same share of every loop, which keeps its samples in its cache. An exception from
/// `body` reaches the caller.
void parallel_for(Index count, Index cycles_each, RangeBody body);

/// A parallel_for whose ranges start at multiples of `block`, each of which costs `block_cycles`.
template <class Body>
void for_blocks(Index count, Index block, Index block_cycles, const Body& body) {
  parallel_for(ceil_div(count, block), block_cycles,
               [&](Index begin, Index end) { body(begin * block, std::min(end * block, count)); });
}

/// A parallel_for over large items that have parallel loops of their own. Where the items are too few to
/// share evenly, they run in turn and those loops get the threads.
void for_each_large(Index count, RangeBody body);

/// The threads that a parallel_for started here would use: 1 inside another.
int available_threads();

}  // namespace spool::kernels::cpu
