// Conv3D on an .npz of volumes: is the thing in the noise a ball, a rod or a disc?

#include <spool/spool.hpp>

#include "support/example.hpp"

using namespace spool::layers;
using spool::Tensor;
namespace ops = spool::ops;

namespace {

/// Three shapes of about the same volume, each at a random place and angle.
std::filesystem::path make_sample(const std::filesystem::path& path, int count) {
  const Tensor line = ops::arange(0, 16);
  const auto along = [&](const spool::Shape& shape) {
    return ops::broadcast_to(ops::reshape(line, shape), {16, 16, 16});
  };
  const Tensor voxels = ops::stack({along({16, 1, 1}), along({16, 1}), along({16})}, -1);

  std::vector<Tensor> volumes;
  std::vector<std::int32_t> labels;
  for (int i = 0; i < count; ++i) {
    const Tensor offset = voxels - spool::random::uniform({3}, {.minval = 5, .maxval = 10});
    const Tensor axis = spool::random::normal({3});
    const Tensor lengthwise = ops::square(ops::sum(offset * axis, {.axis = -1})) / ops::sum(axis * axis);
    const Tensor crosswise = ops::sum(offset * offset, {.axis = -1}) - lengthwise;
    const int label = labels.emplace_back(i % 3);
    const double half_length = label == 0 ? 3 : label == 1 ? 7 : 1.2;
    const Tensor inside = lengthwise / (half_length * half_length) + crosswise * half_length / 27 < 1;
    volumes.push_back(ops::cast(inside, "float32") + spool::random::normal({16, 16, 16}, {.stddev = 0.3}));
  }
  spool::save_npz(path, {{"x", ops::stack(volumes)}, {"y", Tensor({count}, labels)}});
  fmt::print("No --data was given, so this made sample volumes: {}\n", path.string());
  return path;
}

}  // namespace

int main(int argc, char** argv) try {
  auto arguments = example::parse_arguments(
      argc, argv,
      {.summary = "Classifies volumes.",
       .epochs = 8,
       .data_help =
           "An .npz file of x, (samples, depth, height, width) with or without channels, and classes y"});
  if (arguments.data.empty())
    arguments.data = make_sample(arguments.output / "sample.npz", arguments.quick ? 30 : 900);

  const spool::NamedArrays arrays = spool::load_npz(arguments.data, {"x", "y"});
  const Tensor volumes = arrays["x"].rank() == 4 ? ops::expand_dims(arrays["x"], -1) : arrays["x"];
  const auto classes = ops::max(arrays["y"]).item<spool::Index>() + 1;
  const auto [train, test] =
      spool::Dataset::from_tensors(volumes, arrays["y"]).batch(16).split(0.2, {.shuffle = true});

  const Normalization standardize;
  standardize.adapt(train.epoch().next()->x[0]);
  const spool::Sequential model{
      Input(volumes.shape().slice(1)),
      standardize,
      Conv3D(8, 3, {.padding = "same", .activation = "relu"}),
      AveragePooling3D(2),
      Conv3D(32, 3, {.padding = "same", .activation = "relu"}),
      GlobalMaxPooling3D(),
      Dense(classes, {.activation = "softmax"}),
  };
  model.summary();
  model.compile({.optimizer = spool::optim::Adam(0.003),
                 .loss = "sparse_categorical_crossentropy",
                 .metrics = {"accuracy"}});
  model.fit(train.shuffle(), {.epochs = arguments.epochs});
  model.save(arguments.output / "volumes.keras");
  fmt::print("test accuracy: {:.4f}\n", model.evaluate(test, {.verbose = 0})["accuracy"]);
} catch (const std::exception& error) {
  return example::report(error);
}
