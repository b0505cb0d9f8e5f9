#pragma once

#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "spool/tensor/tensor.hpp"

namespace spool {

/// A tensor for each input of a model and, unless it only predicts, one for each output.
struct Batch {
  std::vector<Tensor> x{};
  std::vector<Tensor> y{};
  /// Undefined when all samples weigh the same.
  Tensor sample_weight{};

  /// The number of samples: the first axis, on which all the tensors must agree.
  Index size() const;
};

/// Gives the next batch at each call, and then nothing.
using Generator = std::function<std::optional<Batch>()>;

/// One pass over a Dataset, for a range-based `for` or for calls to next().
class Epoch {
 public:
  class Iterator {
   public:
    explicit Iterator(Epoch& epoch) : epoch_(&epoch), batch_(epoch.next()) {}
    const Batch& operator*() const { return *batch_; }
    void operator++() { batch_ = epoch_->next(); }
    bool operator==(std::default_sentinel_t /*end*/) const { return !batch_; }

   private:
    Epoch* epoch_;
    std::optional<Batch> batch_;
  };

  explicit Epoch(Generator generator) : generator_(std::move(generator)) {}

  /// The next batch, or nothing at the end. Throws what making that batch threw, on whichever thread.
  std::optional<Batch> next() { return generator_(); }
  Iterator begin() { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }

 private:
  Generator generator_;
};

struct BatchOptions {
  bool drop_remainder = false;
};

struct SplitOptions {
  /// Whether to pick the samples at random. The pick depends on `seed` alone, so it is the same in every run.
  bool shuffle = false;
  std::uint64_t seed = 0;
};

struct EpochOptions {
  /// Unless given, the one that set_random_seed() set.
  std::optional<std::uint64_t> seed{};
  /// The batches before this one are left out, to resume a pass.
  Index first_step = 0;
};

/// A recipe for batches, which fit, evaluate and predict consume. It holds no position, and each method
/// returns a changed copy.
///
/// A pass picks the samples (take, skip, split), shuffles them, loads a batch and maps it. Only the batches
/// in use are in memory.
class Dataset {
 public:
  static constexpr Index default_batch_size = 32;

  /// Moving copies too, so no Dataset is ever without its source.
  Dataset(const Dataset&) = default;
  Dataset& operator=(const Dataset&) = default;

  /// Samples along the first axis of each tensor.
  static Dataset from_tensors(const Tensor& x, const Tensor& y = {}, const Tensor& sample_weight = {});
  /// The same for several inputs or outputs.
  static Dataset from_batch(Batch all);
  /// `sample(i)` gives sample i of `count`, without a batch axis. Calls come one at a time.
  static Dataset from_function(Index count, std::function<Batch(Index)> sample);
  /// `load(indices)` gives those samples of `count` as one batch.
  static Dataset from_loader(Index count, std::function<Batch(std::span<const Index>)> load);
  /// A stream of unknown length: `open(number)` starts a pass. The stream makes its own batches, in its own
  /// order, so only map and prefetch apply to it.
  static Dataset from_generator(std::function<Generator(int number)> open);

  /// A new order of all the samples in each epoch. A `seed` given here wins over the epoch's.
  ///
  /// After it, take, skip and split count in one random order, which depends on `seed` alone. So a part has
  /// the same samples in every epoch and run, and take(n) shares none with skip(n).
  [[nodiscard]] Dataset shuffle(std::optional<std::uint64_t> seed = {}) const;
  [[nodiscard]] Dataset batch(Index batch_size, BatchOptions options = {}) const;
  /// Passes each batch through `function`.
  [[nodiscard]] Dataset map(std::function<Batch(Batch)> function) const;
  /// Loads and maps up to `batches` ahead on another thread; 0 turns that off.
  [[nodiscard]] Dataset prefetch(int batches = 2) const;
  /// The first `count` samples, or all if there are fewer.
  [[nodiscard]] Dataset take(Index count) const;
  /// All but the first `count` samples.
  [[nodiscard]] Dataset skip(Index count) const;
  /// The first floor(n * (1 - fraction)) samples, and the rest. Neither part may be empty.
  [[nodiscard]] std::pair<Dataset, Dataset> split(double fraction, SplitOptions options = {}) const;
  /// Part `index` of `count` of each batch, for one of several replicas. The first parts take what is left
  /// over, and a part of a small batch may have no samples. Only that part is loaded and mapped, with random
  /// numbers of its own; a stream makes its whole batch.
  [[nodiscard]] Dataset shard(int count, int index) const;

  /// The number of samples, and of batches in an epoch. A stream has neither.
  std::optional<Index> samples() const;
  std::optional<Index> steps() const;
  /// Whether batch() was called, or this is a stream. Otherwise batches have default_batch_size samples.
  bool is_batched() const { return batch_size_ > 0 || open_; }

  /// What the labels stand for, in their order. Empty unless the source knows, as a folder of images does.
  const std::vector<std::string>& class_names() const { return class_names_; }

  /// A pass. Its order, and the random numbers that its functions draw from spool, depend only on the seed
  /// and `number`.
  Epoch epoch(int number = 0, EpochOptions options = {}) const;

 protected:
  /// For a source that names its classes, and has mixed its samples itself if it shuffles.
  Dataset(const Dataset& source, std::vector<std::string> class_names);

 private:
  Dataset() = default;
  void require_samples(const char* method) const;
  Index batch_size() const { return batch_size_ > 0 ? batch_size_ : default_batch_size; }
  Index sample_at(Index position) const;
  Dataset reordered(const Tensor& permutation) const;
  Dataset in_picking_order() const;
  Generator batches(Index first_step) const;

  std::function<Batch(std::span<const Index>)> load_;
  std::function<Generator(int)> open_;
  std::vector<std::function<Batch(Batch)>> maps_;
  std::vector<std::string> class_names_;
  /// The samples are entries [first_, first_ + count_) of `order_`, or those very indices if it is null.
  std::shared_ptr<const std::vector<Index>> order_;
  Index first_ = 0;
  Index count_ = 0;
  Index batch_size_ = 0;
  std::optional<std::uint64_t> seed_;
  int prefetch_ = 0;
  bool shuffle_ = false;
  /// From shuffle() until the first pick. Later picks count in the same order, so parts never overlap.
  bool mix_before_picking_ = false;
  bool drop_remainder_ = false;
};

/// How many of `count` samples stay when `fraction` is split off, as by Dataset::split.
Index split_point(Index count, double fraction);

}  // namespace spool
