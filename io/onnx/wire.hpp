#pragma once

// Protobuf messages, field by field. No generated schema is linked, so none can clash with that of another
// ONNX library in the process.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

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
  Message& bytes(std::uint32_t number, std::string_view value) {
    start_field(number, value.size());
    own_ += value;
    return *this;
  }
  /// The same for a large `value`, which only content() copies, however deep the message lies in others.
  /// It must live until then.
  Message& borrowed_bytes(std::uint32_t number, std::string_view value) {
    start_field(number, value.size());
    borrow({own_.size(), value});
    return *this;
  }
  Message& message(std::uint32_t number, const Message& value) {
    start_field(number, value.size());
    for (const Borrowed& part : value.borrowed_) borrow({own_.size() + part.position, part.bytes});
    own_ += value.own_;
    return *this;
  }

  /// As a string, or as a vector of bytes.
  template <class Bytes = std::string>
  Bytes content() const {
    Bytes all;
    all.reserve(size());
    const auto append = [&](std::string_view part) {
      const auto* first = reinterpret_cast<const typename Bytes::value_type*>(part.data());
      all.insert(all.end(), first, first + part.size());
    };
    std::size_t done = 0;
    for (const Borrowed& part : borrowed_) {
      append(std::string_view(own_).substr(done, part.position - done));
      append(part.bytes);
      done = part.position;
    }
    append(std::string_view(own_).substr(done));
    return all;
  }

 private:
  struct Borrowed {
    std::size_t position;  ///< where in `own_` they belong
    std::string_view bytes;
  };

  std::size_t size() const { return own_.size() + borrowed_size_; }
  void borrow(const Borrowed& part) {
    borrowed_.push_back(part);
    borrowed_size_ += part.bytes.size();
  }
  /// Writes what precedes a value of `length` bytes.
  void start_field(std::uint32_t number, std::size_t length);
  void varint(std::uint64_t value);

  std::string own_;
  std::vector<Borrowed> borrowed_;
  std::size_t borrowed_size_ = 0;
};

}  // namespace spool::onnx
