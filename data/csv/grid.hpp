#pragma once

// A CSV file's text cut into cells.

#include <string>
#include <string_view>
#include <vector>

#include "spool/tensor/pool_allocator.hpp"
#include "spool/tensor/tensor.hpp"

namespace spool::detail {

/// The rows that are not empty. Cells have no quotes or spaces around them.
class Grid {
 public:
  /// Reads rows from `first_line` on, up to `most_rows` or an error. With '\0' as `delimiter`, a row is one
  /// cell. With ' ', any run of spaces and tabs parts two cells.
  Grid(std::string_view text, char delimiter, Index first_line, std::size_t most_rows = SIZE_MAX);

  char delimiter() const { return delimiter_; }
  std::size_t rows() const { return rows_.size(); }
  /// The line of the file on which a row starts, from 1.
  Index line(std::size_t row) const { return rows_[row].line; }
  /// The number of cells up to the last one that is not empty. Between spaces, `""` counts too.
  std::size_t width(std::size_t row) const { return rows_[row].width; }
  /// Empty beyond the row's end.
  std::string_view cell(std::size_t row, std::size_t column) const {
    if (column >= rows_[row].width) return {};
    const std::size_t* bound = &bounds_[rows_[row].first_cell + column];
    return {text_.data() + bound[0], bound[1] - bound[0]};
  }
  /// Whether the row has a delimiter, if only before an empty cell.
  bool is_split(std::size_t row) const { return rows_[row].is_split; }
  /// Whether a cell has a quote that does not enclose it, as in `12" pizza`. Such a quote is kept as text.
  bool has_stray_quote(std::size_t row) const { return rows_[row].has_stray_quote; }
  /// What is wrong with the quotes of the row at which reading stopped, or nothing.
  const std::string& error() const { return error_; }

 private:
  struct Row {
    std::size_t first_cell = 0;
    std::size_t width = 0;
    Index line = 0;
    bool is_split = false;
    bool has_stray_quote = false;
  };
  // These take what they read off the front of `text`.
  void read_row(std::string_view& text);
  void read_cell(std::string_view& text, Row& row);
  void read_any_cell(std::string_view& text, Row& row);

  /// The cells, end to end, and where each starts. The pool's huge pages spare them most page faults.
  std::basic_string<char, std::char_traits<char>, PoolAllocator<char>> text_;
  std::vector<std::size_t, PoolAllocator<std::size_t>> bounds_{0};
  std::vector<Row, PoolAllocator<Row>> rows_;
  std::string error_;
  Index next_line_ = 1;
  char delimiter_;
};

/// `bytes` in UTF-8, without a byte-order mark.
std::string decode_text(std::string bytes, const std::string& encoding);

}  // namespace spool::detail
