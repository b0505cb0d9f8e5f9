// Layers of one's own that would train or save wrongly, and those that only look as if they might.

#include <future>
#include <random>

#include "spool/autograd/record.hpp"
#include "spool/layers/base/registry.hpp"
#include "spool/layers/lambda.hpp"
#include "spool/models/network.hpp"
#include "support/training.hpp"

namespace spool::test {
namespace {

using namespace layers;
using Formula = std::function<Tensor(std::span<const Tensor> x, const Variable& weight)>;

/// A formula of its inputs and of one weight, which starts at 1.
class Custom : public LayerBase {
 public:
  explicit Custom(Formula formula) : LayerBase({.name = "custom"}), formula_(std::move(formula)) {}
  void build_all(std::span<const Shape> /*inputs*/) override { weight_ = add_weight("gain", {}, {"ones"}); }
  std::vector<Tensor> call_all(std::span<const Tensor> x, bool /*training*/) const override {
    return {formula_(x, weight_)};
  }

 private:
  Formula formula_;
  Variable weight_;
};

Tensor off_tape(const Tensor& x) { return {x.shape(), x.to_vector<float>()}; }

/// The layer reads "first" and "second", which has a penalty and so a gradient in any case.
Model around(const Formula& formula) {
  const Input x({3});
  const std::vector branches{Dense(3, {.name = "first"})(x),
                             Dense(3, {.kernel_regularizer = "l2", .name = "second"})(x)};
  Model model(x, Dense(1)(Layer(Custom(formula))(branches)));
  model.compile({.optimizer = "sgd", .loss = "mse"});
  return model;
}

void step(const Model& model) { model.train_on_batch(noise({8, 3}, 1), noise({8, 1}, 2)); }

TEST_CASE("a weight that a layer cuts off from the loss is an error that names both") {
  const std::vector<std::pair<const char*, Formula>> cuts{
      {"first/kernel", [](auto x, const Variable& w) { return off_tape(x[0] + x[1]) * w; }},
      {"second/kernel", [](auto x, const Variable& w) { return x[0] * w + off_tape(x[1]); }},
      {"first/kernel",
       [](auto x, const Variable& w) { return ops::cast(x[0] > 0, DType::float32) + x[1] * w; }},
      {"first/kernel", [](auto x, const Variable&) { return ops::cast(x[0] + x[1] > 0, DType::int32); }},
      {"first/kernel", [calls = std::make_shared<int>()](
                           auto x, const Variable& w) { return off_tape(x[0]) + ++*calls + x[1] * w; }},
      {"custom/gain", [](auto x, const Variable& w) { return (x[0] + x[1]) * w.value(); }}};
  for (const auto& [weight, formula] : cuts) {
    const Model model = around(formula);
    const std::vector<Tensor> before = model.get_weights();
    for (int attempt = 0; attempt < 2; ++attempt)
      CHECK(refuses([&] { step(model); }, {weight, R"(Custom "custom")"}));
    CHECK(identical(model.get_weights(), before));
  }
}

TEST_CASE("a loss that computes off the tape is an error, though another output trains") {
  const Input x({3});
  const Model model(x, {Dense(1)(x), Dense(1, {.name = "side"})(x)});
  const losses::Loss lost([](const Tensor& y, const Tensor& p) { return off_tape(ops::square(p - y)); },
                          {.name = "lost"});
  model.compile({.loss = {"mse", lost}});
  CHECK(refuses(
      [&] {
        model.train_on_batch(noise({8, 3}, 1), {noise({8, 1}, 2), noise({8, 1}, 3)});
      },
      {"side/kernel", R"(loss "lost")"}));
}

TEST_CASE("a weight may go without a gradient on purpose") {
  std::mt19937 coin(1);  // NOLINT(cert-msc51-cpp)
  const std::vector<Formula> legal{
      [](auto x, const Variable& w) { return stop_gradient(x[0]) + x[1] * w; },
      [](auto x, const Variable& w) { return stop_gradient(off_tape(x[0])) + x[1] * w; },
      [](auto x, const Variable& w) {
        return x[0] + off_tape(x[0]) + x[1] * w;
      },  // its gradient is partly there
      [](auto x, const Variable&) { return x[1]; },
      [&](auto x, const Variable& w) { return coin() % 2 == 0 ? x[0] : x[0] + x[1] * w; }};
  for (const Formula& formula : legal) {
    const Model model = around(formula);
    for (int i = 0; i < 6; ++i) step(model);
    CHECK(model.optimizer().iterations() == 6);
  }

  const Input x({3});
  const auto unscored = Layer(Custom([](auto xs, const Variable&) { return off_tape(xs[0]); }))(Dense(1)(x));
  const BatchNormalization norm({.momentum = 0.5});
  const Model model(x, {norm(Dropout(0.5, {.seed = 1})(x) * 0 + 4), unscored});
  model.compile({.loss = {"mse", std::nullopt}});
  model.train_on_batch(noise({8, 3}, 1), {noise({8, 3}, 2), noise({8, 1}, 3)});
  CHECK(close(norm.get_weights()[2], {2, 2, 2}));  // asking why has left no trace
  CHECK(model.seed_generators()[0].state().counter == 1);
}

/// With `listed` false, it forgets to pass its member to add_layer.
class Holder : public LayerBase {
 public:
  explicit Holder(bool listed) : listed_(listed) {}
  void build(const Shape& /*input*/) override {
    if (listed_) add_layer("dense", dense_);
  }
  Shape output_shape(const Shape& input) const override { return input.with(-1, 2); }
  Tensor call(const Tensor& x, bool /*training*/) const override { return Flatten()(dense_(x)); }

