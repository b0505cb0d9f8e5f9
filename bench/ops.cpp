// Prints the seconds that each op takes at three sizes. ops.py runs it beside the same rows in PyTorch.
//   bench_ops [PART_OF_A_NAME...]

#include <functional>

#include "spool/spool.hpp"
#include "timing.hpp"

using namespace spool;

namespace {

struct Row {
  std::string_view name;
  std::function<Tensor()> op;
};

/// The fastest of many short runs, which leaves out the interruptions.
double seconds_per_call(const std::function<Tensor()>& op) {
  const int calls = 1 + static_cast<int>(1e-3 / bench::best_seconds(op, 1));
  return bench::best_seconds(
             [&] {
               for (int i = 0; i < calls; ++i) op();
             },
             10) /
         calls;
}

/// The forward and backward passes of `op`.
Tensor both_passes(const std::function<Tensor(const Tensor&)>& op, const Tensor& x, const Tensor& dy) {
  GradientTape tape;
  tape.watch(x);
  return tape.gradient(op(x), x, {.output_gradients = dy});
}

Tensor recorded_chain(const Variable& scalar, bool backward) {
  GradientTape tape;
  Tensor y = scalar;
  for (int i = 0; i < 1000; ++i) y = y * scalar;
  return backward ? tape.gradient(y, scalar) : y;
}

void measure(std::string_view size, const std::vector<Row>& rows, const std::vector<std::string>& wanted) {
  for (const Row& row : rows) {
    const auto matches = [&](const std::string& part) { return row.name.find(part) != std::string::npos; };
    if (wanted.empty() || std::ranges::any_of(wanted, matches)) {
      fmt::print("{}\t{}\t{}\n", row.name, size, seconds_per_call(row.op));
    }
  }
}

void measure_size(std::string_view size, Index n, Index side, Index c,
                  const std::vector<std::string>& wanted) {
  const Tensor x = random::normal({n, side, side, c});
  const Tensor y = random::normal(x.shape());
  const Tensor positive = ops::exp(x);
  const Tensor mask = x > 0;
  const Tensor bytes = ops::cast(positive, DType::uint8);
  const Tensor integers = ops::cast(positive, DType::int32);
  const Tensor doubles = ops::cast(x, DType::float64);
  const Tensor channels = random::normal({c});
  const Tensor gate = random::normal({n, 1, 1, c});
  const Tensor pixels = random::normal({n, side, side, 1});
  const Tensor rgb = random::normal({n, side, side * c / 4, 3});
  const Tensor planes = ops::transpose(rgb, {0, 3, 1, 2});
  const Tensor three = random::normal({3});
  const Tensor matrix = ops::reshape(x, {n * side, side * c});
  const Tensor logits = random::normal({x.size() / 16, 10});
  const Tensor labels = random::randint({x.size() / 16, 1}, 0, 10);
  const Tensor weights = random::normal({side * c, 128});
  const Tensor squares = random::normal({n, side, c, c});
  const Tensor vector = random::normal({side * c});
  const Tensor kernel = random::normal({3, 3, c, c});
  const Tensor grouped = random::normal({3, 3, c / 4, c});
  const Tensor single = random::normal({3, 3, c, 1});
  const Layer batch_norm = layers::BatchNormalization();
  const Layer layer_norm = layers::LayerNormalization();
  const Layer group_norm = layers::GroupNormalization({.groups = 4});
  const Layer prelu = layers::PReLU({.shared_axes = {1, 2}});
  const Layer nearest = layers::UpSampling2D();
  const Layer bilinear = layers::UpSampling2D(2, {.interpolation = "bilinear"});
  const auto through = [&](const Layer& layer) {
    GradientTape tape;
    tape.watch(x);
    const Tensor output = layer(x, {.training = true});
    std::vector<Tensor> sources{x};
    for (const Variable& weight : layer.trainable_weights()) sources.push_back(weight);
    return tape.gradient(output, sources, {.output_gradients = y})[0];
  };
  const Tensor order = random::permutation(n * side);
  const Tensor pooled = ops::mean(x, {.axis = {1, 2}});
  // clang-format off
  measure(size, {
    {"add", [&] { return x + y; }},
    {"add, float64", [&] { return doubles + doubles; }},
    {"add, int32", [&] { return integers + integers; }},
    {"add channels", [&] { return x + channels; }},
    {"add 3 channels", [&] { return rgb + three; }},
    {"multiply by a number", [&] { return x * 2; }},
    {"multiply by a gate", [&] { return x * gate; }},
    {"multiply by pixels", [&] { return x * pixels; }},
    {"divide", [&] { return x / y; }},
    {"power", [&] { return ops::power(positive, y); }},
    {"maximum", [&] { return ops::maximum(x, y); }},
    {"greater", [&] { return x > y; }},
    {"where", [&] { return ops::where(mask, x, y); }},
    {"clip", [&] { return ops::clip(x, -1, 1); }},
    {"cast uint8", [&] { return ops::cast(bytes, DType::float32); }},
    {"cast to int32", [&] { return ops::cast(x, DType::int32); }},
    {"relu", [&] { return ops::relu(x); }},
    {"tanh", [&] { return ops::tanh(x); }},
    {"sigmoid", [&] { return ops::sigmoid(x); }},
    {"gelu", [&] { return ops::gelu(x, false); }},
    {"silu", [&] { return ops::silu(x); }},
    {"elu", [&] { return ops::elu(x); }},
    {"softplus", [&] { return ops::softplus(x); }},
    {"exp", [&] { return ops::exp(x); }},
    {"log", [&] { return ops::log(positive); }},
    {"sqrt", [&] { return ops::sqrt(positive); }},
    {"sin", [&] { return ops::sin(x); }},
    {"sum", [&] { return ops::sum(x); }},
    {"sum, int32", [&] { return ops::sum(integers); }},
    {"sum to channels", [&] { return ops::sum(x, {.axis = {0, 1, 2}}); }},
    {"sum to 3 channels", [&] { return ops::sum(rgb, {.axis = {0, 1, 2}}); }},
    {"sum of channels", [&] { return ops::sum(x, {.axis = -1}); }},
    {"sum of 3 channels", [&] { return ops::sum(rgb, {.axis = -1}); }},
    {"sum of rows", [&] { return ops::sum(matrix, {.axis = 0}); }},
    {"mean of pixels", [&] { return ops::mean(x, {.axis = {1, 2}}); }},
    {"max of pixels", [&] { return ops::max(x, {.axis = {1, 2}}); }},
    {"max", [&] { return ops::max(x); }},
    {"var of channels", [&] { return ops::var(x, {.axis = -1}); }},
    {"logsumexp", [&] { return ops::logsumexp(matrix, {.axis = -1}); }},
    {"argmax of 10", [&] { return ops::argmax(logits, {.axis = -1}); }},
    {"argmax", [&] { return ops::argmax(x); }},
    {"softmax of 10", [&] { return ops::softmax(logits); }},
    {"softmax of long rows", [&] { return ops::softmax(matrix); }},
    {"softmax, axis 1", [&] { return ops::softmax(x, 1); }},
    {"log_softmax of long rows", [&] { return ops::log_softmax(matrix); }},
    {"transpose a matrix", [&] { return ops::transpose(matrix); }},
    {"transpose to channels first", [&] { return ops::transpose(x, {0, 3, 1, 2}); }},
    {"transpose 3 channels first", [&] { return ops::transpose(rgb, {0, 3, 1, 2}); }},
    {"transpose 3 channels last", [&] { return ops::transpose(planes, {0, 2, 3, 1}); }},
    {"transpose height and width", [&] { return ops::transpose(x, {0, 2, 1, 3}); }},
    {"flip 3 channels' width", [&] { return ops::flip(rgb, 2); }},
    {"slice pixels", [&] { return ops::slice(x, {0, 1, 1, 0}, {-1, side - 2, side - 2, -1}); }},
    {"slice channels", [&] { return ops::slice(x, {0, 0, 0, 0}, {-1, -1, -1, c / 2}); }},
    {"concatenate channels", [&] { return ops::concatenate({x, y}, -1); }},
    {"concatenate batches", [&] { return ops::concatenate({x, y}, 0); }},
    {"pad", [&] { return ops::pad(x, {{0, 0}, {1, 1}, {1, 1}, {0, 0}}); }},
    {"repeat", [&] { return ops::repeat(x, 2, 2); }},
    {"take rows", [&] { return ops::take(matrix, order, 0); }},
    {"take_along_axis", [&] { return ops::take_along_axis(logits, labels, 1); }},
    {"one_hot", [&] { return ops::one_hot(labels, 10); }},
    {"uniform", [&] { return random::uniform(x.shape()); }},
    {"normal", [&] { return random::normal(x.shape()); }},
    {"dropout", [&] { return random::dropout(x, 0.5); }},
    {"matmul", [&] { return ops::matmul(matrix, weights); }},
    {"matmul, batched", [&] { return ops::matmul(x, squares); }},
    {"matmul by a vector", [&] { return ops::matmul(matrix, vector); }},
    {"conv 3x3", [&] { return ops::conv(x, kernel, {.padding = "same"}); }},
    {"conv 3x3, stride 2", [&] { return ops::conv(x, kernel, {.strides = 2}); }},
    {"conv 3x3, dilation 2", [&] { return ops::conv(x, kernel, {.dilation_rate = 2}); }},
    {"conv 3x3, 4 groups", [&] { return ops::conv(x, grouped); }},
    {"conv 3x3, 1 filter", [&] { return ops::conv(x, single); }},
    {"depthwise_conv 3x3", [&] { return ops::depthwise_conv(x, single); }},
    {"conv_transpose 3x3, stride 2", [&] { return ops::conv_transpose(x, kernel, {.strides = 2}); }},
    {"max_pool 2", [&] { return ops::max_pool(x, 2); }},
    {"max_pool 3, stride 2", [&] { return ops::max_pool(x, 3, {.strides = 2}); }},
    {"average_pool 2", [&] { return ops::average_pool(x, 2); }},
    {"adaptive_average_pool", [&] { return ops::adaptive_average_pool(x, 7); }},
    {"BatchNormalization and gradient", [&] { return through(batch_norm); }},
    {"LayerNormalization and gradient", [&] { return through(layer_norm); }},
    {"GroupNormalization and gradient", [&] { return through(group_norm); }},
    {"PReLU and gradient", [&] { return through(prelu); }},
    {"UpSampling2D", [&] { return nearest(x); }},
    {"UpSampling2D, bilinear", [&] { return bilinear(x); }},
    {"relu and gradient", [&] { return both_passes(ops::relu, x, y); }},
    {"tanh and gradient", [&] { return both_passes(ops::tanh, x, y); }},
    {"softmax and gradient", [&] { return both_passes([](auto& v) { return ops::softmax(v); }, x, y); }},
    {"mean and gradient", [&] { return both_passes([](auto& v) { return ops::mean(v, {{1, 2}}); }, x, pooled); }},
    {"max and gradient", [&] { return both_passes([](auto& v) { return ops::max(v, {{1, 2}}); }, x, pooled); }},
  }, wanted);
  // clang-format on
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> wanted(argv + 1, argv + argc);
  measure_size("small", 2, 8, 16, wanted);
  measure_size("medium", 16, 16, 32, wanted);
  measure_size("large", 64, 32, 64, wanted);
  const Variable scalar(ops::ones({}));
  measure("small",
          {{"1,000 scalar ops, recorded", [&] { return recorded_chain(scalar, false); }},
           {"1,000 scalar ops and gradient", [&] { return recorded_chain(scalar, true); }}},
          wanted);
}
