// Compiled with -fno-rtti, as a user's program may be. Its classes then meet a library that has RTTI.

#include <doctest/doctest.h>

#include "spool/spool.hpp"
#include "support/training.hpp"

using namespace spool;
using namespace spool::test;

static_assert(!detail::has_rtti);

namespace product {

struct Scale : LayerBase {
  void build(const Shape& input) override { weight = add_weight("scale", {input[-1]}, {"ones"}); }
  Tensor call(const Tensor& x, bool /*training*/) const override { return x * weight * gain; }
  void fields(Fields& field) override { field("gain", gain); }
  Variable weight;
  double gain = 1;
};

template <int>
struct Tagged : Scale {};

struct Refusal : Error {
  using Error::Error;
};

struct Refusing : LayerBase {
  Tensor call(const Tensor& /*x*/, bool training) const override {
    if (training) throw Refusal("mine");
    throw Error("plain");
  }
  Shape output_shape(const Shape& input) const override { return input; }
};

struct Epochs : Callback {
  void on_epoch_begin(int epoch) override {
    if (epoch == fails_at) throw Refusal("stop");
  }
  void on_epoch_end(int /*epoch*/, Logs& /*logs*/) override { ++count; }
  void list_state(SavedState& state) override { state("count", count); }
  int fails_at = -1;
  Index count = 0;
};

}  // namespace product

TEST_CASE("a layer has its class's name, and as() finds that class and its bases") {
  const Layer layer = product::Tagged<1>();
  CHECK(layer.class_name() == "Tagged");
  CHECK(layer.as<product::Tagged<1>>() == &layer.base());
  CHECK(layer.as<product::Scale>() == &layer.base());
  CHECK(layer.as<product::Tagged<2>>() == nullptr);
  CHECK(layer.clone().as<product::Tagged<1>>() != nullptr);
  CHECK(layers::Dense(2).as<product::Scale>() == nullptr);
}

TEST_CASE("a registered layer is saved and loaded") {
  register_layer<product::Scale>("Product>Gain");
  const Sequential model{layers::Input({2}), product::Scale()};
  model.layers().back().as<product::Scale>()->gain = 3;
  const ScratchFolder folder;
  model.save(folder / "model.keras");
  const Model loaded = load_model(folder / "model.keras");
  CHECK(loaded.layers().back().class_name() == "Gain");
  CHECK(close(loaded.predict(tensor({1, 2}, {1, 2})), {3, 6}));
}

TEST_CASE("a plain error gets its layer's name, and a derived one reaches its handler") {
  const Layer layer = product::Refusing();
  const Tensor x = tensor({1, 1}, {1});
  CHECK(refuses([&] { layer(x); }, {"Refusing", "plain"}));
  CHECK_THROWS_WITH_AS(layer(x, {.training = true}), "mine", product::Refusal);
}

TEST_CASE("a callback's state is kept under its class's name") {
  const ScratchFolder folder;
  const auto train = [&](product::Epochs& epochs) {
    const Sequential model{layers::Input({1}), product::Scale()};
    model.compile({.optimizer = "sgd", .loss = "mse"});
    model.fit(tensor({1, 1}, {1}), tensor({1, 1}, {2}),
              {.epochs = 3, .verbose = 0, .callbacks = {epochs, callbacks::BackupAndRestore(folder.path())}});
  };
  product::Epochs first;
  first.fails_at = 2;
  CHECK_THROWS_AS(train(first), product::Refusal);
  CHECK(load_npz(folder / "backup.npz").contains("callbacks.Epochs.0.count"));
  product::Epochs second;
  train(second);
  CHECK(second.count == 3);
}
