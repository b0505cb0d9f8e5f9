#include "spool/autograd/random.hpp"
#include "support/training.hpp"

using namespace spool;
using namespace spool::layers;
using namespace spool::test;

TEST_CASE("fit takes the same step in float32 as in float64 on images with a blank ground") {
  const Tensor left = ops::cast(ops::less(ops::reshape(ops::arange(24), {24, 1}), 10), DType::float32);
  const Tensor x = noise({4, 24, 24, 16}, 1) * left;
  for (const bool base_learns : {true, false}) {
    set_random_seed(1);
    const Conv2D base(16, 3, {.activation = "relu"});
    base.set_trainable(base_learns);
    const Sequential model{Input({24, 24, 16}), base, Conv2D(16, 3, {.activation = "relu"}), MaxPooling2D(2),
                           GlobalAveragePooling2D()};
    model.compile({.optimizer = optim::SGD(1), .loss = "mse"});

    const Layer wide = model.clone(DType::float64);
    const std::vector<Variable> weights = wide.trainable_weights();
    GradientTape tape;
    const Tensor exact_x = ops::cast(x, DType::float64);
    tape.watch(exact_x);
    const auto gradients = tape.gradient(ops::mean(ops::square(wide(exact_x) - 1)), weights);

    model.fit(x, ops::ones({4, 16}), {.verbose = 0});
    for (std::size_t i = 0; i < weights.size(); ++i)
      CHECK(close(model.trainable_weights()[i], weights[i] - gradients[i], 1e-5));
  }
}
