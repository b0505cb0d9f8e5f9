#include "spool/data/csv.hpp"

#include <fmt/ranges.h>

#include <cmath>
#include <map>
#include <set>

#include "spool/data/csv_grid.hpp"
#include "spool/data/csv_number.hpp"
#include "spool/data/read_file.hpp"
#include "spool/layers/config.hpp"

namespace spool {
namespace {

using detail::Grid;
using detail::parse_number;

/// The mark that most of the cells which can be read in only one way have, or '\0' if no cell tells.
char find_decimal(const Grid& grid, std::size_t first_row) {
  constexpr int clear_lead = 1000;
  int lead_of_points = 0;
  for (std::size_t row = first_row; row < grid.rows() && std::abs(lead_of_points) < clear_lead; ++row) {
    for (std::size_t column = 0; column < grid.width(row); ++column) {
      const std::string_view cell = grid.cell(row, column);
      if (cell.find_first_of(".,") == std::string_view::npos) continue;
      lead_of_points += (parse_number(cell, '.') ? 1 : 0) - (parse_number(cell, ',') ? 1 : 0);
    }
  }
  if (lead_of_points == 0) return '\0';
  return lead_of_points > 0 ? '.' : ',';
}

/// For messages: the first few.
std::string some_of(const std::vector<std::string>& names) {
  constexpr std::ptrdiff_t most = 12;
  if (std::ssize(names) <= most) return fmt::format("{}", names);
  return fmt::format("{} and {} more", std::vector(names.begin(), names.begin() + most),
                     std::ssize(names) - most);
}

std::vector<std::string> sorted_classes(const std::set<std::string_view>& cells, char decimal) {
  std::vector<std::string> names(cells.begin(), cells.end());
  const auto value = [&](const std::string& name) { return parse_number(name, decimal); };
  if (std::all_of(names.begin(), names.end(), value)) {
    std::stable_sort(names.begin(), names.end(),
                     [&](const auto& a, const auto& b) { return value(a) < value(b); });
  }
  return names;
}

Grid read_grid(std::string bytes, const CsvOptions& options) {
  if (options.decimal != '\0' && options.decimal != '.' && options.decimal != ',') {
    fail("decimal must be '.' or ','; received '{}'", options.decimal);
  }
  const std::string text = detail::decode_text(std::move(bytes), options.encoding);
  const detail::Layout layout = detail::find_layout(text, options);
  Grid grid(text, layout.delimiter, layout.first_line);
  if (grid.open_quote_line() > 0)
    fail("the quote that opens in line {} never closes", grid.open_quote_line());
  if (grid.rows() < (options.names.empty() ? 2U : 1U)) fail("has no rows of data");
  if (options.names.empty() && options.header_line == 0 && grid.is_all_numbers(0)) {
    fail(
        "line {0} holds numbers, not the columns' names; give {{.names = {{...}}}}, or {{.header_line = "
        "{0}}} if those "
        "are the names",
        grid.line(0));
  }
  return grid;
}

}  // namespace

struct Table::Content {
  Content(std::string file, Grid cells, const CsvOptions& options)
      : path(std::move(file)),
        grid(std::move(cells)),
        first_row(options.names.empty() ? 1 : 0),
        columns(options.names),
        decimal(options.decimal != '\0' ? options.decimal : find_decimal(grid, first_row)) {
    while (first_row == 1 && columns.size() < grid.width(0))
      columns.emplace_back(grid.cell(0, columns.size()));
    for (std::size_t column = 0; column < columns.size(); ++column)
      positions.emplace(columns[column], column);
    for (std::size_t row = first_row; row < grid.rows(); ++row) {
      if (grid.width(row) <= columns.size()) continue;
      fail(
          "{}: line {} has {} cells, but the columns are {}; a cell that holds the delimiter needs quotes "
          "around it",
          path, grid.line(row), grid.width(row), some_of(columns));
    }
  }

  std::size_t position(const std::string& name) const {
    if (positions.count(name) > 1) fail("{}: several columns are named \"{}\"; rename them", path, name);
    if (const auto found = positions.find(name); found != positions.end()) return found->second;
    fail(
        "{}: has no column \"{}\"; the columns are {}. If the header is not line {}, give {{.header_line = "
        "...}}",
        path, name, some_of(columns), grid.line(0));
  }

