#include "spool/layers/mixed_precision.hpp"
#include "spool/layers/activation_layers.hpp"

#include "spool/autograd/ops.hpp"
#include "spool/autograd/ops/sequence/attention.hpp"
#include "spool/kernels/cpu/simd/target.hpp"
#include "spool/kernels/threads.hpp"
#include "spool/layers/convolution.hpp"
#include "spool/layers/core.hpp"
#include "spool/layers/merging.hpp"
#include "spool/layers/normalization.hpp"
#include "spool/models/model.hpp"
#include "support/oracle.hpp"
#include "support/scratch.hpp"

using namespace spool;
using namespace spool::layers;
using namespace spool::test;

namespace {

/// A factor as this processor multiplies it under mixed_bfloat16.
Tensor factor(const Tensor& x) { return kernels::cpu::simd::target().has_bfloat16 ? as_bfloat16(x) : x; }

std::vector<double> exact_product(const Tensor& a, const Tensor& b) {
  const Index depth = a.shape()[1];
  const Index columns = b.shape()[1];
  const float* left = a.data<float>();
  const float* right = b.data<float>();
  std::vector<double> sums;
  for (Index i = 0; i < a.shape()[0] * columns; ++i) {
    double& sum = sums.emplace_back();
    for (Index k = 0; k < depth; ++k)
      sum += double{left[i / columns * depth + k]} * right[k * columns + i % columns];
  }
  return sums;
}

/// Whether `actual` differs from `exact` as roundings to bfloat16 make it, by at most `bound` of its norm.
bool is_rounding_of(const Tensor& actual, const Tensor& exact, double bound) {
  if (actual.shape() != exact.shape()) return false;
  const double error = ops::sqrt(ops::sum(ops::square(actual - exact)) / ops::sum(ops::square(exact))).item();
  return kernels::cpu::simd::target().has_bfloat16 ? error > 1e-4 && error < bound : error == 0;
}

class Projection : public LayerBase {
 public:
  void build(const Shape& input) override { kernel_ = add_weight("kernel", {input[-1], 128}); }
  Tensor call(const Tensor& x, bool /*training*/) const override { return ops::matmul(x, kernel_); }
  bool is_traceable() const override { return true; }

 private:
  Variable kernel_;
};

}  // namespace

TEST_CASE("mixed_bfloat16 rounds the factors of a layer's product and of its gradients, until it is unset") {
  const Tensor x = noise({96, 129}, 1);
  const Tensor dy = noise({96, 128}, 2);
  for (const Layer& layer : {Layer(Dense(128, {.use_bias = false})), Layer(Projection())}) {
    const Sequential model{Input({129}), layer};
    const Variable kernel = model.weights()[0];
    CHECK(accurate(model(x), exact_product(x, kernel)));

    model.set_dtype_policy("mixed_bfloat16");
    GradientTape tape;
    tape.watch(x);
    const Tensor y = model(x);
    const std::vector<Tensor> gradients = tape.gradient(ops::sum(y * dy), std::vector<Tensor>{x, kernel});
    CHECK(accurate(y, exact_product(factor(x), factor(kernel))));
    CHECK(accurate(gradients[0], exact_product(factor(dy), ops::transpose(factor(kernel)))));
    CHECK(accurate(gradients[1], exact_product(ops::transpose(factor(x)), factor(dy))));
    CHECK(accurate(model.clone()(x), exact_product(factor(x), factor(kernel))));

    layer.set_dtype_policy("mixed_float16");
    CHECK(accurate(model(x), exact_product(x, kernel)));
  }
}

TEST_CASE("attention in bfloat16 is within 1% of float32's, and so are its gradients") {
  const std::vector<Tensor> in{noise({1, 201, 2, 33}, 1), noise({1, 203, 2, 33}, 2),
                               noise({1, 203, 2, 35}, 3)};
  const auto results = [&](kernels::Precision precision) {
    GradientTape tape;
    for (const Tensor& x : in) tape.watch(x);
    const Tensor y = [&] {
      const kernels::PrecisionScope scope(precision);
      return ops::attention({in[0], in[1], in[2]}, {{.scale = 0.2, .is_causal = true}});
    }();
    std::vector<Tensor> all = tape.gradient(ops::sum(y * noise(y.shape(), 4)), in);
    all.push_back(y);
    return all;
  };
  const std::vector<Tensor> exact = results(kernels::Precision::full);
  const std::vector<Tensor> rounded = results(kernels::Precision::bfloat16);
  for (std::size_t i = 0; i < exact.size(); ++i) CHECK(is_rounding_of(rounded[i], exact[i], 0.01));
}

