#include "spool/kernels/cpu/simd/elementwise/optimizer.hpp"

#include "spool/kernels/cpu/backend.hpp"
#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool::kernels {
namespace {

constexpr Index piece_size = 4096;

/// A run of one target's elements: the unit that threads share out.
struct Piece {
  std::size_t target;
  Index offset;
  Index size;
};

const Tensor& gradient_of(const Tensor& gradient) { return gradient; }
const Tensor& gradient_of(const UpdateTarget& target) { return *target.gradient; }

/// Lists the first part of every target, then the second part of each, and so on. So each thread gets the
/// rows whose gradient it has just computed, and still has in its cache.
///
/// The list lasts until this thread's next call, which reuses its room. So a second pass over the same
/// weights, as for their averages, takes no memory, and cannot fail with half a step done.
std::span<const Piece> cut(const auto& targets) {
  constexpr Index parts = 16;
  thread_local std::vector<Piece> pieces;
  pieces.clear();
  for (Index part = 0; part < parts; ++part) {
    for (std::size_t i = 0; i < targets.size(); ++i) {
      const Index size = gradient_of(targets[i]).size();
      const Index count = ceil_div(size, piece_size);
      for (Index piece = ceil_div(count * part, parts); piece < ceil_div(count * (part + 1), parts);
           ++piece) {
        pieces.push_back({i, piece * piece_size, std::min(piece_size, size - piece * piece_size)});
      }
    }
  }
  return pieces;
}

/// Calls `body(zero of the element type, piece number)` for each piece. Both kernels share the pieces out
/// alike, so that an update finds in its thread's cache the gradients whose norm was just taken.
template <class Body>
void for_each_piece(const auto& targets, std::span<const Piece> pieces, const Body& body) {
  Index elements = 0;
  for (const Piece& piece : pieces) elements += piece.size;
  if (elements == 0) return;
  cpu::parallel_for(std::ssize(pieces), elements / std::ssize(pieces), [&](Index begin, Index end) {
    for (auto i = static_cast<std::size_t>(begin); i < static_cast<std::size_t>(end); ++i) {
      visit_float("optimizer", gradient_of(targets[pieces[i].target]).dtype(),
                  [&](auto zero) { body(zero, i); });
    }
  });
}

}  // namespace

void cpu::update(const Update& step, std::span<const UpdateTarget> targets) {
  const std::span<const Piece> pieces = cut(targets);
  for_each_piece(targets, pieces, [&]<class T>(T, std::size_t i) {
    const Piece& piece = pieces[i];
    const UpdateTarget& target = targets[piece.target];
    const auto part = [&](Tensor* tensor) {
      return tensor ? tensor->mutable_data<T>() + piece.offset : nullptr;
    };
    cpu::simd::run(cpu::simd::UpdateWeights<T>{
        .step = &step,
        .gradient = target.gradient->data<T>() + piece.offset,
        .gradient_scale = static_cast<T>(target.gradient_scale),
        .shrink = static_cast<T>(target.shrink),
        .weight = part(target.weight),
        .slots = {part(target.slots[0]), part(target.slots[1]), part(target.slots[2])},
        .size = piece.size});
  });
}

Tensor cpu::squared_norms(std::span<const Tensor> tensors) {
  const std::span<const Piece> pieces = cut(tensors);
  std::vector<double> sums(pieces.size());
  for_each_piece(tensors, pieces, [&]<class T>(T, std::size_t i) {
    const T* elements = tensors[pieces[i].target].data<T>();
    cpu::simd::run(cpu::simd::SumSquares<T>{elements + pieces[i].offset, pieces[i].size, &sums[i]});
  });
  Tensor norms = Tensor::full({std::ssize(tensors)}, 0, DType::float64);
  for (std::size_t i = 0; i < pieces.size(); ++i) norms.mutable_data<double>()[pieces[i].target] += sums[i];
  return norms;
}

}  // namespace spool::kernels
