// The edge cases of windows, along each axis of each rank, alone and fused with their neighbours in a model.

#include <cmath>

#include "spool/layers/activation_layers.hpp"
#include "support/training.hpp"

using namespace spool;
using namespace spool::layers;
using namespace spool::test;

namespace {

using Values = std::vector<double>;
constexpr double tolerance = 1e-5;

/// One spatial axis of an input of `rank` of them, the others of size 1.
struct Axis {
  int rank;
  int axis;

  Ints sizes(Index size) const { return Shape::filled(rank, 1).with(axis, size); }
  Tensor line(const Values& values) const {
    return tensor(Shape{1} + sizes(std::ssize(values)) + Shape{1}, values);
  }

  Layer pool(Pooled kind, Index size, Index stride, Padding padding = "valid") const {
    return make_pooling(kind, rank, sizes(size), {sizes(stride), padding});
  }
  template <class Options = ConvOptions>
  Layer conv(const Values& kernel, Options options) const {
    const Ints size = sizes(std::ssize(kernel));
    options.kernel_initializer = initializers::Constant(tensor(size + Shape{1, 1}, kernel));
    return make_convolution(rank, 1, size, options);
  }
};

const std::vector<Axis> all_axes{{1, 0}, {2, 0}, {2, 1}, {3, 0}, {3, 1}, {3, 2}};

/// `layer` between others that change no value, but join it in a block.
std::vector<Model> models_around(const Layer& layer, const Shape& shape) {
  const Input input(shape.slice(1));
  const int rank = shape.rank() - 2;
  const auto mix = [&](Index filters, double factor, Index groups = 1) {
    return make_convolution(
        rank, filters, 1,
        ConvOptions{.groups = groups, .kernel_initializer = initializers::Constant(factor)});
  };
  const auto norm = [] { return BatchNormalization({.epsilon = 0, .trainable = false}); };
  const Layer copy = mix(shape[-1], 1, shape[-1]);
  const bool keeps_axes = layer.compute_output_shape(shape).rank() == shape.rank();
  const Layer last = keeps_axes ? make_pooling(Pooled::max, rank, 1, {}) : Identity();
  std::vector<Model> models{Sequential{input, layer}, Sequential{input, copy, layer, last},
                            Sequential{input, copy, norm(), layer, norm(), LeakyReLU(1), last}};
  if (layer.weights().empty()) {  // a pooling, which then also runs on whole vectors of channels
    const Dense mean(1, {.kernel_initializer = initializers::Constant(1.0 / 16)});
    models.push_back(Sequential{input, mix(16, 1), layer, mean});
  }
  return models;
}

/// `gradient`, if given, is that of the summed output.
void check(const Layer& layer, const Tensor& x, const Values& output, const Values& gradient = {}) {
  INFO(to_string(layer));
  const auto check_call = [&](const Layer& callee) {
    CHECK(close_or_both_nan(callee(x), output, tolerance));
    const auto [y, dx] = value_and_grad([&](const Tensor& t) { return callee(t, {.training = true}); }, x);
    CHECK(close_or_both_nan(y, output, tolerance));
    if (!gradient.empty()) CHECK(close(dx, gradient));
  };
  check_call(layer);
  for (const Model& model : models_around(layer, x.shape())) {
    for (const bool fused : {true, false}) {
      INFO(model.summary_text(), "fused: ", fused);
      model.set_fusion(fused);
      check_call(model);
      CHECK(close_or_both_nan(model.predict(x, {.verbose = 0}), output, tolerance));
    }
  }
}

}  // namespace

TEST_CASE("padding neither counts in an average nor wins a maximum") {
  for (const Axis& on : all_axes) {
    check(on.pool(Pooled::average, 3, 2, "same"), on.line({1, 2, 3, 4}), {2, 3.5},
          {1.0 / 3, 1.0 / 3, 5.0 / 6, 0.5});
    check(on.pool(Pooled::max, 2, 2, "same"), on.line({-3, -2, -5}), {-2, -5}, {0, 1, 1});
    check(on.pool(Pooled::max, 2, 5, "same"), on.line({1, 2, 3, 4, 5, 6, 7, 8}), {2, 7},
          {0, 1, 0, 0, 0, 0, 1, 0});
  }
}

TEST_CASE("the first of equals wins a window, and all share a global maximum") {
  for (const Axis& on : all_axes) {
    check(on.pool(Pooled::max, 2, 1), on.line({1, 1, 1}), {1, 1}, {1, 1, 0});
    check(make_global_pooling(Pooled::max, on.rank, {}), on.line({2, 2, 1}), {2}, {0.5, 0.5, 0});
  }
  check(MaxPool2D(), tensor({1, 2, 2, 1}, {0, 5, 5, 0}), {5}, {0, 1, 0, 0});
  check(MaxPool3D(), tensor({1, 2, 2, 2, 1}, {0, 0, 0, 5, 5, 0, 0, 5}), {5}, {0, 0, 0, 1, 0, 0, 0, 0});
}

