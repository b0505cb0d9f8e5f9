// Which mode a layer runs in: the one given, the one fixed in the graph, its caller's, or its default.

#include "spool/layers/image.hpp"
#include "support/training.hpp"

namespace spool::test {
namespace {

using namespace layers;

/// Calls its member without passing the mode on.
class Wrapper : public LayerBase {
 public:
  explicit Wrapper(const Layer& member) : member_(member) {}
  void build(const Shape& /*input*/) override { add_layer("member", member_); }
  Tensor call(const Tensor& x, bool /*training*/) const override { return member_(x); }

 private:
  Layer member_;
};

/// Moves a row of four pixels one to the right.
Layer shift() { return RandomTranslation({0, 0}, {0.25, 0.25}, {.fill_mode = "constant"}); }

const std::vector<double> in_place{1, 2, 3, 4};
const std::vector<double> shifted{0, 1, 2, 3};
Tensor row() { return tensor({1, 1, 4, 1}, in_place); }

TEST_CASE("a mode that the graph fixes holds in training") {
  const Input inner({1});
  const BatchNormalization norm({.momentum = 0.5, .epsilon = 1e-12});
  const Model base(inner, Dropout(0.5)(norm(inner)));
  const Input x({1});
  const BatchNormalization after({.momentum = 0.5});
  const Model model(x, after(base(x, {.training = false})));
  const Model copy = model.clone();

  for (const Model& each : {model, copy}) {
    each.compile({.optimizer = optim::SGD(0), .loss = "mse"});
    each.train_on_batch(column({2, 6}), column({0, 0}));
    // Gamma, beta, mean and variance. The second norm saw 2 and 6 unchanged.
    CHECK(close(ops::concatenate(each.get_weights()), {1, 0, 0, 1, 1, 0, 2, 2.5}));
  }
}

TEST_CASE("a mode that the graph fixes holds at inference, and the innermost one wins") {
  const Input inner({1, 4, 1});
  const Model always(inner, shift()(inner, {.training = true}));
  const Input x({1, 4, 1});
  CHECK(close(Model(x, always(x, {.training = false})).predict(row(), {.verbose = 0}), shifted));

  const Input z({1});
  const Model measuring(z, BatchNormalization({.epsilon = 1e-12})(Dense(1, {.kernel_initializer = "ones"})(z),
                                                                  {.training = true}));
  CHECK_FALSE(measuring.is_samplewise());
  CHECK(close(measuring.predict(column({2, 6}), {.verbose = 0}), {-1, 1}));
}

TEST_CASE("augmentation acts where no mode is given, unless there are weights") {
  const Sequential augment{Input({1, 4, 1}), Dropout(0.9), Sequential{shift()}};
  CHECK(close(shift()(row()), shifted));
  CHECK(close(shift().clone()(row()), shifted));
  CHECK(close(augment(row()), shifted));
  CHECK(close(Layer(Wrapper(shift()))(row()), shifted));

  CHECK(close(shift()(row(), {.training = false}), in_place));
  CHECK(close(augment(row(), {.training = false}), in_place));
  CHECK(close(augment.predict(row(), {.verbose = 0}), in_place));
  CHECK(close(Sequential{augment, Dense(1, {.kernel_initializer = "ones"})}(row()), in_place));
}

TEST_CASE("a member takes the mode of the layer that calls it") {
  const Sequential model{Input({1, 4, 1}), Wrapper(shift()), Dense(1, {.kernel_initializer = "ones"})};
  CHECK(close(model(row()), in_place));
  CHECK(close(model.predict(row(), {.verbose = 0}), in_place));
  CHECK(close(model(row(), {.training = true}), shifted));

  const Layer norm = Wrapper(BatchNormalization({.epsilon = 1e-12}));
  CHECK(close(norm(column({2, 6})), {2, 6}));
  CHECK(close(norm(column({2, 6}), {.training = true}), {-1, 1}));
}

}  // namespace
}  // namespace spool::test
