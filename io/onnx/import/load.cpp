// Takes a file's nodes through their rules, in three passes: fold what is constant, rewrite, and import the
// rest.

#include <fmt/ranges.h>

#include <unordered_map>
#include <unordered_set>

#include "spool/autograd/ops.hpp"
#include "spool/io/onnx/import/rewrites.hpp"
#include "spool/io/onnx/import/sizes.hpp"
#include "spool/io/onnx/onnx.hpp"
#include "spool/io/onnx/wire.hpp"
#include "spool/layers/base/layer_state.hpp"
#include "spool/layers/core.hpp"
#include "spool/models/network.hpp"

namespace spool::onnx {
namespace {

constexpr Index oldest_opset = 7;
constexpr Index newest_opset = 29;
constexpr std::size_t max_problems_listed = 100;

std::string title_of(const proto::Node& node) {
  return fmt::format(R"({} "{}")", node.op_type, node.name.empty() ? node.outputs[0] : node.name);
}

/// The names that a node's graphs read from outside.
void add_outer_names(const proto::Node& node, std::vector<std::string>& names) {
  for (const proto::Graph& graph : node.graphs) {
    std::vector<std::string> read;
    std::unordered_set<std::string> own;
    for (const auto& entry : graph.initializers) own.insert(entry.first);
    for (const proto::End& output : graph.outputs) read.push_back(output.name);
    for (const proto::Node& inner : graph.nodes) {
      read.insert(read.end(), inner.inputs.begin(), inner.inputs.end());
      add_outer_names(inner, read);
      own.insert(inner.outputs.begin(), inner.outputs.end());
    }
    std::ranges::copy_if(read, std::back_inserter(names),
                         [&](const std::string& name) { return !own.contains(name); });
  }
}

/// Drops the nodes that no output depends on, and returns the names that the others and the outputs read.
std::unordered_set<std::string> remove_dead_nodes(std::vector<proto::Node>& nodes,
                                                  const std::vector<proto::End>& outputs) {
  std::unordered_set<std::string> read;
  for (const proto::End& output : outputs) read.insert(output.name);
  std::vector<proto::Node> live;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const auto is_read = [&](const std::string& name) { return !name.empty() && read.contains(name); };
    if (std::ranges::none_of(node->outputs, is_read)) continue;
    read.insert(node->inputs.begin(), node->inputs.end());
    live.push_back(std::move(*node));
  }
  nodes.assign(std::move_iterator(live.rbegin()), std::move_iterator(live.rend()));
  return read;
}

/// Runs the ops that a rule made from a placeholder, on a constant. Their shapes are known before they run,
/// so a file cannot make them fill the memory.
class ConstantFolder {
 public:
  ConstantFolder(const Tensor& constant, ArrayReader& arrays)
      : placeholder(defer({"input", {}}, {}, {constant.shape(), constant.dtype()})),
        arrays_(arrays),
        results_{{&node_of(placeholder), {constant}}} {}

  Tensor evaluate(const Tensor& x) {
    if (!x.is_symbolic()) return x;
    const Node& node = node_of(x);
    if (!results_.contains(&node)) {
      std::vector<Tensor> arguments;
      for (const Tensor& input : node.inputs) arguments.push_back(evaluate(input));
      for (const TensorSpec& output : node.outputs) arrays_.reserve(output.shape);
      const auto* layer = std::any_cast<Layer>(&node.layer);
      layer != nullptr ? void(results_[&node] = layer->call(arguments))
                       : node.op.run(arguments, results_[&node]);
    }
    return results_[&node][x.index()].detached();
  }

  const Tensor placeholder;

 private:
  ArrayReader& arrays_;
  std::unordered_map<const Node*, std::vector<Tensor>> results_;
};

class Importer {
 public:
  Importer(proto::Model file, ArrayReader arrays)
      : file_(std::move(file)), session_{std::move(arrays), file_.opset} {}

