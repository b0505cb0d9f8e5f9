#include "spool/data/csv_grid.hpp"

#include <csv.h>
#include <iconv.h>

#include <array>
#include <cerrno>
#include <map>

#include "spool/data/csv_number.hpp"
#include "spool/tensor/locks.hpp"

namespace spool::detail {
namespace {

std::string_view trimmed(std::string_view text) {
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\u00A0"}) {
      while (text.starts_with(space)) text.remove_prefix(space.size());
      while (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

/// Takes the first line off `text`, with its LF, CRLF or CR.
std::string_view take_line(std::string_view& text) {
  const auto* end = std::find_if(text.begin(), text.end(), [](char c) { return c == '\n' || c == '\r'; });
  const auto length = static_cast<std::size_t>(end - text.begin());
  const std::string_view line = text.substr(0, length + (text.substr(length).starts_with("\r\n") ? 2 : 1));
  text.remove_prefix(line.size());
  return line;
}

struct Reading {
  Layout layout{};
  /// The number of rows that are as wide as the header, or 0 if the delimiter does not cut the table.
  std::size_t score = 0;
};

Reading try_delimiter(std::string_view text, char delimiter, const CsvOptions& options) {
  constexpr std::size_t sampled_rows = 200;
  const Grid grid(text, delimiter, options.header_line, sampled_rows);
  if (grid.rows() == 0) return {{delimiter, options.header_line}};

  // The table's width is the one that holds the most cells.
  std::map<std::size_t, std::size_t> rows_of_width;
  for (std::size_t row = 0; row < grid.rows(); ++row) ++rows_of_width[grid.width(row)];
  std::size_t width = 0;
  std::size_t most_cells = 0;
  for (const auto& [candidate, rows] : rows_of_width) {
    if (rows * candidate >= most_cells) std::tie(width, most_cells) = std::pair(candidate, rows * candidate);
  }
  if (2 * rows_of_width[width] <= rows_of_width[1] || width == 1) return {{delimiter, grid.line(0)}};

  const auto is_title = [&](std::size_t row) {
    std::size_t filled = 0;
    for (std::size_t column = 0; column < grid.width(row); ++column)
      filled += grid.cell(row, column).empty() ? 0 : 1;
    return grid.width(row) < width || filled + 1 < width;  // a column of row numbers often has no name
  };
  std::size_t header = 0;
  if (options.header_line == 0 && options.names.empty()) {
    while (header < grid.rows() && is_title(header)) ++header;
    // No header is a number, so the row above is one, even if it is too narrow.
    if (header == grid.rows() || (header > 0 && grid.is_all_numbers(header)))
      header = header == grid.rows() ? 0 : header - 1;
    if (grid.width(header) == 1) return {{delimiter, grid.line(header)}};
  }
  return {{delimiter, grid.line(header)}, rows_of_width[grid.width(header)]};
}

}  // namespace

Grid::Grid(std::string_view text, char delimiter, Index first_line, std::size_t most_rows)
    : delimiter_(delimiter) {
  csv_parser parser{};
  csv_init(&parser, 0);
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> owner(&parser, csv_free);
  csv_set_delim(&parser, static_cast<unsigned char>(delimiter));
  csv_set_space_func(&parser, [](unsigned char c) { return c == ' ' ? 1 : 0; });
  csv_set_blk_size(&parser, std::size_t{1} << 20);
  const auto on_cell = [](void* cell, std::size_t size, void* self) {
    static_cast<Grid*>(self)->add_cell({static_cast<const char*>(cell), size});
  };
  const auto on_row = [](int /*terminator*/, void* self) { static_cast<Grid*>(self)->end_row(); };

  // libcsv counts no lines, so it gets them one by one.
  for (Index number = 1; !text.empty() && rows() < most_rows; ++number) {
    const std::string_view line = take_line(text);
    if (number < first_line ||
        (open_row_.line == 0 && line.find_first_not_of(" \r\n") == std::string_view::npos))
      continue;
    if (open_row_.line == 0) open_row_.line = number;
    if (csv_parse(&parser, line.data(), line.size(), on_cell, on_row, this) != line.size())
      throw std::bad_alloc();
  }
  csv_set_opts(&parser, CSV_STRICT | CSV_STRICT_FINI);
  if (csv_fini(&parser, on_cell, on_row, this) != 0) open_quote_line_ = open_row_.line;
}

std::string_view Grid::cell(std::size_t row, std::size_t column) const {
  if (column >= rows_[row].width) return {};
  const std::size_t index = rows_[row].first_cell + column;
  return std::string_view(text_).substr(bounds_[index], bounds_[index + 1] - bounds_[index]);
}

void Grid::add_cell(std::string_view cell) {
  cell = trimmed(cell);
  text_ += cell;
  bounds_.push_back(text_.size());
  if (!cell.empty()) open_row_.width = bounds_.size() - 1 - open_row_.first_cell;
}

void Grid::end_row() {
  bounds_.resize(open_row_.first_cell + open_row_.width + 1);
  if (open_row_.width > 0) rows_.push_back(open_row_);
  open_row_ = {.first_cell = bounds_.size() - 1};
}

bool Grid::is_all_numbers(std::size_t row) const {
  for (std::size_t column = 0; column < width(row); ++column) {
    const std::string_view text = cell(row, column);
    if (!text.empty() && !parse_number(text, '.') && !parse_number(text, ',')) return false;
  }
  return true;
}

Layout find_layout(std::string_view text, const CsvOptions& options) {
  if (options.delimiter != '\0') return try_delimiter(text, options.delimiter, options).layout;
  // A tie goes to the earlier one, as commas are common within cells. A single column is read with tabs.
  Reading best = try_delimiter(text, '\t', options);
  for (const char delimiter : {';', '|', ','}) {
    const Reading reading = try_delimiter(text, delimiter, options);
    if (reading.score > best.score) best = reading;
  }
  return best.layout;
}

std::string decode_text(std::string bytes, const std::string& encoding) {
  const auto no_fork = spool::detail::delay_forks();
  iconv_t opened = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<std::intptr_t>(opened) == -1) fail("the encoding \"{}\" is unknown", encoding);
  const std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> converter(opened, iconv_close);

  std::string text;
  text.reserve(bytes.size());
  char* from = bytes.data();
  for (std::size_t left = bytes.size(); left > 0;) {
    std::array<char, 16384> chunk{};
    char* to = chunk.data();
    std::size_t room = chunk.size();
    const bool invalid = iconv(opened, &from, &left, &to, &room) == SIZE_MAX && errno != E2BIG;
    const std::string_view part(chunk.data(), to);
    text += part.substr(0, part.find('\0'));
    if (invalid || part.find('\0') != std::string_view::npos) {
      fail(
          "line {} is not {} text; save the table as UTF-8 CSV, or name its encoding, such as "
          "{{.encoding = \"WINDOWS-1252\"}} or \"UTF-16\"",
          1 + std::count(text.begin(), text.end(), '\n'), encoding);
    }
  }
  constexpr std::string_view byte_order_mark = "\uFEFF";
  std::size_t start = 0;
  while (std::string_view(text).substr(start).starts_with(byte_order_mark)) start += byte_order_mark.size();
  text.erase(0, start);
  return text;
}

}  // namespace spool::detail
