// Every entry of the GPU's table against the CPU's, on what the gradient checks' records lack: long
// reductions, integers, NaN, infinities, ties and empty tensors.

#include <cmath>
#include <numeric>
#include <set>

#include "spool/autograd/ops.hpp"
#include "spool/autograd/ops/window/geometry.hpp"
#include "spool/kernels/cuda/cuda.hpp"
#include "spool/kernels/device_sums.hpp"
#include "support/check.hpp"
#include "support/for_each_tensor.hpp"

using namespace spool;
using namespace spool::kernels;

namespace {

/// Calls the kernels on one device, and keeps what they give.
struct Trial {
  template <class Result>
  Result keep(const char* entry, Result result) {
    test::for_each_tensor(result, [&](const Tensor& x) { results.emplace_back(entry, x); });
    return result;
  }
  Tensor noise(const Shape& shape) { return test::noise(shape, ++seed, dtype).to(device); }
  Tensor whole_noise(const Shape& shape, DType as) {
    return ops::cast(ops::round(test::noise(shape, ++seed) * 2), as).to(device);
  }
  Tensor edge_cases() const {
    return test::tensor({14}, {0, -0.0, 0.5, -1.5, 2.5, 3, -3, 6, 80, -80, 3e9, INFINITY, -INFINITY, NAN},
                        dtype)
        .to(device);
  }
  std::array<DType, 3> dtypes() const { return {dtype, DType::int32, DType::uint8}; }

  void elementwise();
  void layout();
  void reductions();
  void products();
  void convolutions();
  void pools();
  void norms();
  void images_and_chance();
  void optimizers();

