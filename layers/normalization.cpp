#include "spool/layers/normalization.hpp"

#include <algorithm>

#include "spool/autograd/ops.hpp"
#include "spool/autograd/ops/axes.hpp"
#include "spool/autograd/ops/normalization.hpp"
#include "spool/kernels/batch_norm.hpp"
#include "spool/layers/base/builtin.hpp"
#include "spool/layers/base/layer_state.hpp"

namespace spool::layers {
namespace {

bool holds(const Ints& axes, int axis, int rank) {
  return std::ranges::any_of(axes, [&](Index entry) { return normalize_axis("axis", entry, rank) == axis; });
}

/// A layer whose weights span some axes of the input, and broadcast over the others.
class AlongAxes : public Stepwise {
 public:
  using Stepwise::Stepwise;

  void check_input(const Shape& input) const final {
    for (int i = 0; const Index axis : axes_of(input)) known_size(input, static_cast<int>(axis), sizes_[i++]);
  }

 protected:
  /// Returns the shape of the weights.
  Shape choose_axes(const Shape& input, const Ints& axes) {
    axis_ = axes;
    sizes_ = {};
    for (const Index axis : axes_of(input)) sizes_.push_back(known_size(input, static_cast<int>(axis)));
    return sizes_;
  }
  /// The chosen axes, counted from the front and in order.
  Ints axes_of(const Shape& input) const {
    Ints axes;
    for (int axis = 0; axis < input.rank(); ++axis) {
      if (holds(axis_, axis, input.rank())) axes.push_back(axis);
    }
    if (axes.rank() != axis_.rank())
      fail("axis must name each axis of the input {} at most once; received {}", input, axis_);
    return axes;
  }
  /// `weight` in a shape that broadcasts over `x`. If it has too few axes, they are the last of those chosen.
  Tensor spread(const Tensor& weight, const Tensor& x) const {
    const Ints axes = axes_of(x.shape());
    Shape shape = Shape::filled(x.rank(), 1);
    for (int i = -weight.rank(); i < 0; ++i) shape[static_cast<int>(axes[i])] = weight.shape()[i];
    return ops::reshape(weight, shape);
  }

  Ints axis_;  // as it was given
  Shape sizes_;
};

/// Batch, layer and group normalization, which learn a scale and an offset.
template <class Options>
class Scaled : public AlongAxes {
 public:
  Scaled(const char* class_name, const Options& options)
      : AlongAxes(class_name, options), options_(options) {}

  void fields(Fields& field) override {
    field("axis", options_.axis, not_empty);
    field("epsilon", options_.epsilon, not_negative);
    field("center", options_.center);
    field("scale", options_.scale);
    weight_fields(field, "beta", options_.beta_initializer, options_.beta_regularizer,
                  options_.beta_constraint);
    weight_fields(field, "gamma", options_.gamma_initializer, options_.gamma_regularizer,
                  options_.gamma_constraint);
  }

  void build(const Shape& input) override {
    const Shape shape = choose_axes(input, options_.axis);
    if (options_.scale) {
      gamma_ = add_weight(
          "gamma", shape,
          {options_.gamma_initializer, true, options_.gamma_regularizer, {}, options_.gamma_constraint});
    }
    if (options_.center) {
      beta_ = add_weight(
          "beta", shape,
          {options_.beta_initializer, true, options_.beta_regularizer, {}, options_.beta_constraint});
    }
  }

 protected:
  Options options_;
  Variable gamma_;
  Variable beta_;
};

class BatchNormalizationLayer final : public Scaled<BatchNormalizationOptions> {
 public:
  explicit BatchNormalizationLayer(const BatchNormalizationOptions& options = {})
      : Scaled("BatchNormalization", options) {}

  void fields(Fields& field) override {
    Scaled::fields(field);
    field("momentum", options_.momentum);
    field("moving_mean_initializer", options_.moving_mean_initializer);
    field("moving_variance_initializer", options_.moving_variance_initializer);
    if (field.reading() || synchronized_) field("synchronized", synchronized_);
    field.only("renorm", false);
    for (const char* key : {"renorm_clipping", "renorm_momentum"}) field.ignore(key);
    if (!(options_.momentum >= 0 && options_.momentum <= 1)) {
      fail("momentum must be from 0 to 1; received {}", options_.momentum);
    }
  }

  void build(const Shape& input) override {
    Scaled::build(input);
    const Shape shape{input[options_.axis]};
    moving_mean_ = add_weight("moving_mean", shape, {options_.moving_mean_initializer, false});
    moving_variance_ = add_weight("moving_variance", shape, {options_.moving_variance_initializer, false});
  }

  Tensor call(const Tensor& x, bool training) const override {
    if (training && x.has_mask() && trainable()) return among_real_steps(x, spread_mask(x), gamma_, beta_);
    const ops::BatchNorm norm{moving_mean_, moving_variance_, options_.momentum, options_.epsilon,
                              training && trainable()};
    return ops::swapaxes(ops::batch_norm(ops::swapaxes(x, options_.axis, -1), gamma_, beta_, norm),
                         options_.axis, -1);
  }

