// Each algorithm's three passes against the oracle, on each instruction set.

#include <bit>
#include <numeric>
#include <random>

#include "spool/autograd/ops/window/geometry.hpp"
#include "spool/autograd/variable.hpp"
#include "spool/kernels/cpu/batch_norm.hpp"
#include "spool/kernels/cpu/conv/algorithms.hpp"
#include "spool/kernels/cpu/simd/target.hpp"
#include "spool/kernels/threads.hpp"
#include "support/oracle.hpp"

using namespace spool;
using namespace spool::test;
using namespace spool::kernels::cpu;
using kernels::Conv;

namespace {

Conv geometry(const Shape& input, const Shape& kernel, const ops::ConvOptions& options = {}) {
  return ops::detail::conv_geometry("", input, kernel, options);
}

template <class T>
Tensor run_pass(const Pass<T>& pass, const Conv& conv, const Tensor& from, const Shape& shape) {
  Tensor result = Tensor::full(shape, 7, dtype_of<T>);
  pass(conv, from.data<T>(), result.mutable_data<T>(), {});
  return result;
}

/// Adds the first sample, then the others.
template <class T>
Tensor run_pass(const KernelPass<T>& pass, const Conv& conv, const Tensor& x, const Tensor& dy) {
  const Buffer<T> sums(pass.sums_size);
  const Buffer<T> readable(dy.size());
  std::copy_n(dy.data<T>(), dy.size(), readable.data());
  kernels::Geometry chunk = conv;
  chunk.batch = 1;
  pass.add(chunk, x.data<T>(), readable.data(), sums.data(), false);
  chunk.batch = conv.batch - 1;
  if (conv.batch > 1) {
    pass.add(chunk, x.data<T>() + input_of(conv).size(), readable.data() + output_of(conv).size(),
             sums.data(), true);
  }
  Tensor result = Tensor::uninitialized(conv.kernel, dtype_of<T>);
  if (pass.conclude) {
    pass.conclude(sums.data(), result.mutable_data<T>());
  } else {
    std::copy_n(sums.data(), result.size(), result.mutable_data<T>());
  }
  return result;
}

template <class T>
void check_algorithms(const Conv& conv) {
  const Tensor x = noise(conv.input, 1, dtype_of<T>);
  const Tensor kernel = noise(conv.kernel, 2, dtype_of<T>);
  const Tensor dy = noise(conv.output, 3, dtype_of<T>);
  const ConvOracle expected = conv_oracle(conv, x, kernel, dy);
  simd::for_each_target([&] {
    INFO(fmt::format("{} * {} -> {} on {}", conv.input, conv.kernel, conv.output, simd::target().name));
    CHECK(accurate(run_pass(Direct<T>::forward(conv, kernel), conv, x, conv.output), expected.y));
    CHECK(accurate(run_pass(Direct<T>::kernel_gradient(conv), conv, x, dy), expected.dkernel));
    CHECK(accurate(run_pass(Phases<T>::input_gradient(conv, kernel), conv, dy, conv.input), expected.dx));
    CHECK(accurate(run_pass(Abreast<T>::forward(conv, kernel), conv, x, conv.output), expected.y));
    CHECK(accurate(run_pass(Abreast<T>::kernel_gradient(conv), conv, x, dy), expected.dkernel));
    if (conv.groups == 1) {
      CHECK(accurate(run_pass(TapByTap<T>::forward(conv, kernel), conv, x, conv.output), expected.y));
      CHECK(accurate(run_pass(TapByTap<T>::kernel_gradient(conv), conv, x, dy), expected.dkernel));
      CHECK(accurate(run_pass(TapByTap<T>::input_gradient(conv, kernel), conv, dy, conv.input), expected.dx));
    }
    CHECK(accurate(run_pass(Scatter<T>::input_gradient(conv, kernel), conv, dy, conv.input), expected.dx));
    if (is_depthwise(conv)) {
      CHECK(accurate(run_pass(Depthwise<T>::forward(conv, kernel), conv, x, conv.output), expected.y));
      CHECK(accurate(run_pass(Depthwise<T>::kernel_gradient(conv), conv, x, dy), expected.dkernel));
      CHECK(
          accurate(run_pass(Depthwise<T>::input_gradient(conv, kernel), conv, dy, conv.input), expected.dx));
    }
    if (Winograd<T>::cycles(conv) < never) {
      CHECK(accurate(run_pass(Winograd<T>::forward(conv, kernel), conv, x, conv.output), expected.y));
      CHECK(accurate(run_pass(Winograd<T>::kernel_gradient(conv), conv, x, dy), expected.dkernel));
    }
    if (Winograd<T>::input_gradient_cycles(conv) < never) {
      CHECK(accurate(run_pass(Winograd<T>::input_gradient(conv, kernel), conv, dy, conv.input), expected.dx));
    }
    const auto gradients = kernels::conv_backward(conv, x, kernel, dy, {true, true, false});
    CHECK(accurate(kernels::conv(conv, x, kernel).y, expected.y));
    CHECK(accurate(gradients.x, expected.dx));
    CHECK(accurate(gradients.kernel, expected.dkernel));
  });
}

/// All targets emulate bfloat16 but AVX-512, which needs the instructions.
void for_each_rounding_target(const std::function<void()>& body) {
  simd::for_each_target([&] {
    if (simd::target().has_bfloat16 || simd::target().vector_bytes < 64) body();
  });
}

Conv random_geometry(std::mt19937& random) {
  const auto pick = [&](Index low, Index high) {
    return low + static_cast<Index>(random() % (high - low + 1));
  };
  const Index rank = pick(1, 3);
  const Index groups = std::max<Index>(1, pick(-3, 3));
  const bool depthwise = pick(0, 5) == 0;
  const Index kind = pick(0, 3);
  const Index side = pick(3, 5);
  Shape input{pick(1, 3)};
  Shape kernel;
  ops::ConvOptions options{{}, static_cast<Padding::Kind>(pick(0, 2)), {}};
  for (Index axis = 0; axis < rank; ++axis) {
    kernel.push_back(kind == 0 && axis + 2 >= rank ? side : pick(1, rank == 3 ? 3 : 5));
    options.strides.push_back(kind % 2 == 1 ? pick(1, 3) : 1);
    options.dilation_rate.push_back(kind >= 2 ? pick(1, rank == 3 ? 2 : 3) : 1);
    const Index span = (kernel[-1] - 1) * options.dilation_rate[-1] + 1;
    input.push_back((options.padding == Padding::valid ? span : 1) + pick(0, 18 / rank / rank + 2));
  }
  const Index channels = pick(1, depthwise ? 35 : 10);
  if (depthwise) return geometry(input + Shape{channels}, kernel + Shape{1, channels}, options);
  return geometry(input + Shape{channels * groups}, kernel + Shape{channels, pick(1, 18) * groups}, options);
}

}  // namespace

