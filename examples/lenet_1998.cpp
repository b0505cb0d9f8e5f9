// LeNet-5 as in LeCun, Bottou, Bengio and Haffner, "Gradient-based learning applied to document recognition"
// (1998), written as layers and a loss of your own. Adam stands in for the paper's second-order method.

#include <spool/spool.hpp>

#include "support/example.hpp"

using namespace spool;
using namespace spool::layers;

namespace {

/// A tanh that is scaled to pass through (1, 1).
class Squash : public LayerBase {
  Tensor call(const Tensor& x, bool /*training*/) const override { return 1.7159 * ops::tanh(x * (2.0 / 3)); }
};

/// S2 and S4: averages 2 x 2 cells, then applies a trainable scale and bias to each map.
class Subsampling : public LayerBase {
 public:
  using LayerBase::LayerBase;

 private:
  void build(const Shape& input) override {
    scale_ = add_weight("scale", {input[-1]}, {.initializer = "ones"});
    bias_ = add_weight("bias", {input[-1]}, {.initializer = "zeros"});
  }
  Tensor call(const Tensor& x, bool /*training*/) const override {
    return ops::average_pool(x, 2) * scale_ + bias_;
  }

  Variable scale_;
  Variable bias_;
};

/// C3: each of its 16 maps (columns) reads only some of the 6 maps before it (rows).
class PartialConv : public LayerBase {
 public:
  using LayerBase::LayerBase;

 private:
  static constexpr std::string_view table =
      "X...XXX..XXXX.XX"
      "XX...XXX..XXXX.X"
      "XXX...XXX..X.XXX"
      ".XXX..XXXX..X.XX"
      "..XXX..XXXX.XX.X"
      "...XXX..XXXX.XXX";

  void build(const Shape& /*input*/) override {
    std::vector<int> cells;
    for (int cell = 0; cell < std::ssize(table); ++cell) {
      if (table[cell] == 'X') cells.push_back(cell);
    }
    const Index connections = std::ssize(cells);
    places_ = ops::one_hot(Tensor({connections}, cells), std::ssize(table), {.dtype = dtype()});
    filters_ = add_weight("filters", {25, connections},
                          {.initializer = initializers::RandomNormal({.stddev = 0.1})});
    bias_ = add_weight("bias", {16}, {.initializer = "zeros"});
  }

  // Only the connections have weights. Each goes to its place in a full kernel, which is zero elsewhere.
  Tensor call(const Tensor& x, bool /*training*/) const override {
    return ops::conv(x, ops::reshape(ops::matmul(filters_, places_), {5, 5, 6, 16})) + bias_;
  }

  Tensor places_;
  Variable filters_;
  Variable bias_;
};

/// The output: how near the 84 inputs are to a fixed 12 x 7 picture of each digit, as minus the squared
/// distance.
class RadialBasis : public LayerBase {
  static constexpr std::string_view digits =
      "..###.. ...##.. .#####. ####### .....#. ####### ..####. ####### .#####. .#####. "
      ".##.##. ..###.. ##...## .....## ....##. ##..... .##.... .....## ##...## ##...## "
      "##...## .####.. .....## ....##. ...###. ##..... ##..... .....## ##...## ##...## "
      "##...## ...##.. .....## ...##.. ..#.##. ##..... ##..... ....##. ##...## ##...## "
      "##...## ...##.. ....##. ..####. .##.##. ######. ##.###. ....##. .##.##. ##..### "
      "##...## ...##.. ...##.. .....## ##..##. .....## ###..## ...##.. ..###.. .###.## "
      "##...## ...##.. ..##... .....## ##..##. .....## ##...## ...##.. .##.##. .....## "
      "##...## ...##.. .##.... .....## ####### .....## ##...## ..##... ##...## .....## "
      "##...## ...##.. ##..... .....## ....##. .....## ##...## ..##... ##...## .....## "
      "##...## ...##.. ##..... ##...## ....##. ##...## ##...## ..##... ##...## ....##. "
      ".##.##. ...##.. ##..... ##...## ....##. ##...## ##...## ..##... ##...## ...##.. "
      "..###.. .###### ####### .#####. ....##. .#####. .#####. ..##... .#####. .###... ";

  void build(const Shape& /*input*/) override {
    std::vector<float> pixels;
    for (const char cell : digits) {
      if (cell != ' ') pixels.push_back(cell == '#' ? 1 : -1);
    }
    const Tensor by_digit = ops::transpose(Tensor({12, 10, 7}, pixels), {1, 0, 2});
    pictures_ = ops::cast(ops::reshape(by_digit, {10, 84}), dtype());
  }
  Tensor call(const Tensor& x, bool /*training*/) const override {
    return -ops::sum(ops::square(ops::expand_dims(x, 1) - pictures_), {.axis = -1});
  }

  Tensor pictures_;
};

/// The paper's mean squared error: the distance to the right digit's picture.
Tensor distance_to_label(const Tensor& labels, const Tensor& nearness) {
  return -ops::take_along_axis(nearness, ops::cast(ops::reshape(labels, {-1, 1}), DType::int32), -1);
}

}  // namespace

int main(int argc, char** argv) try {
  double held_out = 0;
  const auto arguments =
      example::parse_arguments(argc, argv,
                               {.summary = "Trains LeNet-5 as it was published in 1998.",
                                .epochs = 20,
                                .options = {{"--validation-split", &held_out,
                                             "The share to validate on; the test set then stays unseen"}}});
  const auto [train, test] = example::load_images(arguments);

  const Sequential model{
      Input({28, 28, 1}),
      ZeroPadding2D(2),
      Rescaling(1.275 / 255, {.offset = -0.1}),
      Conv2D(6, 5, {.name = "C1"}),
      Squash(),
      Subsampling({.name = "S2"}),
      Squash(),
      PartialConv({.name = "C3"}),
      Squash(),
      Subsampling({.name = "S4"}),
      Squash(),
      Conv2D(120, 5, {.name = "C5"}),
      Squash(),
      Flatten(),
      Dense(84, {.name = "F6"}),
      Squash(),
      RadialBasis(),
  };
  model.summary();

  const double steps = arguments.epochs * (1 - held_out) * static_cast<double>(train.y.size()) / 32;
  model.compile(
      {.optimizer = optim::AdamW({.learning_rate = optim::CosineDecay(0.002, steps), .weight_decay = 0.02}),
       .loss = distance_to_label,
       .metrics = {"accuracy"}});
  model.fit(train.x, train.y, {.batch_size = 32, .epochs = arguments.epochs, .validation_split = held_out});
  if (held_out > 0) return 0;
  fmt::print("test accuracy: {:.4f}\n", model.evaluate(test.x, test.y, {.verbose = 0})["accuracy"]);
} catch (const std::exception& error) {
  return example::report(error);
}
