#include "spool/data/csv.hpp"

#include <fmt/ranges.h>

#include <cmath>
#include <map>
#include <numeric>

#include "spool/data/csv/gaps.hpp"
#include "spool/data/csv/layout.hpp"
#include "spool/data/csv/number.hpp"
#include "spool/data/files/read_file.hpp"
#include "spool/data/files/unicode.hpp"
#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool {
namespace {

using detail::composed;
using detail::GapRule;
using detail::Grid;
using detail::parse_number;

constexpr std::string_view layout_advice =
    "If that misreads the file, give {.delimiter = ...}, {.header_line = ...} or, where it has no header, "
    "{.names = {...}}";

/// For messages: the first few.
std::string some_of(const std::vector<std::string>& names) {
  constexpr std::ptrdiff_t most = 12;
  if (std::ssize(names) <= most) return fmt::format("{}", names);
  return fmt::format("{} and {} more", std::vector(names.begin(), names.begin() + most),
                     std::ssize(names) - most);
}

/// The same for texts that differ only in letter case, width or a full stop at the end.
std::string folded(std::string_view text) {
  if (text.size() > 1 && text.ends_with('.')) text.remove_suffix(1);
  return detail::case_folded(text);
}

/// Calls `body` for each of `count` items, on all threads. An error is that of the first item to fail.
template <class Body>
void for_each_item(std::size_t count, std::size_t cells_each, const Body& body) {
  constexpr Index cycles_per_cell = 50;
  const auto run = [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) body(static_cast<std::size_t>(i));
  };
  try {
    kernels::cpu::parallel_for(static_cast<Index>(count), static_cast<Index>(cells_each) * cycles_per_cell,
                               run);
  } catch (const Error&) {
    run(0, static_cast<Index>(count));  // An earlier item may fail too.
    throw;
  }
}

Grid read_grid(std::string bytes, const CsvOptions& options) {
  if (options.decimal != '\0' && options.decimal != '.' && options.decimal != ',') {
    fail("decimal must be '.' or ','; received '{}'", options.decimal);
  }
  return detail::find_table(detail::decode_text(std::move(bytes), options.encoding), options);
}

}  // namespace

struct Table::Content {
  Content(std::string file, Grid cells, const CsvOptions& options)
      : path(std::move(file)),
        grid(std::move(cells)),
        first_row(options.names.empty() ? 1 : 0),
        columns(options.names),
        given_decimal(options.decimal),
        rule(detail::gap_rule_of(options)),
        fill_value(options.fill_value),
        markers(grid, first_row, first_row == 1 ? grid.width(0) : columns.size(), options),
        samples(grid.rows() - first_row) {
    while (first_row == 1 && columns.size() < grid.width(0))
      columns.emplace_back(grid.cell(0, columns.size()));
    for (std::size_t column = 0; column < columns.size(); ++column)
      positions.emplace(folded(columns[column]), column);
    std::iota(samples.begin(), samples.end(), first_row);
    for (const std::size_t row : samples) check_width(row);
    drop_rows_with_gaps(options.drop_gaps_in);
    if (rule >= GapRule::nan && columns.size() > 1) refuse_notes();
  }

  /// A row may end early, in gaps. But between spaces, nothing tells which of its cells it lacks.
  void check_width(std::size_t row) const {
    const bool is_long = grid.width(row) > columns.size();
    if (!is_long && (grid.delimiter() != ' ' || grid.width(row) == columns.size())) return;
    fail("{}: line {} has {} cells, but the columns are {}; {}. {}", path, grid.line(row), grid.width(row),
         some_of(columns),
         is_long ? "a cell that holds the delimiter needs quotes around it"
                 : "between spaces, a gap needs a marker such as NA",
         layout_advice);
  }

  /// A note, such as the source below a table, would be filled up to a sample.
  void refuse_notes() const {
    for (const std::size_t row : samples) {
      if (grid.is_split(row) || is_gap(row, 0) || detail::is_number(grid.cell(row, 0))) continue;
      fail(
          R"({}: line {}, "{:.60}", has no delimiter, so it may be a note and no sample; delete it, or list a )"
          "later column in {{.drop_gaps_in = {{...}}}}",
          path, grid.line(row), grid.cell(row, 0));
    }
  }

  bool is_gap(std::size_t row, std::size_t column) const {
    return markers.match(grid.cell(row, column), column);
  }

