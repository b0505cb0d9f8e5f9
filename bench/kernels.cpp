// Each kernel's rate, and its share of this machine's measured peak. A convolution counts the operations
// of the direct method, so Winograd's passes 100%; data that fits the caches passes the memory peak.

#include <benchmark/benchmark.h>

#include <functional>

#include "bench/peak.hpp"
#include "spool/autograd/ops.hpp"
#include "spool/autograd/ops/window/geometry.hpp"
#include "spool/autograd/random.hpp"

namespace {

using namespace spool;

struct Peak {
  const char* unit;
  double rate;
};

/// `prepare` makes the operands and returns the kernel call, which does `amount` of the peak's work.
void add(const std::string& name, double amount, const Peak& peak,
         const std::function<std::function<void()>()>& prepare) {
  benchmark::RegisterBenchmark(
      name.c_str(),
      [=](benchmark::State& state) {
        const std::function<void()> kernel = prepare();
        kernel();
        for ([[maybe_unused]] auto iteration : state) kernel();
        state.counters[peak.unit] = {amount / 1e9, benchmark::Counter::kIsIterationInvariantRate};
        state.counters["percent_of_peak"] = {100 * amount / peak.rate,
                                             benchmark::Counter::kIsIterationInvariantRate};
      })
      ->UseRealTime()
      ->Unit(benchmark::kMicrosecond);
}

Tensor values(const Shape& shape) { return random::normal(shape); }

void add_conv(const Peak& peak, const Shape& input, const Shape& kernel,
              const ops::ConvOptions& options = {1, "same"}) {
  const kernels::Conv conv = ops::detail::conv_geometry("", input, kernel, options);
  const double flops = 2.0 * static_cast<double>(conv.output.size() * kernel.slice(0, -1).size());
  const auto add_pass = [&](const char* pass, kernels::ConvParts<bool> wanted) {
    add(fmt::format("conv {} {} by {} stride {}", pass, input, kernel, options.strides), flops, peak, [=] {
      return [=, x = values(input), w = values(kernel), dy = values(conv.output)] {
        if (wanted.x || wanted.kernel) {
          kernels::conv_backward(conv, x, w, dy, wanted);
        } else {
          kernels::conv(conv, x, w);
        }
      };
    });
  };
  add_pass("forward", {});
  add_pass("input gradient", {.x = true});
  add_pass("kernel gradient", {.kernel = true});
}

void add_passes(const Peak& peak, const Shape& shape) {
  const double bytes = 4.0 * static_cast<double>(shape.size());
  const kernels::Pointwise relu{kernels::Function::relu};
  for (const bool is_max : {true, false}) {
    const kernels::Pool pool = ops::detail::pool_geometry("", {is_max}, shape);
    const std::string name = fmt::format("pool {} {}", is_max ? "max" : "average", shape);
    add(name, 1.25 * bytes, peak, [=] { return [=, x = values(shape)] { kernels::pool(pool, x, true); }; });
    add("un" + name, 1.25 * bytes, peak, [=] {
      return [=, y = kernels::pool(pool, values(shape), true)] { kernels::unpool(pool, y.y, y.winners); };
    });
  }
  add(fmt::format("batch norm {}", shape), 3 * bytes, peak, [=] {
    return [=, x = values(shape)] {
      kernels::normalize({x, kernels::normalizer(kernels::moments(x), {}, {}, 1e-3), relu});
    };
  });
  add(fmt::format("batch norm gradient {}", shape), 5 * bytes, peak, [=] {
    const Tensor x = values(shape);
    return [=, dy = values(shape), norm = kernels::normalizer(kernels::moments(x), {}, {}, 1e-3)] {
      kernels::input_gradient(kernels::normalize_backward({x, norm, relu, true}, {}, dy));
    };
  });
  add(fmt::format("tanh {}", shape), 2 * bytes, peak, [=] { return [x = values(shape)] { ops::tanh(x); }; });
  add(fmt::format("add {}", shape), 3 * bytes, peak,
      [=] { return [a = values(shape), b = values(shape)] { ops::add(a, b); }; });
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  const Peak arithmetic{"GFLOP", bench::peak_flops()};
  const Peak memory{"GB", bench::peak_bytes()};
  fmt::print("Peaks: {:.0f} GFLOP/s, {:.0f} GB/s\n", arithmetic.rate / 1e9, memory.rate / 1e9);

  add_conv(arithmetic, {32, 28, 28, 1}, {5, 5, 1, 6});
  add_conv(arithmetic, {32, 14, 14, 6}, {5, 5, 6, 16}, {});
  add_conv(arithmetic, {128, 13, 13, 32}, {3, 3, 32, 64}, {});
  for (const auto& [side, channels] : {std::pair{32, 16}, {16, 32}, {8, 64}, {32, 64}, {16, 128}, {8, 256}}) {
    add_conv(arithmetic, {64, side, side, channels}, {3, 3, channels, channels});
  }
  add_conv(arithmetic, {64, 32, 32, 16}, {3, 3, 16, 32}, {2, "same"});
  add_conv(arithmetic, {32, 500, 64}, {3, 64, 64});
  add_conv(arithmetic, {8, 32, 32, 32, 1}, {3, 3, 3, 1, 16});
  add_conv(arithmetic, {8, 16, 16, 16, 16}, {3, 3, 3, 16, 32});
  add_conv(arithmetic, {32, 24, 24, 128}, {1, 1, 128, 128});
  add_conv(arithmetic, {32, 24, 24, 128}, {3, 3, 1, 128});
  add_conv(arithmetic, {32, 48, 48, 64}, {3, 3, 1, 64}, {2, "same"});
  add_conv(arithmetic, {128, 784}, {784, 512});
  add_conv(arithmetic, {32, 400}, {400, 120});
  for (const Shape& shape : {Shape{32, 28, 28, 6}, {64, 32, 32, 16}, {32, 48, 48, 64}})
    add_passes(memory, shape);
  benchmark::RunSpecifiedBenchmarks();
}
