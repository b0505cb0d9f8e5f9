#include "spool/data/npy.hpp"

#include <fmt/ranges.h>

#include <array>
#include <charconv>
#include <optional>

#include "spool/autograd/ops/shape.hpp"
#include "spool/data/files/atomic_file.hpp"
#include "spool/data/files/raw_array.hpp"
#include "spool/data/files/zip.hpp"

namespace spool {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::string_view extension = ".npy";
constexpr Index max_header_bytes = 65535;

struct Header {
  detail::NumberFormat format{};
  bool fortran_order = false;
  Shape shape{};
};

/// Reads a Python dictionary such as `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    std::optional<detail::NumberFormat> format;
    std::optional<bool> fortran_order;
    std::optional<Shape> shape;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr") {
        format = number_format();
      } else if (key == "fortran_order") {
        fortran_order = truth();
      } else if (key == "shape") {
        shape = tuple();
      } else {
        refuse();
      }
      accept(",");
    }
    if (!format || !fortran_order || !shape) refuse();
    return {*format, *fortran_order, *shape};
  }

 private:
  [[noreturn]] static void refuse() { fail("the .npy header is damaged"); }

  bool accept(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse();
  }

  std::string_view quoted() {
    const std::string_view quote = accept("'") ? "'" : "\"";
    if (quote == "\"") expect(quote);
    const std::string_view text = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(text.size());
    expect(quote);
    return text;
  }

  bool truth() {
    if (accept("True")) return true;
    expect("False");
    return false;
  }

  static Index integer(std::string_view& text) {
    Index value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc{} || value < 0) refuse();
    text.remove_prefix(static_cast<std::size_t>(end - text.data()));
    return value;
  }

  Shape tuple() {
    Shape shape;
    expect("(");
    while (!accept(")")) {
      if (shape.rank() == max_rank) fail("the array has more than {} axes", max_rank);
      shape.push_back(integer(rest_));
      accept("L");  // Python 2's long integers
      accept(",");
    }
    return shape;
  }

  detail::NumberFormat number_format() {
    if (accept("[")) fail("holds records; save each field as an array of its own");
    const std::string_view type = quoted();
    if (type.size() < 2 || type.find_first_of("<>|=") != 0) refuse();
    if (type.find_first_of("biuf") != 1) {
      fail("holds {} ('{}'); only real numbers can be read",
           type[1] == 'O' ? "pickled Python objects" : "text, dates or complex numbers", type);
    }
    std::string_view digits = type.substr(2);
    const Index size = integer(digits);
    if (size == 0 || !digits.empty()) refuse();
    if (type[0] == '<') return {type[1], size, std::endian::little};
    return {type[1], size, type[0] == '>' ? std::endian::big : std::endian::native};
  }

  std::string_view rest_;
};

Header read_header(const ByteStream& stream) {
  std::string start(magic.size() + 2, '\0');
  stream.read_exactly(start.data(), std::ssize(start));
  if (start.starts_with("PK")) fail("is a ZIP archive; read an .npz file with load_npz");
  if (!start.starts_with(magic)) fail("is not a NumPy .npy file");
  const int version = static_cast<unsigned char>(start[magic.size()]);
  if (version < 1 || version > 3) fail("has .npy version {}; 1 to 3 can be read", version);

  std::array<std::uint8_t, 4> digits{};
  stream.read_exactly(digits.data(), version == 1 ? 2 : 4);
  const Index length = digits[0] | digits[1] << 8 | digits[2] << 16 | Index{digits[3]} << 24;
  if (length > max_header_bytes) fail("the .npy header is damaged: it claims {} bytes", length);
  std::string text(static_cast<std::size_t>(length), '\0');
  stream.read_exactly(text.data(), length);
  return HeaderParser(text).parse();
}

Tensor read_npy(const ByteStream& stream) {
  Header header = read_header(stream);
  if (!header.fortran_order) return detail::read_array(stream, header.shape, header.format);
  const Shape reversed(std::reverse_iterator(header.shape.end()),
                       std::reverse_iterator(header.shape.begin()));
  return ops::transpose(detail::read_array(stream, reversed, header.format));
}

std::string encode(const std::filesystem::path& path, const Tensor& array) {
  if (!array.defined()) fail("{}: cannot save an undefined tensor", path.string());
  const char order = std::endian::native == std::endian::little ? '<' : '>';
  const std::string type =
      array.dtype() == DType::uint8
          ? "|u1"
          : fmt::format("{}{}{}", order, is_float(array.dtype()) ? 'f' : 'i', size_of(array.dtype()));
  const std::string dictionary =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': {}, }}", type, array.shape());

  // Spaces and a newline pad the header, so that the elements start at a multiple of 64 bytes.
  constexpr Index preamble = 10;
  const Index length = round_up(preamble + std::ssize(dictionary) + 1, 64) - preamble;
  std::string bytes = fmt::format("{}\1{}{}{}{:{}}\n", magic, '\0', static_cast<char>(length & 255),
                                  static_cast<char>(length >> 8), dictionary, length - 1);
  const Tensor on_host = array.to("cpu");
  bytes.append(reinterpret_cast<const char*>(on_host.bytes().data()), on_host.bytes().size());
  return bytes;
}

}  // namespace

Tensor load_npy(const std::filesystem::path& path) try { return read_npy(open_file(path)); } catch (...) {
  rethrow_naming(path);
}

void save_npy(const std::filesystem::path& path, const Tensor& array) {
  write_file(path, encode(path, array));
}

bool NamedArrays::contains(std::string_view name) const {
  return std::ranges::find(*this, name, &value_type::first) != end();
}

const Tensor& NamedArrays::operator[](std::string_view name) const {
  if (const auto found = std::ranges::find(*this, name, &value_type::first); found != end())
    return found->second;
  std::vector<std::string_view> names;
  for (const auto& entry : *this) names.emplace_back(entry.first);
  fail("the .npz file has no array \"{}\"; its arrays are {}", name, names);
}

NamedArrays load_npz(const std::filesystem::path& path, const std::vector<std::string>& names) {
  const ZipReader archive(path, {.compare_headers = true});
  std::vector<std::string> present;
  for (const std::string& entry : archive.names()) {
    if (!entry.ends_with(extension)) fail("{}: \"{}\" is not a NumPy array", path.string(), entry);
    present.push_back(entry.substr(0, entry.size() - extension.size()));
  }
  NamedArrays arrays;
  for (const std::string& name : names.empty() ? present : names) {
    try {
      arrays.emplace_back(name, read_npy(archive.open(name + std::string(extension))));
    } catch (...) {
      rethrow_naming(fmt::format("{}: \"{}\"", path.string(), name));
    }
  }
  return arrays;
}

void save_npz(const std::filesystem::path& path, const NamedArrays& arrays, SaveNpzOptions options) {
  std::vector<std::string> contents;
  contents.reserve(arrays.size());  // the entries point into it
  std::vector<ZipEntry> entries;
  for (const auto& [name, array] : arrays) {
    entries.push_back(
        {name + std::string(extension), contents.emplace_back(encode(path, array)), options.compress});
  }
  write_zip(path, entries);
}

}  // namespace spool