TEST_CASE("every convolution algorithm matches the oracle on random geometries") {
  std::mt19937 random(1);
  for (int i = 0; i < 240; ++i) {
    const Conv conv = random_geometry(random);
    i % 4 == 0 ? check_algorithms<double>(conv) : check_algorithms<float>(conv);
  }
}

TEST_CASE("few filters, and windows that lie mostly in the padding") {
  for (const Conv& conv :
       {geometry({3, 9, 28, 1}, {5, 5, 1, 6}, {1, "same"}), geometry({2, 7, 25, 3}, {3, 3, 3, 2}, {2}),
        geometry({1, 40000, 2}, {7, 2, 3}, {1, "causal"}),
        geometry({2, 12, 13, 20}, {3, 3, 20, 17}, {1, "same", 9}),
        geometry({2, 8, 8, 20}, {3, 3, 20, 17}, {1, "same", 36})})
    check_algorithms<float>(conv);
}

TEST_CASE("a NaN spoils only its own windows where outputs are taken abreast") {
  const Conv conv = geometry({1, 4, 28, 1}, {1, 5, 1, 3});
  Tensor x = noise(conv.input, 1);
  x.mutable_data<float>()[10] = std::numeric_limits<float>::quiet_NaN();
  const Tensor kernel = noise(conv.kernel, 2);
  simd::for_each_target([&] {
    const Tensor y = run_pass(Abreast<float>::forward(conv, kernel), conv, x, conv.output);
    CHECK(std::count_if(y.data<float>(), y.data<float>() + y.size(), [](float v) { return std::isnan(v); }) ==
          5 * 3);
  });
}

