#include "spool/data/dataset.hpp"

#include <atomic>
#include <set>
#include <stdexcept>
#include <thread>

#include "spool/autograd/ops.hpp"
#include "spool/autograd/random.hpp"
#include "spool/data/windows.hpp"
#include "support/check.hpp"

using namespace spool;
using namespace spool::test;

namespace {

using Values = std::vector<double>;

Dataset counting(Index count) { return Dataset::from_tensors(ops::arange(0, static_cast<double>(count))); }

Values inputs_of(Epoch epoch) {
  Values all;
  for (const Batch& batch : epoch) {
    for (const double value : batch.x[0].to_vector()) all.push_back(value);
  }
  return all;
}

Values sorted(Values values) {
  std::sort(values.begin(), values.end());
  return values;
}

/// Batches of one number: 10 * epoch, and the two after it.
Dataset stream() {
  return Dataset::from_generator([](int epoch) {
    return [epoch, step = 0]() mutable -> std::optional<Batch> {
      if (step == 3) return {};
      return Batch{{tensor({1}, {10.0 * epoch + step++})}};
    };
  });
}

}  // namespace

TEST_CASE("batches cover the samples in order, and the last may be short") {
  const Dataset data = counting(7).batch(3);
  CHECK(data.samples() == 7);
  CHECK(data.steps() == 3);
  std::vector<Index> sizes;
  for (const Batch& batch : data.epoch()) sizes.push_back(batch.size());
  CHECK(sizes == std::vector<Index>{3, 3, 1});
  CHECK(inputs_of(data.epoch()) == Values{0, 1, 2, 3, 4, 5, 6});
  CHECK(inputs_of(data.batch(3, {.drop_remainder = true}).epoch()) == Values{0, 1, 2, 3, 4, 5});
  CHECK(counting(65).steps() == 3);
  CHECK(inputs_of(counting(0).shuffle().epoch()).empty());
}

TEST_CASE("shuffling keeps inputs, targets and weights together") {
  const Tensor index = ops::arange(0, 50);
  const Batch all{{index, ops::stack({index, -index}, 1)}, {ops::cast(index, DType::int32)}, index * 2};
  for (const Batch& batch : Dataset::from_batch(all).shuffle().batch(8).epoch()) {
    const Tensor& picked = batch.x[0];
    CHECK(close(batch.x[1], ops::stack({picked, -picked}, 1)));
    CHECK(close(batch.y[0], picked.to_vector()));
    CHECK(close(batch.sample_weight, picked * 2));
  }
}

TEST_CASE("an epoch's order depends on the seed and its number alone") {
  const Dataset data = counting(50).shuffle().batch(8);
  const Values order = inputs_of(data.epoch(3, {.seed = 1}));
  CHECK(sorted(order) == inputs_of(counting(50).epoch()));
  CHECK(order != sorted(order));
  CHECK(order != inputs_of(data.epoch(4, {.seed = 1})));
  CHECK(order != inputs_of(data.epoch(3, {.seed = 2})));
  CHECK(order == inputs_of(data.shuffle(1).epoch(3, {.seed = 2})));
  set_random_seed(1);
  random::uniform({5});
  CHECK(order == inputs_of(data.prefetch().epoch(3)));
}

TEST_CASE("random maps repeat on any thread, and from any step") {
  const random::SeedGenerator own(7);
  const Dataset data = counting(20).shuffle().batch(4).map([&](Batch batch) {
    const Shape shape = batch.x[0].shape();
    batch.x[0] += random::uniform(shape) + random::uniform(shape, {.seed = own.next()});
    return batch;
  });
  set_random_seed(5);
  const Values whole = inputs_of(data.epoch(1));
  CHECK(whole == inputs_of(data.prefetch(3).epoch(1)));
  CHECK(Values(whole.begin() + 8, whole.end()) == inputs_of(data.epoch(1, {.first_step = 2})));
  CHECK(sorted(whole) != sorted(inputs_of(data.epoch(2))));
  CHECK(inputs_of(data.epoch(1, {.first_step = 99})).empty());
}

TEST_CASE("within a batch draws differ, but generators of one seed agree, as an image and its mask need") {
  const random::SeedGenerator image(3);
  const random::SeedGenerator mask(3);
  const auto draws = [&](const Batch& /*batch*/) {
    return Batch{{random::uniform({4}, {.seed = image.next()}), random::uniform({4}, {.seed = mask.next()}),
                  random::uniform({4}, {.seed = image.next()})}};
  };
  const Batch batch = *counting(4).map(draws).epoch().next();
  CHECK(close(batch.x[0], batch.x[1], 0));
  CHECK_FALSE(close(batch.x[0], batch.x[2]));
}

