// A host program that reaches spool only through the C functions of a shared library, and prints nothing. The
// library, in plugin/, loads a model from memory, trains it on a worker thread until it is cancelled, and
// predicts from the host's own buffer. --verbose shows its log.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <memory>
#include <random>
#include <string_view>
#include <thread>
#include <vector>

#include "plugin/classifier.h"

namespace {

constexpr std::size_t side = classifier_side;

struct Samples {
  std::vector<float> images;
  std::vector<std::int64_t> labels;
};

/// Noisy images of a line, which runs across in class 0 and down in class 1.
Samples make_samples(std::size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> noise(0, 0.1F);
  Samples samples;
  for (std::size_t i = 0; i < count; ++i) {
    const bool runs_down = i % 2 == 1;
    const std::size_t line = 1 + random() % (side - 2);
    for (std::size_t pixel = 0; pixel < side * side; ++pixel)
      samples.images.push_back(((runs_down ? pixel % side : pixel / side) == line ? 1.0F : 0.0F) +
                               noise(random));
    samples.labels.push_back(runs_down ? 1 : 0);
  }
  return samples;
}

int report(const char* failure) {
  std::fprintf(stderr, "embed: %s. --verbose shows the log\n", failure);
  return 1;
}

}  // namespace

int main(int argc, char** argv) {
  const auto has = [&](std::string_view option) {
    return std::find(argv, argv + argc, option) != argv + argc;
  };
  if (has("--help")) return std::puts("Usage: embed [--verbose]") < 0 ? 1 : 0;
  if (has("--verbose")) classifier_set_log([](const char* message) { std::printf("log: %s\n", message); });

  std::size_t size = 0;
  const void* bytes = classifier_untrained(&size);
  const std::unique_ptr<Classifier, void (*)(Classifier*)> classifier(classifier_open(bytes, size),
                                                                      classifier_close);
  if (!classifier) return report("the model does not open");

  const Samples train = make_samples(512, 1);
  if (classifier_train(classifier.get(), train.images.data(), train.labels.data(), train.labels.size()) != 0)
    return report("training does not start");
  for (int epochs = 0; epochs >= 0 && epochs < 10; epochs = classifier_epochs(classifier.get()))
    std::this_thread::sleep_for(std::chrono::milliseconds(5));  // a host would go on with its own work
  if (classifier_cancel(classifier.get()) != 0) return report("training has failed");

  const Samples test = make_samples(100, 2);
  std::vector<float> probabilities(test.labels.size() * classifier_classes);
  if (classifier_predict(classifier.get(), test.images.data(), test.labels.size(), probabilities.data()) != 0)
    return report("prediction has failed");
  int right = 0;
  for (std::size_t i = 0; i < test.labels.size(); ++i)
    right += probabilities[i * classifier_classes + static_cast<std::size_t>(test.labels[i])] > 0.5 ? 1 : 0;
  if (has("--verbose")) std::printf("%d of 100 new images are classified rightly\n", right);
  return right >= 90 ? 0 : report("the model has not learned");
}
