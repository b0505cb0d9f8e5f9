#include "spool/autograd/tape.hpp"

#include <deque>
#include <memory_resource>
#include <unordered_map>

#include "spool/autograd/ops/arithmetic.hpp"
#include "spool/autograd/ops/reduce.hpp"
#include "spool/autograd/ops/shape.hpp"
#include "spool/autograd/record.hpp"
#include "spool/autograd/symbolic.hpp"

namespace spool {
namespace {

thread_local GradientTape::Record* newest_tape = nullptr;
thread_local int pauses = 0;
thread_local Index stops = 0;

/// Sums a gradient over the axes along which a tensor of `shape` was broadcast.
Tensor unbroadcast(const Tensor& gradient, const Shape& shape) {
  if (gradient.shape() == shape) return gradient;
  if (broadcast_shapes("gradient", gradient.shape(), shape) != gradient.shape()) {
    fail("gradient: an op gave a gradient of shape {} for an input of shape {}", gradient.shape(), shape);
  }
  Ints axes;
  for (int axis = -gradient.rank(); axis < 0; ++axis) {
    if (axis < -shape.rank() || shape[axis] != gradient.shape()[axis]) axes.push_back(axis);
  }
  return ops::reshape(ops::sum(gradient, {.axis = axes}), shape);
}

Tensor starting_gradient(const Tensor& target, const Tensor& given) {
  if (!target.defined()) fail("gradient: the target is an undefined tensor");
  if (!is_float(target.dtype())) {
    fail("gradient: the target must be float32 or float64; received {}", target.dtype());
  }
  if (!given.defined()) return Tensor::full(target.shape(), 1, target.dtype(), target.device());
  if (given.shape() != target.shape() || given.dtype() != target.dtype()) {
    fail("gradient: output_gradients must be {} of shape {}, as the target is; received {} of shape {}",
         target.dtype(), target.shape(), given.dtype(), given.shape());
  }
  return given;
}

}  // namespace

/// A flat list of nodes, each after those that it was computed from.
class GradientTape::Record {
 public:
  explicit Record(TapeOptions options) : options_(options), older_(newest_tape) {
    newest_tape = this;  // last, as making the members may throw
  }
  ~Record() { stop(); }
  Record(const Record&) = delete;
  Record& operator=(const Record&) = delete;

  bool watches_input = false;

  /// Calls `action` with each tape that is recording on this thread.
  template <class Action>
  static void for_each_recording(const Action& action) {
    for (Record* tape = newest_tape; tape != nullptr; tape = tape->older_) {
      if (tape->pauses_at_start_ >= pauses) action(*tape);
    }
  }

  bool tracks(std::span<const TensorRef> inputs) const {
    return std::ranges::any_of(inputs,
                               [&](const Tensor& x) { return watches_unasked(x) || find(x) != none; });
  }

  void watch(const Tensor& tensor) {
    if (stopped_) fail("watch: this tape stopped recording at its first gradient(); make a new GradientTape");
    if (find(tensor) == none) add(tensor, {}, nullptr);
  }

  void add(const Tensor& output, std::span<const TensorRef> inputs, GradientRule rule) {
    std::pmr::vector<Position> positions(&arena_);
    positions.reserve(inputs.size());
    for (const Tensor& input : inputs) {
      if (watches_unasked(input)) watch(input);
      positions.push_back(find(input));
    }
    const Shape& shape = output.shape();
    nodes_.push_back({{shape.begin(), shape.end(), &arena_}, std::move(positions), std::move(rule)});
    const auto [page, is_new] = pages_.try_emplace(output.id() / page_size);
    if (is_new) page->second.fill(none);
    page->second[output.id() % page_size] = nodes_.size() - 1;
  }

  /// `name(i)` describes source i in an error.
  std::vector<Tensor> gradient(const Tensor& target, std::span<const Tensor> sources,
                               const GradientOptions& options,
                               const std::function<std::string(std::size_t)>& name) {
    const Tensor start = starting_gradient(target, options.output_gradients);
    if (stopped_ && !options_.persistent) {
      fail(
          "gradient: this tape is used up. Ask for all the sources in one call, or make the tape with "
          "{{.persistent = true}}");
    }
    stop();
    const Sums sums = backward(find(target), start, sources);

    std::vector<Tensor> gradients;
    gradients.reserve(sources.size());
    for (const Tensor& source : sources) {
      if (const auto sum = sums.find(find(source)); sum != sums.end()) {
        gradients.push_back(sum->second);
      } else if (options.unconnected_gradients == Unconnected::zero && source.defined()) {
        gradients.push_back(Tensor::full(source.shape(), 0, source.dtype(), source.device()));
      } else if (options.unconnected_gradients == Unconnected::none) {
        gradients.emplace_back();
      } else {
        fail("gradient: {} of shape {} {}", name(gradients.size()), source.shape(), why_unconnected(source));
      }
    }
    return gradients;
  }