  Device device;
  DType dtype;
  unsigned seed = 0;
  std::vector<std::pair<std::string, Tensor>> results{};
};

#define KEEP(entry, ...) keep(#entry, kernels::entry(__VA_ARGS__))

void Trial::elementwise() {
  for (const DType type : dtypes()) {
    const Tensor x = KEEP(cast, edge_cases(), type);
    for (const DType other : dtypes()) KEEP(cast, x, other);
    for (int i = 0; i <= static_cast<int>(Binary::less_equal); ++i) {
      const auto function = static_cast<Binary>(i);
      if (is_float(type) || function < Binary::divide || function >= Binary::equal)
        KEEP(binary, "binary", function, x.view({14, 1}), x);
    }
    KEEP(where, whole_noise({3, 1, 1}, DType::uint8), x, whole_noise({2, 1}, type));
  }
  for (int i = 0; i <= static_cast<int>(Function::round); ++i) {
    for (const Pointwise& f :
         {Pointwise{static_cast<Function>(i)}, Pointwise{static_cast<Function>(i), 0.5, 6}}) {
      KEEP(map, f, edge_cases());
      const Tensor x = edge_cases().rows(0, 10);
      KEEP(map_gradient, f, slope_from_output(f) ? kernels::map(f, x) : x, noise({10}));
    }
  }
  KEEP(map_gradient, {Function::relu}, noise({14}), edge_cases());
}

void Trial::layout() {
  for (const DType type : dtypes()) {
    for (const Shape& shape : {Shape{3, 1, 4, 5}, Shape{0, 2, 4, 5}}) {
      const Tensor x = whole_noise(shape, type);
      KEEP(transpose, x, {3, 0, 1, 2});
      KEEP(flip, x, {0, 1, 3});
      KEEP(broadcast_to, x, Shape{2} + shape.with(1, 2));
      KEEP(slice, x, {0, 0, 1, 2}, {shape[0], 1, 2, 3});
      KEEP(pad, x, {1, 0, 2, 0}, {5, 2, 7, 5}, 9);
      KEEP(concatenate, std::array{x, whole_noise(shape.with(2, 0), type), x}, 2, shape.with(2, 8));
      KEEP(gather, "take", x, Tensor({3}, std::vector{3, -4, 3}).to(device), 2);
    }
  }
  const Shape deepest = Shape::filled(max_rank, 2);
  KEEP(transpose, noise(deepest), {9, 7, 5, 3, 1, 8, 6, 4, 2, 0});
  for (const Shape& shape : {Shape{300}, Shape{2, 300, 3}}) {
    const Tensor indices = ops::cast(ops::tanh(test::noise(shape, 1)) * 99, DType::int32).to(device);
    KEEP(scatter, KEEP(gather, "take", noise({2, 100, 3}), indices, 1), indices, 1, 100);
  }
  KEEP(scatter, noise({0, 3}), Tensor({0}, std::vector<std::int32_t>{}).to(device), 0, 2);
}

void Trial::reductions() {
  const std::vector<std::pair<Shape, Shape>> shapes{{{70001}, {1}},
                                                    {{3000, 5}, {1, 5}},
                                                    {{5, 9, 4, 11, 2}, {1, 9, 1, 11, 1}},
                                                    {{7, 3, 20, 2}, {1, 3, 1, 2}},
                                                    {{2, 0}, {2, 1}},
                                                    {{0, 2}, {0, 1}},
                                                    {{}, {}}};
  for (const Reduction reduction : {Reduction::sum, Reduction::prod, Reduction::max, Reduction::min}) {
    for (const auto& [shape, kept] : shapes) KEEP(reduce, reduction, noise(shape) * 1e-3 + 1, kept);
    KEEP(reduce, reduction, edge_cases().view({7, 2}), {1, 2});
  }
  for (const Reduction reduction : {Reduction::max, Reduction::min}) {
    for (const DType type : dtypes()) KEEP(arg_reduce, reduction, whole_noise({2, 3000, 3}, type), 1);
    KEEP(arg_reduce, reduction, ops::tile(edge_cases(), 20).view({140, 2}), 0);
    KEEP(arg_reduce, reduction, edge_cases().view({14, 1}), 1);
  }
  for (const DType type : dtypes()) {
    for (const Range& range : {Range{-5, 5}, Range{-99, 99}})
      KEEP(first_outside, whole_noise({3000}, type), range);
  }
  KEEP(first_outside, edge_cases(), {-9, 9, true});
  KEEP(first_outside, edge_cases(), {-HUGE_VAL, HUGE_VAL});
  KEEP(first_outside, noise({0}), {0, 1});
  const Tensor masked =
      test::tensor({4, 2}, {-INFINITY, 1, -INFINITY, -INFINITY, INFINITY, 1, 0, NAN}, dtype);
  for (const Tensor& x : {noise({3, 2500}) * 9, noise({2, 3, 1}), noise({0, 3}), masked.to(device)}) {
    for (const bool logarithm : {false, true})
      KEEP(softmax_gradient, KEEP(softmax, x, logarithm), noise(x.shape()) * 0.01, logarithm);
  }
  KEEP(softmax_crossentropy, noise({2, 2, 300}) * 30, Tensor({2, 2}, std::vector{0, 299, 7, 7}).to(device));
}

void Trial::products() {
  const std::vector<std::pair<Shape, Shape>> stacks{{{}, {}},      {{3}, {}},     {{}, {3}}, {{2, 3}, {2, 3}},
                                                    {{2, 1}, {3}}, {{1}, {1, 1}}, {{0}, {}}};
  for (const auto& [left, right] : stacks) {
    for (const Transposes turned : {Transposes{}, {true, false}, {false, true}, {true, true}}) {
      for (const Index depth : {0, 1, 7}) {
        KEEP(matmul, noise(left + (turned.a ? Shape{depth, 4} : Shape{4, depth})),
             noise(right + (turned.b ? Shape{5, depth} : Shape{depth, 5})), turned);
      }
    }
  }
}

void Trial::convolutions() {
  struct Case {
    Shape input, kernel;
    ops::ConvOptions options{};
    Ints margins{};
  };
  const std::vector<Case> cases{{{2, 3, 5}, {5, 3}},
                                {{2, 5, 5, 3}, {1, 1, 3, 4}},
                                {{2, 5, 5, 3}, {1, 1, 3, 4}, {2}},
                                {{2, 9, 3}, {3, 3, 2}, {1, "causal", 2}},
                                {{2, 8, 7, 3}, {3, 3, 3, 5}, {2, "same"}},
                                {{1, 8, 8, 8}, {3, 3, 8, 8}, {1, "same"}},
                                {{2, 6, 6, 4}, {2, 2, 2, 6}, {1, "same"}},
                                {{2, 6, 6, 4}, {3, 3, 1, 4}, {2}, {0, 1, 4, 2}},
                                {{2, 5, 5, 1}, {3, 3, 1, 2}, {1, "same", 36}},
                                {{2, 5, 3}, {2, 3, 2}, {1 << 30}},
                                {{2, 2, 3}, {1, 3, 2}, {9}, {3, 0}},
                                {{2, 4, 5, 3, 2}, {2, 3, 1, 2, 3}, {{2, 1, 2}, "same"}},
                                {{1, 1, 4, 4, 2}, {3, 3, 3, 2, 2}, {1, "same"}},
                                // Only large ones go to cuDNN, unless they have groups.
                                {{1, 4, 4, 64}, {3, 3, 64, 2}, {1, "same"}},
                                {{2, 4200, 8}, {3, 8, 2}, {1, "causal", 2}},
                                {{1, 184, 183, 1}, {3, 3, 1, 2}, {2, "same"}},
                                {{1, 20, 21, 22, 2}, {2, 3, 1, 2, 3}, {1, "same"}},
                                {{1, 91, 92, 32}, {2, 3, 32, 2}, {1, "same"}},
                                {{0, 5, 5, 3}, {3, 3, 3, 2}}};
  for (const Case& each : cases) {
    Conv geometry = ops::detail::conv_geometry("", each.input, each.kernel, each.options, each.margins);
    geometry.exactness = Exactness::direct;
    // Views, so that most do not start on a multiple of 16 bytes.
    const auto rows = [&](const Shape& shape, double scale = 1) {
      return (noise({shape.size() + 1}) * scale).rows(1, shape.size()).view(shape);
    };
    const Tensor x = rows(each.input);
    const Tensor kernel = rows(each.kernel);
    const Tensor dy =
        rows(geometry.output, geometry.output.size() > 8192 ? 0.05 : 1);  // to keep long sums near 1
    const Tensor bias = noise({geometry.filters});
    KEEP(conv, geometry, x, kernel,
         {.scale = bias * 2, .bias = bias, .residual = dy, .activation = {Function::gelu}});
    const ConvResult y =
        KEEP(conv, geometry, x, kernel, {.bias = bias, .activation = {Function::tanh}, .for_backward = true});
    KEEP(conv_backward, geometry, x, kernel, dy, {true, true, true}, y.backward);
    KEEP(conv_backward, geometry, x, kernel, dy, {.x = true}, {}, rows(each.input));
    KEEP(conv_transpose, geometry, dy, kernel);
  }
}

void Trial::pools() {
  const Shape shape{2, 5, 7, 6, 3};
  const Tensor tied = whole_noise(shape, dtype);
  for (const bool is_max : {true, false}) {
    const std::vector<Pool> pools{
        ops::detail::pool_geometry("", {is_max, 2}, shape),
        ops::detail::pool_geometry("", {is_max, {3, 9, 2}, {1, "same"}}, shape),
        ops::detail::pool_geometry("", {is_max, {1, 2, 2}, {3, "same"}}, shape),
        {is_max,
         {PoolAxis::adaptive(5, 3), PoolAxis::adaptive(7, 9), PoolAxis::adaptive(6, 1)},
         shape,
         {2, 3, 9, 1, 3}}};
    for (const Pool& windows : pools) {
      KEEP(pool, windows, ops::log(tied + 3), true);  // with some NaN and -infinity
      const Tensor winners = KEEP(pool, windows, tied, true).winners;
      KEEP(unpool, windows, KEEP(pool_at, windows, noise(shape), winners), winners);
    }
  }
}

void Trial::norms() {
  KEEP(moments, whole_noise({5000, 3}, dtype) + 10000);
  for (const Shape& shape : {Shape{3, 5}, Shape{4, 30, 30, 6}}) {
    const Tensor x = noise(shape);
    const Tensor dy = noise(shape) * 0.1;
    const Tensor gamma = noise(shape.slice(-1));
    const Tensor beta = noise(shape.slice(-1));
    const Moments batch = KEEP(moments, x);
    KEEP(normalizer, batch, {}, {}, 1e-3);
    for (const Tensor& residual : {Tensor(), noise(shape)}) {
      for (const Pointwise& activation : {Pointwise{}, Pointwise{Function::relu, 0, 1},
                                          Pointwise{Function::silu}, Pointwise{Function::tanh}}) {
        if (residual.defined() && !is_clamp(activation)) continue;
        for (const bool measured : {false, true}) {
          const Normalized value{x, KEEP(normalizer, batch, gamma, beta, 1e-3), activation, measured};
          const Tensor y = KEEP(normalize, value, residual);
          // A back end may pass `dy` back through the activation in either half.
          const BatchNormGradient half = normalize_backward(value, residual.defined() ? y : Tensor(), dy);
          keep("normalize_backward", std::array{half.gamma, half.beta, residual.defined() ? half.dy : dy});
          KEEP(input_gradient, half);
          KEEP(input_gradient, half, std::array{noise(shape)});
        }
      }
    }
    Tensor moving = noise(shape.slice(-1));
    update_moving_average(moving, batch.mean, 0.9);
    keep("update_moving_average", moving);

    for (const Grouping& grouping : {Grouping{1, 1, shape[-1], 1e-3},
                                     Grouping{x.size() / shape[0] / shape[-1], shape[-1] / 2, 2, 1e-3}}) {
      if (grouping.groups * grouping.width != shape[-1]) continue;
      KEEP(group_norm_backward, grouping, x, gamma, KEEP(group_norm, grouping, x, gamma, beta).statistics,
           dy);
    }
  }
}

void Trial::images_and_chance() {
  const std::vector<Affine> turns{{0.9, 0.3, -7.2, -2.3, 2.9, 1}, {0.5, 0, -0.5, 0, 1.5, 30}};
  for (const Interpolation interpolation : {Interpolation::nearest, Interpolation::bilinear}) {
    for (const Fill fill : {Fill::constant, Fill::nearest, Fill::wrap, Fill::reflect}) {
      const Resampling how{{70, 5}, {40, 9}, turns, interpolation, fill, 2};
      KEEP(resample_adjoint, KEEP(resample, noise({2, 70, 5, 2}), how), how);
      if (dtype == DType::float32) KEEP(resample, whole_noise({2, 70, 5, 3}, DType::uint8), how);
    }
  }
  KEEP(random_uniform, 0x123456789ABCDEF, {1100}, dtype, -1, 2, device);
  KEEP(dropout_mask, 0x123456789ABCDEF, {1100}, dtype, 0.3, device);
}

void Trial::optimizers() {
  const std::vector<std::pair<UpdateRule, std::string>> rules{
      {UpdateRule::sgd, "---"},      {UpdateRule::sgd, "x--"},     {UpdateRule::nesterov, "x--"},
      {UpdateRule::adam, "xx-"},     {UpdateRule::adam, "xxx"},    {UpdateRule::rmsprop, "x--"},
      {UpdateRule::rmsprop, "x-x"},  {UpdateRule::rmsprop, "xxx"}, {UpdateRule::adagrad, "x--"},
      {UpdateRule::adadelta, "xx-"}, {UpdateRule::adamax, "xx-"},  {UpdateRule::lion, "x--"}};
  for (const auto& [rule, has_slot] : rules) {
    std::vector<std::array<Tensor, 5>> state;  // the gradient, the weight and the slots
    for (const Index size : {0, 1, 300, 0, 7})
      state.push_back({noise({size}), noise({size}), ops::abs(noise({size})) + 2, ops::abs(noise({size})),
                       ops::sigmoid(noise({size}))});
    std::vector<UpdateTarget> targets;
    for (auto& own : state) {
      targets.push_back({&own[0], 0.5, 0.01, &own[1]});
      for (std::size_t i = 0; i < max_slots; ++i)
        targets.back().slots[i] = has_slot[i] == 'x' ? &own[2 + i] : nullptr;
    }
    update({rule, 0.1, 0.9, 0.8, 1e-3, 0.6, 0.05}, targets);
    keep("update", state);
  }
  KEEP(squared_norms, std::array{Tensor(), noise({9000}), noise({0}), noise({3}) * 1e25, edge_cases()});
}

constexpr std::array trials{
    &Trial::elementwise, &Trial::layout, &Trial::reductions,        &Trial::products,  &Trial::convolutions,
    &Trial::pools,       &Trial::norms,  &Trial::images_and_chance, &Trial::optimizers};

}  // namespace

