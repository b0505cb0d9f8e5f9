#include "spool/autograd/gradcheck.hpp"

#include <cmath>
#include <limits>
#include <tuple>

#include "spool/autograd/choice_log.hpp"
#include "spool/autograd/ops/arithmetic.hpp"
#include "spool/autograd/ops/create.hpp"
#include "spool/autograd/ops/pointwise.hpp"
#include "spool/autograd/ops/reduce.hpp"
#include "spool/autograd/ops/shape.hpp"
#include "spool/autograd/random.hpp"
#include "spool/autograd/tape.hpp"

namespace spool {
namespace {

using Tensors = std::vector<Tensor>;
using Checked = std::function<Tensor(const Tensors&)>;
using Status = GradcheckReport::Status;

constexpr Index largest_full_check = 64;  // elements; beyond it, random directions stand in for them all
constexpr int random_directions = 3;
constexpr std::array steps{1e-5, 1e-6, 1e-4, 1e-7, 1e-3, 1e-8, 1e-9};

Tensor on_host(const Tensor& x) { return x.to(Device()); }

double dot(const Tensor& a, const Tensor& b) { return ops::sum(ops::multiply_no_nan(a, b)).item(); }
double norm(const Tensor& x) { return std::sqrt(dot(x, x)); }
bool same_bits(const Tensor& a, const Tensor& b) {
  return std::ranges::equal(on_host(a).bytes(), on_host(b).bytes());
}

/// Of either sign and never near zero, so that errors neither cancel by design nor hide.
Tensor signed_direction(const Shape& shape, const random::SeedGenerator& seeds) {
  const Tensor values = random::uniform(shape, {-1, 1, DType::float64, seeds.next()});
  return values + ops::where(values < 0, -0.5, ops::full({}, 0.5, DType::float64));
}

/// `direction` at the flat positions from `first` up to `last`, and zero elsewhere.
Tensor part_of(const Tensor& direction, Index first, Index last) {
  Tensor part = ops::zeros_like(direction);
  const double* values = direction.data<double>();
  std::copy(values + first, values + last, part.mutable_data<double>() + first);
  return part;
}

/// Every unit vector of a small shape, or a few random directions in a large one.
Tensors directions_in(const Shape& shape, const random::SeedGenerator& seeds) {
  Tensors directions;
  const bool is_small = shape.size() <= largest_full_check;
  for (Index i = 0; i < (is_small ? shape.size() : random_directions); ++i) {
    directions.push_back(is_small ? part_of(ops::ones(shape, DType::float64), i, i + 1)
                                  : signed_direction(shape, seeds));
  }
  return directions;
}

Shape index_of(Index position, const Shape& shape) {
  Shape index = shape;
  for (int axis = shape.rank() - 1; axis >= 0; position /= shape[axis--])
    index[axis] = position % shape[axis];
  return index;
}

/// What a tape should watch: the float inputs, then the variables.
Tensors watch_sources(GradientTape& tape, const Tensors& inputs, const std::vector<Variable>& variables) {
  Tensors sources;
  std::ranges::copy_if(inputs, std::back_inserter(sources),
                       [](const Tensor& x) { return is_float(x.dtype()); });
  sources.insert(sources.end(), variables.begin(), variables.end());
  for (const Tensor& source : sources) tape.watch(source);
  return sources;
}

/// The backward pass of `function`, as a function of its inputs and, after them, its output's gradient.
Checked backward_of(const Checked& function, const std::vector<Variable>& variables) {
  return [&](const Tensors& arguments) {
    const Tensors inputs(arguments.begin(), arguments.end() - 1);
    GradientTape tape;
    const Tensors sources = watch_sources(tape, inputs, variables);
    Tensors gradients = tape.gradient(function(inputs), sources, {arguments.back(), Unconnected::zero});
    for (Tensor& gradient : gradients) gradient = ops::reshape(on_host(gradient), {gradient.size()});
    return ops::concatenate(gradients);
  };
}

/// Checks the first derivatives of one function at one point. For weights u on the output and a direction
/// v in one source, the tape gives (u J) v, and differences give u (J v).
class Checker {
 public:
  Checker(const Checked& function, const Tensors& inputs, const GradcheckOptions& options, int order)
      : function_(function), inputs_(inputs), options_(options), order_(order), seeds_(options.seed) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const bool is_dy = order == 2 && i + 1 == inputs.size();
      const std::string name = is_dy ? "the output's gradient" : fmt::format("input {}", i);
      if (is_float(inputs[i].dtype())) sources_.push_back({name, inputs[i], i, nullptr});
    }
    for (const Variable& variable : options.variables) {
      sources_.push_back({fmt::format(R"("{}")", variable.name()), on_host(variable.value()), 0, &variable});
    }
  }