TEST_CASE("a split's parts never mix") {
  const auto [train, validation] = counting(10).split(0.25);
  CHECK(sorted(inputs_of(train.shuffle().epoch(1))) == Values{0, 1, 2, 3, 4, 5, 6});
  CHECK(sorted(inputs_of(validation.epoch(2))) == Values{7, 8, 9});
  CHECK(inputs_of(counting(10).skip(2).take(3).epoch()) == Values{2, 3, 4});

  const auto [first, second] = counting(40).skip(10).split(0.5, {.shuffle = true});
  Values both = inputs_of(first.epoch());
  CHECK(sorted(both) != inputs_of(counting(25).skip(10).epoch()));
  for (const double value : inputs_of(second.shuffle().epoch())) both.push_back(value);
  CHECK(sorted(both) == inputs_of(counting(40).skip(10).epoch()));
}

TEST_CASE("a part of a shuffled Dataset is a fixed random pick") {
  const Dataset data = counting(1000).shuffle().batch(64).prefetch();
  for (const Dataset& part :
       {data.take(100), data.skip(900), data.split(0.1).second, data.split(0.9).first}) {
    const Values first = inputs_of(part.epoch(0, {.seed = 1}));
    const Values later = inputs_of(part.epoch(1, {.seed = 2}));
    CHECK(first != later);
    CHECK(sorted(first) == sorted(later));
    std::set<int> hundreds;
    for (const double sample : first) hundreds.insert(static_cast<int>(sample) / 100);
    CHECK(hundreds.size() == 10);
  }
  const auto pick = [](std::uint64_t seed) {
    return sorted(inputs_of(counting(100).shuffle(seed).take(10).epoch()));
  };
  CHECK(pick(1) == pick(1));
  CHECK(pick(1) != pick(2));
}

TEST_CASE("the parts of a shuffled Dataset hold each sample once") {
  const Dataset data = counting(50).shuffle();
  Values all = inputs_of(data.take(10).epoch());
  set_random_seed(9);
  for (const Dataset& part :
       {data.skip(10).take(15), data.take(30).skip(25), counting(50).shuffle().split(0.4).second}) {
    for (const double sample : inputs_of(part.epoch())) all.push_back(sample);
  }
  CHECK(sorted(all) == inputs_of(counting(50).epoch()));
}

TEST_CASE("a function's samples are made only when their batch is") {
  int calls = 0;
  const auto sample = [&](Index i) {
    ++calls;
    return Batch{{ops::full({2}, static_cast<double>(i))},
                 {ops::full({}, static_cast<double>(i % 2), DType::int32)}};
  };
  const Batch batch = *Dataset::from_function(Index{1} << 35, sample).skip(4).batch(3).epoch().next();
  CHECK(close(batch.x[0], tensor({3, 2}, {4, 4, 5, 5, 6, 6})));
  CHECK(close(batch.y[0], {0, 1, 0}));
  CHECK(calls == 3);
}

TEST_CASE("a stream has no size, and can be mapped, prefetched and resumed") {
  CHECK_FALSE(stream().samples());
  CHECK_FALSE(stream().steps());
  const Dataset negated = stream().map([](const Batch& batch) { return Batch{{-batch.x[0]}}; }).prefetch();
  CHECK(inputs_of(negated.epoch(2)) == Values{-20, -21, -22});
  CHECK(inputs_of(negated.epoch(1, {.first_step = 2})) == Values{-12});
  CHECK(inputs_of(negated.epoch(1, {.first_step = 5})).empty());
  CHECK(refuses([] { return stream().shuffle(); }, {"shuffle", "from_function"}));
}

TEST_CASE("prefetching works on another thread, a bounded way ahead") {
  std::atomic<int> made = 0;
  std::thread::id worker;
  const Dataset data = counting(1000).batch(1).prefetch(2).map([&](Batch batch) {
    worker = std::this_thread::get_id();
    ++made;
    return batch;
  });
  CHECK(data.epoch().next());
  CHECK(made <= 3);
  CHECK(worker != std::this_thread::get_id());
}