TEST_SUITE_BEGIN("cuda");

TEST_CASE("each entry of the GPU's table gives what the CPU's does") {
  std::set<std::string> entries;
  for (const auto part : trials) {
    for (const DType dtype : {DType::float32, DType::float64}) {
      Trial cpu{"cpu", dtype};
      Trial gpu{"cuda", dtype};
      (cpu.*part)();
      (gpu.*part)();
      REQUIRE(gpu.results.size() == cpu.results.size());
      for (std::size_t i = 0; i < cpu.results.size(); ++i) {
        const Tensor& expected = cpu.results[i].second;
        const Tensor& actual = gpu.results[i].second;
        INFO(gpu.results[i].first, " in ", to_string(dtype), ", result ", i);
        CHECK(actual.device() == gpu.device);
        CHECK(actual.dtype() == expected.dtype());
        const double tolerance = !is_float(expected.dtype()) ? 0 : dtype == DType::float32 ? 1e-4 : 1e-12;
        CHECK(test::close_or_both_nan(actual, expected, tolerance));
        entries.insert(gpu.results[i].first);
      }
    }
  }
#define REQUIRE_ENTRY(name, ...) CHECK(entries.contains(#name));
  SPOOL_KERNELS(REQUIRE_ENTRY, REQUIRE_ENTRY)
}