 private:
  /// A training step whose statistics leave out the padding.
  Tensor among_real_steps(const Tensor& x, const Tensor& mask, const Tensor& gamma,
                          const Tensor& beta) const {
    if (x.is_symbolic()) {
      const auto run = [this](Inputs in) { return among_real_steps(in[0], in[1], in[2], in[3]); };
      return defer({"masked_batch_norm", run, {}, true}, {x, mask, gamma, beta}, {x.shape(), x.dtype()});
    }
    const ops::ReduceOptions others{
        ops::without_axes(ops::normalize_axes("axis", {}, x.rank()), axes_of(x.shape())), true};
    const Tensor count =
        ops::maximum(ops::sum(ops::broadcast_to(ops::cast(mask, x.dtype()), x.shape()), others), 1);
    const auto average = [&](const Tensor& values) {
      return ops::sum(ops::where(mask, values, 0), others) / count;
    };
    const Tensor mean = average(x);
    const Tensor variance = average(ops::square(x - mean));
    for (const auto& [moving, batch] : {std::pair(moving_mean_, mean), {moving_variance_, variance}})
      kernels::update_moving_average(moving.overwrite(), batch.view(moving.shape()), options_.momentum);
    Tensor y = (x - mean) * ops::rsqrt(variance + options_.epsilon);
    if (gamma.defined()) y *= spread(gamma, x);
    return beta.defined() ? y + spread(beta, x) : y;
  }

  bool synchronized_ = false;  // kept for Keras; in one process it changes nothing
  Variable moving_mean_;
  Variable moving_variance_;
};

struct LayerNormalizationLayer final : Scaled<LayerNormalizationOptions> {
  explicit LayerNormalizationLayer(const LayerNormalizationOptions& options = {})
      : Scaled("LayerNormalization", options) {}

  void fields(Fields& field) override {
    Scaled::fields(field);
    field.only("rms_scaling", false);
  }
  Tensor call(const Tensor& x, bool /*training*/) const override {
    const Ints axes = axes_of(x.shape());
    const auto first = static_cast<int>(axes[0]);
    if (first == x.rank() - axes.rank())
      return ops::group_norm(x, gamma_, beta_, {first, axes.rank(), 1, options_.epsilon});
    Tensor y = ops::standardize(x, axes, options_.epsilon);
    if (gamma_.defined()) y *= spread(gamma_, x);
    return beta_.defined() ? y + spread(beta_, x) : y;
  }
};

class GroupNormalizationLayer final : public Scaled<GroupNormalizationOptions> {
 public:
  explicit GroupNormalizationLayer(const GroupNormalizationOptions& options = {})
      : Scaled("GroupNormalization", options) {}

  void fields(Fields& field) override {
    field("groups", options_.groups);
    Scaled::fields(field);
    if (options_.groups != -1) positive("groups", options_.groups);
    // Keras mixes up the axes of its groups for the others.
    if (options_.axis < 1 && options_.axis != -1)
      fail("axis must be -1, or count from 1; received {}", options_.axis);
  }

  void build(const Shape& input) override {
    expect_samples(input);
    Scaled::build(input);
    const Index channels = input[options_.axis];
    groups_ = options_.groups == -1 ? channels : options_.groups;
    if (channels % groups_ != 0)
      fail("groups must divide the input's {} channels; received {}", channels, groups_);
  }
  Tensor call(const Tensor& x, bool /*training*/) const override {
    expect_samples(x.shape());
    const Tensor y = ops::group_norm(ops::swapaxes(x, options_.axis, -1), gamma_, beta_,
                                     {1, 1, groups_, options_.epsilon});
    return ops::swapaxes(y, options_.axis, -1);
  }

 private:
  static void expect_samples(const Shape& input) {
    if (input.rank() < 2)
      fail("the input needs a batch axis and one of channels; received the shape {}", input);
  }

  Index groups_ = 1;
};

class UnitNormalizationLayer final : public Stepwise {
 public:
  explicit UnitNormalizationLayer(const UnitNormalizationOptions& options = {})
      : Stepwise("UnitNormalization", options), options_(options) {}

  void fields(Fields& field) override { field("axis", options_.axis, not_empty); }
  Tensor call(const Tensor& x, bool /*training*/) const override {
    constexpr double least_length = 1e-12;
    const Tensor squares = ops::sum(ops::square(x), {.axis = options_.axis, .keepdims = true});
    return x * ops::rsqrt(ops::maximum(squares, least_length * least_length));
  }

 private:
  UnitNormalizationOptions options_;
};

class NormalizationLayer final : public AlongAxes {
 public:
  explicit NormalizationLayer(const NormalizationOptions& options = {})
      : AlongAxes("Normalization", options), options_(options) {}

