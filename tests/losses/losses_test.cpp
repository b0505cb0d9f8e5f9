#include "spool/losses/losses.hpp"

#include <cmath>

#include "spool/autograd/ops.hpp"
#include "spool/kernels/cpu/simd/target.hpp"
#include "support/gradcheck.hpp"
#include "support/keras_numbers.hpp"

namespace spool::test {
namespace {

using namespace losses;

/// The cases of make_training.py, in its order.
std::vector<Loss> all_losses() {
  return {"sparse_categorical_crossentropy",
          SparseCategoricalCrossentropy({.from_logits = true}),
          "CategoricalCrossentropy",
          CategoricalCrossentropy({.from_logits = true, .label_smoothing = 0.2}),
          BinaryCrossentropy({.label_smoothing = 0.2}),
          BinaryCrossentropy({.from_logits = true}),
          "MSE",
          MeanSquaredError({.reduction = "sum"}),
          MeanAbsoluteError({.reduction = "mean_with_sample_weight"}),
          Huber({.reduction = "none"}),
          "binary_crossentropy",
          BinaryCrossentropy({.from_logits = true, .label_smoothing = 0.4, .reduction = "sum"}),
          CategoricalCrossentropy({.label_smoothing = 0.4, .reduction = "mean"}),
          "mae"};
}

TEST_CASE("losses give Keras's values, and read and write its form") {
  const std::vector<Config>& cases = keras_numbers("losses").items();
  REQUIRE(cases.size() == all_losses().size());
  for (std::size_t i = 0; const Loss& made : all_losses()) {
    const Config& each = cases[i++];
    INFO(to_json(each["config"]));
    CHECK(written_alike(to_config(made), each["config"]));
    for (const Loss& loss : {made, loss_from_config(each["config"]), loss_from_config(to_config(made))}) {
      const Tensor y_true = named_array(each["y_true"]);
      const Tensor y_pred = named_array(each["y_pred"]);
      CHECK(close(loss(y_true, y_pred), array_of(each["plain"])));
      CHECK(close(loss(y_true, y_pred, named_array("weights")), array_of(each["weighted"])));
    }
  }
}

TEST_CASE("losses pass the gradient check" * doctest::test_suite("gradcheck")) {
  for (std::size_t i = 0; const Loss& loss : all_losses()) {
    const Config& each = keras_numbers("losses").items()[i++];
    const auto function = [&](const Tensor& y_pred) {
      return loss(named_array(each["y_true"]), y_pred, named_array("weights"));
    };
    // Away from 0 and 1, where a logarithm bends too sharply for finite differences.
    const Tensor y_pred = named_array(each["y_pred"]) * 0.8 + 0.05;
    CHECK(passes(each["config"]["class_name"].text(), each["y_pred"].text(),
                 gradcheck(function, y_pred, {.order = 2})));
  }
}

TEST_CASE("the fused cross-entropy matches its composed twin, on every instruction set") {
  const SparseCategoricalCrossentropy loss({.from_logits = true, .reduction = "none"});
  kernels::cpu::simd::for_each_target([&] {
    for (const Shape& shape : {Shape{1, 2}, Shape{32, 10}, Shape{3, 1, 17}, Shape{5, 40, 30, 3}}) {
      const Shape rows = shape.slice(0, -1);
      const Tensor labels = ops::argmax(noise(shape, 1), {.axis = -1});
      const Tensor logits = noise(shape, 2) * 5;
      const Tensor weights = noise(rows, 3);
      const auto fused = value_and_grad([&](const Tensor& x) { return loss(labels, x, weights); }, logits);
      const auto twin = value_and_grad(
          [&](const Tensor& x) {
            return -ops::sum(ops::one_hot(labels, shape[-1]) * ops::log_softmax(x), {.axis = -1}) * weights;
          },
          logits);
      CHECK(close(fused.value, twin.value, 1e-5));
      CHECK(close(fused.grad, twin.grad, 1e-5));
    }
  });
}

TEST_CASE("a saturated softmax or sigmoid keeps its gradient, and only bare probabilities are clipped") {
  const auto check = [](const Loss& loss, const char* activation, const Tensor& y_true, const Tensor& logits,
                        const std::vector<double>& gradient) {
    const auto result =
        value_and_grad([&](const Tensor& x) { return loss.after(activation, y_true, x); }, logits);
    CHECK(close(result.value, {50}));
    CHECK(close(result.grad, gradient));
  };
  check("sparse_categorical_crossentropy", "softmax", tensor({1}, {0}), tensor({1, 2}, {0, 50}), {-1, 1});
  check("categorical_crossentropy", "softmax", tensor({1, 2}, {1, 0}), tensor({1, 2}, {0, 50}), {-1, 1});
  check("binary_crossentropy", "sigmoid", tensor({1}, {0}), tensor({1, 1}, {50}), {1});
  CHECK(close(SparseCategoricalCrossentropy()(tensor({1}, {0}), tensor({1, 2}, {0, 1})), {-std::log(1e-7)}));
  CHECK(close(BinaryCrossentropy()(tensor({1}, {1}), tensor({1, 1}, {0})), {-std::log(1e-7)}));
}

TEST_CASE("targets never broadcast") {
  const Tensor list = tensor({3}, {1, 2, 3});
  const Tensor column = tensor({3, 1}, {1, 2, 3});
  const Loss own = [](const Tensor& y_true, const Tensor& y_pred) { return ops::abs(y_true - y_pred); };
  for (const Loss& loss : {Loss("mse"), Loss("mae"), Loss("huber"), own}) {
    CHECK(close(loss(list, column), {0}));
    CHECK(close(loss(column, list), {0}));
    CHECK(close(loss(list * 0, list, tensor({3}, {0, 0, 0})), {0}));
  }
  for (const char* name : {"mse", "mae", "huber", "binary_crossentropy", "categorical_crossentropy"}) {
    CHECK(refuses([&] { Loss{name}(list, ops::ones({3, 2})); }, {name, "(3,)", "(3, 2)"}));
    CHECK(refuses([&] { Loss{name}(column, ops::ones({3, 2})); }, {name, "(3, 1)", "(3, 2)"}));
  }
  CHECK(refuses([&] { MeanSquaredError()(list, column, ops::ones({2})); }, {"sample_weight", "(2,)"}));
}

TEST_CASE("a sample's weight covers all its positions") {
  const Tensor errors = tensor({2, 2, 1}, {1, 2, 3, 4});
  CHECK(close(MeanAbsoluteError()(errors * 0, errors, tensor({2}, {1, 10})), {73.0 / 4}));
}

TEST_CASE("a bad label is an error with its row and value") {
  for (const bool from_logits : {false, true}) {
    const SparseCategoricalCrossentropy loss({.from_logits = from_logits});
    const auto with = [&](double label) { return [=] { loss(tensor({2}, {0, label}), ops::ones({2, 3})); }; };
    CHECK(refuses(with(3), {"row 1 has 3", "0 to 2"}));
    CHECK(refuses(with(-1), {"row 1 has -1"}));
    CHECK(refuses(with(1.7), {"row 1 has 1.7"}));
    CHECK(refuses(with(NAN), {"row 1 has nan"}));
  }
  CHECK(refuses([] { BinaryCrossentropy()(tensor({2}, {1, 2}), ops::ones({2, 1})); }, {"row 1 has 2"}));
}

TEST_CASE("losses name the usual mistakes") {
  const Tensor labels = tensor({2}, {0, 1});
  const Tensor one_hot = tensor({2, 2}, {1, 0, 0, 1});
  const Tensor logits = tensor({2, 2}, {1, -2, 3, 4});
  CHECK(refuses([&] { SparseCategoricalCrossentropy()(one_hot, one_hot); }, {"one-hot"}));
  CHECK(refuses([&] { CategoricalCrossentropy()(labels, one_hot); }, {"sparse_categorical_crossentropy"}));
  CHECK(refuses([&] { SparseCategoricalCrossentropy()(labels, logits); },
                {"probabilities", "-2", "from_logits"}));
  CHECK(refuses([&] { BinaryCrossentropy()(one_hot, ops::abs(logits)); }, {"probabilities", "sigmoid"}));
  CHECK(refuses([&] { CategoricalCrossentropy()(labels, ops::ones({2, 1})); }, {"binary_crossentropy"}));
  CHECK(refuses([&] { CategoricalCrossentropy({.from_logits = true}).after("softmax", one_hot, logits); },
                {"from_logits", "softmax"}));
  CHECK(refuses([] { Loss{"hinge"}; }, {"hinge", "huber"}));
  CHECK(refuses([] { Huber({.delta = 0}); }, {"delta"}));
  CHECK(refuses(
      [] {
        loss_from_config(parse_json(R"({"class_name": "SparseCategoricalCrossentropy",
                                                     "config": {"ignore_class": 255}})"));
      },
      {"ignore_class"}));
}

TEST_CASE("Huber keeps its delta in a file") {
  const Loss loaded = loss_from_config(to_config(Huber({.delta = 2})));
  CHECK(close(loaded.call(tensor({3}, {0, 0, 0}), tensor({3}, {1, -2, 5})), {0.5, 2, 8}));
}

}  // namespace
}  // namespace spool::test