TEST_CASE("in bfloat16, each pass gives the exact sums of the rounded factors") {
  std::mt19937 random(7);
  for (int i = 0; i < 40; ++i) {
    const Conv conv = i == 0 ? geometry({3, 9, 9, 70}, {3, 3, 70, 67}, {2, "same"}) : random_geometry(random);
    if (conv.groups > 1) continue;
    const Tensor x = noise(conv.input, 1);
    const Tensor kernel = noise(conv.kernel, 2);
    const Tensor dy = noise(conv.output, 3);
    const ConvOracle expected = conv_oracle(conv, as_bfloat16(x), as_bfloat16(kernel), as_bfloat16(dy));
    for_each_rounding_target([&] {
      INFO(fmt::format("{} * {} -> {} on {}", conv.input, conv.kernel, conv.output, simd::target().name));
      CHECK(accurate(run_pass(kernels::cpu::Folded<float>::forward(conv, kernel), conv, x, conv.output),
                     expected.y));
      CHECK(
          accurate(run_pass(kernels::cpu::Folded<float>::input_gradient(conv, kernel), conv, dy, conv.input),
                   expected.dx));
      CHECK(accurate(run_pass(kernels::cpu::Folded<float>::kernel_gradient(conv), conv, x, dy),
                     expected.dkernel));
    });
  }
}

TEST_CASE(
    "in bfloat16, Winograd's gradients are within 2% of the exact ones, and its forward pass is exact") {
  const auto is_rounded = [](const Tensor& actual, const std::vector<double>& expected) {
    double errors = 0;
    for (Index i = 0; i < actual.size(); ++i)
      errors += std::pow(actual.data<float>()[i] - expected.data()[i], 2);
    const double error =
        std::sqrt(errors / std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0));
    return error > 0.001 && error < 0.02;
  };
  if (!simd::target().has_bfloat16) return;
  for (Conv conv :
       {geometry({3, 19, 18, 7}, {3, 3, 7, 18}, {1, "same"}), geometry({2, 9, 8, 70}, {5, 5, 70, 66}),
        geometry({2, 45, 20}, {3, 20, 34}), geometry({2, 3, 3, 10, 9}, {2, 3, 3, 9, 6}, {1, "same"}),
        geometry({1, 4, 4, 210}, {3, 3, 210, 214}, {1, "same"})}) {
    conv.precision = kernels::Precision::bfloat16;
    const Tensor x = noise(conv.input, 1);
    const Tensor kernel = noise(conv.kernel, 2);
    const Tensor dy = noise(conv.output, 3);
    const ConvOracle expected = conv_oracle(conv, x, kernel, dy);
    INFO(fmt::format("{} * {}", conv.input, conv.kernel));
    Conv whole = conv;
    whole.batch = 64;  // for which a large kernel is worth square tiles
    CHECK(accurate(run_pass(Winograd<float>::forward(whole, kernel), conv, x, conv.output), expected.y));
    CHECK(is_rounded(run_pass(Winograd<float>::input_gradient(whole, kernel), conv, dy, conv.input),
                     expected.dx));
    CHECK(is_rounded(run_pass(Winograd<float>::kernel_gradient(whole), conv, x, dy), expected.dkernel));
  }
}

TEST_CASE("a batch norm reads and writes folded values as their roundings") {
  const Tensor x = noise({9, 70}, 1);
  const Tensor dy = noise({9, 70}, 2);
  const kernels::Normalized wide{as_bfloat16(x),
                                 kernels::normalizer(kernels::moments(as_bfloat16(x)), {}, {}, 1e-3),
                                 {kernels::Function::relu},
                                 true};
  for_each_rounding_target([&] {
    kernels::Normalized narrow = wide;
    narrow.x = Tensor::uninitialized({9, 35}, DType::float32);
    const PartialMoments measured =
        measure(ChannelRows(70), x.data<float>(), x.size(), stored_in<float>(narrow.x, 70).narrow);
    CHECK(accurate(wide.norm.mean, measured.mean));
    CHECK(close(kernels::normalize(narrow), kernels::normalize(wide), 0));

    const Tensor passed = Tensor::uninitialized({9, 35}, DType::float32);
    const NormalizedParts<float> parts(narrow);
    const std::vector<double> sums =
        parts.sums(0, x.size(), dy.data<float>(), nullptr, stored_in<float>(passed, 70));
    CHECK(close(kernels::input_gradient(parts.gradient(sums, passed, true))[0],
                kernels::input_gradient(kernels::normalize_backward(wide, {}, as_bfloat16(dy)))[0], 0));
  });
}

