// One head of one sample at a time, and within it a block of queries against all keys. The backward pass
// computes each block's weights again.

#include "spool/kernels/cpu/product/product.hpp"
#include "spool/kernels/cpu/sequence/sequence.hpp"
#include "spool/kernels/cpu/simd/sequence.hpp"
#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool::kernels::cpu {
namespace {

template <class T>
struct Matrix {
  T* data;
  Grid::Loop rows;
  Grid::Loop columns;

  Matrix transposed() const { return {data, columns, rows}; }
  Matrix part(Index first, Index count) const {
    return {data + first * rows.step, {count, rows.step}, columns};
  }
};

/// A copy of `matrix` in `values`, with its neighbouring columns as pairs of bfloat16.
template <class T>
Matrix<T> folded(const Matrix<T>& matrix, Buffer<T>& values) {
  const auto& [from, rows, columns] = matrix;
  const Index half = ceil_div(columns.count, 2);
  values = Buffer<T>(rows.count * half);
  T* const to = values.data();
  if (columns.step == 1) {
    simd::run(simd::PairNeighbours<T>{from, rows.count, rows.step, columns.count, to});
    return {to, {rows.count, half}, {half, 1}};
  }
  const Index whole = columns.count / 2;
  simd::run(simd::PairRows<T>{from, from + columns.step, whole, 2 * columns.step, rows.count, to});
  if (whole < half)
    simd::run(simd::PairRows<T>{from + 2 * whole * columns.step, nullptr, 1, 0, rows.count,
                                to + whole * rows.count});
  return {to, {rows.count, 1}, {half, rows.count}};
}

template <class T>
class Head {
 public:
  Head(const Attention& task, const Scoring& scoring, Index item)
      : task_(task),
        scoring_(scoring),
        sample_(item / task.query.shape()[2]),
        head_(item % task.query.shape()[2]),
        queries_(task.query.shape()[1]),
        keys_(task.key.shape()[1]),
        block_(std::min(queries_, std::clamp<Index>(32768 / keys_, 48, most_rows))),
        stride_(skewed<T>(keys_)),
        pairs_(takes_pairs<T>(scoring.precision) &&
               std::min({queries_, keys_, task.key.shape()[3], task.value.shape()[3]}) >= 32),
        key_columns_(packed(of(task.key).transposed())),
        weights_(block_ * stride_) {}

  void forward(const Tensor& y) {
    const Packed<T> values = packed(of(task_.value));
    for (Index first = 0; first < queries_; first += block_) {
      const Matrix<T> weights = weigh(first);
      product(weights, values, of(y).part(first, weights.rows.count));
    }
  }

  /// Starts with the last block, which reaches every key.
  void backward(const Tensor& dy, const AttentionGradients& d) {
    const Packed<T> keys = packed(of(task_.key));
    const Packed<T> value_columns = packed(of(task_.value).transposed());
    const Buffer<T> buffer(block_ * stride_);
    for (Index first = (queries_ - 1) / block_ * block_; first >= 0; first -= block_) {
      const Matrix<T> weights = weigh(first);
      const Matrix<T> scores{buffer.data(), weights.rows, weights.columns};
      const auto rows_of = [&](const Tensor& x) { return of(x).part(first, weights.rows.count); };
      const bool accumulates = first + block_ < queries_;
      product(rows_of(dy), value_columns, scores);
      simd::run(simd::ScoreGradient<T>{rows_for(weights), scores.data});
      clear_blind_rows(scores);
      product(scores, keys, rows_of(d.query));
      product(scores.transposed(), packed(rows_of(task_.query)), of(d.key), accumulates);
      product(weights.transposed(), packed(rows_of(dy)), of(d.value), accumulates);
    }
  }

 private:
  static constexpr Index most_rows = 192;

  Packed<T> packed(Matrix<T> b) const {
    Buffer<T> values;
    if (pairs_) b = folded(b.transposed(), values).transposed();
    return {b.data, {b.rows}, {b.columns}};
  }

  /// `c` becomes `a` times as much of `b` as fits, or has that added.
  void product(Matrix<T> a, const Packed<T>& b, const Matrix<T>& c, bool accumulate = false) const {
    Buffer<T> values;
    if (pairs_) a = folded(a, values);
    multiply<T>({.a = a.data,
                 .rows = {a.rows},
                 .depth = {a.columns},
                 .b = b.panels,
                 .columns = c.columns.count,
                 .c = c.data,
                 .outputs = {c.rows},
                 .accumulate = accumulate,
                 .pairs = pairs_});
  }

