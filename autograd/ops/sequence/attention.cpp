#include "spool/autograd/ops/sequence/attention.hpp"

#include "spool/autograd/fused.hpp"
#include "spool/autograd/ops.hpp"
#include "spool/autograd/symbolic.hpp"
#include "spool/kernels/backend.hpp"

namespace spool::ops {
namespace {

/// The most scores that the composed form computes at once.
constexpr Index block_scores = Index{1} << 22;

std::vector<Tensor> as_list(const Attention& in) {
  return {in.query, in.key, in.value, in.query_mask, in.key_mask, in.pair_mask};
}
Attention from_list(Inputs in) { return {in[0], in[1], in[2], in[3], in[4], in[5]}; }

Shape scores_shape(const Attention& in) {
  return {in.query.shape()[0], in.query.shape()[2], in.query.shape()[1], in.key.shape()[1]};
}

void check(const Attention& in) {
  if (in.query.rank() != 4 || in.key.rank() != 4 || in.value.rank() != 4)
    fail("attention: the query, key and value must have the 4 axes (batch, steps, heads, features)");
  const Shape scores = scores_shape(in);
  const auto expect = [&](std::string_view name, const Tensor& x, const Shape& shape, DType dtype,
                          bool broadcasts = false) {
    const auto agree = [&](Index a, Index b) {
      return a == b || a == None || b == None || (broadcasts && b == 1);
    };
    if (x.defined() && (x.dtype() != dtype ||
                        !std::equal(shape.begin(), shape.end(), x.shape().begin(), x.shape().end(), agree)))
      fail("{} must be {} of shape {}; received {} of shape {}", name, dtype, shape, x.dtype(), x.shape());
  };
  expect("the key", in.key, in.query.shape().with(1, None), in.query.dtype());
  expect("the value", in.value, in.key.shape().with(3, None), in.query.dtype());
  expect("the query's mask", in.query_mask, {scores[0], scores[2]}, DType::uint8);
  expect("the key's mask", in.key_mask, {scores[0], scores[3]}, DType::uint8);
  expect("the attention mask", in.pair_mask, scores, DType::uint8, true);
}

Tensor by_head(const Tensor& x) { return transpose(x, {0, 2, 1, 3}); }

/// The weights for `in.query`, which is the queries from number `first` on. The masks are those of all.
Tensor weights_of(const Attention& in, const kernels::Scoring& scoring, Index first) {
  const Shape shape = scores_shape(in);
  const auto own_rows = [&](const Tensor& mask) {
    return mask.shape()[2] == 1 ? mask : slice(mask, {0, 0, first, 0}, {-1, -1, shape[2], -1});
  };
  Tensor seen;
  const auto require = [&](const Tensor& mask) { seen = seen.defined() ? logical_and(seen, mask) : mask; };
  if (in.query_mask.defined())
    require(own_rows(in.query_mask.view({shape[0], 1, in.query_mask.shape()[1], 1})));
  if (in.key_mask.defined()) require(in.key_mask.view({shape[0], 1, 1, shape[3]}));
  if (in.pair_mask.defined()) require(own_rows(in.pair_mask));
  if (scoring.is_causal)
    require(arange(shape[3]).to(in.query.device()) <= expand_dims(arange(shape[2]) + first, 1));

  const Tensor scores = matmul(by_head(in.query * scoring.scale), transpose(in.key, {0, 2, 3, 1}));
  if (!seen.defined()) return softmax(scores);
  const Tensor weights = softmax(where(seen, scores, kernels::hidden_score));
  return scoring.zero_if_blind ? where(seen, weights, 0) : weights;
}

/// `function(inputs)`, which runs again for its gradient, so that nothing of it need be kept.
template <class Function>
Tensor recomputed(const Function& function, const std::vector<Tensor>& inputs) {
  const auto forward = [&](bool /*tracked*/) {
    const PauseRecording unseen;
    return std::pair(function(inputs), inputs);
  };
  const auto backward = [function](std::vector<Tensor> saved, const Tensor& dy, Needs) {
    const PauseRecording unseen;
    GradientTape tape;
    for (Tensor& x : saved) tape.watch(x = x.detached());
    return tape.gradient(function(saved), saved, {.output_gradients = dy});
  };
  return fused_op("attention", std::vector<TensorRef>(inputs.begin(), inputs.end()), forward, backward,
                  [&] { return function(inputs); });
}

Tensor composed(const Attention& in, const AttentionOptions& options) {
  const Shape shape = scores_shape(in);
  const Index rows = std::max<Index>(block_scores / std::max<Index>(shape.with(2, 1).size(), 1), 16);
  std::vector<Index> cuts;
  for (Index first = rows; first < shape[2]; first += rows) cuts.push_back(first);
  std::vector<Tensor> blocks = cuts.empty() ? std::vector{in.query} : split(in.query, cuts, 1);
  for (Index first = 0; Tensor & block : blocks) {
    const random::Seed seed =
        options.dropout > 0 ? options.seeds.value_or(random::global_generator()).next() : 0;
    const auto attend = [in, options, first, seed](const std::vector<Tensor>& x) {
      const Tensor weights =
          weights_of({x[0], x[1], {}, in.query_mask, in.key_mask, in.pair_mask}, options, first);
      return by_head(matmul(random::dropout(weights, options.dropout, {.seed = seed}), by_head(x[2])));
    };
    if (cuts.empty()) return attend({block, in.key, in.value});
    block = recomputed(attend, {block, in.key, in.value});
    first += rows;
  }
  return concatenate(blocks, 1);
}

}  // namespace

Tensor attention(const Attention& operands, const AttentionOptions& options) {
  check(operands);
  const auto& [query, key, value, query_mask, key_mask, pair_mask] = operands;
  const std::vector<Tensor> all = as_list(operands);
  if (any_is_symbolic(all)) {
    const auto run = [options](Inputs in) { return attention(from_list(in), options); };
    const bool mixes = options.dropout > 0 || (pair_mask.defined() && pair_mask.shape()[0] > 1);
    return defer({"attention", run, {}, mixes, options}, all,
                 {query.shape().with(3, value.shape()[3]), query.dtype()});
  }
  const kernels::SequenceKernels* kernels = kernels::backend_of(query.device()).sequences;
  const auto suits = [device = query.device()](const Tensor& x) {
    return !x.defined() || (x.size() > 0 && x.device() == device);
  };
  if (kernels == nullptr || options.dropout > 0 || !(options.scale > 0) || !std::ranges::all_of(all, suits))
    return composed(operands, options);

  const double products = static_cast<double>(scores_shape(operands).size()) *
                          static_cast<double>(key.shape()[3] + value.shape()[3]);
  kernels::Scoring scoring = options;
  scoring.precision = kernels::PrecisionScope::current();
  const auto forward = [&](bool /*tracked*/) {
    kernels::operation_count += 2 * products;
    return std::pair(kernels->attention(operands, scoring), operands);
  };
  const auto backward = [kernels, scoring, products](const Attention& saved, const Tensor& dy, Needs) {
    kernels::operation_count += 4 * products;
    const kernels::AttentionGradients d = kernels->attention_backward(saved, scoring, dy);
    return Gradients{d.query, d.key, d.value};
  };
  return fused_op("attention", std::vector<TensorRef>(all.begin(), all.begin() + 3), forward, backward,
                  [&] { return composed(operands, options); });
}

Tensor attention_scores(const Attention& operands, const AttentionOptions& options) {
  check(operands);
  if (!any_is_symbolic(as_list(operands))) return weights_of(operands, options, 0);
  const auto run = [options](Inputs in) { return attention_scores(from_list(in), options); };
  return defer({"attention_scores", run, {}, false, options}, as_list(operands),
               {scores_shape(operands), operands.query.dtype()});
}

}  // namespace spool::ops
