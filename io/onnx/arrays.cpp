#include "spool/io/onnx/arrays.hpp"

#include <bit>
#include <charconv>
#include <fstream>
#include <utility>

#include "spool/data/files/raw_array.hpp"
#include "spool/data/files/source.hpp"
#include "spool/io/onnx/wire.hpp"

namespace spool::onnx {
namespace {

namespace fs = std::filesystem;
using proto::Type;

// clang-format off
struct TensorProto { enum { dims = 1, data_type = 2, float_data = 4, int32_data = 5, int64_data = 7, name = 8, raw_data = 9,
                            double_data = 10, uint64_data = 11, external_data = 13, data_location = 14 }; };
struct StringStringEntryProto { enum { key = 1, value = 2 }; };
// clang-format on

// Loading may make this many numbers, and so many more for each byte of the files.
constexpr Index spare_elements = Index{1} << 25;
constexpr Index elements_per_byte = 4;

detail::NumberFormat format_of(Type type) {
  const auto little = [](char kind, Index size) {
    return detail::NumberFormat{kind, size, std::endian::little};
  };
  switch (type) {
    case proto::float16: return little('f', 2);
    case proto::float32: return little('f', 4);
    case proto::float64: return little('f', 8);
    case proto::int8: return little('i', 1);
    case proto::int16: return little('i', 2);
    case proto::int32: return little('i', 4);
    case proto::int64: return little('i', 8);
    case proto::boolean:
    case proto::uint8: return little('u', 1);
    case proto::bfloat16: return detail::bfloat16_format;
    case proto::uint16: return little('u', 2);
    case proto::uint32: return little('u', 4);
    case proto::uint64: return little('u', 8);
  }
  fail("the element type {} is not supported; it must be a float of 16 bits or more, an integer or bool",
       static_cast<Index>(type));
}

/// An array's message, with its numbers still as bytes.
struct Stored {
  explicit Stored(std::string_view message) {
    for_each_field(message, [&](const Field& field) {
      if (field.number == TensorProto::dims)
        field.for_each_integer([&](Index size) { shape.push_back(size); });
      if (field.number == TensorProto::data_type) type = Type{field.integer};
      if (field.number == TensorProto::raw_data) raw = field.bytes;
      if (field.number == TensorProto::data_location) is_external = field.integer != 0;
    });
    const Index size = format_of(type).size;
    for_each_field(message, [&](const Field& field) {
      switch (field.number) {
        case TensorProto::float_data:
        case TensorProto::double_data: listed += field.bytes; break;
        case TensorProto::int32_data:
        case TensorProto::int64_data:
        case TensorProto::uint64_data:
          field.for_each_integer([&](Index value) {
            for (Index byte = 0; byte < size; ++byte) listed += static_cast<char>(value >> 8 * byte);
          });
          break;
        case TensorProto::external_data: read_external_entry(field.bytes); break;
        default: break;
      }
    });
  }

  void read_external_entry(std::string_view message) {
    std::string_view key;
    std::string_view value;
    for_each_field(message, [&](const Field& field) {
      (field.number == StringStringEntryProto::key ? key : value) = field.bytes;
    });
    if (key == "location") location = value;
    if (key != "offset" && key != "length") return;
    Index& count = key == "offset" ? offset : length;
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), count);
    if (error != std::errc() || end != value.data() + value.size() || count < 0)
      fail(R"(the external data's {} must be a count of bytes; received "{}")", key, value);
  }

  Shape shape;
  Type type{};
  std::string_view raw;
  std::string listed;  ///< the fields for each type, laid out as `raw` would be
  bool is_external = false;
  std::string location;
  Index offset = 0;
  Index length = None;
};

ByteStream part_of_file(const fs::path& path, Index offset, Index length) {
  if (const Index size = size_of_file(path); offset > size || length > size - offset)
    fail("{} is cut short: its {} bytes do not hold {} from byte {}", path.string(), size, length, offset);
  const auto file = std::make_shared<std::ifstream>(path, std::ios::binary);
  if (!file->seekg(offset)) fail("{}: cannot read", path.string());
  return {[file, left = length](void* buffer, Index capacity) mutable {
            const Index count = file->read(static_cast<char*>(buffer), std::min(capacity, left)).gcount();
            left -= count;
            return count;
          },
          length};
}

