// A file is the header's length in 8 bytes, the header, and the arrays, which fill the rest without a gap.
// The header gives each array's "dtype", "shape" and "data_offsets". All numbers are little-endian.

#include "spool/io/safetensors/safetensors.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <xtl/xhalf_float.hpp>

#include "spool/config/config.hpp"
#include "spool/data/files/raw_array.hpp"
#include "spool/io/safetensors/format.hpp"
#include "spool/tensor/names.hpp"

namespace spool {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::uint64_t max_header_bytes = 1 << 25;
constexpr const char* metadata_key = "__metadata__";

struct StoredType {
  std::string_view name;
  detail::NumberFormat format;
};

constexpr std::array<StoredType, 13> stored_types{{{"F64", {'f', 8}},
                                                   {"F32", {'f', 4}},
                                                   {"F16", {'f', 2}},
                                                   {"BF16", detail::bfloat16_format},
                                                   {"I64", {'i', 8}},
                                                   {"I32", {'i', 4}},
                                                   {"I16", {'i', 2}},
                                                   {"I8", {'i', 1}},
                                                   {"U64", {'u', 8}},
                                                   {"U32", {'u', 4}},
                                                   {"U16", {'u', 2}},
                                                   {"U8", {'u', 1}},
                                                   {"BOOL", {'b', 1}}}};

const StoredType& type_named(std::string_view name) {
  const auto* found = std::ranges::find(stored_types, name, &StoredType::name);
  if (found == stored_types.end())
    fail(R"(spool cannot read the dtype "{:.20}"; save it as float16 or float32)", name);
  return *found;
}

/// An array as the header lists it.
struct Entry {
  std::string name;
  StoredType type;
  Shape shape;
  Index begin = 0;
  Index end = 0;
};

template <class Action>
decltype(auto) in_array(const std::string& name, const Action& action) {
  return in_context([&] { return fmt::format(R"(the array "{:.200}")", name); }, action);
}

/// Leaves `file` at the first array, with `most_bytes` the size of the rest.
Config read_header(ByteStream& file) {
  std::uint64_t size = 0;
  file.read_exactly(&size, sizeof size);
  file.most_bytes -= Index{sizeof size};
  if (std::cmp_greater(size, file.most_bytes)) fail("is cut short, or is not in the safetensors format");
  if (size > max_header_bytes) fail("its header takes {} bytes; the limit is {}", size, max_header_bytes);
  std::string text(size, '\0');
  file.read_exactly(text.data(), std::ssize(text));
  file.most_bytes -= std::ssize(text);
  Config header = parse_json(text);
  if (!header.is_dict()) fail("is not in the safetensors format: its header is {}", header);
  return header;
}

Entry read_entry(const std::string& name, const Config& fields) {
  Entry entry{name, type_named(fields.at("dtype").text()), {}};
  for (const Config& size : fields.at("shape").items()) entry.shape.push_back(size.integer());
  const std::vector<Config>& offsets = fields.at("data_offsets").items();
  const Index bytes = entry.shape.size() * entry.type.format.size;
  if (offsets.size() == 2) {
    entry.begin = offsets[0].integer();
    entry.end = offsets[1].integer();
  }
  if (offsets.size() != 2 || entry.begin < 0 || entry.end < entry.begin || entry.end - entry.begin != bytes)
    fail("its shape {} takes {} bytes, but its offsets are {}", entry.shape, bytes, fields["data_offsets"]);
  return entry;
}

/// In the file's order.
std::vector<Entry> read_entries(const Config& header, Index data_bytes) {
  std::vector<Entry> entries;
  for (std::size_t i = 0; i < header.keys().size(); ++i) {
    const std::string& name = header.keys()[i];
    if (name != metadata_key)
      entries.push_back(in_array(name, [&] { return read_entry(name, header.items()[i]); }));
  }
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  Index end = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != end)
      fail(R"(is damaged: the array "{:.200}" starts at {}, not {})", entry.name, entry.begin, end);
    end = entry.end;
  }
  if (end != data_bytes)
    fail("is cut short or damaged: its header lists {} bytes, and {} follow", end, data_bytes);
  return entries;
}

Tensor read_values(const ByteStream& file, const Entry& entry) {
  Index left = entry.end - entry.begin;
  const auto read = [&](void* buffer, Index capacity) {
    const Index count = left > 0 ? file.read(buffer, std::min(capacity, left)) : 0;
    left -= count;
    return count;
  };
  return detail::read_array({read, left}, entry.shape, entry.type.format);
}

