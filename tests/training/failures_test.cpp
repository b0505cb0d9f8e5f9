// Exceptions from the user's code, wherever training calls it.

#include <atomic>

#include "spool/autograd/record.hpp"
#include "support/training.hpp"

namespace spool::test {
namespace {

using namespace layers;

struct Trouble {};

/// Throws at the second visit to one place.
struct Trap {
  void visit(std::string_view here) {
    if (here == place && ++visits == 2) throw Trouble();
  }
  std::string_view place;
  std::atomic<int> visits = 0;
};

class Trapped : public LayerBase {
 public:
  explicit Trapped(Trap& trap) : trap_(&trap) {}
  Shape output_shape(const Shape& input) const override { return input; }
  Tensor call(const Tensor& x, bool training) const override {
    trap_->visit(training ? "layer" : "inference");
    return record(x.detached(), {x}, [trap = trap_](const Tensor& dy, Needs) -> Gradients {
      trap->visit("gradient");
      return {dy};
    });
  }

 private:
  Trap* trap_;
};

/// A model and data that lead through every place.
struct Course {
  explicit Course(std::string_view place, bool fused = true) : trap{place} {
    const auto error_in = [this](std::string_view here) {
      return [this, here](const Tensor& y_true, const Tensor& y_pred) {
        trap.visit(here);
        return ops::square(y_pred - y_true);
      };
    };
    const auto schedule = [this](Index) {
      trap.visit("schedule");
      return 0.1;
    };
    model.set_fusion(fused);
    model.compile({.optimizer = optim::Adam({.learning_rate = schedule}),
                   .loss = error_in("loss"),
                   .metrics = {"mae", error_in("metric")}});
  }

  Trap trap;
  Sequential model{Input({1}), Dense(1, {.kernel_initializer = "ones"}), BatchNormalization(), Trapped(trap)};
  Tensor x = column({1, 3, 4, 9});
  Dataset data = Dataset::from_loader(4,
                                      [this](std::span<const Index> rows) {
                                        trap.visit("source");
                                        return Batch{{x.rows(rows[0], 2)}, {x.rows(rows[0], 2)}};
                                      })
                     .batch(2)
                     .map([this](Batch batch) {
                       trap.visit("map");
                       return batch;
                     });
};

/// Checks that `train` throws, having taken just the first step, and that the second can follow.
void check_stops_after_one_step(Course& course, const std::function<void()>& train) {
  const Course sound("");
  Epoch batches = sound.data.epoch();
  sound.model.train_step(*batches.next());
  CHECK_THROWS_AS(train(), Trouble);
  CHECK(identical(state_of(course.model), state_of(sound.model)));

  const Batch second = *batches.next();
  CHECK(to_string(course.model.train_step(second)) == to_string(sound.model.train_step(second)));
  CHECK(identical(state_of(course.model), state_of(sound.model)));
}

TEST_CASE("an exception within a step reaches the caller, and undoes the step and its share of the logs") {
  for (const std::string_view place : {"layer", "gradient", "loss", "metric", "schedule"}) {
    for (const bool fused : {true, false}) {
      INFO(place, fused);
      Course a(place, fused);
      check_stops_after_one_step(
          a, [&] { a.model.fit(a.x, a.x, {.batch_size = 2, .verbose = 0, .shuffle = false}); });
      Course b(place, fused);
      check_stops_after_one_step(b, [&] { b.model.fit(b.data.prefetch(), {.verbose = 0}); });
      Course c(place, fused);
      check_stops_after_one_step(c, [&] {
        for (const Batch& batch : c.data.epoch()) c.model.train_step(batch);
      });
    }
  }
}

TEST_CASE("an exception from the data reaches the caller after the batches before it, from any thread") {
  for (const std::string_view place : {"source", "map"}) {
    for (const int ahead : {0, 2}) {
      Course course(place);
      check_stops_after_one_step(course,
                                 [&] { course.model.fit(course.data.prefetch(ahead), {.verbose = 0}); });
    }
  }
}

TEST_CASE("an exception from any hook reaches the caller, and the callback can be used again") {
  const std::map<std::string_view, Index> steps_before{{"train_begin", 0}, {"epoch_begin", 0},
                                                       {"batch_begin", 0}, {"batch_end", 1},
                                                       {"epoch_end", 2},   {"train_end", 2}};
  for (const auto& [place, steps] : steps_before) {
    Course course(place);
    CAPTURE(course.trap.place);
    course.trap.visits = 1;
    const auto hook = [&](std::string_view here) {
      return [&course, here](auto&&...) { course.trap.visit(here); };
    };
    callbacks::LambdaCallback callback({hook("epoch_begin"), hook("epoch_end"), hook("train_begin"),
                                        hook("train_end"), hook("batch_begin"), hook("batch_end")});
    const FitOptions options{.verbose = 0, .callbacks = {callback}};
    CHECK_THROWS_AS(course.model.fit(course.data, options), Trouble);
    CHECK(course.model.optimizer().iterations() == steps);
    course.model.fit(course.data, options);
    CHECK(course.model.optimizer().iterations() == steps + 2);
  }
}

TEST_CASE("an exception in evaluate or predict reaches the caller, and changes nothing") {
  const Course sound("");
  const std::string expected = to_string(sound.model.evaluate(sound.data, {.verbose = 0}));
  for (const std::string_view place : {"inference", "loss", "metric", "source", "map"}) {
    CAPTURE(place);
    Course course(place);
    CHECK_THROWS_AS(course.model.evaluate(course.data.prefetch(), {.verbose = 0}), Trouble);
    CHECK(to_string(course.model.evaluate(course.data, {.verbose = 0})) == expected);
    if (place == "loss" || place == "metric") continue;
    course.trap.visits = 0;
    CHECK_THROWS_AS(course.model.predict(course.data.prefetch(), {.verbose = 0}), Trouble);
    CHECK(identical(state_of(course.model), state_of(sound.model)));
  }
}

}  // namespace
}  // namespace spool::test
