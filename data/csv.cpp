#include "spool/data/csv.hpp"

#include <fmt/ranges.h>
#include <utf8proc.h>

#include <cmath>
#include <cstdlib>
#include <map>
#include <set>

#include "spool/data/csv/layout.hpp"
#include "spool/data/csv/number.hpp"
#include "spool/data/files/read_file.hpp"

namespace spool {
namespace {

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

std::string normalized(std::string_view text, utf8proc_uint8_t* (*form)(const utf8proc_uint8_t*)) {
  const std::string copy(text);
  const std::unique_ptr<void, void (*)(void*)> result(
      form(reinterpret_cast<const utf8proc_uint8_t*>(copy.c_str())), std::free);
  return result ? static_cast<const char*>(result.get()) : copy;
}

/// The same for texts that look the same: systems store an accent with its letter or after it.
std::string composed(std::string_view text) { return normalized(text, utf8proc_NFC); }

/// The same for texts that differ only in letter case, width or a full stop at the end.
std::string folded(std::string_view text) {
  if (text.size() > 1 && text.ends_with('.')) text.remove_suffix(1);
  return normalized(text, utf8proc_NFKC_Casefold);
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
        given_decimal(options.decimal) {
    while (first_row == 1 && columns.size() < grid.width(0))
      columns.emplace_back(grid.cell(0, columns.size()));
    for (std::size_t column = 0; column < columns.size(); ++column)
      positions.emplace(folded(columns[column]), column);
    for (std::size_t row = first_row; row < grid.rows(); ++row) {
      if (grid.width(row) <= columns.size()) continue;
      fail(
          "{}: line {} has {} cells, but the columns are {}; a cell that holds the delimiter needs quotes "
          "around it. {}",
          path, grid.line(row), grid.width(row), some_of(columns), layout_advice);
    }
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

  std::string_view filled_cell(std::size_t row, std::size_t column) const {
    const std::string_view cell = grid.cell(row, column);
    if (cell.empty()) refuse(row, column, "the cell is empty");
    return cell;
  }

  /// A column's decimal mark: the one given, or that of its first cell which only one mark can read, or '\0'.
  char decimal_of(std::size_t column) const {
    for (std::size_t row = first_row; given_decimal == '\0' && row < grid.rows(); ++row) {
      const std::string_view cell = grid.cell(row, column);
      if (cell.find_first_of(".,") == std::string_view::npos) continue;
      const bool with_point = parse_number(cell, '.').has_value();
      if (with_point != parse_number(cell, ',').has_value()) return with_point ? '.' : ',';
    }
    return given_decimal;
  }

  double number(std::size_t row, std::size_t column, char decimal) const {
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
    refuse(
        row, column,
        fmt::format(
            "\"{:.60}\" is not a number{}", cell,
            parse_number(cell, other) ? fmt::format(" with this column's decimal mark, '{}'", likely) : ""));
  }

  /// The classes of a column, given the first row of each of its spellings.
  std::vector<std::string> classes(std::size_t column,
                                   const std::map<std::string_view, std::size_t>& first_rows) const {
    const char decimal = decimal_of(column) == ',' ? ',' : '.';
    const auto value = [&](std::string_view name) { return parse_number(name, decimal); };
    std::map<std::string, std::string> by_meaning;
    for (const auto& [cell, row] : first_rows) {
      const std::string meaning = value(cell) ? fmt::format("{}", *value(cell)) : folded(cell);
      const std::string& twin = by_meaning.emplace(meaning, composed(cell)).first->second;
      if (twin == composed(cell)) continue;
      refuse(
          row, column,
          fmt::format(
              "\"{}\" and \"{}\" look like one class; spell them alike, or list the classes in class_names",
              cell, twin));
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
};

const std::vector<std::string>& Table::columns() const { return content_->columns; }

std::vector<std::string> Table::columns_except(const std::vector<std::string>& names) const {
  std::vector<std::string> rest = columns();
  for (const std::string& name : names) std::erase(rest, columns()[content_->position(name)]);
  return rest;
}

Index Table::rows() const { return static_cast<Index>(content_->grid.rows() - content_->first_row); }

Tensor Table::numbers(const std::vector<std::string>& names, DType dtype) const {
  std::vector<std::pair<std::size_t, char>> wanted;
  wanted.reserve(names.size());
  for (const std::string& name : names) {
    const std::size_t column = content_->position(name);
    wanted.emplace_back(column, content_->decimal_of(column));
  }
  Tensor result = Tensor::uninitialized({rows(), std::ssize(names)}, dtype);
  visit_float("Table::numbers", dtype, [&]<class T>(T) {
    T* to = result.mutable_data<T>();
    for (std::size_t row = content_->first_row; row < content_->grid.rows(); ++row) {
      for (const auto& [column, decimal] : wanted) {
        *to = static_cast<T>(content_->number(row, column, decimal));
        if (std::isinf(*to++)) content_->refuse(row, column, "the number is too large for float32");
      }
    }
  });
  return result;
}

Labels Table::labels(const std::string& name, std::vector<std::string> class_names) const {
  const Content& table = *content_;
  const std::size_t column = table.position(name);
  std::map<std::string_view, std::size_t> first_rows;
  for (std::size_t row = table.first_row; row < table.grid.rows(); ++row)
    first_rows.try_emplace(table.filled_cell(row, column), row);
  if (class_names.empty()) class_names = table.classes(column, first_rows);

  std::map<std::string, std::int32_t> label_of_class;
  for (std::int32_t label = 0; const std::string& known : class_names)
    label_of_class.emplace(composed(known), label++);
  std::map<std::string_view, std::int32_t> label_of_cell;
  for (const auto& [cell, row] : first_rows) {
    const auto found = label_of_class.find(composed(cell));
    if (found == label_of_class.end())
      table.refuse(row, column,
                   fmt::format("\"{:.60}\" is none of the classes {}", cell, some_of(class_names)));
    label_of_cell.emplace(cell, found->second);
  }

  std::vector<std::int32_t> y;
  for (std::size_t row = table.first_row; row < table.grid.rows(); ++row)
    y.push_back(label_of_cell[table.grid.cell(row, column)]);
  return {Tensor({rows()}, y), std::move(class_names)};
}

Table load_csv(const std::filesystem::path& path, const CsvOptions& options) try {
  return Table(
      std::make_shared<const Table::Content>(path.string(), read_grid(read_file(path), options), options));
} catch (...) {
  rethrow_naming(path);
}

}  // namespace spool