  /// With `opens_batch`, the inputs' fixed first size is taken to be the batch's, and is left open.
  Model import(bool opens_batch) {
    for (const proto::End& output : file_.outputs) output_names_.insert(output.name);
    for (proto::Node& node : file_.nodes) add_outer_names(node, node.inputs);
    read_ = remove_dead_nodes(file_.nodes, file_.outputs);
    std::vector<proto::Node> rest;
    for (proto::Node& node : file_.nodes) {
      const auto is_constant = [&](const std::string& name) { return name.empty() || is_known(name); };
      const bool is_supported = attempt(node, [&] { check_support(node); });
      if (is_supported && std::ranges::all_of(node.inputs, is_constant)) {
        attempt(node, [&] { import(node); });
      } else if (is_supported) {
        rest.push_back(std::move(node));
      }
    }
    rewrite(rest, [&](const std::string& name) { return is_known(name) ? value(name).plain() : Tensor(); });
    if (problems_.empty()) remove_dead_nodes(rest, file_.outputs);

    for (const proto::End& input : file_.inputs) {
      attempt({.op_type = "the input", .outputs = {input.name}}, [&] { add_input(input, opens_batch); });
    }
    for (const proto::Node& node : rest) {
      if (std::ranges::any_of(node.inputs, [&](const std::string& name) { return failed_.contains(name); })) {
        failed_.insert(node.outputs.begin(), node.outputs.end());
      } else {
        attempt(node, [&] { import(node); });
      }
    }
    if (!problems_.empty()) refuse();
    return finish();
  }

 private:
  /// Notes an error, and goes on, so that one message can list all.
  bool attempt(const proto::Node& node, const auto& action) {
    try {
      action();
      return true;
    } catch (const Error& error) {
      problems_.push_back(fmt::format("{}: {}", title_of(node), error.what()));
      failed_.insert(node.outputs.begin(), node.outputs.end());
      return false;
    }
  }

  [[noreturn]] void refuse() {
    const std::size_t count = problems_.size();
    if (count == 1) fail("{}", problems_[0]);
    if (count > max_problems_listed) {
      problems_.resize(max_problems_listed);
      problems_.push_back(fmt::format("and {} more", count - max_problems_listed));
    }
    fail("{} nodes cannot be imported:\n  {}", count, fmt::format("{}", fmt::join(problems_, "\n  ")));
  }

  bool is_known(const std::string& name) const {
    return values_.contains(name) || file_.initializers.contains(name);
  }

  /// An initializer is decoded for each use, so that no second copy of all the weights is held.
  Value value(const std::string& name) {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    const auto found = file_.initializers.find(name);
    if (found == file_.initializers.end()) fail(R"(the value "{}" is used before anything defines it)", name);
    Value x(in_context([&] { return fmt::format(R"(the initializer "{}")", name); },
                       [&] { return session_.arrays.read(found->second); }));
    x.has_weights = true;
    return x;
  }

  void add_input(const proto::End& input, bool opens_batch) {
    if (!input.shape || input.shape->empty())
      fail("must be a tensor with a stated shape of one axis or more");
    const Shape shape = opens_batch ? input.shape->with(0, None) : *input.shape;
    Sizes sizes;
    for (const std::string& name : input.size_names) {
      const Size size = Size::open();
      sizes.push_back(name.empty() || name == "?" ? size : named_sizes_.emplace(name, size).first->second);
    }
    if (opens_batch && inputs_.empty()) session_.batch = Size::open();
    if (opens_batch) sizes[0] = session_.batch;
    if (opens_batch) session_.fixed_batch = (*input.shape)[0];
    const Tensor x = inputs_.emplace_back(
        layers::Input(shape.slice(1), {shape[0], carrier_of(input.type), unique_name(input.name)}));
    // A model is traced with its first size open, so a fixed one is stated again.
    const bool is_fixed = shape[0] != None && std::ranges::count(shape, None) < 2;
    const Tensor start = is_fixed ? ops::reshape(x, shape) : x;
    if (is_fixed) Node::of(start)->origin.name = unique_name("fixed_batch_size");
    values_[input.name] = {start, all_axes(x.rank()), sizes};
  }

  std::vector<Value> fold(const proto::Node& node, std::vector<Value> inputs) {
    if (inputs.empty() || !inputs[0].defined()) fail("input 0 is missing");
    const bool has_weights =
        std::ranges::any_of(inputs, [](const Value& x) { return x.has_weights && is_float(x.dtype()); });
    ConstantFolder folder(inputs[0].plain(), session_.arrays);
    inputs[0] = Value(folder.placeholder);
    Call call(node, std::move(inputs), session_);
    std::vector<Value> outputs = rule_for(node).run(call);
    for (Value& y : outputs) {
      y = Value(folder.evaluate(y.plain()));
      y.has_weights = has_weights;
    }
    return outputs;
  }

