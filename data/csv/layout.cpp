#include "spool/data/csv/layout.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "spool/data/csv/gaps.hpp"
#include "spool/data/csv/number.hpp"
#include "spool/tensor/names.hpp"

namespace spool::detail {
namespace {

constexpr std::size_t sampled_rows = 200;

std::size_t count_numbers(const Grid& grid, std::size_t row) {
  std::size_t count = 0;
  for (std::size_t column = 0; column < grid.width(row); ++column)
    count += is_number(grid.cell(row, column)) ? 1 : 0;
  return count;
}

bool has_number(const Grid& grid, std::size_t row) { return count_numbers(grid, row) > 0; }

/// Whether a row shows itself to be a header: it has a word above a number, and any numbers of its own are
/// whole, as years are.
bool is_surely_header(const Grid& grid, std::size_t row) {
  bool has_word_above_number = false;
  for (std::size_t column = 0; column < grid.width(row) && row + 1 < grid.rows(); ++column) {
    const std::string_view cell = grid.cell(row, column);
    if (is_number(cell) && cell.find_first_not_of("0123456789") != std::string_view::npos) return false;
    const bool is_word =
        cell.find_first_of("0123456789+-.<>") != 0 && !is_usual_gap(cell) && lower_case(cell) != "inf";
    has_word_above_number |= is_word && is_number(grid.cell(row + 1, column));
  }
  return has_word_above_number;
}

/// The first row that is as wide as the table, if the narrower ones above it are plainly a title. Otherwise
/// 0.
std::size_t find_header(const Grid& grid) {
  std::map<std::size_t, std::size_t> rows_of_width;
  for (std::size_t row = 0; row < grid.rows(); ++row) {
    if (grid.width(row) > 1) ++rows_of_width[grid.width(row)];
  }
  if (rows_of_width.empty()) return 0;
  const auto cells = [](const auto& entry) { return entry.first * entry.second; };
  const std::size_t width = std::ranges::max_element(rows_of_width, {}, cells)->first;

  std::size_t row = 0;
  // Between spaces, a title's words may outnumber the columns.
  while (grid.delimiter() == ' ' ? grid.width(row) != width : grid.width(row) < width) ++row;
  if (row == 0 || is_surely_header(grid, row)) return row;
  const bool is_set_apart = grid.line(row) > grid.line(row - 1) + 1;
  return is_set_apart && !has_number(grid, row) ? row : 0;
}

/// How the start of a file reads with one delimiter.
struct Reading {
  char delimiter = '\0';
  Index first_line = 1;
  /// Whether the delimiter is in the header and in most rows.
  bool splits = false;
  /// The rows that lack it, are wider than the header, or have quotes in the middle of a cell.
  std::size_t misfits = 0;
  /// Whether most rows have a cell for each column.
  bool is_full = false;
  /// The cells that are numbers.
  std::size_t numbers = 0;

