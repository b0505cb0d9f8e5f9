#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "spool/tensor/tensor.hpp"

namespace spool {

/// What is left unset is found from the file. Where the file could be read in two ways, the error names the
/// option.
struct CsvOptions {
  char delimiter = '\0';  ///< found among tab, semicolon, comma, bar and ' ', which is any run of blanks
  char decimal = '\0';    ///< '.' or ','; the other may group thousands. Found for each column
  /// The line of the columns' names, from 1. What is above it is passed over.
  Index header_line = 0;
  /// The columns' names, for a file without a header.
  std::vector<std::string> names{};
  std::string encoding = "UTF-8";  ///< any that iconv knows, such as "WINDOWS-1252" or "UTF-16"

  /// What becomes of a gap: a cell that is empty, or holds a marker such as `?`, `NA` or `null`.
  ///
  /// - "error": it is one when its column is asked for.
  /// - "drop": the table leaves out each row that has a gap in any column with a name.
  /// - "nan": it is NaN, or the label -1.
  /// - "fill", "mean", "median": it is `fill_value`, or that figure of its column.
  /// - "ffill", "interpolate": it is the value above it, or lies on the line between those above and
  ///   below. At an end of the column it is the nearest value.
  ///
  /// Labels cannot be computed, so under "fill", "mean", "median" and "interpolate" their gaps stay errors.
  std::string gaps = "error";
  double fill_value = 0;
  /// The table leaves out each row that has a gap in one of these columns. `gaps` is for the rest.
  std::vector<std::string> drop_gaps_in{};
  std::vector<std::string> na_values{};  ///< more markers. "-999" matches `-999.0` too
  bool keep_default_na = true;           ///< whether the usual markers count. An empty cell always does
};

struct Labels {
  Tensor y{};  ///< int32 (rows,): positions in class_names
  std::vector<std::string> class_names{};
};

/// The cells of a CSV file, as text until a column is asked for. So only the columns in use need to be clean.
/// Names match in any letter case. A bad cell is an error that names its line and column.
class Table {
 public:
  const std::vector<std::string>& columns() const;
  /// All the columns but `names`.
  std::vector<std::string> columns_except(const std::vector<std::string>& names) const;
  /// The samples, without those that were dropped for their gaps.
  Index rows() const;

  /// Those columns as (rows, names), in float32 or float64. A large table is converted on all threads.
  Tensor numbers(const std::vector<std::string>& names, DType dtype = DType::float32) const;
  Tensor numbers(std::initializer_list<std::string> names, DType dtype = DType::float32) const {
    return numbers(std::vector(names), dtype);
  }
  /// A column of text or numbers as classes, which are sorted: by value if all are numbers. Pass the training
  /// file's `class_names` when reading another, so that both count alike. A marker that is listed there, such
  /// as `NA`, is a class and no gap.
  Labels labels(const std::string& name, std::vector<std::string> class_names = {}) const;

 private:
  struct Content;
  friend Table load_csv(const std::filesystem::path& path, const CsvOptions& options);
  explicit Table(std::shared_ptr<const Content> content) : content_(std::move(content)) {}

  std::shared_ptr<const Content> content_;
};

/// Reads a table as programs and spreadsheets save it: with quotes, any line ends, a byte-order mark, empty
/// rows, a title above the header, and decimal commas.
Table load_csv(const std::filesystem::path& path, const CsvOptions& options = {});

}  // namespace spool
