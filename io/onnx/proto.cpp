#include "spool/io/onnx/proto.hpp"

#include <bit>

#include "spool/io/onnx/wire.hpp"

namespace spool::onnx::proto {
namespace {

// The fields of each message.
// clang-format off
struct ModelProto { enum { ir_version = 1, producer_name = 2, graph = 7, opset_import = 8 }; };
struct OperatorSetIdProto { enum { domain = 1, version = 2 }; };
struct GraphProto { enum { node = 1, name = 2, initializer = 5, input = 11, output = 12, sparse_initializer = 15 }; };
struct NodeProto { enum { input = 1, output = 2, name = 3, op_type = 4, attribute = 5, domain = 7 }; };
struct AttributeProto { enum { name = 1, f = 2, i = 3, s = 4, t = 5, g = 6, floats = 7, ints = 8, strings = 9, type = 20 }; };
struct Initializer { enum { name = 8 }; };  // a TensorProto, whose other fields arrays.cpp reads
struct ValueInfoProto { enum { name = 1, type = 2 }; };
struct TypeProto { enum { tensor_type = 1, elem_type = 1, shape = 2 }; };
struct TensorShapeProto { enum { dim = 1, dim_value = 1, dim_param = 2 }; };
// clang-format on

/// An attribute's type is one less than the number of the field that holds its value.
constexpr Index type_of_attribute(Index field) { return field - 1; }

constexpr std::size_t max_attributes = 64;

/// The last field of that number, or an empty one.
Field field_in(std::string_view message, std::uint32_t number) {
  Field found;
  for_each_field(message, [&](const Field& field) {
    if (field.number == number) found = field;
  });
  return found;
}

double float_at(std::string_view bytes) {
  if (bytes.size() < 4) fail("is damaged: a float has {} bytes", bytes.size());
  std::uint32_t bits = 0;
  for (std::size_t i = 4; i-- > 0;) bits = bits << 8 | static_cast<std::uint8_t>(bytes[i]);
  return std::bit_cast<float>(bits);
}

std::string domain_of(const Field& field) { return field.bytes == "ai.onnx" ? "" : field.text(); }

class Parser {
 public:
  Model parse(std::string_view file) {
    Model model;
    for_each_entry(file, [&](const Field& field) {
      if (field.number == ModelProto::graph) read_graph(field.bytes, model, 0);
      if (field.number == ModelProto::opset_import &&
          domain_of(field_in(field.bytes, OperatorSetIdProto::domain)).empty())
        model.opset = field_in(field.bytes, OperatorSetIdProto::version).integer;
    });
    if (model.outputs.empty()) fail("is no ONNX model, or is damaged: it has no graph with outputs");
    return model;
  }

 private:
  void count(Index entries = 1) {
    if ((entries_ += entries) > max_entries)
      fail("lists more than {} nodes, names and attributes", max_entries);
  }
  void for_each_entry(std::string_view message, const std::function<void(const Field&)>& visit) {
    for_each_field(message, [&](const Field& field) {
      count();
      visit(field);
    });
  }

  void read_graph(std::string_view message, Graph& graph, int depth) {
    if (depth > max_graph_nesting) fail("graphs may nest at most {} deep", max_graph_nesting);
    for_each_entry(message, [&](const Field& field) {
      switch (field.number) {
        case GraphProto::node: graph.nodes.push_back(read_node(field.bytes, depth)); break;
        case GraphProto::name: graph.name = field.text(); break;
        case GraphProto::input: graph.inputs.push_back(read_end(field.bytes)); break;
        case GraphProto::output: graph.outputs.push_back(read_end(field.bytes)); break;
        case GraphProto::sparse_initializer: fail("has a sparse initializer, which spool does not read");
        case GraphProto::initializer:
          graph.initializers[field_in(field.bytes, Initializer::name).text()] = field.bytes;
          break;
        default: break;
      }
    });
  }

  Node read_node(std::string_view message, int depth) {
    Node node;
    for_each_entry(message, [&](const Field& field) {
      switch (field.number) {
        case NodeProto::input: node.inputs.push_back(field.text()); break;
        case NodeProto::output: node.outputs.push_back(field.text()); break;
        case NodeProto::name: node.name = field.text(); break;
        case NodeProto::op_type: node.op_type = field.text(); break;
        case NodeProto::domain: node.domain = domain_of(field); break;
        case NodeProto::attribute: add_attribute(field.bytes, node, depth); break;
        default: break;
      }
    });
    if (node.outputs.empty()) fail("is damaged: a node has no output");
    return node;
  }

  void add_attribute(std::string_view message, Node& node, int depth) {
    const std::string_view name = field_in(message, AttributeProto::name).bytes;
    if (node.attributes.keys().size() == max_attributes)
      fail("a node has more than {} attributes", max_attributes);
    const Field graph = field_in(message, AttributeProto::g);
    if (graph.number == 0) return node.attributes.set(name, read_attribute(message));
    read_graph(graph.bytes, node.graphs.emplace_back(), depth + 1);
    node.graphs.back().name = name;
  }