TEST_CASE("in a graph, where launches run side by side, each entry gives the same bits as alone") {
  for (const auto part : trials) {
    const auto run = [&](unsigned seed) {
      Trial gpu{"cuda", DType::float32, seed};
      (gpu.*part)();
      for (auto& [entry, result] : gpu.results) result = result.copy_to("cpu");
      return gpu.results;
    };
    cuda::release_cached_memory("cuda");
    const auto alone = run(0);
    // Other values, so that a launch which starts too early cannot find the right ones left over.
    for (int round = 0; round < 6; ++round) run(1000);
    const cuda::LaunchCounts before = cuda::launch_counts("cuda");
    const auto in_graphs = run(0);
    const cuda::LaunchCounts after = cuda::launch_counts("cuda");
    CHECK(after.in_graphs > before.in_graphs);
    for (std::size_t i = 0; i < alone.size(); ++i) {
      INFO(alone[i].first, ", result ", i);
      CHECK(std::ranges::equal(in_graphs[i].second.bytes(), alone[i].second.bytes()));
    }
  }
}

TEST_CASE("random numbers have the CPU's bits") {
  for (const DType dtype : {DType::float32, DType::float64})
    CHECK(test::close(random_uniform(7, {999}, dtype, -0.3, 2.1, "cuda"),
                      random_uniform(7, {999}, dtype, -0.3, 2.1), 0));
}

