#pragma once

// Protobuf messages, field by field. No generated schema is linked, so none can clash with that of another
// ONNX library in the process.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "spool/tensor/shape.hpp"

namespace spool::onnx {

/// Protobuf's limit on a message, and so on a file without its external data.
inline constexpr Index max_message_bytes = INT32_MAX;

struct Field {
  std::uint32_t number = 0;
  bool is_varint = false;
  Index integer = 0;         ///< if it is a varint
  std::string_view bytes{};  ///< otherwise: a string, a message, a float or a packed list

  std::string text() const { return std::string(bytes); }
  /// The field of a repeated integer, whether it is packed or not.
  void for_each_integer(const std::function<void(Index)>& visit) const;
};

/// The fields view `message`.
void for_each_field(std::string_view message, const std::function<void(const Field&)>& visit);

/// Writes a message.
class Message {
 public:
  Message& integer(std::uint32_t number, Index value);
  Message& real(std::uint32_t number, float value);
  Message& real64(std::uint32_t number, double value);
  Message& bytes(std::uint32_t number, std::string_view value);
  Message& message(std::uint32_t number, const Message& value) { return bytes(number, value.content_); }

  std::string content() && { return std::move(content_); }

 private:
  void varint(std::uint64_t value);

  std::string content_;
};

}  // namespace spool::onnx