TEST_CASE("a worker's exception reaches the caller after the batches before it") {
  const auto sample = [](Index i) {
    if (i == 2) throw std::out_of_range("sensor offline");
    return Batch{{ops::zeros({1})}};
  };
  Epoch epoch = Dataset::from_function(5, sample).batch(1).prefetch(4).epoch();
  CHECK(epoch.next());
  CHECK(epoch.next());
  CHECK_THROWS_WITH_AS(epoch.next(), "sensor offline", std::out_of_range);
}

TEST_CASE("mistakes with a Dataset are named") {
  CHECK(refuses([] { Dataset::from_tensors(ops::zeros({3, 2}), ops::zeros({4})); }, {"(3, 2)", "(4,)"}));
  CHECK(refuses([] { Dataset::from_tensors(ops::zeros({})); }, {"scalar"}));
  CHECK(refuses([] { return counting(3).batch(0); }, {"batch_size", "0"}));
  CHECK(refuses([] { return counting(3).split(1.5); }, {"between 0 and 1", "1.5"}));
  CHECK(refuses([] { return counting(1).split(0.5); }, {"empty"}));
  const Dataset ragged = Dataset::from_function(2, [](Index i) { return Batch{{ops::zeros({i + 1})}}; });
  CHECK(refuses([&] { ragged.epoch().next(); }, {"sample 1", "(2,)", "(1,)", "batch(1)"}));
}

TEST_CASE("shards divide each batch, and no function sees an empty part") {
  const Dataset data = counting(8).batch(7).map([](Batch batch) {
    CHECK(batch.size() > 0);
    return batch;
  });
  CHECK(inputs_of(data.shard(3, 0).epoch()) == Values{0, 1, 2, 7});
  CHECK(inputs_of(data.shard(3, 1).epoch()) == Values{3, 4});
  CHECK(inputs_of(data.shard(3, 2).epoch()) == Values{5, 6});
  CHECK(data.shard(3, 2).epoch(0, {.first_step = 1}).next()->size() == 0);
  CHECK(inputs_of(stream().shard(2, 0).epoch()) == Values{0, 1, 2});
  CHECK(inputs_of(stream().shard(2, 1).epoch()).empty());
  CHECK(refuses([&] { return data.shard(3, 3); }, {"no part 3 of 3"}));
}

TEST_CASE("forecasting windows pair the window at step i with target i") {
  const Tensor series = ops::reshape(ops::arange(0, 10), {10, 1});
  const Batch batch =
      *timeseries_dataset_from_array(series, series * 10, 3, {.sequence_stride = 3, .sampling_rate = 2})
           .epoch()
           .next();
  CHECK(close(batch.x[0], tensor({2, 3, 1}, {0, 2, 4, 3, 5, 7})));
  CHECK(close(batch.y[0], tensor({2, 1}, {0, 30})));
  CHECK(timeseries_dataset_from_array(series, {}, 3).samples() == 8);
  CHECK(timeseries_dataset_from_array(series, series.rows(3, 7), 3).samples() == 7);
  CHECK(refuses([&] { timeseries_dataset_from_array(series, {}, 11); }, {"11 steps", "has 10"}));
}

TEST_CASE("a labelled window never spans two labels") {
  const Tensor series = ops::reshape(ops::arange(0, 9), {9, 1});
  const Tensor labels = tensor({9}, {1, 1, 1, 1, 2, 1, 2, 2, 2}, DType::int32);
  const Batch batch = *labelled_windows(series, labels, 3).epoch().next();
  CHECK(close(batch.x[0], tensor({3, 3, 1}, {0, 1, 2, 1, 2, 3, 6, 7, 8})));
  CHECK(close(batch.y[0], {1, 1, 2}));
  CHECK(refuses([&] { labelled_windows(series, labels, 5); }, {"5 steps", "has 3"}));
}

TEST_CASE("a class that is too brief for any window is named") {
  const Tensor series = ops::zeros({9, 1});
  const Tensor labels = tensor({9}, {1, 1, 1, 1, 1, 7, 7, 7, 1}, DType::int32);
  CHECK(labelled_windows(series, labels, 3).samples() == 4);
  CHECK(refuses([&] { labelled_windows(series, labels, 4); }, {"4 steps", "label 7 has 3"}));
  CHECK(refuses([&] { labelled_windows(series, labels, 3, {.sampling_rate = 2}); }, {"5 steps", "label 7"}));
}
