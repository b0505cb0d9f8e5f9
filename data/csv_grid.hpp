#pragma once

// A CSV file's text cut into cells, and the place of its header.

#include <string>
#include <string_view>
#include <vector>

#include "spool/data/csv.hpp"

namespace spool::detail {

/// The rows that are not empty. Cells have no quotes or spaces around them.
class Grid {
 public:
  /// Reads rows from `first_line` on, and stops soon after `most_rows`.
  Grid(std::string_view text, char delimiter, Index first_line, std::size_t most_rows = SIZE_MAX);

  char delimiter() const { return delimiter_; }
  std::size_t rows() const { return rows_.size(); }
  /// The line of the file on which a row starts, from 1.
  Index line(std::size_t row) const { return rows_[row].line; }
  /// The number of cells up to the last one that is not empty.
  std::size_t width(std::size_t row) const { return rows_[row].width; }
  /// Empty beyond the row's end.
  std::string_view cell(std::size_t row, std::size_t column) const;
  /// Whether the row has no cell of text, which a header would.
  bool is_all_numbers(std::size_t row) const;
  /// The line of a row whose quote never closes, or 0.
  Index open_quote_line() const { return open_quote_line_; }

 private:
  struct Row {
    std::size_t first_cell = 0;
    std::size_t width = 0;
    Index line = 0;
  };
  void add_cell(std::string_view cell);
  void end_row();

  std::string text_;
  std::vector<std::size_t> bounds_{0};
  std::vector<Row> rows_;
  Row open_row_;
  Index open_quote_line_ = 0;
  char delimiter_;
};

struct Layout {
  char delimiter = ',';
  /// The line of the header or, if `options.names` stand in for that, of the first row.
  Index first_line = 1;
};

/// The delimiter that cuts the first rows most evenly, and the first row that is as wide as the table.
Layout find_layout(std::string_view text, const CsvOptions& options);

/// `bytes` in UTF-8, without a byte-order mark.
std::string decode_text(std::string bytes, const std::string& encoding);

}  // namespace spool::detail
