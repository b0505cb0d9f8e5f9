// How fit draws on a Dataset.

#include <numeric>
#include <stdexcept>

#include "spool/data/image.hpp"
#include "spool/data/image_dataset.hpp"
#include "support/scratch.hpp"
#include "support/training.hpp"

namespace spool::test {
namespace {

using namespace layers;
using Values = std::vector<double>;

/// Batches of one number: 100 times the pass, plus the place in it.
Dataset stream_of(int length, std::vector<int>& opened) {
  return Dataset::from_generator([length, &opened](int pass) {
    opened.push_back(pass);
    return [=, step = 0]() mutable -> std::optional<Batch> {
      if (step == length) return {};
      return Batch{{column({100.0 * pass + step++})}, {column({0})}};
    };
  });
}

/// The samples that fit trains on. It is interrupted when it has seen `limit` of them.
Values trained_on(const Dataset& data, const FitOptions& options, std::size_t limit = SIZE_MAX) {
  Values seen;
  const Sequential model{Input({1}), Spy([&](const Tensor& x, bool training) {
                           if (seen.size() == limit) throw std::runtime_error("interrupted");
                           if (training) seen.push_back(x.item());
                         }),
                         Dense(1)};
  model.compile({.loss = "mae"});
  if (limit == SIZE_MAX) {
    model.fit(data, options);
  } else {
    CHECK_THROWS(model.fit(data, options));
  }
  return seen;
}

TEST_CASE("under steps_per_epoch a stream starts again only at its end") {
  std::vector<int> opened;
  Values all(100);
  std::iota(all.begin(), all.end(), 0);
  CHECK(trained_on(stream_of(100, opened), {.epochs = 10, .verbose = 0, .steps_per_epoch = 10}) == all);
  CHECK(opened == std::vector{0});

  const Dataset data = stream_of(3, opened).prefetch();
  CHECK(trained_on(data, {.epochs = 4, .verbose = 0, .steps_per_epoch = 2}) ==
        Values{0, 1, 2, 100, 101, 102, 200, 201});
  CHECK(trained_on(data, {.verbose = 0, .steps_per_epoch = 5}) == Values{0, 1, 2, 100, 101});
  CHECK(trained_on(data, {.epochs = 4, .verbose = 0, .initial_epoch = 2, .steps_per_epoch = 2}) ==
        Values{101, 102, 200, 201});
  CHECK(refuses([&] { trained_on(stream_of(0, opened), {.verbose = 0, .steps_per_epoch = 2}); },
                {"no samples"}));
}

TEST_CASE("a stream resumes at the batch where it was interrupted, without reading earlier passes") {
  const Values whole{0, 1, 2, 100, 101, 102, 200, 201};
  for (std::size_t done = 1; done < whole.size(); ++done) {
    INFO(done);
    const ScratchFolder folder;
    std::vector<int> opened;
    const auto run = [&](std::size_t limit) {
      opened.clear();
      const callbacks::BackupAndRestore backup(folder / "backup", {.save_freq = 1});
      return trained_on(stream_of(3, opened).prefetch(),
                        {.epochs = 4, .verbose = 0, .callbacks = {backup}, .steps_per_epoch = 2}, limit);
    };
    Values seen = run(done);
    for (const double sample : run(SIZE_MAX)) seen.push_back(sample);
    CHECK(seen == whole);
    CHECK(opened.front() == static_cast<int>(done - 1) / 3);
  }
}

TEST_CASE("fit refuses validation images whose classes are not the training set's") {
  const ScratchFolder folder;
  const auto images_of = [&](const std::string& set, const std::vector<std::string>& classes) {
    for (const std::string& name : classes) {
      std::filesystem::create_directories(folder / set / name);
      save_image(folder / set / name / "a.png", Tensor::full({2, 2, 3}, 9, DType::uint8));
    }
    return image_dataset_from_directory(folder / set, {.image_size = 2});
  };
  const Dataset training = images_of("training", {"ant", "bee", "cow"});
  const Dataset fewer = images_of("fewer", {"ant", "cow"});
  const Sequential model{Input({2, 2, 3}), Flatten(), Dense(3, {.activation = "softmax"})};
  model.compile({.loss = "sparse_categorical_crossentropy"});
  const auto fit = [&](const Dataset& data, const Dataset& validation) {
    return model.fit(data, {.verbose = 0, .validation_data = validation});
  };
  const auto changed = [](const Dataset& data) {
    return data.shuffle().take(2).batch(1).map(std::identity()).prefetch();
  };

  const std::vector<std::string> parts{R"(["ant", "bee", "cow"])", R"(["ant", "cow"])", "class_names"};
  CHECK(refuses([&] { fit(training, fewer); }, parts));
  CHECK(refuses([&] { fit(changed(training), changed(fewer)); }, parts));
  CHECK(fit(training, changed(training))["val_loss"].size() == 1);
  const Dataset unnamed = Dataset::from_batch(*fewer.epoch().next());
  CHECK(fit(training, unnamed)["val_loss"].size() == 1);
}

}  // namespace
}  // namespace spool::test
