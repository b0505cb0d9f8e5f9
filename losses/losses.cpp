#include "spool/losses/losses.hpp"

#include <cmath>

#include "spool/autograd/fused.hpp"
#include "spool/autograd/ops.hpp"
#include "spool/autograd/readback.hpp"
#include "spool/autograd/record.hpp"
#include "spool/kernels/crossentropy.hpp"
#include "spool/losses/targets.hpp"

namespace spool::losses {
namespace {

constexpr double epsilon = 1e-7;  // Keras's bound on bare probabilities

Tensor softmax_crossentropy(const Tensor& logits, const Tensor& labels) {
  const auto forward = [&](bool /*tracked*/) { return kernels::softmax_crossentropy(logits, labels); };
  const auto backward = [](const Tensor& slopes, const Tensor& dy, Needs) {
    return Gradients{slopes * ops::expand_dims(dy, -1)};
  };
  return fused_op("crossentropy", std::array{TensorRef(logits)}, forward, backward,
                  [&] { return -pick(ops::log_softmax(logits), labels); });
}

/// A forgotten softmax or sigmoid would otherwise train, badly and in silence.
void check_probabilities(std::string_view who, const Tensor& y_pred, std::string_view activation) {
  constexpr double slack = 1e-4;
  if (y_pred.size() == 0) return;
  const auto require = [&](const Tensor& extreme, double lowest, double highest) {
    when_read(extreme, [=, name = std::string(who)](std::span<const double> value) {
      if (value[0] < lowest || value[0] > highest) {
        fail(
            "{}: the predictions must be probabilities; received {:.4g}. End the model in a {}, or set "
            "from_logits",
            name, value[0], activation);
      }
    });
  };
  require(ops::min(y_pred.detached()), -slack, INFINITY);
  if (activation == "sigmoid") require(ops::max(y_pred.detached()), -slack, 1 + slack);
}

Tensor log_probabilities(std::string_view who, const Tensor& y_pred, bool from_logits) {
  if (from_logits) return ops::log_softmax(y_pred);
  check_probabilities(who, y_pred, "softmax");
  return ops::log(ops::clip(y_pred / ops::sum(y_pred, {.axis = -1, .keepdims = true}), epsilon, 1 - epsilon));
}

Tensor binary_crossentropy(std::string_view who, const Tensor& y_true, const Tensor& y_pred,
                           bool from_logits) {
  if (from_logits) return ops::softplus(y_pred) - y_true * y_pred;
  check_probabilities(who, y_pred, "sigmoid");
  const Tensor p = ops::clip(y_pred, epsilon, 1 - epsilon);
  return (y_true - 1) * ops::log(1 - p) - y_true * ops::log(p);
}

Tensor huber(const Tensor& error, double delta) {
  const Tensor inner = ops::clip(error, -delta, delta);
  return inner * (error - inner * 0.5);
}

Tensor smoothed(const Tensor& y_true, double share, Index classes) {
  return share == 0 ? y_true : y_true * (1 - share) + share / static_cast<double>(classes);
}

void check_classes(std::string_view who, const Shape& predicted) {
  if (predicted.empty() || predicted[-1] == 0 || predicted[-1] == 1) {
    fail(
        R"({}: needs two or more classes along the last axis; the predictions have shape {}. For one output, )"
        R"(use a sigmoid and "binary_crossentropy")",
        who, predicted);
  }
}

}  // namespace

void Loss::check_targets(const Tensor& y_true, const Shape& predicted) const {
  if (kind_ == Kind::sparse || kind_ == Kind::categorical) check_classes(name_, predicted);
  switch (kind_) {
    case Kind::custom: return;
    case Kind::sparse:
      if (predicted[-1] != None) labels_for(name_, y_true, predicted);
      return;
    case Kind::binary: return check_binary(name_, y_true, predicted);
    default: return check_same_shape(name_, y_true, predicted);
  }
}

Tensor Loss::values(const Tensor& y_true, const Tensor& y_pred, bool from_logits) const {
  if (!y_true.defined() || !y_pred.defined() || !is_float(y_pred.dtype())) {
    fail("{}: needs targets, and float32 or float64 predictions", name_);
  }
  if (kind_ == Kind::sparse) {
    check_classes(name_, y_pred.shape());
    const Tensor labels = labels_for(name_, y_true, y_pred.shape());
    return from_logits ? softmax_crossentropy(y_pred, labels)
                       : -pick(log_probabilities(name_, y_pred, false), labels);
  }

  check_targets(y_true, y_pred.shape());
  const auto [target, output] = align(y_true, y_pred);
  const ops::ReduceOptions last{.axis = -1};
  const double smoothing = parameters_.label_smoothing;
  switch (kind_) {
    case Kind::categorical:
      return -ops::sum(
          smoothed(target, smoothing, output.shape()[-1]) * log_probabilities(name_, output, from_logits),
          last);
    case Kind::binary:
      return ops::mean(binary_crossentropy(name_, smoothed(target, smoothing, 2), output, from_logits), last);
    case Kind::squared: return ops::mean(ops::square(output - target), last);
    case Kind::absolute: return ops::mean(ops::abs(output - target), last);
    case Kind::huber: return ops::mean(huber(output - target, parameters_.delta), last);
    default: {
      const Tensor result = function_(target, output);
      if (!result.defined()) fail("{}: the function returned an undefined tensor", name_);
      return ops::cast(result, output.dtype());
    }
  }
}

Tensor Loss::reduce(const Tensor& values, const Tensor& sample_weight) const {
  const Tensor weights = sample_weight.defined() ? weights_for(name_, sample_weight, values) : Tensor();
  Tensor weighted = weights.defined() ? values * weights : values;
  if (reduction_ == Reduction::none) return weighted;
  if (reduction_ == Reduction::sum) return ops::sum(weighted);
  if (reduction_ == Reduction::mean_with_sample_weight && weights.defined()) {
    return ops::divide_no_nan(ops::sum(weighted), ops::sum(weights));
  }
  return ops::mean(weighted);
}

double Loss::weight_of_part(double of_samples, double of_weight) const {
  if (reduction_ == Reduction::sum) return 1;
  return reduction_ == Reduction::mean_with_sample_weight ? of_weight : of_samples;
}

Tensor Loss::probabilities(const Tensor& logits) const {
  // In float32, the sigmoid of a small logit would round to one half.
  const Tensor wide = ops::cast(logits, DType::float64);
  return kind_ == Kind::binary ? ops::sigmoid(wide) : ops::softmax(wide);
}

Tensor Loss::call(const Tensor& y_true, const Tensor& y_pred) const {
  return values(y_true, y_pred, parameters_.from_logits);
}

Tensor Loss::operator()(const Tensor& y_true, const Tensor& y_pred, const Tensor& sample_weight) const {
  return reduce(call(y_true, y_pred), sample_weight);
}

Tensor Loss::after(const ActivationFunction& activation, const Tensor& y_true, const Tensor& logits,
                   const Tensor& sample_weight) const {
  const bool is_own = kind_ == Kind::binary
                          ? activation.is_sigmoid()
                          : (kind_ == Kind::sparse || kind_ == Kind::categorical) && activation.is_softmax();
  if (!is_own) return (*this)(y_true, activation(logits), sample_weight);
  if (parameters_.from_logits) {
    fail("{}: from_logits is set, but the model ends in a {}; remove one of the two", name_,
         activation.name());
  }
  return reduce(values(y_true, logits, true), sample_weight);
}

}  // namespace spool::losses
