// The cases on which frameworks go wrong, on every path by which a model trains or is tested.

#include "spool/layers/activation_layers.hpp"
#include "support/training.hpp"

namespace spool::test {
namespace {

using namespace layers;
using doctest::Approx;
using Values = std::vector<double>;

/// One way to run a case. The samples have size 1 on each axis but the last, so that all ranks give one
/// answer.
struct Path {
  enum Source { tensors, dataset, batches };

  Shape sample(Index channels = 1) const { return Shape::filled(spatial_rank, 1) + Shape{channels}; }
  Tensor samples(const Values& values) const { return tensor(Shape{std::ssize(values)} + sample(), values); }

  /// A convolution or dense layer from one channel to `kernel.size()`, and then `rest`.
  Model model(const Values& kernel, const std::vector<Layer>& rest = {}, bool use_bias = false) const {
    const Index units = std::ssize(kernel);
    const std::array<Layer, 4> linear{
        Dense(units, {.use_bias = use_bias}), Conv1D(units, 1, {.use_bias = use_bias}),
        Conv2D(units, 1, {.use_bias = use_bias}), Conv3D(units, 1, {.use_bias = use_bias})};
    Sequential made{Input(sample()), linear.at(spatial_rank)};
    made.weights()[0].assign(tensor(made.weights()[0].shape(), kernel));
    for (const Layer& layer : rest) made.add(layer);
    made.set_fusion(fused);
    return made;
  }

  History fit(const Model& model, const Tensor& x, const Tensor& y, FitOptions options) const {
    options.verbose = 0;
    options.shuffle = false;
    if (source == tensors) return model.fit(x, y, options);
    return model.fit(Dataset::from_tensors(x, y).prefetch(source == dataset ? 0 : 2), options);
  }

  /// The logs of one epoch.
  Logs train(const Model& model, const Tensor& x, const Tensor& y, Index batch_size = 32) const {
    Logs logs;
    if (source == batches) {
      model.reset_metrics();
      for (const Batch& batch : Dataset::from_tensors(x, y).batch(batch_size).epoch())
        logs = model.train_step(batch);
      return logs;
    }
    const History history = fit(model, x, y, {.batch_size = batch_size});
    for (const std::string& name : history.names()) logs.set(name, history[name][0]);
    return logs;
  }

  Logs test(const Model& model, const Tensor& x, const Tensor& y, Index batch_size = 32) const {
    if (source == batches) return model.test_on_batch(x, y);
    const EvaluateOptions options{.batch_size = batch_size, .verbose = 0};
    return source == tensors ? model.evaluate(x, y, options)
                             : model.evaluate(Dataset::from_tensors(x, y), options);
  }

