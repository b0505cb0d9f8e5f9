#include "spool/data/csv/gaps.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "spool/data/csv/number.hpp"
#include "spool/tensor/names.hpp"

namespace spool::detail {
namespace {

/// What R, Excel, SQL, C's printf, pandas and UCI's tables write for a missing value.
constexpr std::array<std::string_view, 19> usual_markers{
    "",    "?",    "NA",   "N/A",  "n/a",  "#N/A",   "#N/A N/A", "#NA",     "<NA>",    "NaN",
    "nan", "-NaN", "-nan", "NULL", "null", "1.#IND", "-1.#IND",  "1.#QNAN", "-1.#QNAN"};

bool is_gap_number(double value) { return std::isnan(value); }

double typical_value(std::span<const double> column, GapRule rule) {
  std::vector<double> known;
  std::remove_copy_if(column.begin(), column.end(), std::back_inserter(known), is_gap_number);
  if (rule == GapRule::mean) {
    const auto count = static_cast<double>(known.size());
    return std::accumulate(known.begin(), known.end(), 0.0,
                           [&](double sum, double x) { return sum + x / count; });
  }
  const auto middle = known.begin() + std::ssize(known) / 2;
  std::nth_element(known.begin(), middle, known.end());
  return known.size() % 2 == 1 ? *middle : std::midpoint(*std::max_element(known.begin(), middle), *middle);
}

/// Fills each run of gaps from the values at its two ends. A run at an end of the column has only one.
void bridge_gaps(std::span<double> column, bool interpolates) {
  for (auto gap = column.begin(); (gap = std::find_if(gap, column.end(), is_gap_number)) != column.end();) {
    const auto end = std::find_if_not(gap, column.end(), is_gap_number);
    const double before = gap == column.begin() ? *end : gap[-1];
    const double after = interpolates && end != column.end() ? *end : before;
    const auto steps = static_cast<double>(end - gap + 1);
    for (double step = 1; gap != end; ++step) *gap++ = std::lerp(before, after, step / steps);
  }
}

}  // namespace

bool is_usual_gap(std::string_view cell) {
  if (std::ranges::count(usual_markers, cell) > 0) return true;
  const std::string lower = lower_case(cell);
  return lower == "none" || lower == "." || std::ranges::any_of(usual_markers, [&](std::string_view marker) {
           return marker.size() == lower.size() && lower_case(marker) == lower;
         });
}

GapMarkers::GapMarkers(const Grid& grid, std::size_t first_row, std::size_t columns,
                       const CsvOptions& options)
    : keeps_usual_(options.keep_default_na), given_(options.na_values), is_text_(columns) {
  for (const std::string& marker : given_) {
    if (const std::optional<double> number = parse_number(marker, '.')) given_numbers_.push_back(*number);
  }
  // A column's first cell that is surely no gap tells its kind.
  std::vector<bool> is_known(columns);
  for (std::size_t row = first_row, left = columns; row < grid.rows() && left > 0; ++row) {
    for (std::size_t column = 0; column < std::min(columns, grid.width(row)); ++column) {
      const std::string_view cell = grid.cell(row, column);
      if (is_known[column] || match(cell, column)) continue;
      is_text_[column] = !is_number(cell);
      is_known[column] = true;
      --left;
    }
  }
}

bool GapMarkers::is_marker(std::string_view cell, std::size_t column) const {
  if (cell.empty() || std::ranges::count(given_, cell) > 0) return true;
  if (!given_numbers_.empty()) {
    const std::optional<double> with_point = parse_number(cell, '.');
    const std::optional<double> number = with_point ? with_point : parse_number(cell, ',');
    if (number) return std::ranges::count(given_numbers_, *number) > 0;
  }
  return keeps_usual_ &&
         (is_text_[column] ? std::ranges::count(usual_markers, cell) > 0 : is_usual_gap(cell));
}

GapRule gap_rule_of(const CsvOptions& options) {
  const auto rule = static_cast<GapRule>(find_name(
      "gaps", options.gaps, {"error", "drop", "nan", "fill", "mean", "median", "ffill", "interpolate"}));
  if (options.fill_value != 0 && rule != GapRule::fill)
    fail(R"(fill_value is for {{.gaps = "fill"}}; received it with "{}")", options.gaps);
  if (std::isinf(options.fill_value)) fail("fill_value must be finite; received {}", options.fill_value);
  return rule;
}

void fill_gaps(std::span<double> column, GapRule rule, double fill_value) {
  if (rule == GapRule::ffill || rule == GapRule::interpolate)
    return bridge_gaps(column, rule != GapRule::ffill);
  const double value = rule == GapRule::fill ? fill_value : typical_value(column, rule);
  std::replace_if(column.begin(), column.end(), is_gap_number, value);
}

}  // namespace spool::detail