TEST_CASE("no maximum or ReLU in a model hides NaN or leaks the lowest float") {
  for (const Axis& on : all_axes) {
    for (const Layer& pool : {on.pool(Pooled::max, 2, 2), make_global_pooling(Pooled::max, on.rank, {}),
                              make_adaptive_pooling(Pooled::max, on.rank, 1, {})}) {
      check(pool, on.line({NAN, 1}), {NAN});
      check(pool, on.line({1, NAN}), {NAN});
      check(pool, on.line({-INFINITY, -INFINITY}), {-INFINITY});
    }
    check(ReLU(), on.line({NAN, -1}), {NAN, 0});
    check(on.conv({1}, {.activation = "relu"}), on.line({NAN, -1}), {NAN, 0});
  }
}

TEST_CASE("convolutions place their padding, taps and groups as Keras does") {
  for (const Axis& on : all_axes) {
    const Tensor four = on.line({1, 2, 3, 4});
    check(on.conv({1, 10}, {.padding = "same"}), four, {21, 32, 43, 4}, {1, 11, 11, 11});
    check(on.conv({1, 10, 100}, {.strides = on.sizes(2), .padding = "same"}), four, {321, 43},
          {1, 10, 101, 10});
    check(on.conv({1, 10}, {.padding = "same", .dilation_rate = on.sizes(3)}), on.line({1, 2, 3, 4, 5}),
          {30, 41, 52, 3, 4}, {1, 1, 11, 11, 10});

    const Tensor two = on.line({1, 2});
    check(on.conv({1, 10, 100}, ConvTransposeOptions{on.sizes(2), "same"}), two, {1, 10, 102, 20}, {111, 11});
    check(on.conv({1, 10, 100}, ConvTransposeOptions{on.sizes(2)}), two, {1, 10, 102, 20, 200}, {111, 111});

    const initializers::Constant kernel(tensor({2, 2}, {1, 10, 100, 1000}));
    check(make_convolution(on.rank, 2, 1, ConvOptions{.groups = 2, .kernel_initializer = kernel}),
          four.view(Shape{1} + on.sizes(1) + Shape{4}), {201, 4030}, {1, 100, 10, 1000});
  }
  const Axis on{1, 0};
  check(on.conv({1, 10}, {.padding = "causal", .dilation_rate = 2}), on.line({1, 2, 3, 4, 5}),
        {10, 20, 31, 42, 53}, {11, 11, 11, 10, 10});
}

TEST_CASE("a window larger than its input is refused when the model is built") {
  for (const Axis& on : all_axes) {
    for (const Layer& layer :
         {on.conv({1, 1, 1}, {}), on.pool(Pooled::max, 3, 1), on.pool(Pooled::average, 3, 1)}) {
      CHECK(refuses([&] { layer(Input(on.sizes(2) + Shape{1})); }, {layer.name(), "does not fit", "same"}));
    }
  }
}

TEST_CASE("adaptive windows are placed in integers") {
  for (const auto& [n, m] : {std::pair{61, 7}, {26, 22}, {3, 5}}) {
    Values ramp;
    Values largest;
    Values means;
    for (int i = 0; i < n; ++i) ramp.push_back(i);
    for (int i = 0; i < m; ++i) {
      const int first = i * n / m;
      const int last = ((i + 1) * n + m - 1) / m - 1;
      largest.push_back(last);
      means.push_back((first + last) / 2.0);
    }
    for (const Axis& on : all_axes) {
      check(make_adaptive_pooling(Pooled::max, on.rank, on.sizes(m), {}), on.line(ramp), largest);
      check(make_adaptive_pooling(Pooled::average, on.rank, on.sizes(m), {}), on.line(ramp), means);
    }
  }
}

TEST_CASE("a huge pixel changes only the windows that hold it, and no other sample") {
  for (const auto& [rank, side] : {std::pair{1, 64}, {2, 16}, {3, 8}}) {
    const Layer conv = make_convolution(rank, 16, 3, ConvOptions{.kernel_initializer = "ones"});
    const Shape shape = Shape{2} + Shape::filled(rank, side) + Shape{16};
    const double plain = 16 * std::pow(3, rank);
    for (const double huge : {1e6, double{INFINITY}}) {
      Values x(static_cast<std::size_t>(shape.size()), 1);
      Values y(static_cast<std::size_t>(conv.compute_output_shape(shape).size()), plain);
      x.front() = huge;  // in the corner, which only the first window holds
      std::fill_n(y.begin(), 16, plain - 1 + huge);
      check(conv, tensor(shape, x), y);
    }
  }
}