  Matrix<T> of(const Tensor& x) const {
    const Shape& shape = x.shape();
    return {elements_of<T>(x, (sample_ * shape[1] * shape[2] + head_) * shape[3]),
            {shape[1], shape[2] * shape[3]},
            {shape[3], 1}};
  }
  simd::WeightRows<T> rows_for(const Matrix<T>& weights) const {
    return {weights.rows.count, weights.columns.count, stride_, static_cast<T>(scoring_.scale), weights.data};
  }

  /// The weights that the block of queries from `first` gives to the keys within its reach.
  Matrix<T> weigh(Index first) {
    const Index rows = std::min(block_, queries_ - first);
    const bool is_masked =
        task_.query_mask.defined() || task_.key_mask.defined() || task_.pair_mask.defined();
    // A query that a mask blinds weighs the later keys too.
    const bool stops_early = scoring_.is_causal && !is_masked && first + rows < queries_;
    const Index reach = stops_early ? std::min(keys_, first + rows) : keys_;
    const Matrix<T> weights{weights_.data(), {rows, stride_}, {reach, 1}};
    product(of(task_.query).part(first, rows), key_columns_, weights);
    for (Index row = 0; row < rows && (is_masked || scoring_.is_causal); ++row)
      is_blind_[row] = !hide(first + row, weights.data + row * stride_, reach);
    simd::run(simd::Weights<T>{rows_for(weights)});
    if (scoring_.zero_if_blind) clear_blind_rows(weights);
    return weights;
  }

  /// Replaces the scores of the keys that a query may not see. Returns whether it sees any.
  bool hide(Index query, T* scores, Index count) const {
    const auto hidden = static_cast<T>(hidden_score);
    const auto apply = [&](const std::uint8_t* mask) {
      for (Index i = 0; i < count; ++i) scores[i] = mask[i] != 0 ? scores[i] : hidden;
    };
    const auto* query_mask = elements_of<std::uint8_t>(task_.query_mask, sample_ * queries_ + query);
    bool is_real = query_mask == nullptr || *query_mask != 0;
    if (task_.key_mask.defined()) apply(elements_of<std::uint8_t>(task_.key_mask, sample_ * keys_));
    if (task_.pair_mask.defined()) {
      const Shape& shape = task_.pair_mask.shape();
      const Index row = (sample_ % shape[0] * shape[1] + head_ % shape[1]) * shape[2] + query % shape[2];
      const auto* mask = elements_of<std::uint8_t>(task_.pair_mask, row * shape[3]);
      if (shape[3] > 1) apply(mask);
      is_real = is_real && (shape[3] > 1 || *mask != 0);
    }
    const Index seen = !is_real ? 0 : scoring_.is_causal ? std::min(query + 1, count) : count;
    std::fill(scores + seen, scores + count, hidden);
    return std::any_of(scores, scores + seen, [&](T score) { return score != hidden; });
  }

  void clear_blind_rows(const Matrix<T>& block) const {
    for (Index row = 0; row < block.rows.count; ++row) {
      if (is_blind_[row]) std::fill_n(block.data + row * stride_, block.columns.count, T{0});
    }
  }

  const Attention& task_;
  const Scoring& scoring_;
  Index sample_;
  Index head_;
  Index queries_;
  Index keys_;
  Index block_;
  Index stride_;
  bool pairs_;  // whether to fold the factors, which pays where each is used often enough
  Packed<T> key_columns_;
  Buffer<T> weights_;
  bool is_blind_[most_rows] = {};  // NOLINT(modernize-avoid-c-arrays): its indices are signed
};

void for_each_head(const Attention& task, const Scoring& scoring, const auto& body) {
  visit_float("attention", task.query.dtype(), [&]<class T>(T) {
    for_each_large(task.query.shape()[0] * task.query.shape()[2], [&](Index begin, Index end) {
      for (Index item = begin; item < end; ++item) body(Head<T>(task, scoring, item));
    });
  });
}

Tensor like(const Tensor& x) { return Tensor::uninitialized(x.shape(), x.dtype()); }

}  // namespace

Tensor attention(const Attention& task, const Scoring& scoring) {
  Tensor y = Tensor::uninitialized(task.query.shape().with(-1, task.value.shape()[-1]), task.query.dtype());
  for_each_head(task, scoring, [&](auto&& head) { head.forward(y); });
  return y;
}

AttentionGradients attention_backward(const Attention& task, const Scoring& scoring, const Tensor& dy) {
  AttentionGradients d{like(task.query), like(task.key), like(task.value)};
  for_each_head(task, scoring, [&](auto&& head) { head.backward(dy, d); });
  return d;
}

}  // namespace spool::kernels::cpu