 private:
  bool listed_;
  Layer dense_ = Dense(2, {.name = "member"});
};

TEST_CASE("a member that was not given to add_layer is an error at its first call") {
  CHECK(refuses(
      [] {
        Sequential{Input({3}), Holder(false)}(ops::ones({1, 3}));
      },
      {"Holder", R"(Dense "member")", "add_layer"}));
  CHECK(Sequential{Input({3}), Holder(true)}(ops::ones({1, 3})).shape() == Shape{1, 2});
}

struct Settings {
  double listed = 1;
  double ceiling = 100;
  double noise = 0;
  double start = 1;
  Index copies = 1;
};

/// Only `listed` is in its fields. Each `Number` is a class of its own.
template <int Number>
class Forgetful : public LayerBase {
 public:
  explicit Forgetful(const Settings& settings = {}) : settings_(settings) {}
  void fields(Fields& field) override { field("listed", settings_.listed); }
  void build(const Shape& /*input*/) override {
    gain_ = add_weight("gain", {settings_.copies}, {initializers::Constant(settings_.start)});
  }
  Tensor call(const Tensor& x, bool training) const override {
    const Tensor y = ops::minimum(x, settings_.ceiling) * settings_.listed * ops::sum(gain_);
    return training ? y + settings_.noise * random::normal(x.shape()) : y;
  }

