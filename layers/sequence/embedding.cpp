#include "spool/layers/sequence/embedding.hpp"

#include <cmath>

#include "spool/autograd/ops.hpp"
#include "spool/autograd/ops/sequence/embedding.hpp"
#include "spool/layers/base/builtin.hpp"
#include "spool/layers/base/layer_state.hpp"

namespace spool::layers {
namespace {

class EmbeddingLayer final : public Builtin {
 public:
  EmbeddingLayer(const Shape& shape, const EmbeddingOptions& options)
      : Builtin("Embedding", options), shape_(shape), options_(options) {
    state().autocasts = false;
    options_.weights = options_.weights.owned();
  }

  void fields(Fields& field) override {
    field.required("input_dim", shape_[0], positive);
    field.required("output_dim", shape_[1], positive);
    field("embeddings_initializer", options_.embeddings_initializer);
    field("embeddings_regularizer", options_.embeddings_regularizer);
    field("embeddings_constraint", options_.embeddings_constraint);
    field("mask_zero", options_.mask_zero);
    if (options_.weights.defined() && options_.weights.shape() != shape_)
      fail("weights must have the shape {}; received {}", shape_, options_.weights.shape());
  }

  void build(const Shape& /*input*/) override {
    state().makes_masks = options_.mask_zero;
    table_ = add_weight("embeddings", shape_,
                        {options_.embeddings_initializer,
                         true,
                         options_.embeddings_regularizer,
                         {},
                         options_.embeddings_constraint});
    if (options_.weights.defined()) table_.assign(ops::cast(options_.weights.detached(), dtype()));
  }
  Tensor call(const Tensor& tokens, bool /*training*/) const override {
    return ops::embedding(table_, tokens)
        .with_mask(options_.mask_zero ? ops::not_equal(tokens, 0) : tokens.mask());
  }

 private:
  Shape shape_;
  EmbeddingOptions options_;
  Variable table_;
};

class MaskingLayer final : public Builtin {
 public:
  MaskingLayer(double mask_value, const LayerOptions& options)
      : Builtin("Masking", options), value_(mask_value) {}

  void fields(Fields& field) override {
    field("mask_value", value_);
    if (!std::isfinite(value_)) fail("mask_value must be finite; received {}", value_);
  }
  void build(const Shape& /*input*/) override { state().makes_masks = true; }
  Tensor call(const Tensor& x, bool /*training*/) const override {
    const Tensor mask = ops::sum(ops::not_equal(x, value_), -1) > 0;
    return ops::where(ops::expand_dims(mask, -1), x, 0).with_mask(mask);
  }

 private:
  double value_;
};

class RepeatVectorLayer final : public Builtin {
 public:
  RepeatVectorLayer(Index n, const LayerOptions& options) : Builtin("RepeatVector", options), n_(n) {}

  void fields(Fields& field) override { field.required("n", n_, positive); }
  void check_input(const Shape& input) const override {
    if (input.rank() != 2)
      fail("the input must have the 2 axes (batch, features); received the shape {}", input);
  }
  Tensor call(const Tensor& x, bool /*training*/) const override {
    return ops::repeat(ops::expand_dims(x, 1), n_, 1);
  }

 private:
  Index n_;
};

}  // namespace

Embedding::Embedding(Index input_dim, Index output_dim, const EmbeddingOptions& options)
    : Layer(EmbeddingLayer({input_dim, output_dim}, options)) {}
Masking::Masking(double mask_value, const LayerOptions& options) : Layer(MaskingLayer(mask_value, options)) {}
RepeatVector::RepeatVector(Index n, const LayerOptions& options) : Layer(RepeatVectorLayer(n, options)) {}

Family embedding_family() {
  return {EmbeddingLayer({1, 1}, {}), MaskingLayer(0, {}), RepeatVectorLayer(1, {})};
}

}  // namespace spool::layers