  GradcheckReport run() {
    GradcheckReport worst{.order = order_, .seed = options_.seed};
    const auto inconclusive = [&](const char* reason) {
      return GradcheckReport{.status = Status::inconclusive, .order = order_, .reason = reason};
    };
    if (const char* obstacle = differentiate()) return inconclusive(obstacle);
    for (std::size_t source = 0; source < sources_.size(); ++source) {
      for (const Tensor& direction : directions_in(sources_[source].base.shape(), seeds_)) {
        const Difference first = difference(source, direction, steps[0]);
        for (std::size_t weight = 0; weight < weights_.size(); ++weight) {
          const GradcheckReport found = judge(source, weight, direction, first);
          if (found.status == Status::failed) return narrow(source, weight, direction, found);
          if (std::tie(found.status, found.worst_error) > std::tie(worst.status, worst.worst_error))
            worst = found;
        }
      }
    }
    return is_blind_ ? inconclusive("the output is so large that rounding hides its derivatives") : worst;
  }

  const Tensor& output() const { return output_; }

 private:
  struct Source {
    std::string name;
    Tensor base;
    std::size_t input;
    const Variable* variable;  ///< null for an input
  };

  struct Difference {
    Tensor slope;  ///< of each output along the direction
    Tensor doubt;  ///< how far rounding, or a kink that is not pinned, may have moved that
  };

  Tensor evaluate(const Tensors& inputs) const {
    const Tensor output = function_(inputs);
    if (output.dtype() != DType::float64) {
      fail("gradcheck: given float64, the function must return float64; received {}", output.dtype());
    }
    return output;
  }

  Tensor replay(const Tensors& inputs) const {
    const detail::ChoiceLog log(&choices_);
    return evaluate(inputs);
  }

  bool is_the_output(const Tensor& other) const {
    return other.shape() == output_.shape() && norm(other - output_) <= 1e-9 * norm(output_) + 1e-12;
  }

  /// Takes the tape's side of every comparison. Returns why nothing can be compared, or null.
  const char* differentiate() {
    const auto keep_choices = [&] {
      const detail::ChoiceLog log(nullptr);
      output_ = evaluate(inputs_);
      return log.choices();
    };
    const Tensors earlier_choices = keep_choices();
    choices_ = keep_choices();
    if (output_.size() == 0) return "the output is empty";
    if (!std::isfinite(norm(output_))) return "the output is not finite";
    if (!is_the_output(replay(inputs_))) return "the function gives different results for the same inputs";

    // Unless the choices were made by chance, the tape sees the fused ops that a real run uses.
    const bool is_repeatable = std::ranges::equal(choices_, earlier_choices, same_bits);
    weights_ = directions_in(output_.shape(), seeds_);
    if (!is_repeatable || !pull_back(false)) pull_back(true);

    double squares = 0;
    Index count = 0;
    for (const Tensors& row : gradients_) {
      for (const Tensor& gradient : row) {
        squares += dot(gradient, ops::where(ops::isfinite(gradient), gradient, 0));
        count += gradient.size();
      }
    }
    if (count == 0) return "there is no float input or variable to check";
    typical_ = std::sqrt(squares / static_cast<double>(count));
    const double level = norm(output_) / std::sqrt(static_cast<double>(output_.size()));
    if (typical_ > 1e-14 * level) return nullptr;
    // The tape says that the function is constant, so errors are measured against the output.
    is_blind_ = level > 1e4;
    typical_ = std::min(level, 1e4) * norm(weights_[0]);
    return nullptr;
  }