 private:
  using Position = std::size_t;
  using Sums = std::unordered_map<Position, Tensor>;
  enum Role : char { unneeded, on_a_path, is_source };
  static constexpr Position none = SIZE_MAX;
  static constexpr std::uint64_t page_size = 32;

  struct Node {
    std::pmr::vector<Index> shape;
    std::pmr::vector<Position> inputs;  ///< `none` for a constant
    GradientRule rule;                  ///< empty for a watched tensor
  };

  bool watches_unasked(const Tensor& tensor) const {
    return tensor.is_trainable() && options_.watch_accessed_variables;
  }

  Position find(const Tensor& tensor) const {
    const auto page = pages_.find(tensor.id() / page_size);
    return page == pages_.end() ? none : page->second[tensor.id() % page_size];
  }

  void stop() {
    stopped_ = true;
    Record** link = &newest_tape;
    while (*link != nullptr && *link != this) link = &(*link)->older_;
    if (*link == this) *link = older_;
  }

  /// The gradient of each source that the target depends on.
  Sums backward(Position target, const Tensor& start, std::span<const Tensor> sources) {
    std::vector<Role> roles(nodes_.size(), unneeded);
    for (const Tensor& source : sources) {
      if (const Position position = find(source); position != none) roles[position] = is_source;
    }
    const auto is_needed = [&](Position position) { return position != none && roles[position] != unneeded; };
    for (Position position = 0; position < nodes_.size(); ++position) {
      if (!is_needed(position) && std::ranges::any_of(nodes_[position].inputs, is_needed)) {
        roles[position] = on_a_path;
      }
    }

    Sums sums;
    if (is_needed(target)) sums[target] = start;
    std::vector<char> needs;
    std::vector<Tensor*> so_far;
    const bool offers_sums = recording_tapes() == 0;  // another tape must see each addition
    for (Position position = nodes_.size(); position-- > 0;) {
      Node& node = nodes_[position];
      if (const auto sum = sums.find(position); sum != sums.end()) {
        const Tensor dy = sum->second;
        if (roles[position] != is_source) sums.erase(sum);
        needs.clear();
        so_far.clear();
        for (const Position input : node.inputs) {
          needs.push_back(is_needed(input) ? 1 : 0);
          const auto found = offers_sums ? sums.find(input) : sums.end();
          so_far.push_back(found != sums.end() ? &found->second : nullptr);
        }
        if (std::ranges::count(needs, 1) > 0) accumulate(node, node.rule(dy, {needs, so_far}), needs, sums);
      }
      if (!options_.persistent) node.rule = nullptr;  // frees what the op saved
    }
    return sums;
  }

  void accumulate(const Node& node, const Gradients& gradients, std::span<const char> needs,
                  Sums& sums) const {
    if (gradients.size() != needs.size()) {
      fail("gradient: an op with {} inputs gave {} gradients", needs.size(), gradients.size());
    }
    for (std::size_t i = 0; i < needs.size(); ++i) {
      if (!needs[i] || !gradients[i].defined()) continue;
      const auto& shape = nodes_[node.inputs[i]].shape;
      const Tensor part = unbroadcast(gradients[i], Shape(shape.begin(), shape.end()));
      Tensor& sum = sums[node.inputs[i]];
      sum = sum.defined() ? sum + part : part;
    }
  }

  std::string_view why_unconnected(const Tensor& source) const {
    if (!source.defined()) return "is an undefined tensor";
    if (!is_float(source.dtype())) return "holds integers, which have no gradient";
    if (find(source) != none) {
      return "does not reach the target by ops that this tape recorded. Compute the target after the tape is "
             "made and has watched the source or, for a value inside a model, that model's input. For zeros, "
             "pass {.unconnected_gradients = Unconnected::zero}";
    }
    if (watches_unasked(source)) {
      return "was not read while this tape recorded, or has changed since. For zeros, pass "
             "{.unconnected_gradients = Unconnected::zero}";
    }
    return "was not watched, and comes from nothing that was. Call tape.watch() on it before using it or, "
           "for a value inside a frozen model, on that model's input";
  }

