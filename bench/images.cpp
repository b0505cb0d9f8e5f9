// spool's side of images.py: bench_images load|train FOLDER SIZE prints images a second and peak megabytes.

#include <chrono>
#include <fstream>

#include "spool/data/image_dataset.hpp"
#include "spool/layers/convolution.hpp"
#include "spool/layers/core.hpp"
#include "spool/layers/pooling.hpp"
#include "spool/models/model.hpp"

using namespace spool::layers;

namespace {

void train(const spool::ImageDataset& images, spool::Index size) {
  const spool::Sequential model{
      Input({size, size, 3}),
      Rescaling(1.0 / 255),
      Conv2D(16, 3, {.strides = 2, .activation = "relu"}),
      MaxPooling2D(2),
      Conv2D(32, 3, {.activation = "relu"}),
      GlobalAveragePooling2D(),
      Dense(std::ssize(images.class_names()), {.activation = "softmax"}),
  };
  model.compile({.optimizer = "adam", .loss = "sparse_categorical_crossentropy"});
  model.fit(images, {.verbose = 0});
}

/// getrusage would count the parent process's memory too.
long peak_megabytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  long kilobytes = 0;
  status >> kilobytes;
  return kilobytes / 1024;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() != 3) spool::fail("usage: bench_images load|train FOLDER SIZE");
  const spool::Index size = std::stoi(arguments[2]);
  const auto images = spool::image_dataset_from_directory(arguments[1], {.image_size = size});

  const auto start = std::chrono::steady_clock::now();
  if (arguments[0] == "train") {
    train(images, size);
  } else {
    for (spool::Epoch epoch = images.epoch(); epoch.next();) {
    }
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

  fmt::print("{:.0f} {}\n", static_cast<double>(*images.samples()) / time.count(), peak_megabytes());
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
