#pragma once

// The parts of onnx.proto that spool uses. The numbers of their fields are known to proto.cpp and arrays.cpp
// alone.

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "spool/config/config.hpp"
#include "spool/io/onnx/wire.hpp"

namespace spool::onnx::proto {

/// The most nodes, names, attributes and entries of attributes that a file may list, in all.
inline constexpr Index max_entries = 2'000'000;
inline constexpr int max_graph_nesting = 8;

/// The element types that spool reads, as ONNX numbers them.
enum Type : Index {
  float32 = 1,
  uint8 = 2,
  int8 = 3,
  uint16 = 4,
  int16 = 5,
  int32 = 6,
  int64 = 7,
  boolean = 9,
  float16 = 10,
  float64 = 11,
  uint32 = 12,
  uint64 = 13,
  bfloat16 = 16,
};

/// An input or output of the graph.
struct End {
  std::string name{};
  Type type{};
  std::optional<Shape> shape{};
  std::vector<std::string> size_names{};  ///< for each axis, that of its open size, if it has one
};

struct Node;

struct Graph {
  std::string name;
  std::vector<End> inputs;
  std::vector<End> outputs;
  std::vector<Node> nodes;
  std::map<std::string, std::string_view> initializers;  ///< the message of each; see arrays.hpp
};

struct Node {
  std::string op_type{};
  std::vector<std::string> inputs{};  ///< an empty name stands for one that is left out
  std::vector<std::string> outputs{};
  /// Numbers, strings and lists of them. A tensor is `{"tensor": its message}`, and any other kind is null.
  Config attributes = Config::dict();
  std::string name{};
  std::string domain{};
  std::vector<Graph> graphs{};  ///< the attributes that are graphs, each with its attribute's name
};

struct Model : Graph {
  Index opset = 0;
};

/// The initializers view `file`.
Model parse(std::string_view file);
/// The result borrows the initializers.
Message serialize(const Model& model);

}  // namespace spool::onnx::proto
