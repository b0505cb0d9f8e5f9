#include "spool/data/dataset.hpp"

#include <cmath>

#include "spool/autograd/seed_scope.hpp"
#include "spool/data/prefetch.hpp"
#include "spool/kernels/layout.hpp"

namespace spool {
namespace {

/// Pointers to all the tensors of a Batch, const or not.
template <class AnyBatch>
auto tensors_of(AnyBatch& batch) {
  std::vector<decltype(&batch.sample_weight)> tensors;
  tensors.reserve(batch.x.size() + batch.y.size() + 1);
  for (auto& input : batch.x) tensors.push_back(&input);
  for (auto& target : batch.y) tensors.push_back(&target);
  if (batch.sample_weight.defined()) tensors.push_back(&batch.sample_weight);
  return tensors;
}

void copy_to_row(Tensor& batch, Index row, std::span<const std::byte> sample) {
  std::copy(sample.begin(), sample.end(), batch.mutable_bytes().begin() + row * std::ssize(sample));
}

Tensor gather(const Tensor& all, std::span<const Index> indices) {
  const auto skips = [](Index a, Index b) { return b != a + 1; };
  if (std::adjacent_find(indices.begin(), indices.end(), skips) == indices.end()) {
    return all.rows(indices.front(), std::ssize(indices));
  }
  const Tensor rows({std::ssize(indices)}, std::vector<std::int32_t>(indices.begin(), indices.end()));
  return kernels::gather("Dataset", all, rows, 0);
}

Batch stack_samples(const std::function<Batch(Index)>& make_sample, std::span<const Index> indices) {
  Batch batch;
  for (Index row = 0; const Index index : indices) {
    const Batch sample = make_sample(index);
    if (row == 0) batch = sample;
    const auto parts = tensors_of(sample);
    const auto stacks = tensors_of(batch);
    if (parts.size() != stacks.size() || sample.x.size() != batch.x.size() ||
        sample.y.size() != batch.y.size()) {
      fail("Dataset: samples {} and {} differ in their number of tensors", indices.front(), index);
    }
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Tensor& part = *parts[i];
      Tensor& stack = *stacks[i];
      if (!part.defined()) fail("Dataset: sample {} has an undefined tensor", index);
      if (row == 0) stack = Tensor::uninitialized(Shape{std::ssize(indices)} + part.shape(), part.dtype());
      if (part.dtype() != stack.dtype() || part.shape() != stack.shape().slice(1)) {
        fail(
            "Dataset: sample {} is {} {}, but sample {} of the same batch is {} {}; resize them, or use "
            "batch(1)",
            index, part.dtype(), part.shape(), indices.front(), stack.dtype(), stack.shape().slice(1));
      }
      copy_to_row(stack, row, part.to("cpu").bytes());
    }
    ++row;
  }
  return batch;
}

/// An epoch's draws are numbered from here: the shuffle, opening a stream, then one for each step.
random::Seed draw_of(std::uint64_t seed, int epoch, Index draw) {
  constexpr std::uint64_t beyond_generators = std::uint64_t{1}
                                              << 63;  // which count from 0 with the same seed
  return {seed,
          beyond_generators + (static_cast<std::uint64_t>(epoch) << 40) + static_cast<std::uint64_t>(draw)};
}

}  // namespace

Index Batch::size() const {
  if (x.empty()) fail("Dataset: a batch needs at least one input, x");
  for (const Tensor* tensor : tensors_of(*this)) {
    if (!tensor->defined()) fail("Dataset: a batch holds an undefined tensor");
    if (tensor->rank() == 0) fail("Dataset: the first axis counts the samples; received a scalar");
    if (tensor->shape()[0] != x.front().shape()[0]) {
      fail(
          "Dataset: inputs, targets and weights must have the same number of samples; received the shapes {} "
          "and {}",
          x.front().shape(), tensor->shape());
    }
  }
  return x.front().shape()[0];
}