TEST_CASE("rounding to bfloat16 goes to even at a tie, and keeps infinity and NaN") {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const std::vector<float> values{1 + 0x1p-8F, 1 + 0x3p-8F, -infinity, std::bit_cast<float>(0x7FFFFFFFU),
                                  3.4e38F};
  for_each_rounding_target([&] {
    std::vector<float> pairs(3);
    fold(values.data(), 1, 5, 1, pairs.data());
    CHECK(std::bit_cast<std::uint32_t>(pairs[0]) == 0x3F82'3F80);
    CHECK(std::bit_cast<std::uint32_t>(pairs[1]) == 0x7FFF'FF80);
    CHECK(std::bit_cast<std::uint32_t>(pairs[2]) == 0x0000'7F80);
  });
}

TEST_CASE("the three passes are adjoint: <y, dy> = <x, dx> = <kernel, dkernel>") {
  const auto dot = [](const Tensor& a, const Tensor& b) {
    return std::inner_product(a.data<double>(), a.data<double>() + a.size(), b.data<double>(), 0.0);
  };
  std::mt19937 random(4);
  for (int i = 0; i < 200; ++i) {
    const Conv conv = random_geometry(random);
    const Tensor x = noise(conv.input, 1, DType::float64);
    const Tensor kernel = noise(conv.kernel, 2, DType::float64);
    const Tensor dy = noise(conv.output, 3, DType::float64);
    const auto form = doctest::Approx(dot(kernels::conv(conv, x, kernel).y, dy)).epsilon(1e-10);
    const auto gradients = kernels::conv_backward(conv, x, kernel, dy, {true, true, false});
    CHECK(dot(x, gradients.x) == form);
    CHECK(dot(kernel, gradients.kernel) == form);
    CHECK(dot(x, kernels::conv_transpose(conv, dy, kernel)) == form);
  }
}

TEST_CASE("products are right at, below and above every edge of a tile or a block") {
  for (Index rows = 1; rows <= 23; ++rows) {
    for (const Index columns : {1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 49, 63, 64, 65, 127, 129}) {
      check_algorithms<float>(geometry({rows, 3}, {3, columns}));
    }
  }
  check_algorithms<float>(geometry({1, 8, 8, 16}, {3, 3, 2, 8}, {.padding = "same"}));
  for (const Index size : {149, 150, 151, 287, 288, 289, 301, 577}) {
    check_algorithms<float>(geometry({size, 5}, {5, 18}));
    check_algorithms<float>(geometry({7, size}, {size, 18}));
    check_algorithms<double>(geometry({1, 9}, {9, size}));
  }
}

TEST_CASE("Winograd is right around the edges of its tiles, and over several blocks") {
  for (Index side = 1; side <= 9; ++side) {
    for (const Index size : {3, 4, 5}) {
      check_algorithms<float>(geometry({2, side, 10 - side, 5}, {size, size, 5, 9}, {.padding = "same"}));
      check_algorithms<double>(geometry({2, side + 4, 17}, {size, 17, 3}));
    }
  }
  check_algorithms<float>(geometry({3, 30, 33, 16}, {3, 3, 16, 17}, {.padding = "same"}));
  check_algorithms<float>(geometry({2, 6, 5, 66}, {3, 3, 66, 70}, {.padding = "same"}));
  check_algorithms<float>(geometry({2, 7, 9, 10, 16}, {3, 3, 3, 16, 16}, {.padding = "same"}));
  check_algorithms<float>(geometry({2, 9, 6, 7, 4}, {2, 3, 3, 4, 5}, {.strides = {2, 1, 1}}));
  check_algorithms<float>(geometry({2, 1100, 24}, {3, 24, 32}, {.padding = "causal"}));
}

TEST_CASE("Winograd is right with kernels that it transforms block by block") {
  check_algorithms<float>(geometry({2, 3, 5, 139}, {3, 3, 139, 161}, {.padding = "same"}));
  check_algorithms<double>(geometry({2, 4, 4, 150}, {4, 4, 150, 149}));
  check_algorithms<float>(geometry({2, 7, 370}, {5, 370, 357}));
  check_algorithms<float>(geometry({2, 4, 3, 3, 107}, {2, 3, 3, 107, 106}, {.dilation_rate = {2, 1, 1}}));
}

TEST_CASE("a kernel's gradient is right where its input is packed") {
  check_algorithms<float>(geometry({301, 157}, {157, 131}));
  check_algorithms<float>(geometry({1, 13, 12, 67}, {2, 3, 67, 129}, {.strides = 2, .padding = "same"}));
}

TEST_CASE("the depthwise kernel is right around the edges of its tiles") {
  for (Index width = 1; width <= 26; ++width) {
    for (const Index size : {2, 3, 5, 7}) {
      const Index channels = 15 + width % 3;
      check_algorithms<float>(
          geometry({1, 2, width, channels}, {2, size, 1, channels}, {1 + width / 2 % 2, "same"}));
    }
  }
}

TEST_CASE("large samples are right in strips") {
  for (const Padding padding : {Padding::valid, Padding::same, Padding::causal}) {
    for (const Index size : {1, 2, 3, 4, 5}) {
      for (const Index stride : {1, 2, 3}) {
        check_algorithms<float>(geometry({1, 20011, 4}, {size, 4, 3}, {stride, padding, size == 2 ? 7 : 1}));
        check_algorithms<float>(geometry({1, 203, 11, 19}, {size, 2, 1, 19}, {stride, padding}));
      }
    }
  }
  check_algorithms<float>(geometry({3, 70, 40, 16}, {3, 3, 16, 9}, {.padding = "same"}));
  check_algorithms<double>(geometry({1, 37, 12, 9, 8}, {3, 3, 3, 8, 8}, {.padding = "same"}));
  check_algorithms<float>(
      ops::detail::conv_transpose_geometry("", {1, 90, 30, 6}, {2, 2, 5, 6}, {3, "same", 2}));
}

TEST_CASE("a max pool's winners alone give both gradients") {
  std::mt19937 random(3);
  for (int checked = 0; checked < 60;) {
    const Conv conv = random_geometry(random);
    const auto pool = ops::detail::pool_geometry("", {true, 2 + checked % 2, {2, "same"}}, conv.output);
    if (Winners<float>::cycles(conv, pool, {true, true, false}) == never) continue;
    ++checked;
    const Tensor x = noise(conv.input, 1);
    const Tensor kernel = noise(conv.kernel, 2);
    const Tensor dy = kernels::map({kernels::Function::relu}, noise(pool.output, 3));
    const Tensor winners = kernels::pool(pool, noise(conv.output, 4), true).winners;
    const ConvOracle expected = conv_oracle(conv, x, kernel, kernels::unpool(pool, dy, winners));
    simd::for_each_target([&] {
      const Winners<float> pass(conv, pool, kernel);
      std::vector<float> sums(pass.sums_size());
      Tensor dx = Tensor::full(conv.input, 7);
      Tensor dkernel = Tensor::full(conv.kernel, 7);
      pass.run(x.data<float>(), dy.data<float>(), winners.data<float>(), conv.batch, sums.data(),
               dx.mutable_data<float>());
      pass.conclude(sums.data(), dkernel.mutable_data<float>());
      CHECK(accurate(dx, expected.dx));
      CHECK(accurate(dkernel, expected.dkernel));
    });
  }
}

TEST_CASE("a variable's packed weights serve only the geometry that they were packed for") {
  const Variable kernel(noise({3, 3, 16, 16}, 1));
  for (int i = 0; i < 48; ++i) {
    const Shape input{2, 7 + i / 2 % 2, 8, 16 + 16 * (i / 24)};
    const Conv conv =
        geometry(input, kernel.shape(), {1 + i / 4 % 3, i % 2 == 0 ? "same" : "valid", 1 + i / 12 % 2});
    const Tensor x = noise(conv.input, 2);
    const Tensor dy = noise(conv.output, 3);
    const ConvOracle expected = conv_oracle(conv, x, kernel, dy);
    CHECK(accurate(kernels::conv(conv, x, kernel).y, expected.y));
    CHECK(accurate(kernels::conv_transpose(conv, dy, kernel), expected.dx));
  }
}

TEST_CASE("convolutions give the same bits on any number of threads") {
  for (const Conv& conv :
       {geometry({13, 28, 28, 1}, {5, 5, 1, 6}, {.padding = "same"}), geometry({9, 14, 14, 6}, {5, 5, 6, 16}),
        geometry({5, 24, 24, 32}, {3, 3, 32, 48}, {.padding = "same"}),
        geometry({1, 61, 64, 24}, {3, 3, 24, 40}, {.strides = 2}),
        geometry({6, 40, 40, 20}, {3, 3, 1, 20}, {.strides = 2, .padding = "same"}),
        geometry({70, 700}, {700, 130})}) {
    const Tensor x = noise(conv.input, 1);
    const Tensor kernel = noise(conv.kernel, 2);
    const Tensor dy = noise(conv.output, 3);
    const auto results_on = [&](int threads) {
      set_num_threads(threads);
      const auto forward = kernels::conv(conv, x, kernel, {.moments = true});
      const auto d = kernels::conv_backward(conv, x, kernel, dy, {true, true, true});
      set_num_threads(0);
      return std::vector{forward.y, forward.moments.variance, d.x, d.kernel, d.bias};
    };
    const std::vector<Tensor> alone = results_on(1);
    for (const int threads : {2, 3, 8}) {
      const std::vector<Tensor> shared = results_on(threads);
      for (std::size_t i = 0; i < alone.size(); ++i)
        CHECK(std::ranges::equal(shared[i].bytes(), alone[i].bytes()));
    }
  }
}
