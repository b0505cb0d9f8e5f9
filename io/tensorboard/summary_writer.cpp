#include "spool/io/tensorboard/summary_writer.hpp"

#include <array>
#include <bit>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <optional>

#include "spool/io/onnx/wire.hpp"
#include "spool/io/tensorboard/checksum.hpp"
#include "spool/layers/base/registry.hpp"
#include "spool/training/loops.hpp"

namespace spool {
namespace {

using onnx::Message;

// The fields of each message, as in TensorBoard's event.proto, summary.proto and tensor.proto.
// clang-format off
namespace fields {
struct Event { enum { wall_time = 1, step = 2, file_version = 3, summary = 5 }; };
struct Summary { enum { value = 1 }; };
struct Value { enum { tag = 1, simple_value = 2, image = 4, histo = 5, tensor = 8, metadata = 9 }; };
struct Image { enum { height = 1, width = 2, colorspace = 3, encoded_image_string = 4 }; };
struct Histogram { enum { min = 1, max = 2, num = 3, sum = 4, sum_squares = 5, bucket_limit = 6, bucket = 7 }; };
struct Metadata { enum { plugin_data = 1, plugin_name = 1, content = 2 }; };
struct Tensor { enum { dtype = 1, string_val = 8 }; };
}  // namespace fields
// clang-format on

std::chrono::nanoseconds time_since_1970() { return std::chrono::system_clock::now().time_since_epoch(); }

Message event_now() {
  Message event;
  event.real64(fields::Event::wall_time, std::chrono::duration<double>(time_since_1970()).count());
  return event;
}

std::string summary_event(std::string_view name, Message value, Index step) {
  Message event = event_now();
  event.integer(fields::Event::step, step)
      .message(fields::Event::summary,
               Message().message(fields::Summary::value, value.bytes(fields::Value::tag, name)));
  return event.content();
}

std::string little_endian(std::uint64_t value, int size) {
  std::string bytes;
  for (int i = 0; i < size; ++i) bytes += static_cast<char>(value >> (8 * i));
  return bytes;
}

/// A record is its length and then its content, each followed by a checksum that is rotated and offset.
std::string with_checksum(std::string_view bytes) {
  return std::string(bytes) + little_endian(std::rotr(detail::crc32c(bytes), 15) + 0xA282EAD8U, 4);
}

/// Of the finite values, if there are any.
template <class T>
std::optional<Message> histogram_of(std::span<const T> values) {
  constexpr Index buckets = 30;
  double least = INFINITY;
  double greatest = -INFINITY;
  double sum = 0;
  double squares = 0;
  Index total = 0;
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    least = value < least ? value : least;
    greatest = value > greatest ? value : greatest;
    sum += value;
    squares += value * value;
    ++total;
  }
  if (total == 0) return std::nullopt;
  const double width = greatest / buckets - least / buckets;
  std::array<Index, buckets> counts{};
  for (const double value : values) {
    const double position = (value - least) / width;  // NaN if all are equal
    if (std::isfinite(value))
      ++counts[static_cast<std::size_t>(position < buckets ? static_cast<Index>(position) : buckets - 1)];
  }
  using Field = fields::Histogram;
  Message histogram;
  histogram.real64(Field::min, least)
      .real64(Field::max, greatest)
      .real64(Field::num, static_cast<double>(total));
  histogram.real64(Field::sum, sum).real64(Field::sum_squares, squares);
  for (double ends = 0; const Index count : counts) {
    histogram.real64(Field::bucket_limit, std::lerp(least, greatest, ++ends / buckets));
    histogram.real64(Field::bucket, static_cast<double>(count));
  }
  return histogram;
}

}  // namespace

SummaryWriter::SummaryWriter(const std::filesystem::path& folder) {
  make_folder("TensorBoard", folder);
  // TensorBoard reads a folder's files in the order of their names.
  const Index now = time_since_1970().count();
  path_ = folder /
          fmt::format("events.out.tfevents.{:010}.spool.{:09}", now / std::nano::den, now % std::nano::den);
  append(event_now().bytes(fields::Event::file_version, "brain.Event:2").content());
}

void SummaryWriter::scalar(std::string_view name, double value, Index step) {
  append(summary_event(name, Message().real(fields::Value::simple_value, static_cast<float>(value)), step));
}

void SummaryWriter::histogram(std::string_view name, const Tensor& values, Index step) {
  const Tensor host = values.to("cpu");
  const std::optional<Message> histogram =
      host.dtype() == DType::float32
          ? histogram_of(std::span(host.data<float>(), static_cast<std::size_t>(host.size())))
          : histogram_of<double>(host.to_vector());
  if (histogram) append(summary_event(name, Message().message(fields::Value::histo, *histogram), step));
}

void SummaryWriter::image(std::string_view name, const Tensor& image, Index step, SaveImageOptions options) {
  const std::string png = in_context([&] { return fmt::format("TensorBoard: the image \"{}\"", name); },
                                     [&] { return encode_image(image, ".png", options); });
  Message picture;
  picture.integer(fields::Image::height, image.shape()[0])
      .integer(fields::Image::width, image.shape()[1])
      .integer(fields::Image::colorspace, image.rank() == 2 ? 1 : image.shape()[2])
      .bytes(fields::Image::encoded_image_string, png);
  append(summary_event(name, Message().message(fields::Value::image, picture), step));
}

void SummaryWriter::graph(const Model& model) {
  constexpr Index string_type = 7;
  Message text;
  text.integer(fields::Tensor::dtype, string_type)
      .bytes(fields::Tensor::string_val, to_json(serialize_layer(model)));
  Message plugin;
  plugin.bytes(fields::Metadata::plugin_name, "graph_keras_model").bytes(fields::Metadata::content, "1");
  Message value;
  value.message(fields::Value::tensor, text)
      .message(fields::Value::metadata, Message().message(fields::Metadata::plugin_data, plugin));
  append(summary_event("keras", value, 0));
}

void SummaryWriter::append(std::string_view event) {
  const std::string record = with_checksum(little_endian(event.size(), 8)) + with_checksum(event);
  if (!file_.is_open()) file_ = std::ofstream(path_, std::ios::app | std::ios::binary);
  if (file_ << record << std::flush) {
    bytes_ += record.size();
    return;
  }
  const std::string reason = std::generic_category().message(errno);
  file_.close();
  std::error_code ignored;
  std::filesystem::resize_file(path_, bytes_,
                               ignored);  // TensorBoard would read nothing past a part of a record
  fail("TensorBoard: cannot write the file {}: {}", path_.string(), reason);
}

}  // namespace spool