  Config read_attribute(std::string_view message) {
    Config list = Config::list();
    const auto append = [&](Config item) {
      count();
      list.push_back(std::move(item));
    };
    for_each_field(message, [&](const Field& field) {
      if (field.number == AttributeProto::ints) field.for_each_integer(append);
      if (field.number == AttributeProto::strings) append(field.bytes);
      for (std::size_t i = 0; field.number == AttributeProto::floats && i < field.bytes.size(); i += 4)
        append(float_at(field.bytes.substr(i)));
    });
    // A writer may leave out a value that is zero or empty.
    const auto value = [&](std::uint32_t number) { return field_in(message, number); };
    switch (value(AttributeProto::type).integer) {
      case type_of_attribute(AttributeProto::f):
        return value(AttributeProto::f).bytes.empty() ? 0.0 : float_at(value(AttributeProto::f).bytes);
      case type_of_attribute(AttributeProto::i): return value(AttributeProto::i).integer;
      case type_of_attribute(AttributeProto::s): return value(AttributeProto::s).bytes;
      case type_of_attribute(AttributeProto::t):
        return Config::dict({{"tensor", value(AttributeProto::t).bytes}});
      case type_of_attribute(AttributeProto::floats):
      case type_of_attribute(AttributeProto::ints):
      case type_of_attribute(AttributeProto::strings): return list;
      default: return {};
    }
  }

  End read_end(std::string_view message) {
    const std::string_view type =
        field_in(field_in(message, ValueInfoProto::type).bytes, TypeProto::tensor_type).bytes;
    End end{field_in(message, ValueInfoProto::name).text(),
            Type{field_in(type, TypeProto::elem_type).integer}};
    const Field shape = field_in(type, TypeProto::shape);
    if (shape.number != 0) end.shape.emplace();
    for_each_entry(shape.bytes, [&](const Field& dim) {
      const Index size = field_in(dim.bytes, TensorShapeProto::dim_value).integer;
      end.shape->push_back(size > 0 ? size : None);
      end.size_names.push_back(field_in(dim.bytes, TensorShapeProto::dim_param).text());
    });
    return end;
  }

  Index entries_ = 0;
};

Message attribute_message(std::string_view name, const Config& value) {
  Message message;
  message.bytes(AttributeProto::name, name);
  const std::vector<Config> items = value.is_list() ? value.items() : std::vector{value};
  const bool is_real = items.at(0).kind() == Config::Kind::real;
  const std::uint32_t field = items[0].is_text()
                                  ? (value.is_list() ? AttributeProto::strings : AttributeProto::s)
                              : is_real ? (value.is_list() ? AttributeProto::floats : AttributeProto::f)
                                        : (value.is_list() ? AttributeProto::ints : AttributeProto::i);
  for (const Config& item : items) {
    item.is_text() ? message.bytes(field, item.text())
    : is_real      ? message.real(field, static_cast<float>(item.number()))
                   : message.integer(field, item.integer());
  }
  return message.integer(AttributeProto::type, type_of_attribute(field));
}

Message graph_message(const Graph& graph);

Message node_message(const Node& node) {
  Message message;
  for (const std::string& input : node.inputs) message.bytes(NodeProto::input, input);
  for (const std::string& output : node.outputs) message.bytes(NodeProto::output, output);
  message.bytes(NodeProto::name, node.name).bytes(NodeProto::op_type, node.op_type);
  for (const std::string& key : node.attributes.keys())
    message.message(NodeProto::attribute, attribute_message(key, node.attributes[key]));
  for (const Graph& graph : node.graphs) {
    Message attribute;
    attribute.bytes(AttributeProto::name, graph.name).message(AttributeProto::g, graph_message(graph));
    message.message(NodeProto::attribute,
                    attribute.integer(AttributeProto::type, type_of_attribute(AttributeProto::g)));
  }
  return message;
}

Message end_message(const End& end) {
  Message shape;
  for (std::size_t axis = 0; const Index size : *end.shape) {
    const std::string name = axis < end.size_names.size() ? end.size_names[axis++] : "";
    Message dim;
    if (size != None) dim.integer(TensorShapeProto::dim_value, size);
    if (size == None && !name.empty()) dim.bytes(TensorShapeProto::dim_param, name);
    shape.message(TensorShapeProto::dim, dim);
  }
  const Message type = Message().integer(TypeProto::elem_type, end.type).message(TypeProto::shape, shape);
  return Message()
      .bytes(ValueInfoProto::name, end.name)
      .message(ValueInfoProto::type, Message().message(TypeProto::tensor_type, type));
}

Message graph_message(const Graph& graph) {
  Message message;
  for (const Node& node : graph.nodes) message.message(GraphProto::node, node_message(node));
  message.bytes(GraphProto::name, graph.name);
  for (const auto& [name, array] : graph.initializers) message.borrowed_bytes(GraphProto::initializer, array);
  for (const End& end : graph.inputs) message.message(GraphProto::input, end_message(end));
  for (const End& end : graph.outputs) message.message(GraphProto::output, end_message(end));
  return message;
}

}  // namespace

Model parse(std::string_view file) { return Parser().parse(file); }

Message serialize(const Model& model) {
  constexpr Index ir_version = 8;  // the oldest that has opset 18
  Message file;
  file.integer(ModelProto::ir_version, ir_version).bytes(ModelProto::producer_name, "spool");
  file.message(ModelProto::opset_import, Message().integer(OperatorSetIdProto::version, model.opset));
  return file.message(ModelProto::graph, graph_message(model));
}

}  // namespace spool::onnx::proto
