#pragma once

// The options of compile, fit, evaluate and predict.

#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <stop_token>
#include <utility>
#include <vector>

#include "spool/data/dataset.hpp"
#include "spool/losses/losses.hpp"
#include "spool/metrics/metrics.hpp"
#include "spool/models/callback.hpp"
#include "spool/models/replicas.hpp"
#include "spool/models/step.hpp"
#include "spool/optim/optimizers.hpp"

namespace spool {

/// An argument that is written `a` or `{a, b}`.
template <class T>
struct OneOrMore : std::vector<T> {
  OneOrMore() = default;
  OneOrMore(std::initializer_list<T> list) : std::vector<T>(list) {}
  OneOrMore(std::vector<T> list) : std::vector<T>(std::move(list)) {}
  template <class Only, std::enable_if_t<std::is_convertible_v<const Only&, T>, int> = 0>
  OneOrMore(const Only& only) : std::vector<T>(1, only) {}
};

/// A tensor for each input of a model, or for each output.
using Tensors = OneOrMore<Tensor>;

/// What evaluate and predict throw when their `stop_token` ends them, as they then have no result.
class Cancelled : public Error {
 public:
  using Error::Error;
};

struct CompileOptions {
  optim::Optimizer optimizer = "rmsprop";
  /// One for all the outputs, or one for each. `std::nullopt` leaves an output out of training. None is
  /// needed if the layers add losses, or `step` is given.
  OneOrMore<std::optional<losses::Loss>> loss{};
  /// What each output's loss counts for in the total; 1, if not given.
  std::vector<double> loss_weights{};
  /// `{"accuracy", "auc"}`. For several outputs, an entry for each: `{{"accuracy", "auc"}, "mae", {}}`.
  std::vector<OneOrMore<metrics::Metric>> metrics{};
  /// The same, for metrics that heed the sample and class weights.
  std::vector<OneOrMore<metrics::Metric>> weighted_metrics{};
  /// Takes the place of the usual step in fit and evaluate. A file does not hold it.
  std::function<void(Step&)> step{};
};

/// `{x, y}`, `{x, y, sample_weight}` or a Dataset.
struct ValidationData {
  ValidationData() = default;
  ValidationData(Tensors x, Tensors y, Tensor sample_weight = {})
      : tensors(Batch{std::move(x), std::move(y), std::move(sample_weight)}) {}
  ValidationData(Dataset batches) : dataset(std::move(batches)) {}

  std::optional<Batch> tensors;
  std::optional<Dataset> dataset;
};

struct FitOptions {
  /// 32, if not given. A Dataset that is batched already cannot take one.
  std::optional<Index> batch_size{};
  /// The number of the epoch before which training ends.
  int epochs = 1;
  /// 0 prints nothing and 2 a line for each epoch. 1 shows a progress bar on a terminal, and is 2 elsewhere.
  int verbose = 1;
  std::vector<CallbackHandle> callbacks{};
  /// The share of the samples to validate on. They are cut from the end, before shuffling.
  double validation_split = 0;
  ValidationData validation_data{};
  /// If not given, tensors are shuffled in each epoch, and a Dataset is taken as it is.
  std::optional<bool> shuffle{};
  /// Weights by class number, `{{0, 1.0}, {1, 3.0}}`; other classes weigh 1. Validation goes without them.
  std::map<int, double> class_weight{};
  /// A weight for each sample. A Dataset carries its own.
  Tensor sample_weight{};
  int initial_epoch = 0;
  /// If given, an epoch takes this many batches and goes on from where the last one ended. The data
  /// starts again only at its end.
  std::optional<Index> steps_per_epoch{};
  /// If given, each validation takes this many batches from the start of its data.
  std::optional<Index> validation_steps{};
  /// `batch_size`, if not given.
  std::optional<Index> validation_batch_size{};
  /// Validates after every so many epochs.
  int validation_freq = 1;
  /// The processes that share each batch, such as distributed::world(). Each passes the same data, and all
  /// start from the weights, optimizer and random streams of rank 0.
  Replicas replicas{};
  /// A request from any thread ends fit after the batch in hand, on all replicas. The unfinished epoch is not
  /// logged, on_train_end runs, and the History says cancelled().
  std::stop_token stop_token{};
};

struct EvaluateOptions {
  std::optional<Index> batch_size{};
  int verbose = 1;
  Tensor sample_weight{};
  /// Stops after this many batches.
  std::optional<Index> steps{};
  /// The processes that share each batch. All take the weights of rank 0.
  Replicas replicas{};
  /// A request from any thread throws Cancelled after the batch in hand, on all replicas.
  std::stop_token stop_token{};
};

struct PredictOptions {
  std::optional<Index> batch_size{};
  /// 1 shows a progress bar once a second has passed on a terminal, and else nothing. 2 prints a line.
  int verbose = 1;
  std::optional<Index> steps{};
  /// A request from any thread throws Cancelled after the batch in hand.
  std::stop_token stop_token{};
};

struct TrainOnBatchOptions {
  Tensor sample_weight{};
  std::map<int, double> class_weight{};
};

struct TestOnBatchOptions {
  Tensor sample_weight{};
};

}  // namespace spool
