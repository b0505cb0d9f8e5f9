#pragma once

// What a CSV file does not say about itself: its delimiter, and where its samples start and end.

#include "spool/data/csv.hpp"
#include "spool/data/csv/grid.hpp"

namespace spool::detail {

/// The table in `text`, from its header on, or from its first sample if `options.names` stand in for a
/// header. Refuses a header that may be a sample, and a last row that is the sum of the others.
Grid find_table(std::string_view text, const CsvOptions& options);

}  // namespace spool::detail
