#include "spool/optim/optimizers.hpp"

#include <cmath>

#include "spool/autograd/ops.hpp"
#include "spool/kernels/cpu/simd/target.hpp"
#include "spool/kernels/threads.hpp"
#include "support/keras_numbers.hpp"

namespace spool::test {
namespace {

using namespace optim;

/// The cases of make_training.py, in its order.
std::vector<Optimizer> optimizers() {
  return {
      "sgd",
      SGD({.learning_rate = 0.1, .momentum = 0.9, .clipvalue = 0.5}),
      SGD({.learning_rate = 0.1, .momentum = 0.9, .nesterov = true, .clipnorm = 1}),
      SGD({.learning_rate = ExponentialDecay(0.1, 2, 0.5), .weight_decay = 0.3, .global_clipnorm = 1}),
      "Adam",
      Adam({.learning_rate = 0.1, .beta_1 = 0.8, .beta_2 = 0.7, .epsilon = 0.01, .amsgrad = true}),
      AdamW(0.1),
      RMSprop(),
      RMSprop({.learning_rate = 0.1, .rho = 0.8, .momentum = 0.5, .centered = true}),
      RMSprop({.learning_rate = 0.1, .epsilon = 0.01, .centered = true}),
      Adagrad({.learning_rate = 0.1, .initial_accumulator_value = 0.2}),
      Adadelta({.learning_rate = 1, .rho = 0.9, .epsilon = 0.01}),
      "adagrad",
      "adadelta",
      SGD({.learning_rate = 0.1, .momentum = 0.5, .weight_decay = 0.2}),
      Adam({.learning_rate = ExponentialDecay(0.1, 2, 0.5), .weight_decay = 0.3, .clipvalue = 0.5}),
      AdamW({.learning_rate = 0.1,
             .weight_decay = 0.3,
             .beta_1 = 0.6,
             .beta_2 = 0.5,
             .epsilon = 0.1,
             .amsgrad = true,
             .global_clipnorm = 2}),
      RMSprop({.learning_rate = 0.1, .momentum = 0.5, .epsilon = 0.1, .weight_decay = 0.2, .clipnorm = 1}),
      Adagrad({.learning_rate = 0.1, .epsilon = 0.5, .weight_decay = 0.2, .clipvalue = 1}),
      Adadelta({.learning_rate = 0.5, .epsilon = 0.1, .weight_decay = 0.2, .global_clipnorm = 1}),
      "nadam",
      Nadam({0.1, 0.8, 0.7, 0.1, 0.2, 1}),
      Adamax(0.1),
      Adamax({0.1, 0.8, 0.7, 0.1, 0.2, {}, 0.5}),
      Lamb(0.1),
      Lamb({0.1, 0.8, 0.7, 0.1, 0.5, {}, {}, 1}),
      "lion",
      Lion({.learning_rate = 0.1, .beta_1 = 0.3, .beta_2 = 0.6, .weight_decay = 0.2}),
      SGD({.learning_rate = 0.1, .use_ema = true, .ema_momentum = 0.6}),
      Adam({.learning_rate = 0.1,
            .beta_2 = 0.5,
            .use_ema = true,
            .ema_momentum = 0.6,
            .ema_overwrite_frequency = 3}),
      SGD({.learning_rate = ExponentialDecay(0.1, 2, 0.5),
           .weight_decay = 0.3,
           .clipnorm = 1,
           .gradient_accumulation_steps = 3}),
      Lamb({.learning_rate = 0.1, .clipvalue = 0.5, .gradient_accumulation_steps = 2}),
      Nadam({.learning_rate = 0.1, .use_ema = true, .ema_momentum = 0.5, .gradient_accumulation_steps = 2})};
}

void check_against_keras(const Optimizer& optimizer, const Config& expected, DType dtype) {
  INFO(to_json(expected["config"]));
  const Config& numbers = keras_numbers("optimizers");
  std::vector<Variable> weights;
  for (const Tensor& start : arrays_of(numbers["start"], dtype)) weights.emplace_back(start);
  for (const Config& step : numbers["gradients"].items()) optimizer.apply(arrays_of(step, dtype), weights);

  // Keras takes 1 - beta_2 in float32, which costs it a few digits.
  for (std::size_t i = 0; i < weights.size(); ++i)
    CHECK(close(weights[i], arrays_of(expected["weights"])[i], 5e-6));
  const std::vector<Tensor> state = arrays_of(expected["variables"]);
  const std::vector<Variable> variables = optimizer.variables(weights);
  REQUIRE(variables.size() == state.size());
  for (std::size_t i = 0; i < state.size(); ++i) CHECK(close(variables[i], state[i]));
}

const void* address_of(const Variable& weight) { return weight.value().data<float>(); }

TEST_CASE("optimizers give Keras's weights and state, in its order, on every instruction set") {
  const std::vector<Config>& cases = keras_numbers("optimizers")["cases"].items();
  REQUIRE(cases.size() == optimizers().size());
  kernels::cpu::simd::for_each_target([&] {
    for (const DType dtype : {DType::float32, DType::float64}) {
      for (std::size_t i = 0; const Optimizer& each : optimizers())
        check_against_keras(each, cases[i++], dtype);
    }
  });
}

TEST_CASE("optimizers read and write Keras's form") {
  for (std::size_t i = 0; const Config& each : keras_numbers("optimizers")["cases"].items()) {
    Optimizer loaded = "sgd";
    from_config(each["config"], loaded);
    CHECK(written_alike(to_config(loaded), each["config"]));
    CHECK(to_config(loaded) == to_config(optimizers()[i++]));
    check_against_keras(loaded, each, DType::float32);
  }

  Optimizer loaded = "sgd";
  const auto load = [&](const char* json) {
    return [&loaded, json] { from_config(parse_json(json), loaded); };
  };
  CHECK(refuses(load(R"({"class_name": "Muon", "config": {}})"), {"Muon", "Adadelta"}));
  CHECK(
      refuses(load(R"({"class_name": "Adam", "config": {"loss_scale_factor": 8}})"), {"loss_scale_factor"}));
  CHECK(refuses(load(R"({"class_name": "Adam", "config": {"gradient_accumulation_steps": 1}})"),
                {"gradient_accumulation_steps", "at least 2"}));
  CHECK(refuses(load(R"({"class_name": "Adam", "config": {"beta_1": 1.5}})"), {"beta_1", "1.5"}));
}

TEST_CASE("weights of every size around a vector's and a thread's share get the same step") {
  const auto run = [](int threads) {
    set_num_threads(threads);
    std::vector<Variable> weights;
    std::vector<Tensor> gradients;
    for (const Index size : {0, 1, 7, 8, 9, 33, 4095, 4096, 4097, 100'003}) {
      weights.emplace_back(ops::zeros({size}));
      gradients.push_back(noise({size}, 1));
    }
    SGD({.learning_rate = 1, .global_clipnorm = 50}).apply(gradients, weights);
    set_num_threads(0);
    return std::pair(ops::concatenate({weights.begin(), weights.end()}),
                     ops::concatenate(gradients).to_vector());
  };
  auto [weights, expected] = run(1);
  double squares = 0;
  for (const double gradient : expected) squares += gradient * gradient;
  for (double& gradient : expected) gradient *= -50 / std::sqrt(squares);
  CHECK(close(weights, expected));
  CHECK(close(run(3).first, weights, 0));
}

TEST_CASE("a step overwrites a weight in place, unless a snapshot holds it") {
  const Variable weight(ops::ones({100}));
  const SGD optimizer(0.25);
  const void* first = address_of(weight);
  optimizer.apply({ops::ones({100})}, {weight});
  CHECK(address_of(weight) == first);

  const Tensor snapshot = weight.value();
  optimizer.apply({ops::ones({100})}, {weight});
  CHECK(close(snapshot, ops::full({100}, 0.75)));
  CHECK(close(weight, ops::full({100}, 0.5)));
}

TEST_CASE("a gradient that is not finite changes nothing") {
  const Variable good(ops::ones({2}));
  const Variable bad(ops::ones({2}), {.name = "kernel"});
  const Adam optimizer;
  for (const double value : {NAN, INFINITY}) {
    CHECK(refuses(
        [&] {
          optimizer.apply({ops::ones({2}), tensor({2}, {1, value})}, {good, bad});
        },
        {"Adam", "kernel", "no weight was changed"}));
  }
  CHECK(close(good, {1, 1}, 0));
  CHECK(close(optimizer.variables({good})[2], {0, 0}, 0));
  CHECK(optimizer.iterations() == 0);
}

TEST_CASE("clipping tames gradients whose squares overflow") {
  const Variable weight(ops::zeros({2}));
  SGD({.learning_rate = 1, .clipnorm = 1}).apply({tensor({2}, {3e30, 4e30})}, {weight});
  CHECK(close(weight, {-0.6, -0.8}));
  SGD({.learning_rate = 1, .clipvalue = 1}).apply({tensor({2}, {-INFINITY, 0})}, {weight});
  CHECK(close(weight, {0.4, -0.8}));
}

TEST_CASE("a zero gradient stays zero under clipping, and a steady one keeps centered RMSprop finite") {
  const Variable weight(ops::zeros({64}));
  SGD({.clipnorm = 1}).apply({ops::zeros({64})}, {weight});
  SGD({.global_clipnorm = 1}).apply({ops::zeros({64})}, {weight});
  CHECK(close(weight, ops::zeros({64}), 0));
  const RMSprop optimizer({.rho = 0.5, .centered = true});
  const Tensor gradient = noise({64}, 1) * 100;
  for (int step = 0; step < 40; ++step) optimizer.apply({gradient}, {weight});
  CHECK(ops::max(weight * gradient).item() < 0);
}

TEST_CASE("a new learning rate counts from the next step, and is saved") {
  const Variable weight(ops::zeros({}));
  const SGD optimizer({.learning_rate = 1, .nesterov = true});
  optimizer.apply({ops::ones({})}, {weight});
  optimizer.set_learning_rate(0.25);
  optimizer.apply({ops::ones({})}, {weight});
  CHECK(close(weight, {-1.25}, 0));
  CHECK(to_config(optimizer)["config"]["learning_rate"].number() == 0.25);
}

TEST_CASE("weights may be left out of a step, or of weight decay") {
  const Variable kernel(ops::ones({1}));
  const Variable bias(ops::ones({1}));
  const Variable idle(ops::ones({1}));
  const SGD optimizer({.learning_rate = 0.5, .weight_decay = 0.5});
  optimizer.exclude_from_weight_decay({bias});
  optimizer.apply({ops::zeros({1}), ops::zeros({1}), Tensor()}, {kernel, bias, idle});
  CHECK(close(ops::concatenate({kernel, bias, idle}), {0.75, 1, 1}));
}

TEST_CASE("schedules give Keras's rates, and read and write its form") {
  const std::vector<LearningRate> rates{
      ExponentialDecay(0.1, 4, 0.5),
      ExponentialDecay(0.1, 4, 0.5, {.staircase = true}),
      CosineDecay(0.1, 8, {.alpha = 0.1}),
      CosineDecay(0.01, 6, {.warmup_target = 0.1, .warmup_steps = 3}),
      PiecewiseConstantDecay({2, 5}, {1, 0.5, 0.1}),
      PolynomialDecay(0.1, 8),
      PolynomialDecay(0.1, 4, {.end_learning_rate = 0.01, .power = 2, .cycle = true}),
      InverseTimeDecay(0.1, 4, 0.5),
      InverseTimeDecay(0.1, 4, 0.5, {.staircase = true}),
      CosineDecayRestarts(0.1, 3),
      CosineDecayRestarts(0.1, 4, {.t_mul = 1, .m_mul = 0.5, .alpha = 0.1})};
  for (std::size_t i = 0; const Config& each : keras_numbers("schedules").items()) {
    const LearningRate& made = rates.at(i++);
    LearningRate loaded = 0;
    from_config(each["config"], loaded);
    CHECK(written_alike(to_config(made), each["config"]));
    for (Index step = 0; const Config& rate : each["rates"].items()) {
      CHECK(made(step) == doctest::Approx(rate.number()).epsilon(1e-7));
      CHECK(loaded(step) == made(step));
      ++step;
    }
  }
}

TEST_CASE("a restart is not rounded into the period before it") {
  const CosineDecayRestarts rate(1, 1, {.t_mul = 3});
  for (Index start = 0; start < 1'000'000; start = 3 * start + 1) CHECK(rate(start) == doctest::Approx(1));
}

TEST_CASE("Lamb moves a weight of zeros by Adam's step, and Lion leaves one without a gradient") {
  const Variable weight(ops::zeros({2}));
  Lamb(0.5).apply({tensor({2}, {3, -4})}, {weight});
  CHECK(close(weight, {-0.5, 0.5}));
  Lion(0.25).apply({tensor({2}, {0, 1e-20})}, {weight});
  CHECK(close(weight, {-0.5, 0.25}));
}

TEST_CASE("accumulation counts steps and updates apart, and a bad gradient does not enter the sum") {
  const Variable weight(ops::zeros({}));
  const SGD optimizer({.learning_rate = 1, .gradient_accumulation_steps = 2});
  optimizer.apply({ops::full({}, 2)}, {weight});
  CHECK(refuses([&] { optimizer.apply({ops::full({}, NAN)}, {weight}); }, {"NaN"}));
  CHECK(close(weight, {0}, 0));
  for (int i = 0; i < 2; ++i) optimizer.apply({ops::full({}, 4)}, {weight});
  CHECK(close(weight, {-3}, 0));
  CHECK(optimizer.steps() == 3);
  CHECK(optimizer.iterations() == 1);
}

TEST_CASE("the average of a weight that joins late starts from its value") {
  const Variable early(ops::zeros({}));
  const Variable late(ops::full({}, 8));
  const SGD optimizer({.learning_rate = 1, .use_ema = true, .ema_momentum = 0.75});
  optimizer.apply({ops::ones({})}, {early});
  optimizer.apply({ops::full({}, 4), ops::full({}, 4)}, {early, late});
  optimizer.finalize_variable_values({early, late});
  CHECK(close(ops::stack({early, late}), {-2, 7}));
}

TEST_CASE("a schedule of your own follows the step count") {
  const Variable weight(ops::zeros({}));
  const SGD optimizer({.learning_rate = [](Index step) { return step == 0 ? 1.0 : 10.0; }});
  for (int i = 0; i < 2; ++i) optimizer.apply({ops::ones({})}, {weight});
  CHECK(close(weight, {-11}));
  CHECK(refuses([&] { optimizer.set_learning_rate(0.1); }, {"schedule"}));
}

TEST_CASE("a constraint that throws leaves the weights and the optimizer as they were") {
  for (const Optimizer& optimizer : std::vector<Optimizer>{Adam({.use_ema = true}), Nadam(), Lamb()}) {
    bool throws = true;
    const auto constraint = [&](const Tensor& value) {
      if (throws) fail("out of bounds");
      return ops::maximum(value, 1);
    };
    const std::vector<Variable> weights{Variable(ops::ones({2})),
                                        Variable(ops::ones({2}), {.constraint = constraint})};
    const std::vector<Tensor> gradients(2, ops::ones({2}));
    const auto state = [&] {
      std::vector<std::vector<double>> values;
      for (const auto& variables : {weights, optimizer.variables(weights)}) {
        for (const Variable& each : variables) values.push_back(each.value().to_vector());
      }
      return values;
    };
    const auto before = state();
    CHECK(refuses([&] { optimizer.apply(gradients, weights); }, {"out of bounds"}));
    CHECK(state() == before);

    throws = false;
    optimizer.apply(gradients, weights);
    CHECK(optimizer.steps() == 1);
    CHECK(state()[0][0] < 1);
    CHECK(state()[1][0] == 1);
  }
}

TEST_CASE("optimizers refuse mistakes") {
  const Variable weight(ops::ones({2}), {.name = "bias"});
  const Tensor gradient = ops::ones({2});
  CHECK(refuses([] { Optimizer{"adom"}; }, {"adom", "AdamW"}));
  CHECK(refuses([] { SGD{-0.1}; }, {"SGD", "learning rate", "-0.1"}));
  CHECK(refuses([] { Adam({.epsilon = 0}); }, {"epsilon"}));
  CHECK(refuses([] { SGD({.momentum = -0.5}); }, {"momentum", "-0.5"}));
  CHECK(refuses([] { RMSprop({.rho = 1}); }, {"RMSprop", "rho", "below 1"}));
  CHECK(refuses([] { AdamW({.weight_decay = NAN}); }, {"weight_decay", "nan"}));
  CHECK(refuses([] { Adagrad({.initial_accumulator_value = -1}); }, {"initial_accumulator_value"}));
  CHECK(refuses([] { Adadelta({.global_clipnorm = 0}); }, {"global_clipnorm", "positive"}));
  CHECK(refuses([] { Adam({.clipnorm = 1, .clipvalue = 1}); }, {"only one"}));
  CHECK(refuses([] { CosineDecay(0.1, 0); }, {"decay_steps"}));
  CHECK(refuses([] { CosineDecay(0.1, 5, {.warmup_steps = 2}); }, {"warmup_target"}));
  CHECK(refuses([] { PiecewiseConstantDecay({5, 2}, {1, 2, 3}); }, {"rising"}));
  CHECK(refuses([&] { SGD().apply({}, {weight}); }, {"one gradient for each"}));
  CHECK(refuses([&] { SGD().apply({ops::ones({3})}, {weight}); }, {"bias", "(2,)", "(3,)"}));
  CHECK(refuses([&] { SGD().apply({gradient, gradient}, {weight, weight}); }, {"twice"}));
}

}  // namespace
}  // namespace spool::test
