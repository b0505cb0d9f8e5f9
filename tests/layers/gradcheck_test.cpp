// Every layer, at first and second order.

#include "spool/layers/base/gradcheck.hpp"

#include "spool/autograd/ops.hpp"
#include "spool/layers/activation_layers.hpp"
#include "spool/layers/convolution.hpp"
#include "spool/layers/merging.hpp"
#include "spool/layers/normalization.hpp"
#include "spool/layers/pooling.hpp"
#include "spool/layers/reshaping.hpp"
#include "support/gradcheck.hpp"

using namespace spool;
using namespace spool::layers;

namespace {

template <class Inputs = Shape>
void check(const Layer& layer, std::string_view configuration, const Inputs& inputs) {
  CHECK(test::passes(layer.class_name(), configuration, gradcheck(layer, inputs, {.order = 2})));
}

Shape image(int rank, Index channels = 2) {
  return Shape{2} + Shape{5, 4, 3}.slice(0, rank) + Shape{channels};
}

template <int Rank>
void check_convolutions() {
  const Ints uneven = Shape{3, 2, 1}.slice(0, Rank);
  check(Conv<Rank>(3, 2, {.activation = "relu"}), "valid, relu", image(Rank));
  check(Conv<Rank>(3, uneven, {.strides = 2, .padding = "same", .activation = "tanh"}),
        "stride 2, same, tanh", image(Rank));
  check(Conv<Rank>(2, 2, {.padding = "same", .dilation_rate = 2}), "dilation 2, same", image(Rank));
  check(Conv<Rank>(4, 2, {.groups = 2, .use_bias = false}), "2 groups, no bias", image(Rank, 4));
  check(ConvTranspose<Rank>(2, uneven, {.strides = 2, .activation = "sigmoid"}), "stride 2, valid, sigmoid",
        image(Rank));
  check(ConvTranspose<Rank>(2, 3, {.strides = 2, .padding = "same"}), "stride 2, same", image(Rank));
  check(ConvTranspose<Rank>(1, 2, {.dilation_rate = 2}), "dilation 2", image(Rank));
  if constexpr (Rank < 3) {
    check(DepthwiseConv<Rank>(3, {.padding = "same"}), "same", image(Rank));
    check(DepthwiseConv<Rank>(2, {.strides = 2, .depth_multiplier = 2}), "stride 2, multiplier 2",
          image(Rank));
    check(SeparableConv<Rank>(3, 2, {.dilation_rate = 2, .depth_multiplier = 2}), "dilation 2, multiplier 2",
          image(Rank));
  }
}

template <int Rank>
void check_pooling() {
  const Tensor ties = ops::round(test::noise(image(Rank), 3));
  const auto both = [&](const Layer& layer, const std::string& configuration) {
    check(layer, configuration, image(Rank));
    check(layer, configuration + ", ties", ties);
  };
  both(MaxPooling<Rank>(2), "size 2");
  both(MaxPooling<Rank>(3, {.strides = 2, .padding = "same"}), "size 3, stride 2, same");
  both(MaxPooling<Rank>(2, {.strides = 1}), "size 2, stride 1");
  both(GlobalMaxPooling<Rank>(), "defaults");
  both(AdaptiveMaxPooling<Rank>(2), "to 2");
  check(AveragePooling<Rank>(2), "size 2", image(Rank));
  check(AveragePooling<Rank>(3, {.strides = 2, .padding = "same"}), "size 3, stride 2, same", image(Rank));
  check(AveragePooling<Rank>(2, {.strides = 3}), "size 2, stride 3", image(Rank));
  check(GlobalAveragePooling<Rank>({.keepdims = true}), "keepdims", image(Rank));
  check(AdaptiveAveragePooling<Rank>(4), "to 4", image(Rank));
}

template <int Rank>
void check_spatial() {
  check(ZeroPadding<Rank>(1), "1", image(Rank));
  check(Cropping<Rank>(1), "1", image(Rank));
  check(UpSampling<Rank>(2), "2, nearest", image(Rank));
  check(SpatialDropout<Rank>(0.4), "rate 0.4", image(Rank, 4));
  check(BatchNormalization(), fmt::format("{}D", Rank), image(Rank));
  check(GroupNormalization(2), fmt::format("{}D, 2 groups", Rank), image(Rank, 4));
}

}  // namespace

TEST_SUITE_BEGIN("gradcheck");

TEST_CASE("convolution layers") {
  check_convolutions<1>();
  check_convolutions<2>();
  check_convolutions<3>();
  check(Conv1D(2, 3, {.padding = "causal", .dilation_rate = 2}), "causal, dilation 2", image(1));
  check(Conv1D(2, 2), "two batch axes", image(2));
}

TEST_CASE("pooling layers") {
  check_pooling<1>();
  check_pooling<2>();
  check_pooling<3>();
}

TEST_CASE("reshaping, dropout and normalization layers") {
  check_spatial<1>();
  check_spatial<2>();
  check_spatial<3>();
  check(UpSampling2D({2, 3}, {.interpolation = "bilinear"}), "(2, 3), bilinear", image(2));
  check(Flatten(), "defaults", image(2));
  check(Reshape({-1, 4}), "(-1, 4)", image(2));
  check(Permute({3, 1, 2}), "(3, 1, 2)", image(2));
  check(Identity(), "defaults", image(1));
  check(Rescaling({2, -3}, {.offset = 1}), "for each channel", image(1));
  check(Dropout(0.3), "rate 0.3", image(1));
  check(BatchNormalization({.axis = 1, .center = false}), "axis 1, no beta", image(2));
  check(BatchNormalization({.trainable = false}), "frozen", image(1));
  check(LayerNormalization(), "last axis", image(1, 3));
  check(LayerNormalization({.axis = {1, 3}, .scale = false}), "axes 1 and 3, no gamma", image(2));
  check(UnitNormalization({.axis = {1, 3}}), "axes 1 and 3", image(2));
  check(Normalization({.mean = {1, 2}, .variance = {3, 4}}), "given statistics", image(1));
}

TEST_CASE("Dense and the activation layers") {
  check(Dense(3), "linear", {4, 5});
  check(Dense(3, {.activation = "softmax"}), "three axes, softmax", image(1));
  const Tensor wide = test::noise({3, 8}, 2) * 3;
  for (const char* name : {"relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "tanh", "sigmoid",
                           "hard_sigmoid", "hard_silu", "softplus", "softsign", "mish", "exponential",
                           "log_sigmoid", "softmax", "log_softmax"}) {
    check(Activation(name), name, wide);
  }
  check(ReLU({.max_value = 2, .negative_slope = 0.1, .threshold = 0.5}), "limit, slope, threshold", wide);
  check(LeakyReLU(), "defaults", wide);
  check(ELU(0.7), "alpha 0.7", wide);
  check(PReLU({.alpha_initializer = "random_normal", .shared_axes = 1}), "shared along axis 1", image(1));
  check(Softmax(1), "axis 1", image(1));
  check(Softmax({.axis = {1, 2}}), "two axes", image(1));
}

TEST_CASE("merging layers") {
  for (const Layer& merge :
       std::vector<Layer>{Add(), Subtract(), Multiply(), Average(), Maximum(), Minimum()}) {
    check(merge, "broadcast", std::vector<Shape>{{2, 3, 4}, {2, 4}});
  }
  check(Concatenate(1), "axis 1", std::vector<Shape>{{2, 3, 4}, {2, 1, 4}});
  check(Dot({1, 2}, {.normalize = true}), "cosines", std::vector<Shape>{{2, 3, 4}, {2, 2, 3}});
}

TEST_SUITE_END();