  /// The lower the better.
  auto rank() const { return std::tuple(!splits, misfits, first_line); }
};

Reading read_with(char delimiter, std::string_view text, const CsvOptions& options) {
  const Grid grid(text, delimiter, options.header_line, sampled_rows);
  if (grid.rows() == 0) return {delimiter, options.header_line};
  const std::size_t first = options.header_line == 0 && options.names.empty() ? find_header(grid) : 0;
  const std::size_t width = options.names.empty() ? grid.width(first) : options.names.size();

  Reading reading{delimiter, grid.line(first)};
  std::size_t split_rows = 0;
  std::size_t full_rows = 0;
  for (std::size_t row = first; row < grid.rows(); ++row) {
    split_rows += grid.is_split(row) ? 1 : 0;
    full_rows += grid.width(row) == width ? 1 : 0;
    reading.numbers += count_numbers(grid, row);
    reading.misfits += !grid.is_split(row) || grid.width(row) > width || grid.has_stray_quote(row) ? 1 : 0;
  }
  // The header must be split too, or a single column of decimal commas would pass for two.
  const bool has_columns = options.names.empty() ? grid.is_split(first) : width > 1;
  reading.splits = has_columns && 2 * split_rows > grid.rows() - first;
  reading.is_full = 2 * full_rows > grid.rows() - first;
  return reading;
}

/// Whether the columns are aligned with spaces. Spaces are common within cells too, so they must bring far
/// more numbers to light than the `best` delimiter does, or be alone in giving each of the names its cells.
bool is_aligned(const Reading& spaced, const Reading& best, const CsvOptions& options) {
  return spaced.splits && spaced.is_full &&
         (spaced.numbers > 2 * best.numbers || (!options.names.empty() && !best.splits));
}

Reading best_reading(std::string_view text, const CsvOptions& options) {
  if (options.delimiter != '\0') return read_with(options.delimiter, text, options);
  std::vector<Reading> readings;
  for (const char delimiter : {'\t', ';', '|', ','}) readings.push_back(read_with(delimiter, text, options));
  // A tie goes to the earlier one, as commas are common within cells.
  std::ranges::stable_sort(readings, {}, &Reading::rank);
  if (const Reading spaced = read_with(' ', text, options); is_aligned(spaced, readings[0], options))
    return spaced;
  if (!readings[0].splits) return {'\0', options.header_line};
  // With a header, a wrong choice shows when a column is asked for by name. Without one, nothing would tell.
  if (!options.names.empty() && readings[0].rank() == readings[1].rank()) {
    fail("both '{}' and '{}' split its rows evenly; give {{.delimiter = ...}}", readings[0].delimiter,
         readings[1].delimiter);
  }
  return readings[0];
}

/// Whether a column's last cell is the sum of the numbers above it, give or take their rounding.
bool ends_in_sum(const Grid& grid, std::size_t first_row, std::size_t column, char decimal) {
  const std::size_t last = grid.rows() - 1;
  const std::optional<double> total = parse_number(grid.cell(last, column), decimal);
  if (!total || *total == 0) return false;
  double sum = 0;
  for (std::size_t row = first_row; row < last; ++row)
    sum += parse_number(grid.cell(row, column), decimal).value_or(0);
  return std::abs(sum - *total) <= 1e-3 * std::abs(*total);
}

/// Spreadsheets often end in a row of sums, which would pass for a sample. It must both say so and add up.
void refuse_totals(const Grid& grid, std::size_t first_row) {
  const std::size_t last = grid.rows() - 1;
  std::size_t column = 0;
  while (column < grid.width(last) && grid.cell(last, column).empty()) ++column;
  const std::string caption = lower_case(grid.cell(last, column));
  const std::string first_word = caption.substr(0, caption.find_first_of(" :."));
  if (!std::set<std::string>{"total", "totals", "grand", "sum"}.contains(first_word)) return;
  for (std::size_t row = first_row; row < last; ++row) {
    if (grid.cell(row, column) == grid.cell(last, column)) return;
  }
  for (std::size_t summed = column + 1; summed < grid.width(last); ++summed) {
    if (ends_in_sum(grid, first_row, summed, '.') || ends_in_sum(grid, first_row, summed, ',')) {
      fail("line {}, \"{:.60}\", holds the sums of the rows above, so it is no sample; delete it",
           grid.line(last), grid.cell(last, column));
    }
  }
}

}  // namespace

Grid find_table(std::string_view text, const CsvOptions& options) {
  const Reading reading = best_reading(text, options);
  Grid grid(text, reading.delimiter, reading.first_line);
  if (!grid.error().empty()) fail("{}", grid.error());
  const std::size_t first_row = options.names.empty() ? 1 : 0;
  if (grid.rows() <= first_row) fail("has no rows of data");
  if (first_row == 1 && options.header_line == 0 && has_number(grid, 0) && !is_surely_header(grid, 0)) {
    fail(
        "line {0} holds numbers, so it may be a sample and not the columns' names; give "
        "{{.names = {{...}}}}, or {{.header_line = {0}}} if those are the names",
        grid.line(0));
  }
  refuse_totals(grid, first_row);
  return grid;
}

}  // namespace spool::detail
