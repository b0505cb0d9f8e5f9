#pragma once

// The cells of a table that stand for a missing value, and what takes their place.

#include <span>

#include "spool/data/csv.hpp"
#include "spool/data/csv/grid.hpp"

namespace spool::detail {

/// Whether a cell that stands among numbers is empty or one of the usual markers, such as `?` or `n/a`.
bool is_usual_gap(std::string_view cell);

/// Tells the gaps of one table.
class GapMarkers {
 public:
  /// The samples are the rows of `grid` from `first_row` on.
  GapMarkers(const Grid& grid, std::size_t first_row, std::size_t columns, const CsvOptions& options);

  bool match(std::string_view cell, std::size_t column) const {
    // No usual marker ends in a digit, and most cells do.
    const bool ends_in_digit = !cell.empty() && cell.back() >= '0' && cell.back() <= '9';
    return (!ends_in_digit || !given_.empty()) && is_marker(cell, column);
  }

 private:
  bool is_marker(std::string_view cell, std::size_t column) const;

  bool keeps_usual_;
  std::vector<std::string> given_;
  std::vector<double> given_numbers_;
  /// For each column, whether it holds words. There `None` or `Na` is a word like any other.
  std::vector<bool> is_text_;
};

enum class GapRule { error, drop, nan, fill, mean, median, ffill, interpolate };

GapRule gap_rule_of(const CsvOptions& options);

/// Replaces each NaN, under one of the rules from `fill` on. All but `fill` need a value that is not NaN.
void fill_gaps(std::span<double> column, GapRule rule, double fill_value);

}  // namespace spool::detail
