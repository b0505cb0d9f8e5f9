// Why pooling: five ways for LeNet to shrink its maps, by size, time and accuracy on shifted images.

#include <ctime>
#include <spool/spool.hpp>

#include "support/example.hpp"

using namespace spool::layers;

namespace {

/// The layers have LeCun's names: C for a convolution and S for subsampling.
spool::Model make_lenet(const std::string& way) {
  const spool::Sequential model{Input({28, 28, 1}), Rescaling(1.0 / 255)};
  const auto add_stage = [&](spool::Index filters, const char* padding, const char* c_name,
                             const char* s_name) {
    model.add(Conv2D(
        filters, 5,
        {.strides = way == "strided" ? 2 : 1, .padding = padding, .activation = "relu", .name = c_name}));
    if (way == "average") model.add(AveragePooling2D(2, {.name = s_name}));
    if (way == "max" || way == "global") model.add(MaxPooling2D(2, {.name = s_name}));
  };
  add_stage(6, "same", "C1", "S2");
  add_stage(16, "valid", "C3", "S4");
  if (way == "global") {
    // Each feature is looked for everywhere, and where it was found is forgotten.
    model.add(Conv2D(120, 3, {.padding = "same", .activation = "relu"}));
    model.add(GlobalMaxPooling2D());
  } else {
    model.add(Flatten());
    model.add(Dense(120, {.activation = "relu"}));
  }
  model.add(Dense(84, {.activation = "relu"}));
  model.add(Dense(10, {.activation = "softmax"}));
  return model;
}

/// The mean over shifts to the left, right, top and bottom. Training saw none.
double accuracy_when_shifted(const spool::Model& model, const spool::datasets::Samples& test, double pixels) {
  const std::vector<spool::ops::image::Affine> shifts{
      {.x0 = pixels}, {.x0 = -pixels}, {.y0 = pixels}, {.y0 = -pixels}};
  double sum = 0;
  for (const auto& shift : shifts) {
    sum += model.evaluate(spool::ops::image::warp(test.x, {shift}), test.y, {.verbose = 0})["accuracy"];
  }
  return sum / 4;
}

void draw_maps(const spool::Model& model, const spool::Tensor& image, const std::filesystem::path& folder) {
  for (const std::string name : {"C1", "S2", "C3", "S4"}) {
    const spool::Model front(model.input(), model.get_layer(name).output());
    spool::plot_feature_maps(front(image), folder / (name + ".png"));
  }
  spool::plot_filters(model.get_layer("C1").get_weights()[0], folder / "C1_filters.png");
}

}  // namespace

int main(int argc, char** argv) try {
  const auto arguments =
      example::parse_arguments(argc, argv, {.summary = "Compares kinds of subsampling.", .epochs = 3});
  const auto [train, test] = example::load_images(arguments);

  fmt::print(
      "| Subsampling | Parameters | CPU seconds an epoch | Test accuracy | Shifted by 1 | By 2 | By 4 |\n");
  fmt::print("|---|--:|--:|--:|--:|--:|--:|\n");
  for (const std::string way : {"none", "strided", "average", "max", "global"}) {
    const spool::Model model = make_lenet(way);
    model.compile({.optimizer = "adam", .loss = "sparse_categorical_crossentropy", .metrics = {"accuracy"}});
    const std::clock_t start = std::clock();
    model.fit(train.x, train.y, {.epochs = arguments.epochs, .verbose = 0});
    const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;

    fmt::print("| {} | {} | {:.1f} | {:.3f} |", way, fmt::group_digits(model.count_params()),
               seconds / arguments.epochs, model.evaluate(test.x, test.y, {.verbose = 0})["accuracy"]);
    for (const double pixels : {1, 2, 4}) fmt::print(" {:.3f} |", accuracy_when_shifted(model, test, pixels));
    fmt::print("\n");
    if (way == "max") draw_maps(model, test.x.rows(0, 1), arguments.output);
  }
  fmt::print("\nThe maps of the network with max pooling are in {}\n", arguments.output.string());
} catch (const std::exception& error) {
  return example::report(error);
}