TEST_CASE("large values between a convolution and its batch norm are rounded, alike at any thread count") {
  // 70 channels leave a part of a vector. The chain starts with a norm of two joined tensors, and smooth
  // activations keep it from magnifying the roundings.
  const Input image({45, 43, 35});
  SymbolicTensor value = Concatenate()({image, Activation("tanh")(image)});
  for (const Layer& layer : std::vector<Layer>{
           BatchNormalization(), Conv2D(70, 1, {.use_bias = false}), BatchNormalization(), Activation("silu"),
           DepthwiseConv2D(3, {.padding = "same", .use_bias = false}), BatchNormalization(),
           Conv2D(70, 1, {.use_bias = false}), BatchNormalization(), Activation("tanh")})
    value = layer(value);
  const Model model(image, value);
  const Tensor x = noise({5, 45, 43, 35}, 1);
  const auto results = [&](const std::string& policy, int threads) {
    model.set_dtype_policy(policy);
    set_num_threads(threads);
    GradientTape tape;
    tape.watch(x);
    const Tensor y = model.call(std::vector{x}, {.training = true})[0];
    std::vector<Tensor> sources{x};
    for (const Variable& weight : model.trainable_weights()) {
      if (weight.shape().rank() > 1) sources.push_back(weight);
    }
    std::vector<Tensor> all = tape.gradient(ops::sum(y * noise(y.shape(), 2)), sources);
    all.push_back(y);
    return all;
  };
  const int threads = num_threads();
  const std::vector<Tensor> alone = results("mixed_bfloat16", 1);
  const std::vector<Tensor> shared = results("mixed_bfloat16", 3);
  const std::vector<Tensor> exact = results("float32", threads);
  for (std::size_t i = 0; i < exact.size(); ++i) {
    CHECK(is_rounding_of(alone[i], exact[i], 0.02));
    CHECK(close(alone[i], shared[i], 0));
  }
}

TEST_CASE("a policy goes to new layers and into files, and a wrong one is refused") {
  const Dense before(2);
  mixed_precision::set_global_policy("mixed_bfloat16");
  const Sequential model{Input({3}), before, Dense(2), Dense(2)};
  model.get_layer(2).set_dtype_policy("mixed_float16");
  const ScratchFolder folder;
  model.save(folder / "model.keras");
  const Model loaded = load_model(folder / "model.keras");
  mixed_precision::set_global_policy("float32");
  CHECK(loaded.get_layer(0).dtype_policy() == "float32");
  CHECK(loaded.get_layer(1).dtype_policy() == "mixed_bfloat16");
  CHECK(loaded.get_layer(2).dtype_policy() == "mixed_float16");
  CHECK(loaded.weights()[2].dtype() == DType::float32);
  CHECK(loaded.clone(DType::float64).get_layer(1).dtype_policy() == "float64");
  CHECK(refuses([] { mixed_precision::set_global_policy("float16"); }, {"mixed_bfloat16", "float16"}));
  CHECK(refuses([&] { before.set_dtype_policy("bfloat16"); }, {"Dense", "bfloat16"}));
  CHECK(mixed_precision::global_policy() == "float32");
}

TEST_CASE("training under mixed_bfloat16 gives the same bits at any thread count") {
  const Sequential first{Input({12, 12, 33}), Conv2D(64, 3, {.strides = 2}), Conv2D(96, 1),
                         Conv2D(32, 3, {.padding = "same"}), Dense(48)};
  first.set_dtype_policy("mixed_bfloat16");
  const Model second = first.clone();
  const int threads = num_threads();
  for (int count = 1; const Model& model : {Model(first), second}) {
    set_num_threads(std::exchange(count, 3));
    model.compile({.optimizer = "adam", .loss = "mse"});
    model.train_on_batch(noise({15, 12, 12, 33}, 1), noise({15, 5, 5, 48}, 2));
  }
  set_num_threads(threads);
  for (std::size_t i = 0; i < first.weights().size(); ++i)
    CHECK(close(first.weights()[i], second.weights()[i], 0));
}
