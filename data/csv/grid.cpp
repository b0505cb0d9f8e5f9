#include "spool/data/csv/grid.hpp"

#include <algorithm>
#include <cstring>

#include "spool/data/files/unicode.hpp"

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

/// The position of the first `delimiter` or line end from `start` on, or the end of `text`.
std::size_t cell_end(std::string_view text, char delimiter, std::size_t start = 0) {
  const char second_delimiter = delimiter == ' ' ? '\t' : delimiter;
  const auto ends = [&](char c) { return c == delimiter || c == second_delimiter || c == '\n' || c == '\r'; };
  while (start < text.size() && !ends(text[start])) ++start;
  return start;
}

void skip_blanks(std::string_view& text) {
  while (text.starts_with(' ') || text.starts_with('\t')) text.remove_prefix(1);
}

/// Takes the delimiter off the front of `text`, if one is there. Blanks at the end of a line are none.
bool take_delimiter(std::string_view& text, char delimiter) {
  if (delimiter == ' ') {
    skip_blanks(text);
    return !text.empty() && text[0] != '\n' && text[0] != '\r';
  }
  if (!text.starts_with(delimiter)) return false;
  text.remove_prefix(1);
  return true;
}

/// The position of the quote that closes the one at `open`, or npos. A doubled quote closes nothing.
std::size_t closing_quote(std::string_view text, std::size_t open) {
  std::size_t close = text.find('"', open + 1);
  while (close != std::string_view::npos && text.substr(close + 1).starts_with('"'))
    close = text.find('"', close + 2);
  return close;
}

/// Whether each byte is from 1 to 127. Takes eight at a time.
bool is_ascii(std::string_view text) {
  std::uint64_t all = 0;
  std::size_t at = 0;
  for (std::uint64_t word = 0; at + sizeof word <= text.size(); at += sizeof word) {
    std::memcpy(&word, text.data() + at, sizeof word);
    all |= word;
  }
  for (const char c : text.substr(at)) all |= static_cast<unsigned char>(c);
  return (all & 0x8080808080808080) == 0 && text.find('\0') == std::string_view::npos;
}

}  // namespace

Grid::Grid(std::string_view text, char delimiter, Index first_line, std::size_t most_rows)
    : delimiter_(delimiter) {
  for (; next_line_ < first_line && !text.empty(); ++next_line_) take_line(text);
  if (most_rows == SIZE_MAX) {  // Pages that stay spare cost nothing, and growing would copy.
    text_.reserve(text.size());
    bounds_.reserve(text.size() / 4);
  }
  while (!text.empty() && rows() < most_rows && error_.empty()) read_row(text);
}

void Grid::read_row(std::string_view& text) {
  // In a table of one column, this is how programs write a missing value.
  const bool is_missing_value = text.starts_with("\"\"") && !rows_.empty() && !rows_.back().is_split;
  Row row{.first_cell = bounds_.size() - 1, .line = next_line_};
  if (delimiter_ == ' ') skip_blanks(text);
  for (read_cell(text, row); error_.empty() && take_delimiter(text, delimiter_); read_cell(text, row))
    row.is_split = true;
  take_line(text);
  ++next_line_;
  bounds_.resize(row.first_cell + row.width + 1);
  if (error_.empty() && (row.width > 0 || (is_missing_value && !row.is_split))) rows_.push_back(row);
}

void Grid::read_cell(std::string_view& text, Row& row) {
  // Most cells are a number or a word, and end before any space or quote.
  std::size_t end = 0;
  while (end < text.size() && text[end] > '"' && text[end] < 127 && text[end] != delimiter_) ++end;
  if (cell_end(text.substr(end, 1), delimiter_) != 0) return read_any_cell(text, row);
  text_.append(text.data(), end);
  if (end > 0) row.width = bounds_.size() - row.first_cell;
  bounds_.push_back(text_.size());
  text.remove_prefix(end);
}

void Grid::read_any_cell(std::string_view& text, Row& row) {
  std::size_t end = cell_end(text, delimiter_);
  std::string_view cell = trimmed(text.substr(0, end));
  bool is_quoted = false;
  if (cell.starts_with('"')) {
    const std::size_t open = text.find('"');
    const std::size_t close = closing_quote(text, open);
    if (close == std::string_view::npos) {
      error_ = fmt::format("the quote that opens in line {} never closes", next_line_);
      return;
    }
    const std::size_t end_after_quote = cell_end(text, delimiter_, close);
    is_quoted = trimmed(text.substr(close + 1, end_after_quote - close - 1)).empty();
    // `"Best" pizza` is plain text. But a quote that reaches further may have swallowed cells and rows.
    if (!is_quoted && close > end) {
      error_ = fmt::format(
          "the quote that opens in line {} closes in the middle of a cell; put quotes around the whole cell, "
          "and double those within it",
          next_line_);
      return;
    }
    if (is_quoted) {
      const std::string_view inside = text.substr(open + 1, close - open - 1);
      for (std::string_view rest = inside; !rest.empty();) {
        const char last = take_line(rest).back();
        next_line_ += last == '\n' || last == '\r' ? 1 : 0;
      }
      cell = trimmed(inside);
      end = end_after_quote;
    }
  }
  if (!cell.empty() || (is_quoted && delimiter_ == ' ')) row.width = bounds_.size() - row.first_cell;
  for (std::size_t quote = 0; is_quoted && (quote = cell.find('"')) != std::string_view::npos;) {
    text_ += cell.substr(0, quote + 1);
    cell.remove_prefix(quote + 2);  // it is doubled
  }
  row.has_stray_quote = row.has_stray_quote || cell.find('"') != std::string_view::npos;
  text_ += cell;
  bounds_.push_back(text_.size());
  text.remove_prefix(end);
}

std::string decode_text(std::string bytes, const std::string& encoding) {
  if (encoding == "UTF-8" && is_ascii(bytes)) return bytes;
  auto [text, is_whole] = to_utf8(std::move(bytes), encoding);
  if (const std::string_view good = std::string_view(text).substr(0, text.find('\0'));
      !is_whole || good.size() < text.size()) {
    fail(
        "line {} is not {} text; save the table as UTF-8 CSV, or name its encoding, such as "
        "{{.encoding = \"WINDOWS-1252\"}} or \"UTF-16\"",
        1 + std::count(good.begin(), good.end(), '\n'), encoding);
  }
  constexpr std::string_view byte_order_mark = "\uFEFF";
  std::size_t start = 0;
  while (std::string_view(text).substr(start).starts_with(byte_order_mark)) start += byte_order_mark.size();
  return std::move(text.erase(0, start));
}

}  // namespace spool::detail
