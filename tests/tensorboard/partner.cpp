// Writes logs into a folder for check.py, and beside them the figures and weights that they should hold.

#include "spool/data/npy.hpp"
#include "spool/io/tensorboard/tensorboard.hpp"
#include "spool/layers/convolution.hpp"
#include "spool/layers/core.hpp"
#include "spool/layers/reshaping.hpp"
#include "spool/models/model.hpp"

using namespace spool;
using namespace spool::layers;

int main(int count, char** arguments) {
  if (count != 2) return 2;
  const std::filesystem::path folder = arguments[1];

  const Sequential model{Input({5, 5, 2}, {.name = "pixels"}), Conv2D(4, 3, {.name = "conv"}),
                         Flatten({.name = "flat"}), Dense(3, {.name = "dense"})};
  model.compile({.optimizer = optim::SGD(0.01), .loss = "mse", .metrics = {"mae"}});
  const callbacks::TensorBoardOptions all{
      .histogram_freq = 2, .write_images = true, .write_steps_per_second = true, .update_freq = 2};
  const History history = model.fit(random::normal({20, 5, 5, 2}), random::normal({20, 3}),
                                    {.batch_size = 4,
                                     .epochs = 3,
                                     .verbose = 0,
                                     .callbacks = {callbacks::TensorBoard(folder, all)},
                                     .validation_split = 0.2});
  NamedArrays expected;
  for (const std::string& name : history.names()) expected.emplace_back(name, Tensor({3}, history[name]));
  for (const auto& [path, weight] : model.named_weights()) expected.emplace_back(path, weight.value());
  save_npz(folder / "expected.npz", expected);

  SummaryWriter own(folder / "own");
  own.scalar("größe", -1.5, Index{1} << 40);
  own.histogram("equal", Tensor({4}, std::vector<float>{2, 2, NAN, INFINITY}), 0);
  own.image("dots", Tensor({1, 2, 3}, std::vector<std::uint8_t>{1, 2, 3, 4, 5, 6}), 7);
}
