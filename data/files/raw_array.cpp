#include "spool/data/files/raw_array.hpp"

#include <bit>
#include <utility>
#include <xtl/xhalf_float.hpp>

namespace spool::detail {
namespace {

template <class T>
void read_values(const ByteStream& stream, std::endian order, T* values, Index count) {
  stream.read_exactly(values, count * Index{sizeof(T)});
  if (order == std::endian::native) return;
  for (T& value : std::span(values, values + count)) {
    const auto bytes = std::as_writable_bytes(std::span(&value, 1));
    std::reverse(bytes.begin(), bytes.end());
  }
}

template <Element T>
Tensor read_as_stored(const ByteStream& stream, const Shape& shape, std::endian order) {
  Tensor array = Tensor::uninitialized(shape, dtype_of<T>);
  read_values(stream, order, array.mutable_data<T>(), array.size());
  return array;
}

template <class Stored, class Convert>
Tensor read_converted(const ByteStream& stream, const Shape& shape, std::endian order,
                      const Convert& convert) {
  using T = std::invoke_result_t<Convert, Stored>;
  Tensor array = Tensor::uninitialized(shape, dtype_of<T>);
  std::vector<Stored> chunk(8192);
  for (Index first = 0; first < array.size(); first += std::ssize(chunk)) {
    const Index count = std::min<Index>(std::ssize(chunk), array.size() - first);
    read_values(stream, order, chunk.data(), count);
    std::transform(chunk.data(), chunk.data() + count, array.mutable_data<T>() + first, convert);
  }
  return array;
}

template <class Stored>
Tensor read_as_int32(const ByteStream& stream, const Shape& shape, std::endian order) {
  return read_converted<Stored>(stream, shape, order, [&](Stored value) {
    if (!std::in_range<std::int32_t>(value))
      fail("the integer {} does not fit in int32; save the array as float64", value);
    return static_cast<std::int32_t>(value);
  });
}

float from_float16(std::uint16_t bits) { return std::bit_cast<xtl::half_float>(bits); }
float from_bfloat16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

Tensor read_elements(const ByteStream& stream, const Shape& shape, NumberFormat format) {
  const auto is = [&](char kind, Index size) { return format.kind == kind && format.size == size; };
  if (is('u', 1) || is('b', 1)) return read_as_stored<std::uint8_t>(stream, shape, std::endian::native);
  if (format.is_bfloat16) return read_converted<std::uint16_t>(stream, shape, format.order, from_bfloat16);
  if (is('f', 2)) return read_converted<std::uint16_t>(stream, shape, format.order, from_float16);
  if (is('f', 4)) return read_as_stored<float>(stream, shape, format.order);
  if (is('f', 8)) return read_as_stored<double>(stream, shape, format.order);
  if (is('i', 1)) return read_as_int32<std::int8_t>(stream, shape, format.order);
  if (is('i', 2)) return read_as_int32<std::int16_t>(stream, shape, format.order);
  if (is('i', 4)) return read_as_stored<std::int32_t>(stream, shape, format.order);
  if (is('i', 8)) return read_as_int32<std::int64_t>(stream, shape, format.order);
  if (is('u', 2)) return read_as_int32<std::uint16_t>(stream, shape, format.order);
  if (is('u', 4)) return read_as_int32<std::uint32_t>(stream, shape, format.order);
  if (is('u', 8)) return read_as_int32<std::uint64_t>(stream, shape, format.order);
  fail("cannot read numbers of the type {}{}; save the array as float32 or float64", format.kind,
       format.size);
}

}  // namespace

Tensor read_array(const ByteStream& stream, const Shape& shape, NumberFormat format) {
  // As a double, the product cannot overflow. An empty axis must not hide huge ones.
  auto bytes = static_cast<double>(format.size);
  for (const Index size : shape) bytes *= static_cast<double>(std::max<Index>(size, 1));
  if (bytes > static_cast<double>(max_file_bytes))
    fail("an array of the shape {} passes the limit of {} bytes", shape, max_file_bytes);
  if (shape.size() * format.size > stream.most_bytes)
    fail("is cut short: it cannot hold an array of the shape {}", shape);
  Tensor array = read_elements(stream, shape, format);
  if (!stream.is_at_end()) fail("is damaged: it holds more than the shape {}", shape);
  return array;
}

}  // namespace spool::detail
