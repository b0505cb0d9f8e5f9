#include "spool/metrics/metrics.hpp"

#include <cmath>

#include "spool/autograd/ops.hpp"
#include "support/keras_numbers.hpp"

namespace spool::test {
namespace {

using namespace metrics;

/// The cases of make_training.py, in its order.
std::vector<Metric> all_metrics() {
  return {"sparse_categorical_accuracy",
          "CategoricalAccuracy",
          BinaryAccuracy({.threshold = 0.7}),
          SparseTopKCategoricalAccuracy({.k = 2}),
          TopKCategoricalAccuracy({.k = 2}),
          "mae",
          MeanSquaredError(),
          RootMeanSquaredError(),
          losses::CategoricalCrossentropy({.from_logits = true}),
          "precision",
          Precision({.thresholds = 0.3, .class_id = 1}),
          Recall({.thresholds = 0.8}),
          "auc",
          AUC({.num_thresholds = 10, .from_logits = true}),
          AUC({.num_thresholds = 20, .curve = "PR"}),
          "binary_accuracy",
          "top_k_categorical_accuracy",
          Recall({.class_id = 2}),
          "sparse_categorical_crossentropy",
          losses::BinaryCrossentropy({.label_smoothing = 0.2})};
}

double measure(Metric metric, const Tensor& y_true, const Tensor& y_pred) {
  metric.update_state(y_true, y_pred);
  return metric.result();
}

TEST_CASE("metrics give Keras's values over uneven batches, and read and write its form") {
  const std::vector<Config>& cases = keras_numbers("metrics").items();
  REQUIRE(cases.size() == all_metrics().size());
  for (std::size_t i = 0; const Metric& made : all_metrics()) {
    const Config& each = cases[i++];
    INFO(to_json(each["config"]));
    CHECK(written_alike(to_config(made), each["config"]));
    for (Metric metric : {made, metric_from_config(each["config"]), metric_from_config(to_config(made))}) {
      for (const bool weighted : {false, true}) {
        metric.reset_state();
        CHECK(metric.result() == 0);
        for (const auto& [first, count] : {std::pair(0, 9), std::pair(9, 3)}) {
          metric.update_state(named_array(each["y_true"]).rows(first, count),
                              named_array(each["y_pred"]).rows(first, count),
                              weighted ? named_array("weights").rows(first, count) : Tensor());
        }
        CHECK(metric.result() ==
              doctest::Approx(each[weighted ? "weighted" : "plain"].number()).epsilon(1e-6));
      }
    }
  }
}

TEST_CASE("accuracy is binary, sparse or categorical as the shapes suggest") {
  const Tensor two = tensor({4, 2}, {0.9, 0.1, 0.2, 0.8, 0.3, 0.7, 0.4, 0.6});
  const Tensor labels = tensor({4}, {0, 1, 1, 0}, DType::int32);
  CHECK(measure("accuracy", labels, two) == 0.75);
  CHECK(measure("acc", ops::reshape(labels, {4, 1}), two) == 0.75);
  CHECK(measure("accuracy", ops::one_hot(labels, 2), two) == 0.75);
  CHECK(measure("accuracy", labels, tensor({4, 1}, {0.5, 0.8, 0.7, 0.6})) == 0.75);
  CHECK(measure("accuracy", ops::reshape(labels, {1, 2, 2}), ops::reshape(two, {1, 2, 2, 2})) == 0.75);
}

TEST_CASE("in top-k a tie goes to the first class, and NaN loses") {
  const Tensor label = tensor({1}, {1});
  CHECK(measure(SparseTopKCategoricalAccuracy({.k = 1}), label, tensor({1, 3}, {2, 2, 1})) == 0);
  const Tensor equal = ops::ones({4, 4});
  const Tensor one_hot = tensor({4, 4}, {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1});
  for (const Index k : {1, 2, 3, 4}) {
    const double share = static_cast<double>(k) / 4;
    CHECK(measure(SparseTopKCategoricalAccuracy({.k = k}), tensor({4}, {0, 1, 2, 3}), equal) == share);
    CHECK(measure(TopKCategoricalAccuracy({.k = k}), one_hot, equal) == share);
  }
  CHECK(measure(SparseTopKCategoricalAccuracy({.k = 2}), label, tensor({1, 3}, {0, 0, 1})) == 0);
  CHECK(measure(SparseTopKCategoricalAccuracy({.k = 2}), label, tensor({1, 3}, {1, 0, 0})) == 1);
  CHECK(measure(SparseTopKCategoricalAccuracy({.k = 5}), label, tensor({1, 3}, {2, 0, 1})) == 1);
  CHECK(measure(SparseTopKCategoricalAccuracy({.k = 5}), label, tensor({1, 3}, {2, NAN, 1})) == 0);
}

TEST_CASE("a prediction at the threshold is a no, and each metric knows which way is better") {
  const Tensor targets = tensor({3}, {1, 0, 1});
  const Tensor predictions = tensor({3}, {0.3, 0.3, 0.4});
  CHECK(measure(Precision({.thresholds = 0.3}), targets, predictions) == 1);
  CHECK(measure(Recall({.thresholds = 0.3}), targets, predictions) == 0.5);
  CHECK(measure(Recall({.thresholds = 0.3}), targets * 2, predictions) == 0.5);  // Any target but 0 is a yes
  CHECK(measure(AUC({.num_thresholds = 3}), targets, tensor({3}, {0.5, 0.25, 0.5})) == 0.5);
  for (const Metric& metric : all_metrics()) {
    const std::string name = to_config(metric)["class_name"].text();
    CHECK(metric.formula().higher_is_better() ==
          !(name.ends_with("Error") || name.ends_with("Crossentropy")));
  }
}

TEST_CASE("a metric of your own is a mean, and copies count apart") {
  Metric bias([](const Tensor& y_true, const Tensor& y_pred) { return y_pred - y_true; }, {.name = "bias"});
  const Metric copy = bias;
  bias.update_state(tensor({2}, {1, 2}), tensor({2, 1}, {2, 5}));
  CHECK(bias.name() == "bias");
  CHECK(bias.result() == 2);
  CHECK(copy.result() == 0);
}

TEST_CASE("a batch that is refused does not count in part") {
  AUC area;
  CHECK(refuses(
      [&] {
        area.update_state(tensor({3}, {0, 1, 1}), tensor({3}, {0.2, 0.8, 3}));
      },
      {"received 3"}));
  CHECK(std::ranges::all_of(area.totals(), [](double total) { return total == 0; }));
}

TEST_CASE("metrics refuse mistakes") {
  const Tensor labels = tensor({2}, {0, 2});
  CHECK(refuses([] { Metric{"f1"}; }, {"f1", "precision"}));
  CHECK(refuses([] { AUC({.curve = "gain"}); }, {"gain", "ROC"}));
  CHECK(refuses([] { TopKCategoricalAccuracy({.k = 0}); }, {"k must be positive"}));
  CHECK(refuses([&] { measure("accuracy", labels, ops::ones({2, 2})); }, {"accuracy", "row 1 has 2"}));
  CHECK(refuses([&] { measure("precision", labels, ops::ones({2, 3})); }, {"precision", "(2, 3)"}));
  CHECK(refuses([&] { measure("auc", labels, tensor({2}, {0.5, 3})); }, {"probabilities", "from_logits"}));
  CHECK(refuses(
      [] { metric_from_config(parse_json(R"({"class_name": "AUC", "config": {"multi_label": true}})")); },
      {"multi_label"}));
}

}  // namespace
}  // namespace spool::test