  void drop_rows_with_gaps(const std::vector<std::string>& names) {
    std::vector<std::size_t> needed(names.size());
    std::ranges::transform(names, needed.begin(), [&](const std::string& name) { return position(name); });
    for (std::size_t column = 0; rule == GapRule::drop && column < columns.size(); ++column) {
      if (!columns[column].empty()) needed.push_back(column);
    }
    std::vector<std::size_t> rows_lost(columns.size());
    std::erase_if(samples, [&](std::size_t row) {
      const auto gap = std::ranges::find_if(needed, [&](std::size_t column) { return is_gap(row, column); });
      if (gap != needed.end()) ++rows_lost[*gap];
      return gap != needed.end();
    });
    if (!samples.empty()) return;
    fail(
        R"({}: no row is left once those with gaps are dropped, as in "{}"; to look only at the columns that you )"
        R"(use, list them in {{.drop_gaps_in = {{...}}}} and leave out "drop")",
        path, columns[static_cast<std::size_t>(std::ranges::max_element(rows_lost) - rows_lost.begin())]);
  }

  /// A name matches in any letter case, unless that makes it match several.
  std::size_t position(const std::string& name) const {
    std::vector<std::size_t> matches;
    for (auto [match, end] = positions.equal_range(folded(name)); match != end; ++match)
      matches.push_back(match->second);
    if (matches.size() == 1) return matches.front();
    if (matches.size() > 1) {
      std::erase_if(matches, [&](std::size_t column) { return columns[column] != name; });
      if (matches.size() == 1) return matches.front();
      fail("{}: several columns are named \"{}\"; rename them", path, name);
    }
    fail("{}: has no column \"{}\"; the columns are {}, and the first sample is line {}. {}", path, name,
         some_of(columns), grid.line(first_row), layout_advice);
  }

  [[noreturn]] void refuse(std::size_t row, std::size_t column, std::string_view why) const {
    fail("{}: line {}, column \"{}\": {}", path, grid.line(row), columns[column], why);
  }

  [[noreturn]] void refuse_gap(std::size_t row, std::size_t column, std::string_view advice) const {
    const std::string_view cell = grid.cell(row, column);
    refuse(row, column,
           fmt::format("{}; {}", cell.empty() ? "the cell is empty" : fmt::format("\"{}\" marks a gap", cell),
                       advice));
  }

  /// A column's decimal mark: the one given, or that of its first cell which only one mark can read, or '\0'.
  char decimal_of(std::size_t column) const {
    for (std::size_t row = first_row; given_decimal == '\0' && row < grid.rows(); ++row) {
      const std::string_view cell = grid.cell(row, column);
      if (std::ranges::none_of(cell, [](char c) { return c == '.' || c == ','; }) || is_gap(row, column))
        continue;
      const bool with_point = parse_number(cell, '.').has_value();
      if (with_point != parse_number(cell, ',').has_value()) return with_point ? '.' : ',';
    }
    return given_decimal;
  }

  /// NaN for a gap.
  double number(std::size_t row, std::size_t column, char decimal) const {
    const std::string_view cell = grid.cell(row, column);
    if (markers.match(cell, column)) {
      if (rule != GapRule::error) return NAN;
      refuse_gap(row, column,
                 R"(give {.gaps = "drop"}, "nan", "fill", "mean", "median", "ffill" or "interpolate")");
    }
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
    refuse(
        row, column,
        fmt::format("\"{:.60}\" is not a number{}", cell,
                    parse_number(cell, other) ? fmt::format(" with this column's decimal mark, '{}'", likely)
                                              : "; if it marks a gap, list it in {.na_values = {...}}"));
  }

  /// Fills the gaps of a column, whose values lie `stride` apart.
  template <class T>
  void fill_gaps(std::size_t column, T* first, std::size_t stride) const {
    std::vector<double> values(samples.size());
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = first[i * stride];
    const auto gaps = std::ranges::count_if(values, [](double value) { return std::isnan(value); });
    if (gaps == 0) return;
    if (rule != GapRule::fill && gaps == std::ssize(values))
      fail(R"({}: the column "{}" has only gaps, and so no value to fill them from)", path, columns[column]);
    detail::fill_gaps(values, rule, fill_value);
    for (std::size_t i = 0; i < values.size(); ++i) {
      // Other threads fill the columns beside this one, so a needless write would take their cache line.
      if (std::isnan(first[i * stride])) first[i * stride] = static_cast<T>(values[i]);
    }
  }

  /// The classes of a column, given the first row of each of its spellings.
  std::vector<std::string> classes(std::size_t column,
                                   const std::map<std::string_view, std::size_t>& first_rows) const {
    const char decimal = decimal_of(column) == ',' ? ',' : '.';
    const auto value = [&](std::string_view name) { return parse_number(name, decimal); };
    std::map<std::string, std::string> by_meaning;
    for (const auto& [cell, row] : first_rows) {
      const std::string meaning = value(cell) ? fmt::format("{}", *value(cell)) : folded(cell);
      const std::string& first_spelling = by_meaning.emplace(meaning, composed(cell)).first->second;
      if (first_spelling == composed(cell)) continue;
      refuse(
          row, column,
          fmt::format(
              "\"{}\" and \"{}\" look like one class; spell them alike, or list the classes in class_names",
              cell, first_spelling));
    }
    std::vector<std::string> names;
    for (auto& [meaning, name] : by_meaning) names.push_back(std::move(name));
    const bool are_numbers = std::all_of(names.begin(), names.end(), value);
    std::sort(names.begin(), names.end(),
              [&](const auto& a, const auto& b) { return are_numbers ? value(a) < value(b) : a < b; });
    return names;
  }

