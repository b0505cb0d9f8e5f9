// Fine-tunes a .keras model on a small folder of images, and compares that with starting from scratch.

#include <spool/spool.hpp>

#include "support/example.hpp"

using namespace spool::layers;
using spool::Index;
using spool::Model;
namespace fs = std::filesystem;

namespace {

void train(const Model& model, const spool::Dataset& data, double learning_rate, int epochs) {
  model.compile({.optimizer = spool::optim::Adam(learning_rate),
                 .loss = "sparse_categorical_crossentropy",
                 .metrics = {"accuracy"}});
  model.fit(data, {.epochs = epochs, .verbose = 0});
}

// The sample base learns from the first half of Fashion-MNIST, and the sample folder comes from the second.

fs::path make_base(const fs::path& path, const spool::datasets::Samples& fashion, bool quick) {
  fmt::print("No --model was given, so this trains one on ten kinds of clothes: {}\n", path.string());
  const spool::Sequential base{Input({28, 28, 1}), Rescaling(1.0 / 255)};
  for (const Index filters : {16, 32, 64}) {
    base.add(Conv2D(filters, 3, {.padding = "same", .activation = "relu"}));
    base.add(MaxPooling2D(2));
  }
  base.add(GlobalAveragePooling2D());
  base.add(Dense(10, {.activation = "softmax"}));
  train(base, spool::Dataset::from_tensors(fashion.x, fashion.y).take(quick ? 100 : 30'000).shuffle(), 2e-3,
        3);
  base.save(path);
  return path;
}

fs::path make_folder(const fs::path& folder, const spool::datasets::Samples& fashion, bool quick) {
  fmt::print("No --data was given, so this saves other pictures of five kinds that look alike: {}\n",
             folder.string());
  const std::vector<std::string> names = example::class_names({});
  for (Index row = 30'000, left = quick ? 100 : 1000; left > 0; ++row) {
    const std::string& kind = names[fashion.y.data<std::int32_t>()[row]];
    if (kind != "T-shirt" && kind != "Shirt" && kind != "Pullover" && kind != "Coat" && kind != "Dress")
      continue;
    fs::create_directories(folder / kind);
    spool::save_image(folder / kind / fmt::format("{}.png", row), fashion.x.rows(row, 1).view({28, 28}));
    --left;
  }
  return folder;
}

/// The model up to its last feature maps, without the head that knew the old classes.
Model without_head(const Model& model) {
  spool::SymbolicTensor maps = model.output();
  while (maps.rank() != 4) maps = maps.call().inputs.at(0);
  return {model.input(), maps};
}

Model with_new_head(const Model& base, const spool::Shape& image_shape, const Rescaling& rescale,
                    Index classes) {
  const Input image(image_shape);
  return {image, Dense(classes, {.activation = "softmax"})(GlobalAveragePooling2D()(base(rescale(image))))};
}

}  // namespace

int main(int argc, char** argv) try {
  std::string base_path;
  double test_share = 0;
  double scale = 1;
  double offset = 0;
  auto arguments = example::parse_arguments(
      argc, argv,
      {.summary = "Fine-tunes a model.",
       .epochs = 20,
       .data_help = "A folder with a folder of images for each class",
       .options = {{"--model", &base_path, "The .keras file to start from"},
                   {"--test-share", &test_share,
                    "The images to test on; by default 0.2, or 0.95 of the sample folder"},
                   {"--scale", &scale, "What the model wants pixels of 0 to 255 multiplied by"},
                   {"--offset", &offset, "What it then wants added"}}});
  if (test_share == 0) test_share = arguments.data.empty() ? 0.95 : 0.2;
  if (base_path.empty() || arguments.data.empty()) {
    const spool::datasets::Samples fashion = spool::datasets::fashion_mnist().train;
    if (base_path.empty()) base_path = make_base(arguments.output / "base.keras", fashion, arguments.quick);
    if (arguments.data.empty())
      arguments.data = make_folder(arguments.output / "images", fashion, arguments.quick);
  }

  const Model base = without_head(spool::load_model(base_path, {.compile = false}));
  spool::Shape shape = base.input_shape().slice(1);
  if (shape[0] == spool::None) shape = {160, 160, shape[2]};
  const auto images = spool::image_dataset_from_directory(
      arguments.data,
      {.color_mode = shape[2] == 1 ? "grayscale" : "rgb", .batch_size = 16, .image_size = shape.slice(0, 2)});
  const auto [few, test] = images.split(test_share);
  const Index classes = std::ssize(images.class_names());
  fmt::print("Training on {} images of {} classes, and testing on {}\n", *few.samples(), classes,
             *test.samples());

  const Rescaling rescale(scale, {.offset = offset});
  const Model scratch = with_new_head(spool::clone_model(base), shape, rescale, classes);
  train(scratch, few, 2e-3, 2 * arguments.epochs);
  fmt::print("from scratch: {:.4f}\n", scratch.evaluate(test, {.verbose = 0})["accuracy"]);

  // The head learns first, or its random weights would spoil the base's. Then all learn, gently.
  const Model tuned = with_new_head(base, shape, rescale, classes);
  base.set_trainable(false);
  train(tuned, few, 3e-2, arguments.epochs);
  fmt::print("new head alone: {:.4f}\n", tuned.evaluate(test, {.verbose = 0})["accuracy"]);
  base.set_trainable(true);
  train(tuned, few, 2e-4, arguments.epochs);
  tuned.save(arguments.output / "tuned.keras");
  fmt::print("test accuracy: {:.4f}\n", tuned.evaluate(test, {.verbose = 0})["accuracy"]);
} catch (const std::exception& error) {
  return example::report(error);
}
