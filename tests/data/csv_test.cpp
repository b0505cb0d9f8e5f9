#include "spool/data/csv.hpp"

#include "support/check.hpp"
#include "support/scratch.hpp"

using namespace spool;
using namespace spool::test;
using namespace std::string_literals;

namespace {

using Names = std::vector<std::string>;

Table parse(const std::string& text, const CsvOptions& options = {}) {
  return load_csv(ScratchFolder().write("readings.csv", text), options);
}

Verdict refuses_column_a(const std::string& text, const Names& parts) {
  return refuses([&] { parse(text).numbers({"a"}); }, parts);
}

}  // namespace

TEST_CASE("a CSV table reads the same however it was saved") {
  const std::vector<std::pair<std::string, std::string>> forms{
      {"plain", "x,y,state\n1.5,-2000,walk\n0.25,3,sit\n"},
      {"no last line end", "x,y,state\n1.5,-2000,walk\n0.25,3,sit"},
      {"CRLF and a byte-order mark", "\uFEFFx,y,state\r\n1.5,-2000,walk\r\n0.25,3,sit\r\n"},
      {"CR", "x,y,state\r1.5,-2000,walk\r0.25,3,sit\r"},
      {"quotes", "\"x\",\"y\",\"state\"\n\"1.5\",\"-2,000.0\",\"walk\"\n\"0.25\",\"3\",\"sit\"\n"},
      {"spaces", "x , y,\tstate\n 1.5, -2e3, \"walk\"\n.25 ,+3,sit\u00A0\n"},
      {"semicolons and decimal commas", "x;y;state\n1,5;-2.000,0;walk\n0,25;3;sit\n"},
      {"semicolons and points", "x;y;state\n1.5;-2'000;walk\n0.25;3;sit\n"},
      {"quoted decimal commas", "x,y,state\n\"1,5\",-2000,walk\n\"0,25\",3,sit\n"},
      {"tabs", "x\ty\tstate\n1,5\t\u22122\u202F000\twalk\n2,5E-1\t3\tsit\n"},
      {"capitals", "X,Y,State\n1.5,-2000,walk\n0.25,3,sit\n"},
      {"bars", "x|y|state\n1.5|-2000|walk\n0.25|3|sit\n"},
      {"aligned", "    x       y  state\n  1.5   -2000  walk \n 0.25\t3.  \"sit\"\r\n"},
      {"aligned, with a title", "Sensor log of early March\n\nx y state\n1,5 -2000 walk\n0,25 3 sit\n"},
      {"empty rows", "\n\nx,y,state\n,,\n1.5,-2000,walk\n  \n0.25,3,sit\n,,\n\n"},
      {"a title", "Sensor log, March\n\nx,y,state\n1.5,-2000,walk\n0.25,3,sit\n"},
      {"a padded title", "Sensor log;;\nby hand, mostly;;\n;;\nx;y;state\n1,5;-2000;walk\n0,25;3;sit\n"},
      {"Excel's hint", "sep=;\nx;y;state\n1,5;-2000;walk\n0,25;3;sit\n"},
      {"row numbers", ",x,y,state\n0,1.5,-2000,walk\n1,0.25,3,sit\n"},
      {"empty columns around", ",,x,y,state,\n,,1.5,-2000,walk,\n,,0.25,3,sit,\n"},
      {"another order, and notes", "state,note,y,x\nwalk,\"a;b,\n\"\"c\"\"\",-2000,1.5\nsit,,3,0.25\n"},
  };
  for (const auto& form : forms) {
    INFO(form.first);
    const Table table = parse(form.second);
    CHECK(close(table.numbers({"x", "y"}), tensor({2, 2}, {1.5, -2000, 0.25, 3})));
    CHECK(close(table.labels("state").y, {1, 0}));
    CHECK(table.labels("state").class_names == Names{"sit", "walk"});
  }
}

TEST_CASE("a CSV table of one column keeps its decimal commas") {
  CHECK(close(parse("a\n1,5\n2,25\n3,5\n").numbers({"a"}), {1.5, 2.25, 3.5}));
  CHECK(close(parse("a\n1.5\n2\n").numbers({"a"}), {1.5, 2}));
}

