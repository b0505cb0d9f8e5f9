#include "spool/plots/plots.hpp"

#include <cmath>

#include "spool/autograd/ops/shape.hpp"
#include "spool/data/files/read_file.hpp"
#include "spool/data/image.hpp"
#include "spool/layers/core.hpp"
#include "spool/layers/merging.hpp"
#include "support/check.hpp"
#include "support/scratch.hpp"

using namespace spool;
using namespace spool::layers;
using namespace spool::test;

namespace {

int count(const std::string& text, const std::string& part) {
  int found = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++found;
  return found;
}

Tensor pixel(const Tensor& image, Index y, Index x) { return ops::slice(image, {y, x, 0}, {1, 1, 3}); }

}  // namespace

TEST_CASE("a confusion matrix counts classes, scores and one-hot rows alike") {
  const Tensor labels = tensor({4}, {0, 0, 1, 2}, DType::int32);
  const Tensor scores = tensor({4, 3}, {.8, .1, .1, .1, .2, .7, 0, 1, 0, .2, .5, .3});
  const Tensor expected = tensor({3, 3}, {1, 0, 1, 0, 1, 0, 0, 1, 0});
  CHECK(close(confusion_matrix(labels, scores), expected));
  CHECK(close(confusion_matrix(labels, tensor({4}, {0, 2, 1, 1})), expected));
  CHECK(close(confusion_matrix(scores, labels), ops::transpose(expected)));
  CHECK(close(confusion_matrix(tensor({3, 1}, {0, 1, 1}), tensor({3, 1}, {.2, .5, .9})),
              tensor({2, 2}, {1, 0, 1, 1})));
  CHECK(refuses([&] { confusion_matrix(labels, scores.rows(0, 3)); }, {"(4,)", "(3, 3)"}));
  CHECK(refuses([&] { confusion_matrix(tensor({1}, {-1}), tensor({1}, {0})); }, {"labels", "-1"}));
  CHECK(refuses([&] { confusion_matrix(labels, scores, 2); }, {"3 classes", "2"}));
}

TEST_CASE("class names stay text in the picture") {
  const ScratchFolder folder;
  const Tensor labels = tensor({4}, {0, 0, 0, 1});
  plot_confusion_matrix(labels, tensor({4}, {0, 0, 1, 1}), folder / "a.svg", {{"<b>R&D", "é\1\xFF"}});
  const std::string svg = read_file(folder / "a.svg");
  CHECK(count(svg, ">&#60;b&#62;R&#38;D<") == 2);
  CHECK(count(svg, ">&#233;&#65533;&#65533;<") == 2);
  CHECK(count(svg, "75.00% right of 4") == 1);
  CHECK(count(svg, ">66.7%<") == 1);
  CHECK(refuses([&] { plot_confusion_matrix(labels, labels, folder / "a.png"); }, {"a.png", ".svg"}));
}

TEST_CASE("curves have a panel for each figure, whatever the values") {
  const ScratchFolder folder;
  History history;
  CHECK(refuses([&] { plot_history(history, folder / "a.svg"); }, {"no epochs"}));
  for (int epoch = 0; epoch < 3; ++epoch) {
    history.append(epoch, "loss", epoch == 1 ? NAN : 0.5 / (epoch + 1));
    history.append(epoch, "flat", 0);
    history.append(epoch, "lost", INFINITY);
  }
  history.append(2, "val_loss", 0.25);
  plot_history(history, folder / "a.svg");
  const std::string svg = read_file(folder / "a.svg");
  CHECK(count(svg, ">epoch<") == 3);
  CHECK(count(svg, ">training 0.1667<") == 1);
  CHECK(count(svg, ">validation 0.2500<") == 1);
  CHECK(count(svg, "nan") + count(svg, "inf") == 0);
}

TEST_CASE("a model's graph shows each layer and connection") {
  const ScratchFolder folder;
  const Input x({40});
  const SymbolicTensor hidden = Dense(40, {.activation = "relu", .name = "inner"})(x);
  plot_model(Model(x, Add()({x, hidden}), {.name = "skip"}), folder / "a.svg");
  const std::string svg = read_file(folder / "a.svg");
  for (const char* text : {">skip: 1,640 parameters<", ">Dense, relu<", ">inner<", ">1,640<", ">Add<"})
    CHECK(count(svg, text) == 1);
  CHECK(count(svg, ">(None, 40)<") == 3);
  CHECK(count(svg, "<path") == 3);
}

TEST_CASE("feature maps and filters become tiles") {
  const ScratchFolder folder;
  plot_feature_maps(tensor({1, 1, 2, 2}, {2, 0, -2, NAN}), folder / "maps.png", {.tile_size = 20});
  const Tensor maps = load_image(folder / "maps.png");
  CHECK(maps.shape() == Shape{10 + 2 * 4, 2 * 20 + 3 * 4, 3});
  CHECK(close(pixel(maps, 5, 5), {24, 96, 176}));
  CHECK(close(pixel(maps, 5, 15), {224, 112, 24}));
  CHECK(close(pixel(maps, 5, 30), {255, 255, 255}));
  CHECK(close(pixel(maps, 5, 40), {0, 0, 0}));

  plot_filters(tensor({1, 1, 3, 1}, {1, -1, -1}), folder / "red.png");
  CHECK(close(pixel(load_image(folder / "red.png"), 9, 9), {255, 0, 0}));
  plot_filters(noise({5, 5, 2, 7}, 1), folder / "pairs.png", {.tile_size = 5});
  CHECK(load_image(folder / "pairs.png").shape() == Shape{2 * 9 + 4, 7 * 9 + 4, 3});
  CHECK(refuses(
      [&] {
        plot_feature_maps(noise({2, 4, 4, 1}, 1), folder / "b.png");
      },
      {"(2, 4, 4, 1)", "one sample"}));
}
