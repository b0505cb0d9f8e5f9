#include "spool/losses/kinds.hpp"

#include <cmath>
#include <numbers>

#include "spool/autograd/fused.hpp"
#include "spool/autograd/ops.hpp"
#include "spool/autograd/readback.hpp"
#include "spool/autograd/record.hpp"
#include "spool/kernels/crossentropy.hpp"
#include "spool/losses/targets.hpp"

namespace spool::losses {
namespace {

using In = const Arguments&;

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
void check_probabilities(In in, std::string_view activation) {
  constexpr double slack = 1e-4;
  if (in.y_pred.size() == 0) return;
  const auto require = [&](const Tensor& extreme, double lowest, double highest) {
    when_read(extreme, [=, name = std::string(in.who)](std::span<const double> value) {
      if (value[0] < lowest || value[0] > highest) {
        fail(
            "{}: the predictions must be probabilities; received {:.4g}. End the model in a {}, or set "
            "from_logits",
            name, value[0], activation);
      }
    });
  };
  require(ops::min(in.y_pred.detached()), -slack, INFINITY);
  if (activation == "sigmoid") require(ops::max(in.y_pred.detached()), -slack, 1 + slack);
}

Tensor log_probabilities(In in) {
  if (in.are_logits) return ops::log_softmax(in.y_pred);
  check_probabilities(in, "softmax");
  return ops::log(ops::clip(in.y_pred / ops::sum(in.y_pred, -1, true), epsilon, 1 - epsilon));
}

Tensor smoothed(In in, Index classes) {
  const double share = in.options.label_smoothing;
  return share == 0 ? in.y_true : in.y_true * (1 - share) + share / static_cast<double>(classes);
}

Tensor sparse_crossentropy(In in) {
  return in.are_logits ? softmax_crossentropy(in.y_pred, in.y_true) : -pick(log_probabilities(in), in.y_true);
}

Tensor categorical_crossentropy(In in) {
  return -ops::sum(smoothed(in, in.y_pred.shape()[-1]) * log_probabilities(in), -1);
}

Tensor binary_terms(In in, const Tensor& target) {
  if (in.are_logits) return ops::softplus(in.y_pred) - target * in.y_pred;
  check_probabilities(in, "sigmoid");
  const Tensor p = ops::clip(in.y_pred, epsilon, 1 - epsilon);
  return (target - 1) * ops::log(1 - p) - target * ops::log(p);
}

Tensor binary_crossentropy(In in) { return ops::mean(binary_terms(in, smoothed(in, 2)), -1); }

/// From the probability of a wrong answer. The bound keeps its slope finite for any gamma.
Tensor focal_factor(In in, const Tensor& wrong) {
  if (in.options.gamma == 2) return ops::square(wrong);
  return ops::power(ops::clip(wrong, epsilon, 1), in.options.gamma);
}

/// `alpha`, as one number or a list along the last axis.
Tensor class_weights(In in) {
  const std::vector<double>& alpha = in.options.alpha;
  if (alpha.size() == 1) return Tensor::full({}, alpha[0], in.y_pred.dtype());
  if (std::ssize(alpha) != in.y_pred.shape()[-1]) {
    fail("{}: alpha needs one number, or one for each of the {} classes; received {}", in.who,
         in.y_pred.shape()[-1], alpha.size());
  }
  return ops::cast(Tensor({std::ssize(alpha)}, alpha), in.y_pred.dtype()).to(in.y_pred.device());
}

Tensor binary_focal(In in) {
  const Tensor target = smoothed(in, 2);
  const Tensor p = in.are_logits ? ops::sigmoid(in.y_pred) : in.y_pred;
  Tensor terms = focal_factor(in, target + p * (1 - 2 * target)) * binary_terms(in, target);
  if (in.options.apply_class_balancing) {
    const Tensor alpha = class_weights(in);
    terms *= target * (2 * alpha - 1) + (1 - alpha);
  }
  return ops::mean(terms, -1);
}

Tensor categorical_focal(In in) {
  const Tensor log_p = log_probabilities(in);
  const Tensor weights = smoothed(in, log_p.shape()[-1]) * class_weights(in);
  return -ops::sum(weights * focal_factor(in, -ops::expm1(log_p)) * log_p, -1);
}

Tensor sparse_focal(In in) {
  const Tensor alpha = class_weights(in);
  const Tensor crossentropy = sparse_crossentropy(in);
  return focal_factor(in, -ops::expm1(-crossentropy)) * crossentropy *
         (alpha.rank() == 0 ? alpha : pick(alpha, in.y_true));
}

Tensor kl_divergence(In in) {
  const Tensor target = ops::clip(in.y_true, epsilon, 1);
  return ops::sum(target * ops::log(target / ops::clip(in.y_pred, epsilon, 1)), -1);
}

Tensor total(In in, const Tensor& x) { return ops::sum(x, {.axis = in.options.axis}); }

Tensor dice(In in) {
  return 1 - 2 * total(in, in.y_true * in.y_pred) / (total(in, in.y_true) + total(in, in.y_pred) + epsilon);
}

Tensor tversky(In in) {
  const Tensor both = total(in, in.y_true * in.y_pred);
  const Tensor false_positives = total(in, in.y_pred) - both;
  const Tensor false_negatives = total(in, in.y_true) - both;
  return 1 -
         both / (both + false_positives * in.options.alpha[0] + false_negatives * in.options.beta + epsilon);
}

/// Targets of 0 stand for -1, unless the batch also has some that are neither 0 nor 1.
Tensor margins(In in) {
  if (in.y_true.size() == 0) return in.y_pred;
  const Tensor are_binary = ops::equal(ops::max(ops::abs(in.y_true * (in.y_true - 1))), 0);
  return ops::maximum(1 - ops::where(are_binary, 2 * in.y_true - 1, in.y_true) * in.y_pred, 0);
}

Tensor hinge(In in) { return ops::mean(margins(in), -1); }
Tensor squared_hinge(In in) { return ops::mean(ops::square(margins(in)), -1); }

Tensor categorical_hinge(In in) {
  return ops::maximum(ops::max((1 - in.y_true) * in.y_pred, -1) - ops::sum(in.y_true * in.y_pred, -1) + 1, 0);
}

Tensor squared_error(In in) { return ops::mean(ops::square(in.y_pred - in.y_true), -1); }
Tensor absolute_error(In in) { return ops::mean(ops::abs(in.y_pred - in.y_true), -1); }

Tensor percentage_error(In in) {
  return 100 * ops::mean(ops::abs(in.y_pred - in.y_true) / ops::maximum(ops::abs(in.y_true), epsilon), -1);
}

Tensor logarithmic_error(In in) {
  const auto logarithm = [](const Tensor& y) { return ops::log1p(ops::maximum(y, epsilon)); };
  return ops::mean(ops::square(logarithm(in.y_pred) - logarithm(in.y_true)), -1);
}

Tensor huber(In in) {
  const Tensor error = in.y_pred - in.y_true;
  const Tensor inner = ops::clip(error, -in.options.delta, in.options.delta);
  return ops::mean(inner * (error - inner * 0.5), -1);
}

Tensor log_cosh(In in) {
  const Tensor error = in.y_pred - in.y_true;
  return ops::mean(error + ops::softplus(-2 * error) - std::numbers::ln2, -1);
}

Tensor poisson(In in) { return ops::mean(in.y_pred - in.y_true * ops::log(in.y_pred + epsilon), -1); }

Tensor cosine_similarity(In in) {
  const auto inverse_norm = [&](const Tensor& y) {
    return ops::rsqrt(ops::maximum(total(in, ops::square(y)), epsilon * epsilon));
  };
  return -total(in, in.y_true * in.y_pred) * inverse_norm(in.y_true) * inverse_norm(in.y_pred);
}

constexpr Targets labels = Targets::labels;
constexpr Targets distribution = Targets::distribution;
constexpr Targets binary = Targets::binary;
constexpr Targets any = Targets::any;

// clang-format off
constexpr std::array kinds{
    Kind{"SparseCategoricalCrossentropy", "sparse_categorical_crossentropy", sparse_crossentropy, labels,
         "from_logits ignore_class ", true},
    Kind{"CategoricalCrossentropy", "categorical_crossentropy", categorical_crossentropy, distribution,
         "from_logits label_smoothing ", true},
    Kind{"BinaryCrossentropy", "binary_crossentropy", binary_crossentropy, binary,
         "from_logits label_smoothing ", true, "bce"},
    Kind{"SparseCategoricalFocalCrossentropy", "sparse_categorical_focal_crossentropy", sparse_focal, labels,
         "from_logits ignore_class alpha gamma ", true, "", ""},
    Kind{"CategoricalFocalCrossentropy", "categorical_focal_crossentropy", categorical_focal, distribution,
         "from_logits label_smoothing alpha gamma ", true, "", ""},
    Kind{"BinaryFocalCrossentropy", "binary_focal_crossentropy", binary_focal, binary,
         "from_logits label_smoothing apply_class_balancing alpha gamma ", true, "", ""},
    Kind{"Dice", "dice", dice, binary, "axis ", true, "", ""},
    Kind{"Tversky", "tversky", tversky, binary, "alpha beta axis ", true, "", ""},
    Kind{"KLDivergence", "kl_divergence", kl_divergence, any, "", true, "kld"},
    Kind{"Hinge", "hinge", hinge},
    Kind{"SquaredHinge", "squared_hinge", squared_hinge},
    Kind{"CategoricalHinge", "categorical_hinge", categorical_hinge},
    Kind{"MeanSquaredError", "mean_squared_error", squared_error, any, "", false, "mse"},
    Kind{"MeanAbsoluteError", "mean_absolute_error", absolute_error, any, "", false, "mae"},
    Kind{"MeanAbsolutePercentageError", "mean_absolute_percentage_error", percentage_error, any, "", false, "mape"},
    Kind{"MeanSquaredLogarithmicError", "mean_squared_logarithmic_error", logarithmic_error, any, "", false, "msle"},
    Kind{"Huber", "huber", huber, any, "delta ", false, "huber_loss", ""},
    Kind{"LogCosh", "log_cosh", log_cosh, any, "", false, "logcosh", "LogCoshError"},
    Kind{"Poisson", "poisson", poisson},
    Kind{"CosineSimilarity", "cosine_similarity", cosine_similarity, any, "axis ", false, "", ""},
};
// clang-format on

}  // namespace

std::span<const Kind> all_kinds() { return kinds; }

}  // namespace spool::losses
