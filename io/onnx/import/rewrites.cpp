#include "spool/io/onnx/import/rewrites.hpp"

#include <cmath>
#include <numbers>
#include <unordered_map>

namespace spool::onnx {
namespace {

using proto::Node;

/// An operator on further patterns, a number, or any value. Those that have a label are noted under it.
struct Pattern {
  Pattern(double number) : number(number) {}
  Pattern(const char* op_type, std::vector<Pattern> inputs, char label = 0)
      : op_type(op_type), inputs(std::move(inputs)), label(label) {}

  std::string_view op_type;
  std::vector<Pattern> inputs;
  char label = 0;
  std::optional<double> number;
};

Pattern any(char label) { return {"", {}, label}; }
Pattern operator+(const Pattern& a, const Pattern& b) { return {"Add", {a, b}}; }
Pattern operator-(const Pattern& a, const Pattern& b) { return {"Sub", {a, b}}; }
Pattern operator*(const Pattern& a, const Pattern& b) { return {"Mul", {a, b}}; }
Pattern operator/(const Pattern& a, const Pattern& b) { return {"Div", {a, b}}; }
Pattern of(const char* op_type, const Pattern& input, char label = 0) { return {op_type, {input}, label}; }

class Matcher {
 public:
  Matcher(const std::vector<Node>& nodes, const std::function<Tensor(const std::string&)>& constant)
      : constant_(constant) {
    for (const Node& node : nodes) {
      producers_[node.outputs[0]] = &node;
      for (const std::string& input : node.inputs) ++readers_[input];
    }
  }

  bool matches(const Pattern& pattern, const Node& node) {
    names_.clear();
    return match(pattern, node.outputs[0]);
  }

  // What the last match noted.

  const std::string& name(char label) const { return names_.at(label); }
  const Node& node(char label) const { return *producers_.at(name(label)); }
  Tensor constant(char label) const { return constant_(name(label)); }
  bool is_read_once(char label) const { return readers_.at(name(label)) == 1; }
  /// Whether a ReduceMean keeps the last axis alone.
  bool is_last_axis_mean(char label) const {
    const Node& mean = node(label);
    const bool is_last = mean.inputs.size() > 1 ? is_number(mean.inputs[1], -1)
                                                : mean.attributes["axes"] == Config::list({-1});
    return is_last && mean.attributes["keepdims"] != 0;
  }

 private:
  bool is_number(const std::string& value, double number) const {
    const Tensor x = constant_(value);
    return x.defined() && x.size() == 1 && x.rank() <= 1 &&
           std::abs(x.item() - number) <= 1e-6 * std::abs(number);
  }

  bool match(const Pattern& pattern, const std::string& value) {
    if (pattern.number) return is_number(value, *pattern.number);
    if (pattern.label != 0 && names_.emplace(pattern.label, value).first->second != value) return false;
    if (pattern.op_type.empty()) return true;
    const auto found = producers_.find(value);
    if (found == producers_.end()) return false;
    const Node& node = *found->second;
    if (node.op_type != pattern.op_type || node.inputs.size() < pattern.inputs.size()) return false;
    const auto before = names_;
    const auto match_inputs = [&](std::size_t swap) {
      names_ = before;
      for (std::size_t i = 0; i < pattern.inputs.size(); ++i) {
        if (!match(pattern.inputs[i], node.inputs[i ^ swap])) return false;
      }
      return true;
    };
    return match_inputs(0) || ((node.op_type == "Add" || node.op_type == "Mul") && match_inputs(1));
  }