  /// Returns whether the tape saw the same output.
  bool pull_back(bool is_pinned) {
    GradientTape tape({.persistent = true});
    const Tensors sources = watch_sources(tape, inputs_, options_.variables);
    const Tensor output = is_pinned ? replay(inputs_) : evaluate(inputs_);
    if (!is_the_output(output)) return false;
    for (const Tensor& weight : weights_) {
      gradients_.push_back(tape.gradient(output, sources, {weight, Unconnected::zero}));
      for (Tensor& gradient : gradients_.back()) gradient = on_host(gradient);
    }
    return true;
  }

  Tensor output_at(const Source& source, const Tensor& value) const {
    Tensors inputs = inputs_;
    if (source.variable == nullptr) {
      inputs[source.input] = value;
      return replay(inputs);
    }
    struct Restore {
      const Source& source;
      ~Restore() { source.variable->assign(source.base); }  // NOLINT(bugprone-exception-escape): it fits
    } const restore{source};
    source.variable->assign(value);
    return replay(inputs);
  }

  Difference difference(std::size_t which, const Tensor& direction, double relative_step) const {
    const Source& source = sources_[which];
    const double level = norm(source.base) / std::sqrt(static_cast<double>(source.base.size()));
    const double step = relative_step * (level > 0 && level < 1 ? level : 1);
    const Tensor ahead = output_at(source, source.base + step * direction);
    const Tensor behind = output_at(source, source.base - step * direction);
    const Tensor rounding = 16 * std::numeric_limits<double>::epsilon() * ops::abs(output_);
    return {(ahead - behind) / (2 * step), (ops::abs(ahead + behind - 2 * output_) + rounding) / step};
  }

  /// Passes if any step agrees with the tape, and fails if two steps agree with each other instead.
  GradcheckReport judge(std::size_t source, std::size_t weight, const Tensor& direction,
                        const Difference& first) const {
    const double analytic = dot(gradients_[weight][source], direction);
    const double least_scale = std::max(typical_ * norm(direction), std::numeric_limits<double>::min());
    GradcheckReport report{
        .status = Status::inconclusive,
        .order = order_,
        .input = sources_[source].name,
        .index = index_of(ops::argmax(ops::abs(direction)).item<Index>(), direction.shape()),
        .analytic = analytic,
        .seed = options_.seed};
    std::vector<double> dissenting;
    for (const double step : steps) {
      const Difference found = step == steps[0] ? first : difference(source, direction, step);
      const double numeric = dot(found.slope, weights_[weight]);
      const double scale = std::max(std::abs(numeric), least_scale);
      const double gap = std::isfinite(analytic) ? std::abs(analytic - numeric) : scale;
      const bool agrees = std::isfinite(numeric) && gap <= options_.tolerance * scale;
      const bool dissents = gap > norm(ops::multiply_no_nan(found.doubt, weights_[weight]));
      const bool is_confirmed = dissents && std::ranges::any_of(dissenting, [&](double other) {
                                  return std::abs(other - numeric) < gap / 100;
                                });
      if (step == steps[0] || agrees || is_confirmed) {
        report.numeric = numeric;
        report.worst_error = gap / scale;
      }
      if (agrees || is_confirmed) {
        report.status = agrees ? Status::passed : Status::failed;
        return report;
      }
      if (dissents) dissenting.push_back(numeric);
    }
    report.reason = "the differences do not settle: there is a kink that is not pinned, or too much rounding";
    return report;
  }