  int spatial_rank;
  bool fused;
  Source source;
};

void on_every_path(const std::function<void(const Path&)>& check) {
  for (const int spatial_rank : {0, 1, 2, 3}) {
    for (const bool fused : {true, false}) {
      for (const Path::Source source : {Path::tensors, Path::dataset, Path::batches}) {
        INFO("spatial rank ", spatial_rank, ", fused ", fused, ", source ", static_cast<int>(source));
        check({spatial_rank, fused, source});
      }
    }
  }
}

Model with(const Model& model, const losses::Loss& loss, const optim::Optimizer& optimizer = optim::SGD(0)) {
  model.compile({.optimizer = optimizer, .loss = loss, .metrics = {"mae"}});
  return model;
}

Model classifying(const Model& model, const losses::Loss& loss) {
  model.compile({.optimizer = optim::SGD(1), .loss = loss});
  return model;
}

TEST_CASE("batch norm loses no variance to cancellation") {
  on_every_path([](const Path& path) {
    const Model model = with(path.model({1}, {BatchNormalization()}), "mae");
    CHECK(path.train(model, path.samples({9999, 10000, 10001}), path.samples({-1.2238, 0, 1.2238}))["loss"] <
          1e-4);
  });
}

TEST_CASE("batch norm of one sample gives 0, and divides its variance by n") {
  on_every_path([](const Path& path) {
    const Model model = with(path.model({1}, {BatchNormalization()}), "mae");
    CHECK(path.train(model, path.samples({5}), path.samples({0}))["loss"] < 1e-5);
    CHECK(close(model.get_weights()[3], {0.05}));
    CHECK(close(model.get_weights()[4], {0.99}));
  });
}

TEST_CASE("a frozen batch norm uses its statistics and keeps them, as any does in a test") {
  on_every_path([](const Path& path) {
    const Tensor x = path.samples({1, 3});
    const Tensor y = path.samples({0.9995, 2.9985});
    const Model frozen = with(path.model({1}, {BatchNormalization({.trainable = false})}), "mae");
    const std::vector<Tensor> before = frozen.get_weights();
    CHECK(path.train(frozen, x, y)["loss"] < 1e-5);
    frozen.set_trainable(true);
    CHECK(path.test(frozen, x, y)["loss"] < 1e-5);
    CHECK(identical(frozen.get_weights(), before));
  });
}

TEST_CASE("a saturated softmax or sigmoid keeps learning") {
  on_every_path([](const Path& path) {
    const Tensor x = path.samples({1});
    const auto check = [&](const Model& model, const Tensor& y, const Values& after) {
      CHECK(path.test(model, x, y)["loss"] == Approx(50));
      CHECK(path.train(model, x, y)["loss"] == Approx(50));
      CHECK(close(model.get_weights()[0], after));
    };
    for (const Layer& softmax : {Layer(Softmax()), Layer(Activation("softmax"))})
      check(classifying(path.model({0, 50}, {softmax}), "sparse_categorical_crossentropy"), x * 0, {1, 49});
    const Model deeper = path.model({0, 50}, {Dense(2, {.activation = "softmax", .use_bias = false})});
    deeper.weights()[1].assign(tensor({2, 2}, {1, 0, 0, 1}));
    check(classifying(deeper, "categorical_crossentropy"), tensor(Shape{1} + path.sample(2), {1, 0}),
          {1, 49});
    check(classifying(path.model({50}, {Activation("sigmoid")}), "binary_crossentropy"), x * 0, {49});
  });
}

TEST_CASE("labels do not broadcast") {
  on_every_path([](const Path& path) {
    const Tensor x = path.samples({1, 2, 3});
    const Tensor bare = ops::squeeze(x, -1);
    const Model model = with(path.model({1}), "mse");
    for (const Logs& logs : {path.train(model, x, bare), path.test(model, x, bare)})
      CHECK(logs["loss"] + logs["mae"] == 0);

    const Model pair = with(path.model({1, 1}), "mse");
    for (const Tensor& y : {x, bare}) {
      CHECK(refuses([&] { path.train(pair, x, y); }, {"shape", to_string(y.shape())}));
      CHECK(refuses([&] { path.test(pair, x, y); }, {"shape", to_string(y.shape())}));
    }
  });
}

TEST_CASE("a bad label is an error with its row and value, before any weight changes") {
  on_every_path([](const Path& path) {
    const Model model = classifying(path.model({1, 2, 3}, {BatchNormalization(), Softmax()}),
                                    "sparse_categorical_crossentropy");
    const std::vector<Tensor> before = state_of(model);
    const Tensor x = path.samples({1, 2});
    for (const double label : {3.0, -1.0, 1.7}) {
      const std::string where = fmt::format("row 1 has {}", label);
      CHECK(refuses([&] { path.train(model, x, path.samples({0, label})); }, {where}));
      CHECK(refuses([&] { path.test(model, x, path.samples({0, label})); }, {where}));
    }
    CHECK(identical(state_of(model), before));
  });
}

TEST_CASE("the last batch weighs as its size") {
  on_every_path([](const Path& path) {
    const Model model = with(path.model({1}), "mse");
    const Tensor x = path.samples({1, 1, 4});
    const Tensor y = x * 0;
    for (const Logs& logs : {path.train(model, x, y, 2), path.test(model, x, y, 2)}) {
      CHECK(logs["loss"] == Approx(6));
      CHECK(logs["mae"] == Approx(2));
    }
    CHECK(series_is(path.fit(model, x, y, {.batch_size = 2, .validation_data = {x, y}})["val_loss"], {6}));
  });
}

TEST_CASE("of ten rows and a split of 0.25, the last three validate, whatever the shuffle") {
  on_every_path([](const Path& path) {
    const Model model = with(path.model({1}), "mae");
    const Tensor x = path.samples({0, 1, 2, 3, 4, 5, 6, 7, 8, 9});
    const auto [training, validation] = Dataset::from_tensors(x, x * 0).split(0.25);
    const History history =
        path.source == Path::tensors
            ? model.fit(x, x * 0, {.epochs = 2, .verbose = 0, .validation_split = 0.25})
            : model.fit(training.shuffle(), {.epochs = 2, .verbose = 0, .validation_data = validation});
    CHECK(series_is(history["loss"], {3, 3}));
    CHECK(series_is(history["val_loss"], {8, 8}));
  });
}

TEST_CASE("class_weight weighs training alone, and only classes that exist") {
  on_every_path([](const Path& path) {
    const Model model = with(path.model({1}), "mse");
    const Tensor x = path.samples({1, 3});
    const Tensor y = path.samples({0, 1});
    const History history =
        path.fit(model, x, y, {.validation_data = {x, y}, .class_weight = {{0, 1}, {1, 3}}});
    CHECK(series_is(history["loss"], {6.5}));
    CHECK(series_is(history["val_loss"], {2.5}));
    CHECK(model.train_on_batch(x, y, {.class_weight = {{1, 3}}})["loss"] == Approx(6.5));
    CHECK(refuses([&] { path.fit(model, x, y, {.class_weight = {{2, 1}}}); }, {"no class 2"}));
    CHECK(refuses([&] { model.train_on_batch(x, y, {.class_weight = {{2, 1}}}); }, {"no class 2"}));
  });
}

TEST_CASE("EarlyStopping restores a first epoch that stays the best, and starts afresh") {
  on_every_path([](const Path& path) {
    // Each epoch halves the weight's distance to 1, while validation wants 0.
    const Model model = with(path.model({0}), "mse", optim::SGD(0.25));
    const Tensor one = path.samples({1});
    callbacks::EarlyStopping stopping({.patience = 5, .restore_best_weights = true});
    for (const double best : {0.5, 0.75}) {
      path.fit(model, one, one, {.epochs = 3, .callbacks = {stopping}, .validation_data = {one, one * 0}});
      CHECK(close(model.get_weights()[0], {best}));
    }
  });
}

TEST_CASE("the optimizer's state survives either kind of file") {
  const ScratchFolder folder;
  on_every_path([&](const Path& path) {
    const Tensor one = path.samples({1});
    const Model model = with(path.model({0}), "mse", optim::Adam(0.1));
    for (int step = 0; step < 2; ++step) path.train(model, one, one);
    model.save(folder / "line.keras");
    model.save_weights(folder / "line.weights.h5");
    const Model twin = with(path.model({7}), "mse", optim::Adam(0.1));
    twin.load_weights(folder / "line.weights.h5");
    for (const Model& loaded : {load_model(folder / "line.keras"), twin}) {
      path.train(loaded, one, one);
      CHECK(close(loaded.get_weights()[0], {0.298411}, 2e-6));
    }
  });
}

TEST_CASE("kinks have the slopes that Keras gives them") {
  on_every_path([](const Path& path) {
    const auto slope = [&](double x, const std::vector<Layer>& layers, const losses::Loss& loss) {
      const Model model = classifying(path.model({1}, layers, true), loss);
      path.train(model, path.samples({x}), path.samples({0}));
      return -model.get_weights()[1].item();
    };
    const losses::Loss output = [](const Tensor& /*y_true*/, const Tensor& y_pred) { return y_pred; };
    CHECK(slope(0, {ReLU()}, output) == 0);
    for (const Layer& relu6 : {Layer(Activation("relu6")), Layer(ReLU({.max_value = 6}))}) {
      CHECK(slope(0, {relu6}, output) == 0);
      CHECK(slope(3, {relu6}, output) == 1);
      CHECK(slope(6, {relu6}, output) == 0);
    }
    CHECK(slope(0, {}, "mae") == 0);
    CHECK(slope(0, {}, [](const Tensor& /*y_true*/, const Tensor& y_pred) {
            return ops::maximum(y_pred, 0);
          }) == 0.5);
  });
}

}  // namespace
}  // namespace spool::test
