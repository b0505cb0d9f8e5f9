#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <unordered_map>

#include "spool/layers/base/layer_state.hpp"
#include "spool/models/model.hpp"
#include "spool/models/network.hpp"
#include "spool/tensor/output.hpp"

namespace spool {
namespace {

/// The layer, its output shape, its parameters and its connections.
using Row = std::array<std::string, 4>;

std::string with_commas(Index count) { return fmt::format("{}", fmt::group_digits(count)); }

std::string total(std::string_view label, const std::vector<Variable>& weights) {
  Index count = 0;
  Index bytes = 0;
  for (const Variable& weight : weights) {
    count += weight.shape().size();
    bytes += weight.shape().size() * size_of(weight.dtype());
  }
  const bool is_large = bytes >= 1 << 20;
  return fmt::format("{} params: {} ({:.2f} {})\n", label, with_commas(count),
                     static_cast<double>(bytes) / (is_large ? 1 << 20 : 1 << 10), is_large ? "MB" : "KB");
}

/// A row for each use of a layer. A shared layer's name and parameters stand at its first.
std::vector<Row> rows_of(const Graph& graph, bool with_inputs) {
  std::unordered_map<const LayerBase*, std::vector<const Graph::Node*>> uses;
  for (const Graph::Node& node : graph.nodes) uses[&node.layer.base()].push_back(&node);

  std::vector<Row> rows{{"Layer (type)", "Output Shape", "Param #", "Connected to"}};
  for (const Layer& layer : graph.layers) {
    if (!with_inputs && detail::role_of(layer) == detail::Role::input) continue;
    Row row{fmt::format("{} ({})", layer.name(), layer.class_name()), "", with_commas(layer.count_params())};
    for (const Graph::Node* node : uses[&layer.base()]) {
      std::vector<std::string> shapes;
      std::vector<std::string> sources;
      for (const std::size_t id : node->outputs) shapes.push_back(to_string(graph.values[id].shape));
      for (const std::size_t id : node->inputs)
        sources.push_back(graph.nodes[graph.values[id].node].layer.name());
      row[1] = fmt::format("{}", fmt::join(shapes, ", "));
      row[3] = sources.empty() ? "-" : fmt::format("{}", fmt::join(sources, ", "));
      rows.push_back(std::exchange(row, {}));
    }
  }
  return rows;
}

}  // namespace

std::string Model::summary_text() const {
  const bool is_chain = network().is_sequential();
  const std::vector<Row> rows = rows_of(network().graph(), !is_chain);
  std::array<std::size_t, 4> widths{};
  for (const Row& row : rows) {
    // A very long cell sticks out, so that it does not lengthen every row.
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::clamp<std::size_t>(row[i].size(), widths[i], 100);
  }
  const std::string rule =
      std::string(widths[0] + widths[1] + widths[2] + 6 + (is_chain ? 0 : widths[3] + 3), '-') + "\n";

  std::string text = fmt::format("Model: \"{}\"\n{}", name(), rule);
  for (const Row& row : rows) {
    text += fmt::format("{:{}}   {:{}}   {:>{}}", row[0], widths[0], row[1], widths[1], row[2], widths[2]);
    text += is_chain ? "\n" : "   " + row[3] + "\n";
    if (&row == &rows.front()) text += rule;
  }
  return text + rule + total("Total", weights()) + total("Trainable", trainable_weights()) +
         total("Non-trainable", non_trainable_weights());
}

void Model::summary() const {
  std::string text = summary_text();
  text.pop_back();  // the last newline
  detail::print(text);
}

}  // namespace spool