 private:
  Settings settings_;
  Variable gain_;
};

TEST_CASE("an option that fields leaves out is an error in save, before the file is replaced") {
  register_layer<Forgetful<1>>("Forgetful");
  const ScratchFolder folder;
  const auto path = folder.write("model.keras", "earlier");
  for (const Settings& settings : {Settings{.ceiling = 6}, Settings{.noise = 0.1}, Settings{.copies = 2}}) {
    for (const Layer& layer : {Layer(Forgetful<1>(settings)), Layer(Forgetful<2>(settings))}) {
      const Sequential model{Input({2}), Sequential{layer}};
      CHECK(refuses([&] { model.save(path); }, {layer.name(), "fields()"}));
      CHECK(read_file(path) == "earlier");
      CHECK_NOTHROW(model.save_weights(folder / "model.weights.h5"));
    }
  }

  const Sequential model{Input({2}), Forgetful<1>({.listed = 2, .start = 3})};
  const random::Seed before = random::global_generator().state();
  model.save(path);
  CHECK(random::global_generator().state() == before);
  CHECK(close(load_model(path)(tensor({1, 2}, {1, 200})), {6, 600}));
}

TEST_CASE("an option that only a constructor, a penalty or a statistic shows is found too") {
  struct Times : LayerBase {
    explicit Times(double k) : factor(k) {}
    Tensor call(const Tensor& x, bool /*training*/) const override { return x * factor; }
    double factor;
  };
  struct Hiding : LayerBase {
    explicit Hiding(const Layer& layer = BatchNormalization()) : member(layer) {}
    void build(const Shape& /*input*/) override { add_layer("member", member); }
    Tensor call(const Tensor& x, bool /*training*/) const override { return member(x); }
    Layer member;
  };
  const ScratchFolder folder;
  for (const Layer& layer : std::vector<Layer>{Times(3), Hiding(BatchNormalization({.momentum = 0.5})),
                                               Hiding(BatchNormalization({.gamma_regularizer = "l2"}))})
    CHECK(refuses(
        [&] {
          Sequential{Input({2}), layer}.save(folder / "model.keras");
        },
        {layer.name(), "fields()"}));
}

TEST_CASE("a layer may count its steps, or call another layer of its model") {
  struct WarmUp : LayerBase {
    Tensor call(const Tensor& x, bool training) const override {
      return training ? x * std::min(++steps, 4) : x;
    }
    mutable int steps = 0;
  };
  const Dense shared(2, {.use_bias = false, .kernel_initializer = "ones"});
  const Sequential tied{Input({2}), shared, Custom([&](auto x, const Variable&) { return shared(x[0]); })};
  CHECK(close(tied(ops::ones({1, 2})), {4, 4}));

  const Sequential warm{Input({2}), WarmUp()};
  for (int i = 0; i < 5; ++i) warm(ops::ones({1, 2}), {.training = true});
  const ScratchFolder folder;
  CHECK_NOTHROW(warm.save(folder / "model.keras"));
}

TEST_CASE("the layers after one's own follow the shape that it really gives") {
  const auto twice = [] { return Layer(Custom([](auto x, const Variable&) { return x[0] * 2; })); };
  const Tensor x = ops::ones({3, 8, 8, 1});
  CHECK(Sequential{Input({8, 8, 1}, {.batch_size = 1}), twice(), Cropping2D(1)}(x).shape() ==
        Shape{3, 6, 6, 1});
  CHECK(Sequential{Input({8, 8, 1}, {.batch_size = 32}), twice(), Flatten()}(x).shape() == Shape{3, 64});
  const Sequential open{Input({None, None, 1}), twice()};
  CHECK(close(Sequential{Input({8, 8, 1}), open, Flatten(), Dense(1, {.kernel_initializer = "ones"})}(x),
              {128, 128, 128}));

  const Layer capped = Custom([](auto xs, const Variable&) {
    return ops::slice(xs[0], {0, 0, 0, 0}, {-1, std::min<Index>(xs[0].shape()[1], 16), -1, -1});
  });
  CHECK(Sequential{Input({None, 8, 1}), capped, UpSampling2D(2, {.interpolation = "bilinear"})}(x).shape() ==
        Shape{3, 16, 16, 1});
}

TEST_CASE("a traceable layer that draws numbers, or records a rule of its own, is an error") {
  struct Traced : Custom {
    using Custom::Custom;
    bool is_traceable() const override { return true; }
  };
  const auto is_refused = [](const Formula& formula) {
    return refuses([&] { Sequential{Input({2}), Traced(formula)}; }, {"custom", "traceable"});
  };
  CHECK(is_refused([](auto x, const Variable&) { return x[0] + random::normal({2}); }));
  CHECK(is_refused([](auto x, const Variable&) {
    return record(ops::sign(x[0]), {x[0]}, [](const Tensor& dy, Needs) { return Gradients{dy}; });
  }));
}

TEST_CASE("a traceable layer may make other layers in its call") {
  struct Enlarger : LayerBase {
    Tensor call(const Tensor& x, bool /*training*/) const override {
      const auto gain = std::make_shared<double>(10);
      last_gain = gain;
      return Lambda([gain](const std::vector<Tensor>& xs) { return xs[0] * *gain; })(UpSampling1D(2)(x));
    }
    bool is_traceable() const override { return true; }
    mutable std::weak_ptr<double> last_gain;
  };
  const Layer enlarger = Enlarger();
  const Sequential model{Input({2, 1}), enlarger};
  const Program& program = model.as<Network>()->program(false, false);
  REQUIRE(program.graph().assumptions.empty());  // which would point into those layers
  REQUIRE_FALSE(enlarger.as<Enlarger>()->last_gain.expired());
  CHECK(close(model(tensor({1, 2, 1}, {1, 3})), {10, 10, 30, 30}));
}

TEST_CASE("threads that all find a model's trace out of date make one new trace") {
  /// Doubles its input while it is trainable. Its first trace reads that flag `reads` times.
  struct Doubler : LayerBase {
    Tensor call(const Tensor& x, bool /*training*/) const override {
      ++traces;
      for (; reads > 0; --reads) trainable();
      return trainable() ? x * 2 : x;
    }
    bool is_traceable() const override { return true; }
    mutable int traces = 0;
    mutable int reads = 0;
  };
  const Layer first = Doubler();
  const Layer second = Doubler();
  const Sequential model{Input({1}), first, second};
  // So the threads take long to find what has changed, and are still at it when one has traced again.
  first.as<Doubler>()->reads = 500'000;
  const auto result = [&] { return model(ops::ones({1, 1})).item(); };
  CHECK(result() == 4);

  second.set_trainable(false);
  second.as<Doubler>()->traces = 0;
  std::vector<std::future<double>> results;
  while (results.size() < 4) results.push_back(std::async(std::launch::async, result));
  for (std::future<double>& each : results) CHECK(each.get() == 2);
  CHECK(second.as<Doubler>()->traces == 1);
}

TEST_CASE("save gives a layer that reads its values only ones from 0 to 1") {
  struct Lookup : LayerBase {
    Tensor call(const Tensor& x, bool /*training*/) const override {
      const std::vector<double> indices = x.to_vector();
      CHECK(std::ranges::all_of(indices, [](double index) { return index >= 0 && index < 1; }));
      return x;
    }
  };
  const ScratchFolder folder;
  Sequential{Input({2}), Lookup()}.save(folder / "model.keras");
}

TEST_CASE("a layer with randomness of its own saves") {
  struct Noisy : LayerBase {
    Tensor call(const Tensor& x, bool training) const override {
      return training ? x + static_cast<double>(engine() % 1000) : x;
    }
    mutable std::mt19937 engine{1};  // NOLINT(cert-msc51-cpp)
  };
  const ScratchFolder folder;
  const Sequential model{Input({2}), Noisy()};
  model(ops::ones({1, 2}), {.training = true});
  CHECK_NOTHROW(model.save(folder / "model.keras"));
}

}  // namespace
}  // namespace spool::test