Dataset::Dataset(const Dataset& source, std::vector<std::string> class_names) : Dataset(source) {
  class_names_ = std::move(class_names);
  mix_before_picking_ = false;
}

Dataset Dataset::from_tensors(const Tensor& x, const Tensor& y, const Tensor& sample_weight) {
  return from_batch({{x}, y.defined() ? std::vector{y} : std::vector<Tensor>{}, sample_weight});
}

Dataset Dataset::from_batch(Batch all) {
  const Index count = all.size();
  if (count > INT32_MAX) fail("Dataset: tensors may hold at most {} samples; received {}", INT32_MAX, count);
  return from_loader(count, [all = std::move(all)](std::span<const Index> indices) {
    Batch batch = all;
    for (Tensor* tensor : tensors_of(batch)) *tensor = gather(*tensor, indices);
    return batch;
  });
}

Dataset Dataset::from_function(Index count, std::function<Batch(Index)> sample) {
  return from_loader(count, std::bind_front(stack_samples, std::move(sample)));
}

Dataset Dataset::from_loader(Index count, std::function<Batch(std::span<const Index>)> load) {
  if (count < 0) fail("Dataset: the number of samples cannot be negative; received {}", count);
  Dataset dataset;
  dataset.load_ = std::move(load);
  dataset.count_ = count;
  return dataset;
}

Dataset Dataset::from_generator(std::function<Generator(int)> open) {
  Dataset dataset;
  dataset.open_ = std::move(open);
  return dataset;
}

Dataset Dataset::shuffle(std::optional<std::uint64_t> seed) const {
  require_samples("shuffle");
  Dataset result = *this;
  result.shuffle_ = true;
  result.mix_before_picking_ = true;
  result.seed_ = seed;
  return result;
}

Dataset Dataset::batch(Index batch_size, BatchOptions options) const {
  require_samples("batch");
  if (batch_size < 1) fail("Dataset::batch: batch_size must be at least 1; received {}", batch_size);
  Dataset result = *this;
  result.batch_size_ = std::min(batch_size, max_elements);
  result.drop_remainder_ = options.drop_remainder;
  return result;
}

Dataset Dataset::map(std::function<Batch(Batch)> function) const {
  Dataset result = *this;
  result.maps_.push_back(std::move(function));
  return result;
}

Dataset Dataset::prefetch(int batches) const {
  if (batches < 0) fail("Dataset::prefetch: the number of batches cannot be negative; received {}", batches);
  Dataset result = *this;
  result.prefetch_ = batches;
  return result;
}

Dataset Dataset::take(Index count) const {
  require_samples("take");
  if (count < 0) fail("Dataset: cannot take or skip {} samples", count);
  Dataset result = in_picking_order();
  result.count_ = std::min(count, count_);
  return result;
}

Dataset Dataset::skip(Index count) const {
  require_samples("skip");
  Dataset result = in_picking_order();
  const Index skipped = result.take(count).count_;
  result.first_ += skipped;
  result.count_ -= skipped;
  return result;
}

std::pair<Dataset, Dataset> Dataset::split(double fraction, SplitOptions options) const {
  require_samples("split");
  const Index kept = split_point(count_, fraction);
  const Dataset source =
      options.shuffle ? reordered(random::permutation(count_, options.seed)) : in_picking_order();
  return {source.take(kept), source.skip(kept)};
}

Dataset Dataset::shard(int count, int index) const {
  if (index < 0 || index >= count) fail("Dataset::shard: there is no part {} of {}", index, count);
  if (count == 1) return *this;
  const auto part_of = [=](Index size) {
    return std::pair(size / count * index + std::min<Index>(index, size % count),
                     size / count + (index < size % count ? 1 : 0));
  };
  const auto cut = [](Batch batch, std::pair<Index, Index> part) {
    for (Tensor* tensor : tensors_of(batch)) *tensor = tensor->rows(part.first, part.second);
    return batch;
  };
  if (open_) return map([=](const Batch& batch) { return cut(batch, part_of(batch.size())); });

  Dataset result = *this;
  result.load_ = [=, load = load_, maps = std::exchange(result.maps_, {}),
                  seeds = random::SeedGenerator(index)](std::span<const Index> indices) {
    const random::SeedScope scope(seeds.next());
    const auto [first, size] = part_of(std::ssize(indices));
    // An empty part gets its shapes from one sample, so that no function sees an empty batch.
    Batch batch = load(size > 0 ? std::span(indices.begin() + first, indices.begin() + first + size)
                                : indices.first(1));
    for (const auto& function : maps) batch = function(std::move(batch));
    return size > 0 ? batch : cut(batch, {0, 0});
  };
  return result;
}