  /// Halves a failing direction until one element is left.
  GradcheckReport narrow(std::size_t source, std::size_t weight, const Tensor& direction,
                         GradcheckReport failure) const {
    const auto judge_part = [&](const Tensor& whole, Index first, Index last) {
      const Tensor part = part_of(whole, first, last);
      return judge(source, weight, part, difference(source, part, steps[0]));
    };
    const auto gap = [](const GradcheckReport& each) {
      return std::isfinite(each.analytic) ? std::abs(each.analytic - each.numeric) : HUGE_VAL;
    };
    if (direction.size() <= largest_full_check) return failure;
    Index first = 0;
    for (Index last = direction.size(); last - first > 1;) {
      const Index middle = (first + last) / 2;
      const bool in_front =
          gap(judge_part(direction, first, middle)) >= gap(judge_part(direction, middle, last));
      (in_front ? last : first) = middle;
    }
    GradcheckReport element = judge_part(ops::ones_like(direction), first, first + 1);
    if (element.status == Status::failed) return element;
    failure.index = element.index;
    return failure;
  }

  Checked function_;
  Tensors inputs_;
  const GradcheckOptions& options_;
  int order_;
  random::SeedGenerator seeds_;
  std::vector<Source> sources_;
  Tensor output_;
  Tensors choices_;
  Tensors weights_;
  std::vector<Tensors> gradients_;  ///< for each of weights_, of each source
  double typical_ = 0;              ///< the size of their elements
  bool is_blind_ = false;           ///< they are all zero, and differences could not have shown otherwise
};

}  // namespace

GradcheckReport gradcheck(const Checked& function, const Tensors& inputs, const GradcheckOptions& options) {
  if (options.order != 1 && options.order != 2)
    fail("gradcheck: order must be 1 or 2; received {}", options.order);
  if (!(options.tolerance > 0)) fail("gradcheck: tolerance must be positive; received {}", options.tolerance);
  for (const Variable& variable : options.variables) {
    if (variable.dtype() != DType::float64) {
      fail(R"(gradcheck: variable "{}" must be float64; received {})", variable.name(), variable.dtype());
    }
  }
  const PauseRecording pause;
  Tensors point;
  for (const Tensor& input : inputs) {
    if (!input.defined()) fail("gradcheck: input {} is an undefined tensor", point.size());
    point.push_back(on_host(is_float(input.dtype()) ? ops::cast(input, DType::float64) : input).detached());
  }
  // The function and its backward pass run where the inputs were given. The comparison is made on the host.
  const Checked from_host = [&](Tensors xs) {
    for (std::size_t i = 0; i < xs.size(); ++i) xs[i] = xs[i].to(inputs[i].device());
    return on_host(function(xs));
  };
  Checker checker(from_host, point, options, 1);
  GradcheckReport first = checker.run();
  if (!first || options.order == 1) return first;

  point.push_back(signed_direction(checker.output().shape(), random::SeedGenerator(~options.seed)));
  const GradcheckReport second = Checker(backward_of(from_host, options.variables), point, options, 2).run();
  return second && second.worst_error < first.worst_error ? first : second;
}

GradcheckReport gradcheck(const std::function<Tensor(const Tensor&)>& function, const Tensor& input,
                          const GradcheckOptions& options) {
  return gradcheck([&](const Tensors& inputs) { return function(inputs[0]); }, Tensors{input}, options);
}

std::string to_string(const GradcheckReport& report) {
  if (report) return fmt::format("passed: the worst error is {:.1e}", report.worst_error);
  const std::string verdict =
      report.status == Status::failed
          ? fmt::format("failed at order {}", report.order)
          : fmt::format("inconclusive at order {}, since {}", report.order, report.reason);
  if (report.input.empty()) return verdict;
  return fmt::format("{}: for {} at {}, the tape gives {:.9g} and differences give {:.9g} (seed {})", verdict,
                     report.input, report.index, report.analytic, report.numeric, report.seed);
}

}  // namespace spool