  /// Exporters write an If where they do not know a size. Here it is known, so only one branch is imported.
  std::vector<Value> outputs_of_branch(const proto::Node& node) {
    const Value condition = value(node.inputs.empty() ? "" : node.inputs[0]);
    if (!condition.is_constant()) fail("the condition must be a constant, or follow from known sizes");
    const auto branch = std::ranges::find(
        node.graphs, condition.stored().item() != 0 ? "then_branch" : "else_branch", &proto::Graph::name);
    if (branch == node.graphs.end()) fail("a branch is missing");
    file_.initializers.insert(branch->initializers.begin(), branch->initializers.end());
    for (const proto::End& output : branch->outputs) read_.insert(output.name);
    for (const proto::Node& inner : branch->nodes) read_.insert(inner.inputs.begin(), inner.inputs.end());
    for (const proto::Node& inner : branch->nodes) {
      in_context([&] { return title_of(inner); }, [&] { check_support(inner), import(inner); });
    }
    std::vector<Value> outputs;
    for (const proto::End& output : branch->outputs) outputs.push_back(value(output.name));
    // Another branch may use the same names.
    session_.shared_layers.clear();
    for (const auto& entry : branch->initializers) file_.initializers.erase(entry.first);
    for (const proto::Node& inner : branch->nodes) {
      for (const std::string& name : inner.outputs) values_.erase(name);
    }
    return outputs;
  }

  std::vector<Value> outputs_of(const proto::Node& node) {
    if (node.op_type == "If") return outputs_of_branch(node);
    std::vector<Value> inputs;
    for (const std::string& name : node.inputs) inputs.push_back(name.empty() ? Value() : value(name));
    const auto any = [&](auto holds) { return std::ranges::any_of(inputs, holds); };
    const bool reads_open_sizes = any([](const Value& x) { return !x.open_numbers.empty(); });
    const Rule& rule = rule_for(node);
    if (!rule.is_source && !reads_open_sizes && !any(&Value::is_symbolic))
      return fold(node, std::move(inputs));

    Call call(node, inputs, session_);
    std::vector<Value> outputs;
    if (reads_open_sizes)
      outputs =
          follow_sizes(call, [&](std::vector<Value> constants) { return fold(node, std::move(constants)); });
    if (outputs.empty()) outputs = rule.run(call);
    for (Value& y : outputs) {
      // Some exporters write all weights as Constant nodes.
      if (node.op_type == "Constant") y.has_weights = file_.initializers.empty();
      if (y.is_symbolic())
        y.has_weights =
            call.made_weights || any([](const Value& x) { return x.is_symbolic() && x.has_weights; });
    }
    return outputs;
  }

  void import(const proto::Node& node) {
    const std::vector<Value> outputs = outputs_of(node);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const std::string& name = node.outputs[i];
      if (name.empty() || !read_.contains(name)) continue;
      if (i >= outputs.size()) fail("output {} is not supported", i);
      if (is_known(name)) fail(R"(the value "{}" is defined twice)", name);
      const Value& y = outputs[i];
      const auto is_passed_on = [&](const std::string& input) {
        return values_.contains(input) && values_[input].is_symbolic() &&
               &node_of(values_[input].stored()) == &node_of(y.stored());
      };
      const bool needs_name = y.is_symbolic() && is_float(y.dtype()) && !output_names_.contains(name) &&
                              std::ranges::none_of(node.inputs, is_passed_on);
      values_[name] = needs_name ? y.with(named(y.stored(), name)) : y;
    }
  }

  std::string unique_name(const std::string& given) {
    const std::string stem = layer_name(given);
    std::string name = stem;
    while (!layer_names_.insert(name).second) name = detail::numbered(stem, ++renamings_);
    return name;
  }

  /// `x` as the output of a layer of that name, so that get_layer finds it.
  Tensor named(const Tensor& x, const std::string& name) {
    const auto* layer = std::any_cast<Layer>(&node_of(x).layer);
    if (layer != nullptr && layer->base().state().name_is_automatic && node_of(x).outputs.size() == 1) {
      layer->base().state().name = unique_name(name);
      layer->base().state().name_is_automatic = false;
      return x;
    }
    if (is_float(x.dtype())) return layers::Identity({unique_name(name)})(x);
    const Tensor same = stop_gradient(x);  // a layer would make floats of it
    Node::of(same)->origin.name = unique_name(name);
    return same;
  }