TEST_CASE("each CSV column has its own decimal mark") {
  for (const char* text : {"a,tags\n1.250,\"1,2\"\n2.375,\"3\"\n", "a\ttags\n1.250\t1,2\n2.375\t3\n",
                           "a;version\n1,250;1.2\n2,375;3.10\n", "a;b\n1.25;0,5\n2.375;1,5\n"}) {
    INFO(text);
    CHECK(close(parse(text).numbers({"a"}), {1.25, 2.375}));
  }
  CHECK(close(parse("a;b\n1,5;0.5\n2.000;1,000\n").numbers({"a", "b"}), {1.5, 0.5, 2000, 1000}));
  CHECK(refuses_column_a("a;tags\n1.250;1,2\n", {"line 2", ".decimal"}));
  CHECK(refuses_column_a("a,b\n\"1,250\",1.5\n", {"line 2", ".decimal"}));
  CHECK(parse("a,tags\n1.250,\"1,2\"\n3,\"3,4\"\n").labels("a").class_names == Names{"1.250", "3"});
}

TEST_CASE("a stray quote in a CSV file swallows no rows") {
  const Table table = parse("name,a\n\"Best\" pizza,1\n12\" sub,2\n\"c \"\"d\"\"\",3\ne,4\n");
  CHECK(close(table.numbers({"a"}), {1, 2, 3, 4}));
  CHECK(table.labels("name").class_names == Names{"\"Best\" pizza", "12\" sub", "c \"d\"", "e"});
  CHECK(refuses_column_a("name,a\n\"Best pizza,1\nb,2\n\"c\",3\nd,4\n", {"line 2", "quote"}));
  CHECK(refuses_column_a("a,name\n1,x\n2,\"y\n3,12\" sub\n", {"line 3", "quote"}));
}

TEST_CASE("a CSV sample is never taken for a header or a title") {
  for (const char* text : {"5.1,3.5,oak\n4.9,3,elm\n4.7,3.2,oak\n", "oak;5\nelm;4\n", "NA,3,oak\n4,3,elm\n",
                           "5,,oak\n4,3,elm\n", "x,3.5\n4,3\n", "1,2\n3,4,oak\n5,6,elm\n"}) {
    INFO(text);
    CHECK(refuses([&] { parse(text); }, {"line 1", ".names", ".header_line"}));
  }
  CHECK(parse("5.1,3.5,oak\n4.9,3,elm\n4.7,3.2,oak\n", {.names = {"a", "b", "c"}}).rows() == 3);
  CHECK(parse("id,2023,2024\n1,5,6\n2,7,8\n").rows() == 2);
  CHECK(parse(",,a\nx,y,z\nu,v,w\n").rows() == 2);
  CHECK(parse("a\nSmith, J\nDoe, K\nRoe, L\n").rows() == 3);
  CHECK(refuses_column_a("a,b\nx,1,oak\ny,2,elm\nz,3,ash\n", {"line 2", "3 cells"}));
  CHECK(refuses_column_a("a\n1\n\"\"\n3\n", {"line 3", "empty"}));
}

TEST_CASE("the CSV delimiter is the one that splits the header and the rows alike") {
  for (const char* text :
       {"a;b;,,\n1,5;2,5;\n3,5;4,5;\n", "a;b;c, d\n1,5;2,5;x\n3,5;4,5;y\n",
        "a,b,c\n1.5,2.5,x;y;z\n3.5,4.5,u;1;2\n", "a,b,\"c|d\"\n1.5,2.5,\"x|y\"\n3.5,4.5,\"u|v\"\n",
        "Log, March, Oslo\n\na;b\n1,5;2,5\n3,5;4,5\n"}) {
    INFO(text);
    CHECK(close(parse(text).numbers({"a", "b"}), tensor({2, 2}, {1.5, 2.5, 3.5, 4.5})));
  }
  CHECK(close(parse("1,5;2,5\n", {.names = {"a", "b"}}).numbers({"a", "b"}), {1.5, 2.5}));
  CHECK(refuses([] { parse("x,y;z\n", {.names = {"a", "b"}}); }, {".delimiter"}));
  CHECK(refuses_column_a("a:b\n1:2\n", {"no column", ".delimiter"}));
  CHECK(close(parse("a b\n1 2\n", {.delimiter = ' '}).numbers({"b"}), {2}));
}