TEST_CASE("a NaN spoils only its own windows, and equal windows tie") {
  for (const Index side : {16, 96}) {  // for cuBLAS and for cuDNN
    std::vector<double> cells(static_cast<std::size_t>(side * side * 32), 0.3);
    cells[0] = NAN;
    const Tensor y = ops::conv(test::tensor({1, side, side, 32}, cells).to("cuda"),
                               test::noise({3, 3, 32, 32}, 1).to("cuda"));
    CHECK(ops::sum(ops::cast(ops::isnan(y), DType::float32)).item() == 32);
    const Index windows = y.size() / 32;
    const Tensor rest = y.view({windows, 32}).rows(1, windows - 1);
    CHECK(test::close(ops::max(rest, {.axis = 0}), ops::min(rest, {.axis = 0}), 0));
  }
}

TEST_CASE("float32 is exact unless TF32 is allowed") {
  const double factor = 1 + std::ldexp(1, -13);  // TF32 rounds it to 1
  const Tensor x = Tensor::full({4, 48, 48, 64}, factor, DType::float32, "cuda");
  const auto ones = [](const Shape& shape) { return Tensor::full(shape, 1, DType::float32, "cuda"); };
  const auto means = [&] {
    return std::array{ops::max(ops::conv(x, ones({2, 2, 64, 16}))).item() / 256,
                      ops::max(ops::matmul(x, ones({64, 64}))).item() / 64};
  };
  for (const double mean : means()) CHECK(mean == factor);
  cuda::allow_tf32(true);
  for (const double mean : means()) CHECK((mean == factor || mean == 1));
  cuda::allow_tf32(false);
}

TEST_CASE("copies keep their order, however far the host runs ahead") {
  std::vector<std::int32_t> values(4'500'000);  // Four of these are more than the page-locked memory holds
  std::vector<Tensor> copies;
  for (int i = 0; i < 4; ++i) {
    std::iota(values.begin(), values.end(), i);
    copies.push_back(Tensor({std::ssize(values)}, values).to("cuda"));
  }
  const Device last = fmt::format("cuda:{}", Device("cuda").memory().device_count() - 1);
  for (int i = 0; i < 4; ++i) {
    std::iota(values.begin(), values.end(), i);
    CHECK(copies[i].copy_to(last).to_vector<std::int32_t>() == values);
  }
}

TEST_CASE("NCCL sums over one rank") {
  const AllReduce sum = device_sums.connect("cuda", 0, 1, [](std::span<std::byte>) {});
  for (const DType dtype : {DType::float32, DType::float64}) {
    Tensor x = test::tensor({3}, {1, 2, 3}, dtype).to("cuda");
    sum(x);
    CHECK(test::close(x, {1, 2, 3}));
  }
}

TEST_SUITE_END();