  [[noreturn]] void refuse(std::size_t row, std::size_t column, std::string_view why) const {
    fail("{}: line {}, column \"{}\": {}", path, grid.line(row), columns[column], why);
  }

  std::string_view filled_cell(std::size_t row, std::size_t column) const {
    const std::string_view cell = grid.cell(row, column);
    if (cell.empty()) refuse(row, column, "the cell is empty");
    return cell;
  }

  double number(std::size_t row, std::size_t column) const {
    const std::string_view cell = filled_cell(row, column);
    // Spreadsheets separate with semicolons where the comma marks decimals.
    const char likely = decimal != '\0' ? decimal : grid.delimiter() == ';' ? ',' : '.';
    const char other = likely == '.' ? ',' : '.';
    const std::optional<double> value = parse_number(cell, likely);
    if (decimal == '\0' && cell.find(other) != std::string_view::npos && parse_number(cell, other)) {
      refuse(
          row, column,
          fmt::format("the mark in \"{}\" may be decimal or group thousands; give {{.decimal = '.'}} or ','",
                      cell));
    }
    if (value) return *value;
    refuse(row, column,
           fmt::format(
               "\"{:.60}\" is not a number{}", cell,
               parse_number(cell, other) ? fmt::format(" with this file's decimal mark, '{}'", likely) : ""));
  }

  std::string path;
  Grid grid;
  std::size_t first_row;
  std::vector<std::string> columns;
  std::multimap<std::string, std::size_t> positions;
  char decimal;
};

const std::vector<std::string>& Table::columns() const { return content_->columns; }

std::vector<std::string> Table::columns_except(const std::vector<std::string>& names) const {
  std::vector<std::string> rest = columns();
  for (const std::string& name : names) std::erase(rest, columns()[content_->position(name)]);
  return rest;
}

Index Table::rows() const { return static_cast<Index>(content_->grid.rows() - content_->first_row); }

Tensor Table::numbers(const std::vector<std::string>& names, DType dtype) const {
  std::vector<std::size_t> wanted;
  wanted.reserve(names.size());
  for (const std::string& name : names) wanted.push_back(content_->position(name));
  Tensor result = Tensor::uninitialized({rows(), std::ssize(names)}, dtype);
  visit_float("Table::numbers", dtype, [&]<class T>(T) {
    T* to = result.mutable_data<T>();
    for (std::size_t row = content_->first_row; row < content_->grid.rows(); ++row) {
      for (const std::size_t column : wanted) {
        *to = static_cast<T>(content_->number(row, column));
        if (std::isinf(*to++)) content_->refuse(row, column, "the number is too large for float32");
      }
    }
  });
  return result;
}

Labels Table::labels(const std::string& name, std::vector<std::string> class_names) const {
  const Content& table = *content_;
  const std::size_t column = table.position(name);
  if (class_names.empty()) {
    std::set<std::string_view> cells;
    for (std::size_t row = table.first_row; row < table.grid.rows(); ++row)
      cells.insert(table.filled_cell(row, column));
    class_names = sorted_classes(cells, table.decimal == ',' ? ',' : '.');
  }
  std::map<std::string_view, std::int32_t> classes;
  for (std::int32_t label = 0; const std::string& class_name : class_names)
    classes.emplace(class_name, label++);

  std::vector<std::int32_t> y;
  for (std::size_t row = table.first_row; row < table.grid.rows(); ++row) {
    const std::string_view cell = table.filled_cell(row, column);
    const auto found = classes.find(cell);
    if (found == classes.end())
      table.refuse(row, column,
                   fmt::format("\"{:.60}\" is none of the classes {}", cell, some_of(class_names)));
    y.push_back(found->second);
  }
  return {Tensor({rows()}, y), std::move(class_names)};
}

Table load_csv(const std::filesystem::path& path, const CsvOptions& options) {
  std::string bytes = read_file(path);
  Grid grid = in_context([&] { return path.string(); }, [&] { return read_grid(std::move(bytes), options); });
  return Table(std::make_shared<const Table::Content>(path.string(), std::move(grid), options));
}

}  // namespace spool