  const std::function<Tensor(const std::string&)>& constant_;
  std::unordered_map<std::string, const Node*> producers_;
  std::unordered_map<std::string, Index> readers_;
  std::map<char, std::string> names_;
};

/// The replacement may decline, by giving nothing.
struct Rewrite {
  std::vector<Pattern> patterns;
  std::function<std::optional<Node>(const Matcher&)> replacement;
};

auto as_activation(const char* op_type, const Config& attributes = Config::dict()) {
  return [=](const Matcher& m) { return Node{op_type, {m.name('x')}, {}, attributes}; };
}

/// The forms of `x * gate / 2`.
std::vector<Pattern> halved(const Pattern& x, const std::vector<Pattern>& gates) {
  std::vector<Pattern> forms;
  for (const Pattern& gate : gates)
    forms.insert(forms.end(), {x * gate * 0.5, x * 0.5 * gate, x * (gate * 0.5)});
  return forms;
}

/// The node 'n' with the constant 'c' as its input `place`, if it has no inputs from `first_free` on.
auto with_constant(std::size_t first_free, std::size_t place) {
  return [=](const Matcher& m) -> std::optional<Node> {
    Node node = m.node('n');
    if (node.inputs.size() != first_free || !m.is_read_once('n') || !m.constant('c').defined()) return {};
    node.inputs.resize(place);
    node.inputs.push_back(m.name('c'));
    return node;
  };
}

std::optional<Node> hard_swish(const Matcher& m) {
  const Config& gate = m.node('n').attributes;
  const bool is_usual = gate["alpha"] == double{1.0F / 6} && (gate["beta"] == 0.5 || !gate.contains("beta"));
  return is_usual ? std::optional(Node{"HardSwish", {m.name('x')}}) : std::nullopt;
}

std::optional<Node> layer_norm(const Matcher& m) {
  const Tensor epsilon = m.constant('e');
  if (!m.is_last_axis_mean('m') || !m.is_last_axis_mean('v') || !epsilon.defined() || epsilon.size() != 1 ||
      epsilon.rank() > 1)
    return {};
  return Node{"LayerNormalization", {m.name('x')}, {}, Config::dict({{"epsilon", epsilon.item()}})};
}

std::vector<Rewrite> all_rewrites() {
  using std::numbers::sqrt2;
  const Pattern x = any('x');
  const Pattern c = any('c');
  const Pattern relu6{"Clip", {x + 3, 0, 6}};
  const auto tanh_gate = [&](const Pattern& cube) {
    return of("Tanh", (x + cube * 0.044715) * (sqrt2 * std::numbers::inv_sqrtpi)) + 1;
  };
  const Pattern centred = x - of("ReduceMean", x, 'm');
  const auto standardized = [&](const Pattern& square) {
    return centred / of("Sqrt", of("ReduceMean", square, 'v') + any('e'));
  };
  return {
      {{x * of("Sigmoid", x)}, as_activation("Swish")},
      {{x * of("Tanh", of("Softplus", x))}, as_activation("Mish")},
      {{x * of("HardSigmoid", x, 'n')}, hard_swish},
      {{x * relu6 / 6, x * relu6 * (1.0 / 6), x * (relu6 / 6), x * (relu6 * (1.0 / 6))},
       as_activation("HardSwish")},
      {halved(x, {of("Erf", x / sqrt2) + 1, of("Erf", x * (1 / sqrt2)) + 1}), as_activation("Gelu")},
      {halved(x, {tanh_gate({"Pow", {x, 3}}), tanh_gate(x * x * x)}),
       as_activation("Gelu", Config::dict({{"approximate", "tanh"}}))},
      {{standardized({"Pow", {centred, 2}}), standardized(centred * centred)}, layer_norm},
      {{of("LayerNormalization", x, 'n') * c}, with_constant(1, 1)},
      {{of("LayerNormalization", x, 'n') + c}, with_constant(2, 2)},
      {{of("MatMul", x, 'n') + c}, with_constant(2, 2)},
      {{of("Conv", x, 'n') + c}, with_constant(2, 3)},
  };
}

}  // namespace

void rewrite(std::vector<Node>& nodes, const std::function<Tensor(const std::string&)>& constant) {
  const std::vector<Rewrite> rewrites = all_rewrites();
  Matcher matcher(nodes, constant);
  for (Node& node : nodes) {
    for (const auto& [patterns, replacement] : rewrites) {
      const auto fits = [&](const Pattern& pattern) {
        return pattern.op_type == node.op_type && matcher.matches(pattern, node);
      };
      std::optional<Node> replaced =
          std::ranges::any_of(patterns, fits) ? replacement(matcher) : std::nullopt;
      if (!replaced) continue;
      replaced->outputs = node.outputs;
      if (replaced->name.empty()) replaced->name = node.name;
      node = std::move(*replaced);
      break;
    }
  }
}

}  // namespace spool::onnx