  std::string path;
  Grid grid;
  std::size_t first_row;
  std::vector<std::string> columns;
  std::multimap<std::string, std::size_t> positions;
  char given_decimal;
  GapRule rule;
  double fill_value;
  detail::GapMarkers markers;
  std::vector<std::size_t> samples;  ///< their rows in the grid
};

const std::vector<std::string>& Table::columns() const { return content_->columns; }

std::vector<std::string> Table::columns_except(const std::vector<std::string>& names) const {
  std::vector<std::string> rest = columns();
  for (const std::string& name : names) std::erase(rest, columns()[content_->position(name)]);
  return rest;
}

Index Table::rows() const { return std::ssize(content_->samples); }

Tensor Table::numbers(const std::vector<std::string>& names, DType dtype) const {
  struct Wanted {
    std::size_t column;
    char decimal;
  };
  const Content& table = *content_;
  std::vector<Wanted> wanted;
  wanted.reserve(names.size());
  for (const std::string& name : names) {
    const std::size_t column = table.position(name);
    wanted.push_back({column, table.decimal_of(column)});
  }
  Tensor result = Tensor::uninitialized({rows(), std::ssize(names)}, dtype);
  visit_float("Table::numbers", dtype, [&]<class T>(T) {
    T* const values = result.mutable_data<T>();
    for_each_item(table.samples.size(), wanted.size(), [&](std::size_t sample) {
      const std::size_t row = table.samples[sample];
      T* to = values + sample * wanted.size();
      for (const auto& [column, decimal] : wanted) {
        *to = static_cast<T>(table.number(row, column, decimal));
        if (std::isinf(*to++)) table.refuse(row, column, "the number is too large for float32");
      }
    });
    if (table.rule < GapRule::fill) return;
    for_each_item(wanted.size(), table.samples.size(),
                  [&](std::size_t i) { table.fill_gaps(wanted[i].column, values + i, wanted.size()); });
  });
  return result;
}

Labels Table::labels(const std::string& name, std::vector<std::string> class_names) const {
  const Content& table = *content_;
  const std::size_t column = table.position(name);
  std::map<std::string_view, std::size_t> first_rows;
  std::vector<std::size_t> first_alike;  // for each sample, the first row that has its spelling
  first_alike.reserve(table.samples.size());
  for (const std::size_t row : table.samples)
    first_alike.push_back(first_rows.try_emplace(table.grid.cell(row, column), row).first->second);
  std::erase_if(first_rows, [&](const auto& entry) {
    const auto& [cell, row] = entry;
    if (!table.is_gap(row, column) || std::ranges::count(class_names, cell) > 0) return false;
    if (table.rule == GapRule::nan || table.rule == GapRule::ffill) return true;
    table.refuse_gap(
        row, column,
        R"(give {.gaps = "drop"}, "nan" or "ffill", or list the column in {.drop_gaps_in = {...}}. )"
        "If it is a class, list it in class_names");
  });
  if (first_rows.empty()) fail(R"({}: the column "{}" has only gaps)", table.path, name);
  if (class_names.empty()) class_names = table.classes(column, first_rows);

  std::map<std::string, std::int32_t> label_of_class;
  for (std::int32_t label = 0; const std::string& known : class_names)
    label_of_class.emplace(composed(known), label++);
  std::vector<double> label_of_row(table.grid.rows(), NAN);
  for (const auto& [cell, row] : first_rows) {
    const auto found = label_of_class.find(composed(cell));
    if (found == label_of_class.end())
      table.refuse(row, column,
                   fmt::format("\"{:.60}\" is none of the classes {}", cell, some_of(class_names)));
    label_of_row[row] = found->second;
  }

  std::vector<double> y;
  y.reserve(table.samples.size());
  for (const std::size_t row : first_alike) y.push_back(label_of_row[row]);
  detail::fill_gaps(y, table.rule == GapRule::ffill ? GapRule::ffill : GapRule::fill, -1);
  return {Tensor({rows()}, std::vector<std::int32_t>(y.begin(), y.end())), std::move(class_names)};
}

Table load_csv(const std::filesystem::path& path, const CsvOptions& options) try {
  return Table(
      std::make_shared<const Table::Content>(path.string(), read_grid(read_file(path), options), options));
} catch (...) {
  rethrow_naming(path);
}

}  // namespace spool