std::optional<Index> Dataset::samples() const { return open_ ? std::nullopt : std::optional(count_); }

std::optional<Index> Dataset::steps() const {
  if (open_) return {};
  return drop_remainder_ ? count_ / batch_size() : ceil_div(count_, batch_size());
}

Epoch Dataset::epoch(int number, EpochOptions options) const {
  if (options.first_step < 0)
    fail("Dataset::epoch: first_step cannot be negative; received {}", options.first_step);
  const std::uint64_t seed = seed_.value_or(options.seed.value_or(random::global_generator().state().seed));

  Generator source;
  if (open_) {
    const random::SeedScope scope(draw_of(seed, number, 1));
    source = open_(number);
  } else {
    const Dataset ordered =
        shuffle_ ? reordered(random::permutation(count_, draw_of(seed, number, 0))) : *this;
    source = ordered.batches(options.first_step);
  }

  Generator pass = [source = std::move(source), maps = maps_, seed, number,
                    step = open_ ? 0 : options.first_step]() mutable {
    const random::SeedScope scope(draw_of(seed, number, 2 + step++));
    std::optional<Batch> batch = source();
    for (const auto& function : maps) {
      if (batch) batch = function(std::move(*batch));
    }
    return batch;
  };
  // A stream cannot seek, so the batches before the first step are made and dropped.
  for (Index step = 0; open_ && step < options.first_step; ++step) {
    if (!pass()) return Epoch([] { return std::nullopt; });
  }
  return Epoch(prefetch_ > 0 ? detail::prefetched(std::move(pass), prefetch_) : std::move(pass));
}

void Dataset::require_samples(const char* method) const {
  if (open_) {
    fail(
        "Dataset::{}: a generator makes its own batches, in its own order; use Dataset::from_function, which "
        "reaches samples by index",
        method);
  }
}

Index Dataset::sample_at(Index position) const {
  return order_ ? (*order_)[static_cast<std::size_t>(first_ + position)] : first_ + position;
}

Dataset Dataset::reordered(const Tensor& permutation) const {
  std::vector<Index> order = permutation.to_vector<Index>();
  for (Index& entry : order) entry = sample_at(entry);
  Dataset result = *this;
  result.order_ = std::make_shared<const std::vector<Index>>(std::move(order));
  result.first_ = 0;
  result.mix_before_picking_ = false;
  return result;
}

Dataset Dataset::in_picking_order() const {
  return mix_before_picking_ ? reordered(random::permutation(count_, seed_.value_or(0))) : *this;
}

Generator Dataset::batches(Index first_step) const {
  return [self = *this, step = first_step, indices = std::vector<Index>()]() mutable -> std::optional<Batch> {
    if (step >= self.steps()) return {};
    const Index first = step++ * self.batch_size();
    indices.clear();
    for (Index position = first; position < std::min(first + self.batch_size(), self.count_); ++position) {
      indices.push_back(self.sample_at(position));
    }
    return self.load_(indices);
  };
}

Index split_point(Index count, double fraction) {
  if (!(fraction > 0 && fraction < 1))
    fail("a split's fraction must be between 0 and 1; received {}", fraction);
  const auto kept = static_cast<Index>(std::floor(static_cast<double>(count) * (1 - fraction)));
  if (kept == 0 || kept == count)
    fail("splitting off {} of {} samples leaves one part empty", fraction, count);
  return kept;
}

}  // namespace spool