TEST_CASE("spaces part CSV columns only where the numbers or the names show it") {
  const std::string cars = "18.0   8   ?      1\t\"chevy nova\"\n9.5    4   46.0   2\t\"fiat 128\"\n";
  const Table table = parse(cars, {.names = {"mpg", "cylinders", "power", "origin", "name"}, .gaps = "nan"});
  CHECK(close(table.numbers({"mpg", "power", "origin"}), {18, NAN, 1, 9.5, 46, 2}));
  CHECK(table.labels("name").class_names == Names{"chevy nova", "fiat 128"});
  CHECK(refuses([&] { parse(cars); }, {"line 1", ".names"}));
  CHECK(close(parse("1 200\n2 300\n", {.names = {"a", "b"}}).numbers({"b"}), {200, 300}));
  CHECK(parse("a b\n1 \"\"\n2 3\n", {.gaps = "drop"}).rows() == 1);
  CHECK(
      refuses([] { parse("a  b  c\n1  2  3\n4     6\n7  8  9\n", {.gaps = "nan"}); }, {"line 3", "marker"}));

  CHECK(parse("full name\nAda King\nAl Kindi\n").columns() == Names{"full name"});
  CHECK(close(parse("net kg\n1 200\n2 300\n").numbers({"net kg"}), {1200, 2300}));
  CHECK(parse("day hour\ta\n5 10\t1\n5 11\t2\n", {.delimiter = '\t'}).columns().size() == 2);
  CHECK(parse("date time\ta\n2024-01-05 10:00\t1\n").columns() == Names{"date time", "a"});
  CHECK(parse("label,pixels\n0,70 80 82\n1,7 8 9\n").columns() == Names{"label", "pixels"});
}

TEST_CASE("a last CSV row is one of totals only if it adds up") {
  CHECK(parse("operation,a\nmean,2\nmax,3\nsum,4\n").rows() == 3);
  CHECK(parse("season,a\nwinter,2\nspring,3\nsummer,5\n").rows() == 3);
  CHECK(refuses_column_a("id;day;a\n1;Mo;2,5\n2;Tu;3\n;Total (kg);5,5\n", {"line 4", "sums"}));
}

TEST_CASE("a CSV table lists its columns and rows") {
  const Table table = parse("t,a,b\n16777217,2,3\n");
  CHECK(table.columns() == Names{"t", "a", "b"});
  CHECK(table.columns_except({"a"}) == Names{"t", "b"});
  CHECK(table.rows() == 1);
  CHECK(table.numbers({"t"}, DType::float64).item() == 16777217);
}

TEST_CASE("CSV labels sort by value if they are numbers, and can follow another file's") {
  const Table table = parse("a,kind\n10,b\n9,c\n-1,b\n");
  CHECK(table.labels("a").class_names == Names{"-1", "9", "10"});
  CHECK(close(table.labels("kind", {"c", "a", "b"}).y, {2, 0, 2}));
  CHECK(refuses([&] { table.labels("kind", {"b"}); }, {"line 3", "\"kind\"", "\"c\""}));
}

TEST_CASE("two spellings of one CSV label never become two classes unasked") {
  CHECK(parse("a\ncaf\u00E9\ncafe\u0301\n").labels("a").class_names == Names{"café"});
  for (const char* text : {"a,b\nsit,0\nSIT,0\n", "a,b\nsit,0\nsit.,0\n", "a,b\n1,0\n1.0,0\n"}) {
    CHECK(refuses([&] { parse(text).labels("a"); }, {"one class", "class_names"}));
  }
  CHECK(close(parse("a\nx\nX\n").labels("a", {"x", "X"}).y, {0, 1}));
  CHECK(close(parse("t,T\n1,2\n").numbers({"T", "t"}), {2, 1}));
}

