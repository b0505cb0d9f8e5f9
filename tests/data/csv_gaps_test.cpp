#include <cmath>

#include "spool/autograd/ops.hpp"
#include "spool/data/csv.hpp"
#include "spool/data/windows.hpp"
#include "support/check.hpp"
#include "support/scratch.hpp"

namespace spool::test {
namespace {

using ClassNames = std::vector<std::string>;

Table table_of(const std::string& text, const CsvOptions& options = {}) {
  return load_csv(ScratchFolder().write("gaps.csv", text), options);
}

const std::string readings =
    "t,a,kind,note\n0,?,oak,\n1,2,elm,x\n2,,?,x\n3,NA,elm,\n4,8,,x\n5,11,oak,x\n6,3,oak,\n7,null,elm,x\n";

TEST_CASE("a CSV gap is an error that names the option") {
  for (const std::string marker : {"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "NAN", "-nan", "null",
                                   "NULL", "None", ".", "1.#IND"}) {
    INFO(marker);
    const std::string text = "a,b\n1.5,0\n" + marker + ",0\n";
    CHECK(refuses([&] { table_of(text).numbers({"a"}); }, {"gaps.csv", "line 3", "\"a\"", ".gaps"}));
    CHECK(close(table_of(text, {.gaps = "nan"}).numbers({"a"}), {1.5, NAN}));
    CHECK(table_of(text, {.gaps = "drop"}).rows() == 1);
  }
  CHECK(
      refuses([] { table_of("a,b\n1,0\noak,0\n", {.gaps = "nan"}).numbers({"a"}); }, {"oak", ".na_values"}));
  CHECK(refuses([] { table_of(readings, {.gaps = "skip"}); }, {"gaps", "skip", "drop"}));
  CHECK(refuses([] { table_of(readings, {.fill_value = 1}); }, {"fill_value", "\"fill\""}));
}

TEST_CASE("CSV gaps are filled by each rule") {
  const auto filled = [](const std::string& rule, double value = 0) {
    return table_of(readings, {.gaps = rule, .fill_value = value}).numbers({"a"}, DType::float64);
  };
  CHECK(close(filled("fill", -1), {-1, 2, -1, -1, 8, 11, 3, -1}));
  CHECK(close(filled("mean"), {6, 2, 6, 6, 8, 11, 3, 6}));
  CHECK(close(filled("median"), {5.5, 2, 5.5, 5.5, 8, 11, 3, 5.5}));
  CHECK(close(filled("ffill"), {2, 2, 2, 2, 8, 11, 3, 3}));
  CHECK(close(filled("interpolate"), {2, 2, 4, 6, 8, 11, 3, 3}));
  CHECK(close(table_of("a,b\n1,7\n9\n2,3\n?,1\n", {.gaps = "median"}).numbers({"b", "a"}),
              {7, 1, 3, 9, 3, 2, 1, 2}));
  CHECK(refuses([] { table_of("a,b\n1,?\n", {.header_line = 1, .gaps = "mean"}).numbers({"b"}); },
                {"\"b\"", "only gaps"}));
  CHECK(refuses([] { table_of(readings + "Source: a survey\n", {.gaps = "mean"}); }, {"line 10", "note"}));
}

TEST_CASE("CSV rows with gaps are dropped from all columns alike") {
  const Table whole = table_of(readings, {.gaps = "drop"});
  CHECK(close(whole.numbers({"t", "a"}), {1, 2, 5, 11}));
  CHECK(close(whole.labels("kind").y, {0, 1}));
  CHECK(close(table_of(readings, {.drop_gaps_in = {"a", "KIND"}}).numbers({"t"}), {1, 5, 6}));
  CHECK(close(table_of(readings, {.gaps = "median", .drop_gaps_in = {"kind"}}).numbers({"a"}),
              {3, 2, 3, 11, 3, 3}));
  CHECK(table_of(",,a\n,,1\n,,2\n", {.gaps = "drop"}).rows() == 2);
  CHECK(refuses([] { table_of("a,b\n1,\n2,\n", {.gaps = "drop"}); }, {"no row", "\"b\"", ".drop_gaps_in"}));
  CHECK(refuses([] { table_of(readings, {.drop_gaps_in = {"z"}}); }, {"no column \"z\""}));
}

TEST_CASE("a gap among CSV labels is never a class unasked") {
  for (const char* rule : {"error", "fill", "mean", "median", "interpolate"})
    CHECK(refuses([&] { table_of(readings, {.gaps = rule}).labels("kind"); }, {"\"kind\"", ".drop_gaps_in"}));
  const Labels marked = table_of(readings, {.gaps = "nan"}).labels("kind");
  CHECK(marked.class_names == ClassNames{"elm", "oak"});
  CHECK(close(marked.y, {1, 0, -1, 0, -1, 1, 1, 0}));
  CHECK(close(table_of(readings, {.gaps = "ffill"}).labels("kind").y, {1, 0, 0, 0, 0, 1, 1, 0}));
  CHECK(close(table_of(readings).labels("kind", {"elm", "oak", "?", ""}).y, {1, 0, 2, 0, 3, 1, 1, 0}));
}

TEST_CASE("the markers of CSV gaps can be chosen") {
  CHECK(table_of("pain,salt\nNone,Na\nMild,K\n", {.gaps = "drop"}).rows() == 2);
  const std::string regions = "region,a\nEU,-999.0\nNA,-\nEU,2\n";
  CHECK(refuses([&] { table_of(regions).labels("region"); }, {"line 3", "\"NA\"", "class_names"}));
  const Table table =
      table_of(regions, {.gaps = "nan", .na_values = {"-999", "-"}, .keep_default_na = false});
  CHECK(table.labels("region").class_names == ClassNames{"EU", "NA"});
  CHECK(close(table.numbers({"a"}), {NAN, NAN, 2}));
  CHECK(close(table_of("a;b\n-200,0;1\n2,5;1\n", {.gaps = "nan", .na_values = {"-200"}}).numbers({"a"}),
              {NAN, 2.5}));
}

TEST_CASE("windows can pass over the gaps of a series") {
  const auto windows = [](const Dataset& data) { return data.epoch().next()->x[0]; };
  const Tensor x = tensor({8, 1}, {0, 1, 2, NAN, 4, 5, 6, 7});
  CHECK(close(windows(timeseries_dataset_from_array(x, {}, 3, {.skip_gaps = true})),
              {0, 1, 2, 4, 5, 6, 5, 6, 7}));
  CHECK(close(windows(timeseries_dataset_from_array(x, x.rows(2, 6), 2, {.skip_gaps = true})),
              {0, 1, 4, 5, 5, 6}));
  CHECK(close(windows(timeseries_dataset_from_array(x, {}, 3, {.sampling_rate = 2, .skip_gaps = true})),
              {0, 2, 4, 2, 4, 6}));
  const Tensor y = tensor({8}, {0, 0, 0, 0, -1, -1, 1, 1}, DType::int32);
  CHECK(close(windows(labelled_windows(x, y, 2, {.skip_gaps = true})), {0, 1, 1, 2, 6, 7}));
  CHECK(close(windows(timeseries_dataset_from_array(x, y, 2, {.skip_gaps = true})), {0, 1, 1, 2, 6, 7}));
  const Tensor amounts = ops::cast(y, DType::float32);  // among which -1 is a number like any other
  CHECK(windows(timeseries_dataset_from_array(x, amounts, 2, {.skip_gaps = true})).shape()[0] == 5);
  CHECK(refuses([&] { timeseries_dataset_from_array(x, {}, 5, {.skip_gaps = true}); }, {"5 steps", "gap"}));
}

}  // namespace
}  // namespace spool::test
