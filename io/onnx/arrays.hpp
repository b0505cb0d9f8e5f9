#pragma once

// Between tensors and ONNX's TensorProto.

#include <filesystem>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "spool/io/onnx/proto.hpp"

namespace spool::onnx {

/// The dtype that carries a type: float32 for the shorter floats, uint8 for bool and int32 for other
/// integers.
DType carrier_of(proto::Type type);
proto::Type type_of(DType dtype);

/// Reads a model's arrays, and keeps what loading makes of them in proportion to the files.
class ArrayReader {
 public:
  /// `model` is the file, unless it is in memory.
  ArrayReader(std::optional<std::filesystem::path> model, Index model_bytes);

  /// The array in its carrier. An int64 near the end of its range, which stands for "no bound", becomes the
  /// end of int32's. External data must lie in the model's folder, or below it.
  Tensor read(std::string_view message);
  /// Counts a tensor that is about to be made, and refuses it if that passes the limit.
  void reserve(const Shape& shape);

 private:
  std::filesystem::path find_external(const std::string& location);

  std::optional<std::filesystem::path> model_;
  std::set<std::filesystem::path> external_files_;
  Index elements_left_;
};

/// The message of an array.
std::string array_message(std::string_view name, const Tensor& array);
std::string array_message(std::string_view name, const Shape& shape, std::span<const Index> values);

}  // namespace spool::onnx