TEST_CASE("a bad CSV cell is named by its line and column") {
  CHECK(refuses_column_a("b,a\n1,2\n\n3,\n", {"readings.csv", "line 4", "\"a\"", "empty"}));
  CHECK(refuses_column_a("b,a\r\n\"two\r\nlines\",2\r\n3,n/a\r\n", {"line 4", "\"a\"", "n/a"}));
  for (const char* cell : {"NaN", "inf", "1e99", "12%", "1.2.3", "0x10", "--1", "1 2"}) {
    INFO(cell);
    CHECK(refuses_column_a("a,b\n"s + cell + ",1\n", {"line 2", "\"a\""}));
  }
  CHECK(refuses_column_a("a;b\n1,5;2,5\n1.5;3\n", {"line 3", "decimal mark"}));
}

TEST_CASE("a CSV file that could be read in two ways names the option that settles it") {
  const std::string thousands = "a\tb\n1,234\t5\n";
  CHECK(refuses_column_a(thousands, {"line 2", "1,234", ".decimal"}));
  CHECK(close(parse(thousands, {.decimal = '.'}).numbers({"a"}), {1234}));
  CHECK(close(parse(thousands, {.decimal = ','}).numbers({"a"}), {1.234}));

  CHECK(refuses_column_a("1,2\n3,4\n", {"line 1", ".names"}));
  CHECK(close(parse("1,2\n3,4\n", {.names = {"a", "b"}}).numbers({"a"}), {1, 3}));

  const std::string wide_title = "Site,Oslo\na,b\n1,2\n";
  CHECK(refuses_column_a(wide_title, {"no column \"a\"", "Oslo", ".header_line"}));
  CHECK(close(parse(wide_title, {.header_line = 2}).numbers({"a"}), {1}));

  CHECK(
      refuses_column_a("a,\xB0"
                       "C\n1,2\n",
                       {"line 1", ".encoding"}));
  CHECK(parse("a,\xB0"
              "C\n1,2\n",
              {.encoding = "WINDOWS-1252"})
            .columns() == Names{"a", "°C"});
  CHECK(close(parse("\xFF\xFE"
                    "a\0\n\0"
                    "7\0"s,
                    {.encoding = "UTF-16"})
                  .numbers({"a"}),
              {7}));
}

TEST_CASE("a malformed CSV file is refused with the cause") {
  CHECK(refuses_column_a("", {"readings.csv", "no rows"}));
  CHECK(refuses_column_a("a,b\n", {"no rows"}));
  CHECK(refuses_column_a("a,b\n1,2\n3,\"4\n5,6\n", {"line 3", "never closes"}));
  CHECK(refuses_column_a("a,b\n1,2\n3,4,5\n6,7\n", {"line 3", "3 cells"}));
  CHECK(refuses_column_a("a,b\n1,5,2,5\n3,5,4,5\n", {"line 2", "4 cells"}));
  CHECK(refuses_column_a("day,a\n1,2\n2,3\nTotal,5\n", {"line 4", "sums"}));
  CHECK(refuses_column_a("a,a\n1,2\n", {"several columns"}));
  CHECK(refuses([] { load_csv("absent.csv"); }, {"absent.csv", "cannot read"}));
}

TEST_CASE("CSV rows of any length keep their cells, and a large file's first bad cell is the one named") {
  for (const std::string delimiter : {",", "\t", "   "}) {
    INFO(delimiter);
    std::string text;
    std::vector<double> expected;
    for (int column = 0; column < 150; ++column)
      text += fmt::format("{}c{}", column ? delimiter : "", column);
    for (int cell = 0; cell < 150 * 40; ++cell) {
      text += fmt::format("{}{:0{}}", cell % 150 ? delimiter : "\r\n", cell, cell % 97 ? 1 + cell % 7 : 300);
      expected.push_back(cell);
    }
    const Table table = parse(text);
    CHECK(table.numbers(table.columns(), DType::float64).to_vector<double>() == expected);
  }
  std::string text = "a,b\n";
  for (int line = 2; line < 20000; ++line) text += line < 9000 ? "1,2\n" : "oak,2\n";
  CHECK(refuses_column_a(text, {"line 9000,"}));
}