Tensor read_int64(const ByteStream& stream, const Shape& shape) {
  const Tensor halves = detail::read_array(stream, {shape.size(), 2}, format_of(proto::int32));
  Tensor array = Tensor::uninitialized(shape, DType::int32);
  for (Index i = 0; i < array.size(); ++i) {
    const std::int32_t* half = halves.data<std::int32_t>() + 2 * i;
    const Index value = Index{half[1]} << 32 | static_cast<std::uint32_t>(half[0]);
    const bool is_no_bound = value > INT64_MAX / 2 || value < INT64_MIN / 2;
    if (!is_no_bound && !std::in_range<std::int32_t>(value))
      fail("the integer {} does not fit in int32", value);
    array.mutable_data<std::int32_t>()[i] =
        static_cast<std::int32_t>(std::clamp<Index>(value, INT32_MIN, INT32_MAX));
  }
  return array;
}

bool lies_in(const fs::path& folder, const fs::path& file) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

std::string message_of(std::string_view name, const Shape& shape, Type type,
                       std::span<const std::byte> bytes) {
  static_assert(std::endian::native == std::endian::little);
  Message message;
  for (const Index size : shape) message.integer(TensorProto::dims, size);
  message.integer(TensorProto::data_type, type).bytes(TensorProto::name, name);
  message.borrowed_bytes(TensorProto::raw_data, {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  return message.content();
}

}  // namespace

DType carrier_of(Type type) {
  if (type == proto::float64) return DType::float64;
  if (type == proto::uint8 || type == proto::boolean) return DType::uint8;
  return format_of(type).kind == 'f' ? DType::float32 : DType::int32;
}

Type type_of(DType dtype) {
  if (is_float(dtype)) return dtype == DType::float32 ? proto::float32 : proto::float64;
  return dtype == DType::int32 ? proto::int32 : proto::uint8;
}

ArrayReader::ArrayReader(std::optional<fs::path> model, Index model_bytes)
    : model_(std::move(model)), elements_left_(spare_elements + elements_per_byte * model_bytes) {}

Tensor ArrayReader::read(std::string_view message) {
  const Stored stored(message);
  const detail::NumberFormat format = format_of(stored.type);
  ByteStream stream = stream_of(stored.listed.empty() ? stored.raw : stored.listed);
  if (stored.is_external) {
    const Index length = stored.length == None ? stored.shape.size() * format.size : stored.length;
    stream = part_of_file(find_external(stored.location), stored.offset, length);
  }
  if (stream.most_bytes != stored.shape.size() * format.size)
    fail("is damaged: {} bytes are no array of the shape {}", stream.most_bytes, stored.shape);
  reserve(stored.shape);
  if (stored.type == proto::int64) return read_int64(stream, stored.shape);
  return detail::read_array(stream, stored.shape, format);
}

void ArrayReader::reserve(const Shape& shape) {
  Shape padded;  // an empty axis must not hide huge ones
  for (const Index size : shape) padded.push_back(size == 0 ? 1 : size);
  if (padded.size() > elements_left_) {
    fail("an array of the shape {} passes the limit on loading: {} numbers, and {} for each byte of the file",
         shape, spare_elements, elements_per_byte);
  }
  elements_left_ -= padded.size();
}

fs::path ArrayReader::find_external(const std::string& location) {
  if (!model_)
    fail(
        R"(has external data in "{}", which only a model in a folder can reach; load it by its path, or save it as one file)",
        location);
  const auto refuse = [&] {
    fail(R"(external data must lie in the model's folder; received "{}")", location);
  };
  const fs::path relative = location;
  if (location.empty() || location.find('\0') != std::string::npos || relative.has_root_path() ||
      std::ranges::count(relative, fs::path("..")) > 0)
    refuse();
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(*model_, error).parent_path(), error);
  const fs::path file = fs::canonical(folder / relative, error);
  if (error) fail(R"(cannot read its external data "{}": {})", location, error.message());
  // A download cache keeps its files in one folder, and links to them from another.
  const fs::path linked = fs::canonical(*model_, error);
  if (!lies_in(folder, file) && (error || file.parent_path() != linked.parent_path())) refuse();
  if (external_files_.insert(file).second)
    elements_left_ += elements_per_byte * std::min(size_of_file(file), max_file_bytes);
  return file;
}

std::string array_message(std::string_view name, const Tensor& array) {
  const Tensor on_host = array.to("cpu");
  return message_of(name, array.shape(), type_of(array.dtype()), on_host.bytes());
}

std::string array_message(std::string_view name, const Shape& shape, std::span<const Index> values) {
  return message_of(name, shape, proto::int64, std::as_bytes(values));
}

}  // namespace spool::onnx
