#include "spool/losses/targets.hpp"

#include <cmath>

#include "spool/autograd/ops/create.hpp"
#include "spool/autograd/ops/shape.hpp"

namespace spool::losses {
namespace {

bool fits(const Shape& given, const Shape& wanted) {
  return std::ranges::equal(given, wanted, [](Index a, Index b) { return a == b || b == None; });
}

/// Whether they are the same but for a last axis of size 1.
bool nearly_fits(const Shape& given, const Shape& wanted) {
  if (given.rank() == wanted.rank()) return fits(given, wanted);
  return given.rank() < wanted.rank() ? fits(given + Shape{1}, wanted) : fits(given, wanted + Shape{1});
}

struct Offender {
  Index row;
  std::string value;
};

template <class Rule>
std::optional<Offender> first_to_break(const Tensor& y_true, const Rule& rule) {
  return visit(y_true.dtype(), [&]<class T>(T) -> std::optional<Offender> {
    const T* begin = y_true.data<T>();
    const T* found = std::find_if_not(begin, begin + y_true.size(), rule);
    if (found == begin + y_true.size()) return {};
    return Offender{(found - begin) / y_true.shape().slice(1).size(), fmt::to_string(*found)};
  });
}

}  // namespace

bool are_labels(const Tensor& y_true, const Shape& predicted) {
  return !predicted.empty() && nearly_fits(y_true.shape(), predicted.slice(0, -1));
}

Tensor class_numbers(std::string_view who, const Tensor& y_true, Index classes) {
  const auto limit = static_cast<double>(classes);
  const auto is_class = [=](double label) {
    return label >= 0 && label < limit && label == std::trunc(label);
  };
  if (const auto bad = first_to_break(y_true, is_class)) {
    fail("{}: with {} classes, a label must be a whole number from 0 to {}; row {} has {}", who, classes,
         classes - 1, bad->row, bad->value);
  }
  const Tensor labels = ops::cast(y_true, DType::int32);
  return labels.rank() > 1 && labels.shape()[-1] == 1 ? labels.view(labels.shape().slice(0, -1)) : labels;
}

Tensor labels_for(std::string_view who, const Tensor& y_true, const Shape& predicted) {
  if (!are_labels(y_true, predicted)) {
    std::string_view advice;
    if (predicted.rank() > 2 && y_true.size() == predicted[0]) {
      advice = ". For one prediction for each sample, put Flatten or a global pooling before the last Dense";
    }
    if (fits(y_true.shape(), predicted)) advice = R"(. For one-hot targets, use the form without "sparse")";
    fail("{}: predictions of shape {} need class numbers of shape {}; received shape {}{}", who, predicted,
         predicted.slice(0, -1), y_true.shape(), advice);
  }
  return class_numbers(who, y_true, predicted[-1])
      .view((y_true.shape() + Shape{1}).slice(0, predicted.rank() - 1));
}

void check_same_shape(std::string_view who, const Tensor& y_true, const Shape& predicted) {
  if (nearly_fits(y_true.shape(), predicted)) return;
  fail("{}: the targets must have the shape of the predictions, {}; received {}{}", who, predicted,
       y_true.shape(),
       are_labels(y_true, predicted) ? R"(. For class numbers, use "sparse_categorical_crossentropy")" : "");
}

void check_binary(std::string_view who, const Tensor& y_true, const Shape& predicted) {
  check_same_shape(who, y_true, predicted);
  if (const auto bad = first_to_break(y_true, [](double target) { return target >= 0 && target <= 1; })) {
    fail("{}: a target must lie between 0 and 1; row {} has {}", who, bad->row, bad->value);
  }
}

Aligned align(const Tensor& y_true, const Tensor& y_pred) {
  Aligned pair{ops::cast(y_true, y_pred.dtype()), y_pred};
  if (!nearly_fits(y_true.shape(), y_pred.shape())) return pair;
  const int rank = std::max({y_true.rank(), y_pred.rank(), 2});
  for (Tensor* each : {&pair.y_true, &pair.y_pred}) {
    while (each->rank() < rank) *each = ops::expand_dims(*each, -1);
  }
  return pair;
}

Tensor weights_for(std::string_view who, const Tensor& sample_weight, const Tensor& values) {
  Shape shape = sample_weight.shape();
  if (shape.rank() > 1 && shape[-1] == 1) shape = shape.slice(0, -1);
  if (shape != values.shape().slice(0, shape.rank())) {
    fail("{}: sample_weight must have the first axes of the values that it weighs, {}; received shape {}",
         who, values.shape(), sample_weight.shape());
  }
  return ops::reshape(ops::cast(sample_weight, values.dtype()),
                      shape + Shape::filled(values.rank() - shape.rank(), 1));
}

}  // namespace spool::losses
