#include "spool/models/graph.hpp"

#include <set>

#include "spool/plots/plots.hpp"
#include "spool/plots/svg.hpp"

namespace spool {
namespace {

using detail::Colour;
using detail::Svg;
namespace colours = detail::colours;

constexpr double margin = 16;
constexpr double box_height = 26;
constexpr double row_height = 38;
constexpr double lane_width = 14;

struct Row {
  std::string kind{};
  std::string name{};
  std::string shape{};
  std::string parameters{};
  Colour colour{};
};

/// A connection between rows. One that skips rows runs beside the boxes, in a lane counted from 1.
struct Edge {
  std::size_t from = 0;
  std::size_t to = 0;
  std::size_t lane = 0;
};

Row describe_node(const Graph& graph, const Graph::Node& node) {
  Row row{node.layer.class_name(), node.layer.name()};
  if (const Config config = node.layer.get_config();
      config["activation"].is_text() && config["activation"] != "linear") {
    row.kind += ", " + config["activation"].text();
  }
  for (const std::size_t output : node.outputs)
    row.shape += (row.shape.empty() ? "" : ", ") + to_string(graph.values[output].shape);
  const Index parameters = node.layer.count_params();
  if (parameters > 0) row.parameters = fmt::format("{}", fmt::group_digits(parameters));
  row.colour = node.inputs.size() > 1 ? colours::orange : parameters > 0 ? colours::blue : colours::grey;
  return row;
}

/// Short edges take the inner lanes, so that few cross.
std::vector<Edge> route_edges(const Graph& graph) {
  std::vector<Edge> edges;
  for (std::size_t to = 0; to < graph.nodes.size(); ++to) {
    std::set<std::size_t> sources;
    for (const std::size_t input : graph.nodes[to].inputs) sources.insert(graph.values[input].node);
    for (const std::size_t from : sources) edges.push_back({from, to});
  }
  std::stable_sort(edges.begin(), edges.end(),
                   [](const Edge& a, const Edge& b) { return a.to - a.from < b.to - b.from; });

  std::vector<std::set<std::size_t>> lanes_after_row(graph.nodes.size());
  for (Edge& edge : edges) {
    if (edge.to == edge.from + 1) continue;
    const auto passed = std::span(lanes_after_row).subspan(edge.from, edge.to - edge.from);
    const auto is_taken = [&](const std::set<std::size_t>& lanes) { return lanes.contains(edge.lane); };
    do {
      ++edge.lane;
    } while (std::any_of(passed.begin(), passed.end(), is_taken));
    for (std::set<std::size_t>& lanes : passed) lanes.insert(edge.lane);
  }
  return edges;
}

double middle_of(std::size_t row) { return 2 * margin + row_height * (static_cast<double>(row) + 1); }

void draw_edge(Svg& svg, const Edge& edge, double left) {
  if (edge.lane == 0) {
    const double tip = middle_of(edge.to) - box_height / 2 - 1;
    svg.path(
        fmt::format("M{} {}V{}m-3 -4l3 4l3 -4", left + 40, middle_of(edge.from) + box_height / 2 + 1, tip),
        colours::grey, 1.4);
    return;
  }
  // It leaves below the middle of its box and arrives above, so that the two never merge.
  const double lane = left - 6 - lane_width * static_cast<double>(edge.lane);
  svg.path(fmt::format("M{0} {1}H{2}q-6 0 -6 6V{3}q0 6 6 6H{0}m-4 -3l4 3l-4 3", left - 1,
                       middle_of(edge.from) + 5, lane + 6, middle_of(edge.to) - 11),
           colours::orange, 1.4);
}

}  // namespace

void plot_model(const Model& model, const std::filesystem::path& to_file) {
  const Graph graph = trace_graph(model.inputs(), model.outputs());
  const std::vector<Edge> edges = route_edges(graph);
  const Row heading{"Layer", "Name", "Output shape", "Parameters"};
  std::vector<Row> rows;
  for (const Graph::Node& node : graph.nodes) rows.push_back(describe_node(graph, node));

  const auto column_width = [&](std::string Row::*text) {
    double widest = Svg::width_of(heading.*text);
    for (const Row& row : rows) widest = std::max(widest, Svg::width_of(row.*text));
    return widest + 16;
  };
  double left = margin;
  for (const Edge& edge : edges) left = std::max(left, margin + lane_width * static_cast<double>(edge.lane));
  const double names = left + 12 + 1.08 * column_width(&Row::kind);
  const double shapes = names + column_width(&Row::name);
  const double right = shapes + column_width(&Row::shape) + column_width(&Row::parameters) - 16;
  const std::string title =
      fmt::format("{}: {} parameters", model.name(), fmt::group_digits(model.count_params()));

  Svg svg(std::max(right, left + 1.3 * Svg::width_of(title)) + margin,
          middle_of(rows.size() - 1) + box_height / 2 + margin);
  const auto write_row = [&](const Row& row, double y, const Colour& ink, double size) {
    svg.text(left + 12, y, row.kind, {.colour = ink, .size = size, .bold = &row != &heading});
    svg.text(names, y, row.name, {.colour = colours::grey, .size = size});
    svg.text(shapes, y, row.shape, {.colour = ink, .size = size});
    svg.text(right - 12, y, row.parameters, {"end", ink, size});
  };
  svg.text(left, margin + 4, title, {.size = 14, .bold = true});
  write_row(heading, middle_of(0) - 24, colours::grey, 11);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    svg.box(left, middle_of(i) - box_height / 2, right - left, box_height, detail::tint(rows[i].colour, 0.15),
            5);
    write_row(rows[i], middle_of(i), colours::ink, 12);
  }
  for (const Edge& edge : edges) draw_edge(svg, edge, left);
  svg.save(to_file);
}

}  // namespace spool
