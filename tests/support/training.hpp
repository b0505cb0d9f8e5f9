#pragma once

// What the tests of training share.

#include <fcntl.h>
#include <unistd.h>

#include "spool/autograd/ops.hpp"
#include "spool/data/files/read_file.hpp"
#include "spool/layers/convolution.hpp"
#include "spool/layers/core.hpp"
#include "spool/layers/normalization.hpp"
#include "spool/layers/pooling.hpp"
#include "spool/layers/reshaping.hpp"
#include "spool/models/model.hpp"
#include "spool/training/callbacks/callbacks.hpp"
#include "support/keras_numbers.hpp"
#include "support/scratch.hpp"

namespace spool::test {

/// `y = weight * x`, under MSE and MAE. Without an optimizer, it does not learn.
inline Model line(double weight, const optim::Optimizer& optimizer = optim::SGD(0)) {
  Sequential model{layers::Input({1}), layers::Dense(1, {.use_bias = false})};
  model.set_weights({tensor({1, 1}, {weight})});
  model.compile({.optimizer = optimizer, .loss = "mse", .metrics = {"mae"}});
  return model;
}

inline Tensor column(const std::vector<double>& values) { return tensor({std::ssize(values), 1}, values); }

/// A small classifier of 6 x 6 images into 3 classes, with moving statistics and dropout.
inline Model classifier() {
  using namespace layers;
  Sequential model{Input({6, 6, 1}),
                   Conv2D(4, 3),
                   BatchNormalization(),
                   MaxPooling2D(2),
                   Flatten(),
                   Dropout(0.2),
                   Dense(3, {.activation = "softmax"})};
  model.compile(
      {.optimizer = optim::Adam(0.01), .loss = "sparse_categorical_crossentropy", .metrics = {"accuracy"}});
  return model;
}

inline Tensor images(Index count) { return noise({count, 6, 6, 1}, 1); }
inline Tensor labels(Index count) { return ops::argmax(noise({count, 3}, 2), {.axis = -1}); }

inline Verdict identical(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
  if (actual.size() != expected.size()) return {false, "the counts differ"};
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (Verdict verdict = close(actual[i], expected[i], 0); !verdict) return verdict;
  }
  return {};
}

inline Verdict series_is(const std::vector<double>& actual, const std::vector<double>& expected) {
  return close(tensor({std::ssize(actual)}, actual, DType::float64), expected, 1e-5);
}

/// The weights, the moving statistics and the optimizer's state.
inline std::vector<Tensor> state_of(const Model& model) {
  std::vector<Tensor> state = model.get_weights();
  for (const Variable& each : model.optimizer().variables(model.trainable_weights()))
    state.push_back(each.value());
  return state;
}

/// Passes its input on, after showing it to a function.
class Spy : public LayerBase {
 public:
  explicit Spy(std::function<void(const Tensor&, bool)> see) : see_(std::move(see)) {}
  Shape output_shape(const Shape& input) const override { return input; }
  Tensor call(const Tensor& x, bool training) const override {
    see_(x, training);
    return x;
  }

 private:
  std::function<void(const Tensor&, bool)> see_;
};

/// What `action` writes to the standard output and the standard error.
inline std::string printed_by(const std::function<void()>& action) {
  const ScratchFolder folder;
  std::fflush(nullptr);
  const int output = dup(STDOUT_FILENO);
  const int error = dup(STDERR_FILENO);
  const int file = creat((folder / "out").c_str(), 0600);
  dup2(file, STDOUT_FILENO);
  dup2(file, STDERR_FILENO);
  action();
  std::fflush(nullptr);
  dup2(output, STDOUT_FILENO);
  dup2(error, STDERR_FILENO);
  for (const int each : {file, output, error}) ::close(each);
  return read_file(folder / "out");
}

}  // namespace spool::test
