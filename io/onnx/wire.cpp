#include "spool/io/onnx/wire.hpp"

#include <google/protobuf/io/coded_stream.h>

#include <array>
#include <bit>

namespace spool::onnx {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

/// A tag is a field's number, then three bits that say how its value is stored.
enum WireType : std::uint32_t { variable = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

[[noreturn]] void refuse() { fail("is cut short or damaged, or is no ONNX file"); }

class Cursor {
 public:
  explicit Cursor(std::string_view bytes)
      : bytes_(bytes),
        stream_(reinterpret_cast<const std::uint8_t*>(bytes.data()), static_cast<int>(bytes.size())) {}

  bool is_at_end() const { return position() == bytes_.size(); }
  std::uint64_t varint() {
    std::uint64_t value = 0;
    if (!stream_.ReadVarint64(&value)) refuse();
    return value;
  }
  std::string_view take(std::uint64_t count) {
    const std::string_view rest = bytes_.substr(position());
    if (count > rest.size() || !stream_.Skip(static_cast<int>(count))) refuse();
    return rest.substr(0, count);
  }

 private:
  std::size_t position() const { return static_cast<std::size_t>(stream_.CurrentPosition()); }

  std::string_view bytes_;
  CodedInputStream stream_;
};

}  // namespace

void Field::for_each_integer(const std::function<void(Index)>& visit) const {
  if (is_varint) return visit(integer);
  for (Cursor cursor(bytes); !cursor.is_at_end();) visit(static_cast<Index>(cursor.varint()));
}

void for_each_field(std::string_view message, const std::function<void(const Field&)>& visit) {
  for (Cursor cursor(message); !cursor.is_at_end();) {
    const std::uint64_t tag = cursor.varint();
    if (tag < 8 || tag > UINT32_MAX) refuse();
    Field field{static_cast<std::uint32_t>(tag / 8), tag % 8 == variable};
    switch (tag % 8) {
      case variable: field.integer = static_cast<Index>(cursor.varint()); break;
      case fixed64: field.bytes = cursor.take(8); break;
      case delimited: field.bytes = cursor.take(cursor.varint()); break;
      case fixed32: field.bytes = cursor.take(4); break;
      default: refuse();
    }
    visit(field);
  }
}

Message& Message::integer(std::uint32_t number, Index value) {
  varint(number * 8 + variable);
  varint(static_cast<std::uint64_t>(value));
  return *this;
}

Message& Message::real(std::uint32_t number, float value) {
  varint(number * 8 + fixed32);
  std::array<std::uint8_t, 4> buffer{};
  const auto bits = std::bit_cast<std::uint32_t>(value);
  own_.append(buffer.data(), CodedOutputStream::WriteLittleEndian32ToArray(bits, buffer.data()));
  return *this;
}

Message& Message::real64(std::uint32_t number, double value) {
  varint(number * 8 + fixed64);
  std::array<std::uint8_t, 8> buffer{};
  const auto bits = std::bit_cast<std::uint64_t>(value);
  own_.append(buffer.data(), CodedOutputStream::WriteLittleEndian64ToArray(bits, buffer.data()));
  return *this;
}

void Message::start_field(std::uint32_t number, std::size_t length) {
  if (size() + length > std::size_t{max_message_bytes - 16})
    fail("an ONNX file holds at most 2 GiB, and this model needs more. Save it as .keras");
  varint(number * 8 + delimited);
  varint(length);
}

void Message::varint(std::uint64_t value) {
  std::array<std::uint8_t, 10> buffer{};
  own_.append(buffer.data(), CodedOutputStream::WriteVarint64ToArray(value, buffer.data()));
}

}  // namespace spool::onnx