  TapeOptions options_;
  Record* older_;
  int pauses_at_start_ = pauses;
  bool stopped_ = false;
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::deque<Node> nodes_{&arena_};
  /// Each tensor's position, by its id. A thread's ids come in order, so neighbours share an entry.
  std::pmr::unordered_map<std::uint64_t, std::array<Position, page_size>> pages_{&arena_};
};

GradientTape::GradientTape(TapeOptions options) : record_(std::make_unique<Record>(options)) {}
GradientTape::~GradientTape() = default;

void GradientTape::watch(const Tensor& tensor) {
  if (!tensor.defined()) fail("watch: the tensor is undefined");
  if (!is_float(tensor.dtype())) {
    fail("watch: only float32 and float64 have gradients; received {}. Convert it with ops::cast",
         tensor.dtype());
  }
  record_->watch(tensor);
  if (!tensor.is_trainable()) record_->watches_input = true;
}

Tensor GradientTape::gradient(const Tensor& target, const Tensor& source, const GradientOptions& options) {
  return record_->gradient(target, {&source, 1}, options, [](std::size_t) { return "the source"; })[0];
}

Tensor GradientTape::gradient(const Tensor& target, const Variable& source, const GradientOptions& options) {
  return gradient(target, std::vector{source}, options)[0];
}

std::vector<Tensor> GradientTape::gradient(const Tensor& target, std::initializer_list<Tensor> sources,
                                           const GradientOptions& options) {
  return gradient(target, std::vector(sources), options);
}

std::vector<Tensor> GradientTape::gradient(const Tensor& target, const std::vector<Tensor>& sources,
                                           const GradientOptions& options) {
  return record_->gradient(target, sources, options,
                           [](std::size_t i) { return fmt::format("source {}", i); });
}

std::vector<Tensor> GradientTape::gradient(const Tensor& target, const std::vector<Variable>& sources,
                                           const GradientOptions& options) {
  const std::vector<Tensor> values(sources.begin(), sources.end());
  return record_->gradient(target, values, options, [&](std::size_t i) {
    return sources[i].defined() ? fmt::format(R"(variable "{}")", sources[i].name())
                                : fmt::format("source {}", i);
  });
}

PauseRecording::PauseRecording() { ++pauses; }
PauseRecording::~PauseRecording() { --pauses; }

Tensor stop_gradient(const Tensor& x) {
  if (x.is_symbolic())
    return defer({"stop_gradient", [](Inputs in) { return stop_gradient(in[0]); }}, {x},
                 {x.shape(), x.dtype()});
  ++stops;
  return x.detached();
}

Index detail::gradients_stopped() { return stops; }

ValueAndGrad<Tensor> value_and_grad(const std::function<Tensor(const Tensor&)>& function, const Tensor& x) {
  // A new value, so that an `x` which the function also captures counts as a constant here.
  const Tensor argument = record(x.detached(), {x}, [](const Tensor& dy, Needs) { return Gradients{dy}; });
  GradientTape tape({.watch_accessed_variables = false});
  tape.watch(argument);
  const Tensor value = function(argument);
  return {value, tape.gradient(value, argument)};
}

ValueAndGrad<std::vector<Tensor>> value_and_grad(const std::function<Tensor()>& function,
                                                 const std::vector<Variable>& variables) {
  GradientTape tape({.watch_accessed_variables = false});
  for (const Variable& variable : variables) tape.watch(variable);
  const Tensor value = function();
  return {value, tape.gradient(value, variables)};
}

bool detail::is_tracked(std::span<const TensorRef> inputs) {
  bool tracked = false;
  GradientTape::Record::for_each_recording([&](auto& tape) { tracked = tracked || tape.tracks(inputs); });
  return tracked;
}

void detail::record(const Tensor& output, std::span<const TensorRef> inputs, GradientRule rule) {
  if (!is_float(output.dtype())) return;
  // The last tape takes the rule itself, so a lone tape copies nothing.
  int left = recording_tapes();
  GradientTape::Record::for_each_recording([&](auto& tape) {
    const bool is_last = --left == 0;
    if (tape.tracks(inputs)) tape.add(output, inputs, is_last ? std::exchange(rule, nullptr) : rule);
  });
}

int recording_tapes() {
  int count = 0;
  GradientTape::Record::for_each_recording([&](auto&) { ++count; });
  return count;
}

bool input_is_watched() {
  bool is_watched = false;
  GradientTape::Record::for_each_recording([&](auto& tape) { is_watched |= tape.watches_input; });
  return is_watched;
}

bool needs_composed_fallback() { return recording_tapes() > 1 || choices_are_pinned(); }

Gradients not_differentiable(std::string_view op, Gradients gradients, std::initializer_list<TensorRef> read,
                             std::string_view remedy) {
  if (!detail::is_tracked(read)) return gradients;
  const auto refuse = [op = std::string(op), remedy](const Tensor&, Needs) -> Gradients {
    fail("{}: its gradient was not computed with spool::ops, so it has no second derivative. {}", op, remedy);
  };
  for (Tensor& gradient : gradients) {
    if (gradient.defined()) gradient = record(gradient.detached(), read, refuse);
  }
  return gradients;
}

}  // namespace spool