/// A float's upper half, rounded to nearest with ties to even.
std::uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return static_cast<std::uint16_t>(std::isnan(value) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

std::uint16_t to_float16(float value) { return std::bit_cast<std::uint16_t>(xtl::half_float(value)); }

/// `floats` is the type that was asked for, or empty.
const StoredType& type_for(DType dtype, std::string_view floats) {
  if (!is_float(dtype)) return type_named(dtype == DType::int32 ? "I32" : "U8");
  return type_named(!floats.empty() ? floats : dtype == DType::float32 ? "F32" : "F64");
}

void write_values(const Tensor& values, const StoredType& type, std::byte* to) {
  if (type.format.size == size_of(values.dtype())) {
    std::ranges::copy(values.bytes(), to);
    return;
  }
  // The least magnitude that would round to infinity.
  const double limit = type.name == "F16" ? 65520 : type.name == "BF16" ? 0x1.ffp127 : 0x1.ffffffp127;
  const auto write_all = [&](const auto& convert) {
    visit_float("save_safetensors", values.dtype(), [&]<class T>(T) {
      for (const T value : std::span(values.data<T>(), static_cast<std::size_t>(values.size()))) {
        if (std::abs(value) >= limit && std::isfinite(value))
          fail("holds {}, which is too large for {}", value, type.name);
        const auto stored = convert(static_cast<float>(value));
        std::memcpy(to, &stored, sizeof stored);
        to += sizeof stored;
      }
    });
  };
  if (type.name == "F32") return write_all(std::identity());
  type.name == "F16" ? write_all(to_float16) : write_all(to_bfloat16);
}

/// Wide types come first, so that every array is aligned.
std::vector<Entry> lay_out(const std::map<std::string, Tensor>& arrays, std::string_view dtype) {
  const std::string_view floats =
      dtype.empty() ? ""
                    : parse_name<std::string_view>(
                          "dtype", dtype, {{"float16", "F16"}, {"bfloat16", "BF16"}, {"float32", "F32"}});
  std::vector<Entry> entries;
  for (const auto& [name, values] : arrays) {
    if (name == metadata_key) fail(R"(an array cannot be named "{}")", name);
    if (!values.defined() || values.is_symbolic()) fail(R"(the array "{}" has no values)", name);
    entries.push_back({name, type_for(values.dtype(), floats), values.shape()});
  }
  std::ranges::stable_sort(entries, std::greater(),
                           [](const Entry& entry) { return entry.type.format.size; });
  for (Index end = 0; Entry & entry : entries) {
    entry.begin = end;
    entry.end = end += entry.shape.size() * entry.type.format.size;
  }
  return entries;
}

std::string write_header(const std::vector<Entry>& entries,
                         const std::map<std::string, std::string>& metadata) {
  std::vector<std::pair<std::string, Config>> fields;
  if (!metadata.empty()) fields.emplace_back(metadata_key, Config::dict({metadata.begin(), metadata.end()}));
  for (const Entry& entry : entries) {
    fields.emplace_back(entry.name, Config::dict({{"dtype", entry.type.name},
                                                  {"shape", to_config(entry.shape)},
                                                  {"data_offsets", Config::list({entry.begin, entry.end})}}));
  }
  std::string text = to_json(Config::dict(std::move(fields)));
  text.resize(static_cast<std::size_t>(round_up(std::ssize(text), 8)), ' ');
  const std::uint64_t size = text.size();
  if (size > max_header_bytes)
    fail("its header would take {} bytes; the limit is {}", size, max_header_bytes);
  return text.insert(0, reinterpret_cast<const char*>(&size), sizeof size);
}

}  // namespace

std::map<std::string, Tensor> safetensors::read(const Source& source) try {
  ByteStream file = source.open();
  const Config header = read_header(file);
  std::map<std::string, Tensor> arrays;
  for (const Entry& entry : read_entries(header, file.most_bytes))
    arrays[entry.name] = in_array(entry.name, [&] { return read_values(file, entry); });
  return arrays;
} catch (...) {
  rethrow_naming(source.name());
}

std::map<std::string, std::string> safetensors::read_metadata(const Source& source) try {
  ByteStream file = source.open();
  const Config notes = read_header(file)[metadata_key];
  std::map<std::string, std::string> metadata;
  for (std::size_t i = 0; !notes.is_null() && i < notes.keys().size(); ++i)
    metadata[notes.keys()[i]] = notes.items()[i].text();
  return metadata;
} catch (...) {
  rethrow_naming(source.name());
}

void safetensors::write(const Destination& destination, const std::map<std::string, Tensor>& arrays,
                        const SaveSafetensorsOptions& options) try {
  const std::vector<Entry> entries = lay_out(arrays, options.dtype);
  const std::string header = write_header(entries, options.metadata);
  const Index start = std::ssize(header);
  std::vector<std::byte> bytes(static_cast<std::size_t>(start + (entries.empty() ? 0 : entries.back().end)));
  std::memcpy(bytes.data(), header.data(), header.size());
  for (const Entry& entry : entries) {
    in_array(entry.name, [&] {
      write_values(arrays.at(entry.name).to("cpu"), entry.type, bytes.data() + start + entry.begin);
    });
  }
  destination.write(std::move(bytes));
} catch (...) {
  rethrow_naming(destination.name());
}

std::map<std::string, Tensor> load_safetensors(const std::filesystem::path& path) {
  return safetensors::read(path);
}

std::map<std::string, Tensor> load_safetensors(std::span<const std::byte> bytes) {
  return safetensors::read(bytes);
}

std::map<std::string, std::string> load_safetensors_metadata(const std::filesystem::path& path) {
  return safetensors::read_metadata(path);
}

std::map<std::string, std::string> load_safetensors_metadata(std::span<const std::byte> bytes) {
  return safetensors::read_metadata(bytes);
}

void save_safetensors(const std::filesystem::path& path, const std::map<std::string, Tensor>& arrays,
                      const SaveSafetensorsOptions& options) {
  safetensors::write(path, arrays, options);
}

std::vector<std::byte> save_safetensors_to_memory(const std::map<std::string, Tensor>& arrays,
                                                  const SaveSafetensorsOptions& options) {
  std::vector<std::byte> bytes;
  safetensors::write(bytes, arrays, options);
  return bytes;
}

}  // namespace spool
