#include "classifier.h"

#include <atomic>
#include <thread>

#include "spool/spool.hpp"

using namespace spool;

struct Classifier {
  Model model;
  std::atomic<int> epochs = 0;
  std::jthread trainer{};  // last, so that closing stops and joins it first
};

namespace {

constexpr int threads = 2;  // the host needs the other cores

std::atomic<void (*)(const char*)> host_log = nullptr;

void log_message(std::string_view message) {
  if (const auto log = host_log.load()) log(std::string(message).c_str());
}

/// Each call into spool goes through this, since no exception may cross into C or leave a thread.
template <class Action>
int guarded(const Action& action) try {
  const ThreadLimit limit(threads);
  action();
  return 0;
} catch (const std::exception& error) {
  log_message(error.what());
  return -1;
}

Tensor borrow_images(const float* images, std::size_t count) {
  const Shape shape{static_cast<Index>(count), classifier_side, classifier_side, 1};
  return Tensor::borrow(shape, std::span(images, static_cast<std::size_t>(shape.size())));
}

void expect_idle(const Classifier& classifier) {
  if (classifier.trainer.joinable()) fail("the classifier is training; call classifier_cancel first");
}

}  // namespace

void classifier_set_log(void (*log)(const char*)) { host_log = log; }

const void* classifier_untrained(std::size_t* size) {
  const void* start = nullptr;
  guarded([&] {
    static const std::vector<std::byte> bytes = [] {
      using namespace layers;
      const Sequential model{Input({classifier_side, classifier_side, 1}),
                             Conv2D(8, 3, {.activation = "relu"}), GlobalMaxPooling2D(),
                             Dense(classifier_classes, {.activation = "softmax"})};
      model.compile({.optimizer = optim::Adam(0.02), .loss = "sparse_categorical_crossentropy"});
      return model.save_to_memory(".keras");
    }();
    start = bytes.data();
    *size = bytes.size();
  });
  return start;
}

Classifier* classifier_open(const void* bytes, std::size_t size) {
  Classifier* classifier = nullptr;
  guarded([&] {
    set_sink([](Severity /*severity*/, std::string_view message) { log_message(message); });
    classifier = new Classifier{load_model(std::span(static_cast<const std::byte*>(bytes), size))};
  });
  return classifier;
}

void classifier_close(Classifier* classifier) { delete classifier; }

int classifier_train(Classifier* classifier, const float* images, const std::int64_t* labels,
                     std::size_t count) {
  return guarded([&] {
    expect_idle(*classifier);
    const Tensor x = borrow_images(images, count).owned();  // training outlasts this call
    const Tensor y({x.shape()[0]}, std::span(labels, count));
    classifier->epochs = 0;
    classifier->trainer = std::jthread([classifier, x, y](const std::stop_token& stop) {
      callbacks::LambdaCallback counter({.on_epoch_end = [&](int, Logs&) { ++classifier->epochs; }});
      const int status = guarded([&] {
        const History history =
            classifier->model.fit(x, y, {.epochs = 1'000'000, .callbacks = {counter}, .stop_token = stop});
        if (history.cancelled()) log_message("Training was cancelled");
      });
      if (status != 0) classifier->epochs = -1;
    });
  });
}

int classifier_epochs(const Classifier* classifier) { return classifier->epochs; }

int classifier_cancel(Classifier* classifier) {
  classifier->trainer = {};  // requests the stop, and joins
  return classifier->epochs < 0 ? -1 : 0;
}

int classifier_predict(Classifier* classifier, const float* images, std::size_t count, float* probabilities) {
  return guarded([&] {
    expect_idle(*classifier);
    const Tensor y = classifier->model.predict(borrow_images(images, count));
    if (y.shape()[-1] != classifier_classes || y.rank() != 2) fail("the model gives the shape {}", y.shape());
    std::copy_n(y.data<float>(), y.size(), probabilities);
  });
}