  void fields(Fields& field) override {
    field("axis", options_.axis);
    // Keras wants the two in one shape.
    const auto written = [&](const Tensor& values, const Tensor& other) {
      if (field.reading() || !values.defined()) return values;
      return ops::broadcast_to(values, broadcast_shapes("mean and variance", values.shape(), other.shape()));
    };
    Tensor mean = written(options_.mean, options_.variance);
    Tensor variance = written(options_.variance, options_.mean);
    field("mean", field.reading() ? options_.mean : mean);
    field("variance", field.reading() ? options_.variance : variance);
    field("invert", options_.invert);
    if (options_.mean.defined() != options_.variance.defined())
      fail("needs both mean and variance, or neither");
  }

  void build(const Shape& input) override {
    const Shape shape = choose_axes(input, options_.axis);
    if (!options_.mean.defined()) {
      mean_ = add_weight("mean", shape, {"zeros", false});
      variance_ = add_weight("variance", shape, {"ones", false});
      add_weight("count", {}, {"zeros", false, {}, DType::int32});  // Keras's, unused
      return;
    }
    // They stay as small as they were given, and broadcast from the last of the axes.
    const auto fixed = [&](const char* option, const Tensor& values) {
      if (broadcast_shapes(option, shape, values.shape()) != shape) {
        fail("{} must broadcast to {}; its shape is {}", option, shape, values.shape());
      }
      return ops::cast(values, dtype());
    };
    fixed_mean_ = fixed("mean", options_.mean);
    fixed_variance_ = fixed("variance", options_.variance);
  }

  Tensor call(const Tensor& x, bool /*training*/) const override {
    const Tensor mean = spread(mean_.defined() ? Tensor(mean_) : fixed_mean_.to(x.device()), x);
    const Tensor variance = spread(mean_.defined() ? Tensor(variance_) : fixed_variance_.to(x.device()), x);
    const Tensor stddev = ops::maximum(ops::sqrt(variance), 1e-7);
    return options_.invert ? x * stddev + mean : (x - mean) / stddev;
  }

  /// Takes a few rows at a time in float64, so that bytes need no float copy of the whole data.
  void adapt(const Tensor& data) const {
    if (!mean_.defined()) fail("was given its mean and variance, so it has nothing to adapt");
    check_input(data.shape());
    if (data.size() == 0 || holds(axis_, 0, data.rank())) {
      fail("adapt needs samples along the first axis; received the shape {}", data.shape());
    }
    Ints others;
    Shape kept = data.shape();
    for (int axis = 0; axis < data.rank(); ++axis) {
      if (holds(axis_, axis, data.rank())) continue;
      others.push_back(axis);
      kept[axis] = 1;
    }
    const Index rows = data.shape()[0];
    const Index step = ceil_div(Index{1} << 18, data.size() / rows);
    const auto average = [&](const auto& function) {
      Tensor total = ops::zeros(kept, DType::float64).to(data.device());
      for (Index first = 0; first < rows; first += step) {
        const Tensor piece = ops::cast(data.rows(first, std::min(step, rows - first)), DType::float64);
        total += ops::sum(function(piece), {others, true});
      }
      return total / (data.size() / total.size());
    };
    // Measured from a feature's first value, a constant feature has no rounding error, so its variance is 0.
    const Tensor origin = ops::cast(ops::slice(data, Shape::filled(data.rank(), 0), kept), DType::float64);
    const Tensor mean = origin + average([&](const Tensor& x) { return x - origin; });
    const Tensor variance = average([&](const Tensor& x) { return ops::square(x - mean); });
    if (ops::min(ops::isfinite(variance)).item() == 0) fail("adapt received data that holds NaN or infinity");
    mean_.assign(ops::cast(ops::reshape(mean, mean_.shape()), dtype()));
    const Tensor stored = ops::cast(ops::reshape(variance, mean_.shape()), dtype());
    variance_.assign(ops::where(ops::equal(stored, 0), 1, stored));
  }

 private:
  NormalizationOptions options_;
  Variable mean_;
  Variable variance_;
  Tensor fixed_mean_;
  Tensor fixed_variance_;
};

}  // namespace

BatchNormalization::BatchNormalization(const BatchNormalizationOptions& options)
    : Layer(BatchNormalizationLayer(options)) {}
LayerNormalization::LayerNormalization(const LayerNormalizationOptions& options)
    : Layer(LayerNormalizationLayer(options)) {}
GroupNormalization::GroupNormalization(const GroupNormalizationOptions& options)
    : Layer(GroupNormalizationLayer(options)) {}
UnitNormalization::UnitNormalization(const UnitNormalizationOptions& options)
    : Layer(UnitNormalizationLayer(options)) {}
Normalization::Normalization(const NormalizationOptions& options) : Layer(NormalizationLayer(options)) {}

void Normalization::adapt(const Tensor& data) const {
  build(data.shape().with(0, None));
  detail::in_layer(base(), [&] { as<NormalizationLayer>()->adapt(data); });
}

Family normalization_family() {
  return {BatchNormalizationLayer(), LayerNormalizationLayer(), GroupNormalizationLayer(),
          UnitNormalizationLayer(), NormalizationLayer()};
}

}  // namespace spool::layers