  Model finish() {
    std::vector<Tensor> outputs;
    for (const proto::End& output : file_.outputs) {
      const Value y = Call({}, {value(output.name)}, session_)[0];
      if (!y.is_symbolic()) fail(R"(the output "{}" is a constant, which a model cannot give)", output.name);
      outputs.push_back(named(y.plain(), output.name));
    }
    return {used_inputs(outputs), outputs, {file_.name.empty() ? "" : layer_name(file_.name)}};
  }

  std::vector<Tensor> used_inputs(std::vector<Tensor> waiting) const {
    std::unordered_set<const Node*> reached;
    while (!waiting.empty()) {
      const Tensor x = waiting.back();
      waiting.pop_back();
      if (x.is_symbolic() && reached.insert(&node_of(x)).second)
        waiting.insert(waiting.end(), x.call().inputs.begin(), x.call().inputs.end());
    }
    std::vector<Tensor> used = inputs_;
    std::erase_if(used, [&](const Tensor& x) { return !reached.contains(&node_of(x)); });
    return used;
  }

  proto::Model file_;
  Session session_;
  std::unordered_set<std::string> read_;
  std::unordered_set<std::string> output_names_;
  std::unordered_map<std::string, Value> values_;
  std::unordered_map<std::string, Size> named_sizes_;
  std::vector<Tensor> inputs_;
  std::unordered_set<std::string> layer_names_;
  Index renamings_ = 0;
  std::vector<std::string> problems_;
  std::unordered_set<std::string> failed_;  // values that cannot be had
};

void fix_shapes(std::vector<proto::End>& inputs, const std::vector<Shape>& shapes) {
  if (shapes.size() != inputs.size())
    fail("input_shapes needs {} shape(s); received {}", inputs.size(), shapes.size());
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    proto::End& input = inputs[i];
    Shape shape = input.shape.value_or(shapes[i]);
    for (int axis = 0; axis < std::min(shape.rank(), shapes[i].rank()); ++axis) {
      if (shape[axis] == None) shape[axis] = shapes[i][axis];
    }
    const auto agree = [](Index size, Index given) { return given == size || given == None; };
    if (!std::equal(shape.begin(), shape.end(), shapes[i].begin(), shapes[i].end(), agree))
      fail(R"(input_shapes: the input "{}" has the shape {}; received {})", input.name, *input.shape,
           shapes[i]);
    input.shape = shape;
    input.size_names.resize(static_cast<std::size_t>(shape.rank()));
  }
}

bool has_fixed_batch(const std::vector<proto::End>& inputs) {
  const auto batch = [](const proto::End& input) {
    return input.shape && input.shape->rank() > 1 ? (*input.shape)[0] : None;
  };
  return !inputs.empty() && std::ranges::all_of(inputs, [&](const proto::End& input) {
    return batch(input) != None && batch(input) == batch(inputs[0]);
  });
}

}  // namespace

Model load(const Source& source, const std::vector<Shape>& input_shapes) {
  std::string buffer;
  const std::string_view bytes = source.view(buffer, max_message_bytes);
  proto::Model file = proto::parse(bytes);
  if (file.opset < oldest_opset || file.opset > newest_opset) {
    const bool lacks_standard_ops = file.opset == 0 && !file.nodes.empty() && !file.nodes[0].domain.empty();
    if (!lacks_standard_ops)
      fail("uses opset {}; spool reads {} to {}", file.opset, oldest_opset, newest_opset);
  }
  if (std::ssize(file.nodes) > max_layer_calls)
    fail("has {} nodes; the limit is {}", file.nodes.size(), max_layer_calls);
  std::erase_if(file.inputs, [&](const proto::End& input) { return file.initializers.contains(input.name); });
  if (!input_shapes.empty()) fix_shapes(file.inputs, input_shapes);

  // Most files fix the batch size only because their exporter does so by default. If the samples turn out to
  // be independent, any size is right.
  const ArrayReader arrays(source.path(), std::ssize(bytes));
  if (has_fixed_batch(file.inputs)) {
    try {
      Model model = Importer(file, arrays).import(true);
      const auto has_batch = [](const Tensor& y) { return y.rank() > 0 && y.shape()[0] == None; };
      if (std::ranges::all_of(model.outputs(), has_batch) && model.base().is_samplewise()) return model;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next attempt reports what is wrong
    }
  }
  return Importer(std::move(file), arrays).import(false);
}

}  // namespace spool::onnx
